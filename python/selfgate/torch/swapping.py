"""`swap` for PyTorch models."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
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
from selfgate.terminal import progress
from selfgate.torch import layers, rewriting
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

DISTILLATION_RATE = 1e-4


class TorchSwapper(EagerSwapper[nn.Module]):
    def __init__(self, model: nn.Module, example: Any, data: Data, repeats: bool) -> None:
        super().__init__(model, [data] if isinstance(data, Tensor) else data, repeats)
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
        before = Observation(model, self._example, mode)
        model = replace_sites(model, before, choice)
        check_swapped(before.sites, choice, Observation(model, self._example, mode).sites)
        return model

    def _copy(self) -> nn.Module:
        model = copy.deepcopy(self._model)
        for module in model.modules():
            recipe = vars(module).get("_selfgate_recipe")
            if recipe and recipe.edit.keeps_function:
                rewriting.uninstall(module)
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
        model = copy.deepcopy(model)
        optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad])
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, DISTILLATION_RATE * 10, steps + 1, pct_start=0.1
        )
        batches = (batch for _ in cycle([0]) for batch in self.batches(self.fitting(), BATCH))
        held_back = self._held_back
        with undisturbed(model, EVALUATION):
            for batch in progress(islice(batches, steps), "Distilling"):
                args, kwargs = arguments_of(batch)
                pairs = zip(
                    tensors_in(model(*args, **kwargs)),
                    run(self._model, batch, INFERENCE),
                    strict=True,
                )
                torch.stack(
                    [
                        (got - wanted).square().mean() / wanted.square().mean()
                        for got, wanted in pairs
                        if got.requires_grad
                    ]
                ).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        self._held_back = held_back
        return model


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
    new = Activation(to)
    swapper = TorchSwapper(model, example, data, budget is not None or distill_steps > 0)
    outcome = swapper.swap(new, where, budget)
    if distill_steps:
        distilled = swapper.distilled(outcome.model, distill_steps)
        outcome.offer(
            "distilled",
            distilled,
            swapper.measure(distilled, slice(None) if budget is None else slice(1, None, 2)),
        )
    result = outcome.model
    if where is None and budget is None:
        result = _swap_in_training(swapper, result, example, new)
    return with_report(result, outcome, swapper.sites)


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
