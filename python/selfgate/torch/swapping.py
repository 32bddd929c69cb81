"""`swap` for PyTorch models."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle, groupby, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from selfgate import Activation, repair
from selfgate._core.adapters import Fidelity
from selfgate.repair import Repair
from selfgate.swapping import (
    HELD_BACK_EVERY,
    MOST_HELD_BACK,
    Choice,
    Outcome,
    Where,
    choose,
    choose_some,
    require_samples,
    swap_and_repair,
)
from selfgate.terminal import progress
from selfgate.torch import rewriting
from selfgate.torch.layers import TorchLayer, as_array
from selfgate.torch.observation import Observation
from selfgate.torch.replacing import replace_sites
from selfgate.torch.running import (
    EVALUATION,
    INFERENCE,
    Mode,
    arguments_of,
    fidelity_of,
    run,
    tensors_in,
    undisturbed,
)

BATCH = 32
DISTILLATION_RATE = 1e-4


def _map_tensors(function: Any, *examples: Any) -> Any:
    return tree_map(
        lambda *leaves: function(*leaves) if isinstance(leaves[0], Tensor) else leaves[0], *examples
    )


def _samples(data: Iterable[Any], example: Any) -> Iterator[Any]:
    for batch in data:
        if isinstance(batch, list | tuple) and isinstance(example, Tensor | tuple):
            # A DataLoader gives a list, with any labels after the inputs.
            batch = batch[0] if isinstance(example, Tensor) else tuple(batch[: len(example)])
        batch = dict(batch) if hasattr(batch, "keys") else batch
        tensors = tensors_in(batch)
        if len({x.shape[:1] for x in tensors}) != 1 or not tensors[0].dim():
            raise ValueError(
                "each item of the data must hold tensors with the batch on their first axis"
            )
        if not all(x.isfinite().all() for x in tensors):
            raise ValueError("the data holds NaN or infinity")
        for index in range(len(tensors[0])):
            yield _map_tensors(lambda x, index=index: x[index : index + 1].clone(), batch)


def _batches(samples: Iterable[Any], size: int) -> Iterator[Any]:
    for _, alike in groupby(samples, lambda sample: [x.shape for x in tensors_in(sample)]):
        while some := list(islice(alike, size)):
            yield _map_tensors(lambda *parts: torch.cat(parts), *some)


class TorchSwapper:
    def __init__(self, model: nn.Module, example: Any, data: Iterable[Any]) -> None:
        self._model, self._example, self._data = model, example, data
        self._held_back: list[Any] = []
        self.sites = Observation(model, example).sites

    def plain(self, choice: Choice) -> nn.Module:
        return self.replace(self._copy(), choice, EVALUATION)

    def replace(self, model: nn.Module, choice: Choice, mode: Mode) -> nn.Module:
        before = Observation(model, self._example, mode)
        model = replace_sites(model, before, choice)
        wanted = [
            choice[k].name if k in choice else site.activation
            for k, site in enumerate(before.sites)
        ]
        got = [site.activation for site in Observation(model, self._example, mode).sites]
        # Two ReLUs in a row are one site, and a Swish of β = 1 is a SiLU.
        if Counter(got) - Counter(wanted + ["silu"] * wanted.count("swish")):
            raise ValueError(
                f"the swap did not hold: the model has {dict(Counter(got))}, not "
                f"{dict(Counter(wanted))}"
            )
        return model

    def _copy(self) -> nn.Module:
        model = copy.deepcopy(self._model)
        for module in model.modules():
            recipe = vars(module).get("_selfgate_recipe")
            if recipe and recipe.edit.keeps_function:
                rewriting.uninstall(module)
        return model

    def fitting(self) -> Iterator[Any]:
        """One pass over the data, which also sets its held-back part aside."""
        self._held_back, count, first, varies = [], 0, None, False
        for count, sample in enumerate(_samples(self._data, self._example), 1):
            first = first or tensors_in(sample)
            varies = varies or not all(map(torch.equal, first, tensors_in(sample)))
            if count % HELD_BACK_EVERY == 0 and len(self._held_back) < MOST_HELD_BACK:
                self._held_back.append(sample)
            else:
                yield sample
        require_samples(count, not varies)

    def measure(self, model: nn.Module, part: slice) -> dict[str, Fidelity]:
        fidelities: dict[str, Fidelity] = {}
        for batch in _batches(self._held_back[part], BATCH):
            for index, pair in enumerate(
                zip(run(self._model, batch, INFERENCE), run(model, batch, INFERENCE), strict=True)
            ):
                fidelity_of(*pair, fidelities.setdefault(str(index), Fidelity()))
        return fidelities

    def repaired(self, choice: Choice) -> tuple[nn.Module, dict[int, tuple[float, float]]]:
        student = self.plain(choice)
        seen = Observation(self._model, self._example)
        seen.describe_layers()
        plan = seen.graph.plan_repair([seen.found[position] for position in choice])

        def own(module: nn.Module | None) -> Any:
            return module and student.get_submodule(seen.paths[module])

        layers = {
            number: TorchLayer(*map(own, seen.layers[number])) for number in Repair.layers_in(plan)
        }
        swaps = [(seen.found[position].activation, new) for position, new in choice.items()]
        work = Repair(plan, {number: layer.for_repair for number, layer in layers.items()}, swaps)

        def observe(number: int, _module: nn.Module, _args: Any, output: Tensor) -> None:
            work.observe(number, as_array(output), 1)

        def refit(number: int, _module: nn.Module, args: Any) -> None:
            layers[number].install(*work.refit(number, [as_array(args[0])]))

        largest = max(4 * math.prod(shape[1:]) for shape in seen.shapes.values())
        for chunk in progress(
            _batches(self.fitting(), max(1, repair.CHUNK_BYTES // largest)), "Repairing"
        ):
            with ExitStack() as hooks:
                for number, layer in layers.items():
                    hooks.enter_context(
                        seen.layers[number][0].register_forward_hook(
                            partial(observe, number), prepend=True
                        )
                    )
                    hooks.enter_context(
                        layer.module.register_forward_pre_hook(partial(refit, number))
                    )
                run(self._model, chunk, INFERENCE)
                args, kwargs = arguments_of(chunk)
                with undisturbed(student, INFERENCE, keep_buffers=False):
                    student(*args, **kwargs)
        positions = list(choice)
        return student, {positions[index]: pair for index, pair in work.site_sqnr_db.items()}

    def distilled(self, model: nn.Module, steps: int) -> nn.Module:
        model = copy.deepcopy(model)
        optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad])
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, DISTILLATION_RATE * 10, steps + 1, pct_start=0.1
        )
        batches = (batch for _ in cycle([0]) for batch in _batches(self.fitting(), BATCH))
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
    data: Iterable[Any] | None = None,
    where: Where = None,
    budget: float | None = None,
    distill_steps: int = 0,
) -> nn.Module:
    """A copy with other activations, repaired if there is `data`. See `swap_report`."""
    new, repeats = Activation(to), budget is not None or distill_steps
    if data is None and repeats:
        raise ValueError("a budget and distillation need data")
    if isinstance(data, Tensor):
        data = [data]
    swapper = TorchSwapper(
        model, example, list(data) if repeats and isinstance(data, Iterator) else data or ()
    )
    choice = choose_some(swapper.sites, new, where)
    outcome = (
        Outcome(swapper.plain(choice), choice)
        if data is None
        else swap_and_repair(swapper, choice, budget)
    )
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
    vars(result)["_selfgate_swap"] = outcome.report(swapper.sites)
    return result


def _swap_in_training(
    swapper: TorchSwapper, model: nn.Module, example: Any, new: Activation
) -> nn.Module:
    """Some sites, as in an auxiliary head, run only in training."""
    mode = Mode(True, True)
    try:
        choice = choose(Observation(model, example, mode).sites, new, None)
    except (
        ValueError,
        RuntimeError,
        AssertionError,
        TypeError,
    ):  # The example does not suit training.
        return model
    return swapper.replace(model, choice, mode) if choice else model


def swap_report(model: nn.Module) -> dict[str, Any]:
    """The sites that `swap` changed, and each output's error on the data that it held back."""
    if "_selfgate_swap" not in vars(model):
        raise ValueError("this model did not come from swap")
    return dict(vars(model)["_selfgate_swap"])
