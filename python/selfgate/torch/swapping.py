"""`swap` for PyTorch models."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten

from selfgate import Activation
from selfgate.eager_swap import (
    BATCH,
    Data,
    EagerSwapper,
    Lesson,
    Sample,
    Visits,
    with_report,
    without_labels,
)
from selfgate.npy import Array
from selfgate.sites import Choice, Where, check_swapped, choose
from selfgate.swapping import CHOOSING, REPORTING, WHOLE, Outcome, require_budget, worst_error
from selfgate.terminal import progress
from selfgate.torch import edits, layers, pretrained, storing, yolo
from selfgate.torch.observation import Observation
from selfgate.torch.replacing import replace_sites
from selfgate.torch.running import (
    EVALUATION,
    INFERENCE,
    UNSUITED_TO_TRAINING,
    Mode,
    arguments_of,
    run,
    tensors_in,
    undisturbed,
)
from selfgate.torch.wrappers import copy_of, is_yolo, network_of

DISTILLATION_RATE = 1e-3  # At its peak.
# Adam moves every weight by the whole rate at first, which would undo the repair.
WARM_UP_STEPS = 10


def _rate(steps: int, step: int) -> float:
    """A share of the peak. It rises over the first tenth of the steps, and falls as a cosine."""
    rising = (step + 1) / max(steps / 10, WARM_UP_STEPS)
    return min(rising, 1) * (1 + math.cos(math.pi * step / steps)) / 2


class TorchSwapper(EagerSwapper[nn.Module]):
    def __init__(self, model: nn.Module, example: Any, data: Data) -> None:
        super().__init__(model, [data] if isinstance(data, Tensor) else data)
        self._example = example
        self.sites = Observation(model, example).sites

    def take_apart(self, batch: Any) -> Sample:
        batch = without_labels(batch, self._example, Tensor)
        leaves, spec = tree_flatten(dict(batch) if hasattr(batch, "keys") else batch)
        return Sample.of(leaves, Tensor, spec.unflatten)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts))

    def as_array(self, tensor: Tensor) -> Array:
        return layers.as_array(tensor)

    def outputs(self, model: nn.Module, batch: Any) -> list[Tensor]:
        return run(model, batch, INFERENCE)

    def plain(self, choice: Choice) -> nn.Module:
        return self.replace(self._copy(), choice, EVALUATION)

    def replace(self, model: nn.Module, choice: Choice, mode: Mode) -> nn.Module:
        observe = partial(Observation, model, self._example, mode)
        before = observe()
        model = replace_sites(model, before, observe, choice)
        check_swapped(before.sites, choice, Observation(model, self._example, mode).sites)
        return model

    def _copy(self) -> nn.Module:
        model = copy_of(self._model)
        edits.unaccelerate(model)
        return model

    def lesson(self, student: nn.Module) -> Lesson:
        seen = Observation(self._model, self._example)
        pairs = layers.describe_layers(seen)

        def own(module: nn.Module | None) -> Any:
            return None if module is None else student.get_submodule(seen.paths[module])

        def teach(chunk: Any, visits: Visits) -> None:
            with ExitStack() as hooks:
                for number, visit in visits.items():
                    hooks.enter_context(
                        pairs[number][0].register_forward_hook(
                            lambda _, __, output, visit=visit: visit(output), prepend=True
                        )
                    )
                run(self._model, chunk, INFERENCE)

        def study(chunk: Any, visits: Visits) -> None:
            args, kwargs = arguments_of(chunk)
            with ExitStack() as hooks, undisturbed(student, INFERENCE, keep_buffers=False):
                for number, visit in visits.items():
                    hooks.enter_context(
                        own(pairs[number][0]).register_forward_pre_hook(
                            lambda _, inputs, visit=visit: visit(inputs[0])
                        )
                    )
                student(*args, **kwargs)

        editables = {number: layers.editable(*map(own, pair)) for number, pair in pairs.items()}
        return Lesson(seen.graph, seen.found, seen.shapes.values(), editables, teach, study)

    def distilled(self, model: nn.Module, steps: int) -> nn.Module:
        model = copy_of(model)
        # A model that was loaded for inference is frozen whole.
        frozen = not any(each.requires_grad for each in model.parameters())
        trained = [
            each.requires_grad_()
            for each in model.parameters()
            if each.is_floating_point() and (each.requires_grad or frozen)
        ]
        if not trained:
            raise ValueError("the model has no weights to distil")
        optimizer = torch.optim.Adam(trained, DISTILLATION_RATE)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(_rate, steps))
        batches = (batch for _ in cycle([0]) for batch in self.batches(self.fitting(), BATCH))
        with undisturbed(model, EVALUATION):
            for batch in progress(islice(batches, steps), "Distilling"):
                args, kwargs = arguments_of(batch)
                pairs = zip(
                    tensors_in(model(*args, **kwargs)),
                    run(self._model, batch, INFERENCE),
                    strict=True,
                )
                losses = [
                    (got - wanted).square().mean() / wanted.square().mean()
                    for got, wanted in pairs
                    if got.requires_grad
                ]
                if not losses:
                    raise ValueError("distillation needs an output that has a gradient")
                torch.stack(losses).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        return model.requires_grad_(False) if frozen else model


def swap(
    model: nn.Module,
    example: Any,
    to: str | Activation,
    data: Data = None,
    where: Where = None,
    budget: float | None = None,
    distill_steps: int = 0,
) -> nn.Module:
    """A copy with other activations, repaired if there is `data`. See `swap_report`."""
    if data is None and distill_steps:
        raise ValueError("distillation needs data")
    if distill_steps < 0:
        raise ValueError(f"distill_steps is {distill_steps}; it cannot be negative")
    new, network = Activation(to), network_of(model)
    swapper = TorchSwapper(network, example, data)
    outcome = swapper.swap(new, where, budget)
    if distill_steps:
        _offer_distilled(swapper, outcome, distill_steps, budget)
    result = outcome.model
    if where is None and budget is None:
        result = _swap_in_training(swapper, result, example, new)
    if storing.is_unrecorded(network):
        vars(result)[storing.UNRECORDED] = True
    pretrained.keep(result)
    yolo.keep(result)
    with_report(result, outcome, swapper.sites)
    if is_yolo(model):
        return with_report(yolo.rewrapped(model, result), outcome, swapper.sites)
    return result


def _offer_distilled(
    swapper: TorchSwapper, outcome: Outcome[nn.Module], steps: int, budget: float | None
) -> None:
    with torch.inference_mode(False):
        distilled = swapper.distilled(outcome.model, steps)
    if budget is None:
        outcome.offer("distilled", distilled, swapper.measure(distilled, WHOLE))
        return
    before, after = (worst_error(swapper.measure(x, CHOOSING)) for x in (outcome.model, distilled))
    outcome.measured["distilled"] = swapper.measure(distilled, REPORTING)
    if after < before:
        outcome.model, outcome.kept = distilled, "distilled"
    require_budget(outcome.measured[outcome.kept], budget)


def _swap_in_training(
    swapper: TorchSwapper, model: nn.Module, example: Any, new: Activation
) -> nn.Module:
    """Some sites, as in an auxiliary head, run only in training."""
    mode = Mode(True, True)
    try:
        choice = choose(Observation(model, example, mode).sites, new, None)
    except UNSUITED_TO_TRAINING:
        return model
    return swapper.replace(model, choice, mode) if choice else model
