"""`accelerate`: the same function on the kernels, by local changes that can each be undone."""

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import nn

from selfgate._core.adapters import Fusion
from selfgate._core.adapters import Site as Found
from selfgate.terminal import show_table
from selfgate.torch import functional, modules, rewriting
from selfgate.torch.fusing import PLAIN, Fuse, kind_of
from selfgate.torch.observation import Call, Observation
from selfgate.torch.rewriting import Recipe, has_hooks
from selfgate.torch.running import EVALUATION, MODES, UNSUITED_TO_TRAINING, Mode, agree, run
from selfgate.torch.tracing import TraceError

NAMESAKES = {
    getattr(nn, name): getattr(modules, name) for name in modules.__all__ if hasattr(nn, name)
}
FUNCTIONS = {F.silu: functional.silu, F.gelu: functional.gelu, F.mish: functional.mish}


class Outcome(NamedTuple):
    site: str
    activation: str
    changed: bool
    detail: str  # How it was changed, or why it was not.


@dataclass(eq=False)
class Change:
    do: Callable[[], object] = lambda: None
    undo: Callable[[], object] = lambda: None
    kinds: Sequence[str] = (PLAIN,)
    failure: str = ""


def observe_every_mode(model: nn.Module, example: Any) -> dict[Mode, Observation]:
    observations = {EVALUATION: Observation(model, example)}
    for mode in MODES[1:]:
        with contextlib.suppress(*UNSUITED_TO_TRAINING):
            observations[mode] = Observation(model, example, mode)
    return observations


def pointwise_children(module: nn.Module, opaque: set[nn.Module]) -> frozenset[str]:
    """The paths of the descendants that can be traced into, as they only work on each element."""
    return frozenset(
        path
        for path, child in module.named_modules()
        if path and child not in opaque and not has_hooks(child)
    )


def opaque_modules(model: nn.Module, observations: Sequence[Observation]) -> set[nn.Module]:
    calls = [call for observation in observations for call in observation.calls]
    pointwise = {call.module for call in calls} - {
        call.module for call in calls if not call.pointwise
    }
    return {
        module
        for module in model.modules()
        if module not in pointwise or isinstance(module, nn.modules.dropout._DropoutNd)
    }


class Planner:
    def __init__(self, model: nn.Module, observations: Sequence[Observation]) -> None:
        self.changes: dict[nn.Module, Change] = {}
        self._opaque = opaque_modules(model, observations)

    def candidates(
        self, seen: Observation, site: Found, fusion: Fusion
    ) -> str | list[tuple[Change, str]]:
        """The changes that would each speed a site up, best first, or why there are none."""
        own = seen.owner(site.nodes)
        if type(own.module).__module__ == modules.__name__ and kind_of(fusion) == PLAIN:
            return "it is on the kernel already"
        if fusion.obstacle:
            return fusion.obstacle
        elements = math.prod(seen.shapes[site.output])
        if elements < fusion.least_elements:
            return "PyTorch is faster on so few elements"
        fused = seen.owner([*site.nodes, fusion.output, fusion.norm])
        found = (
            [(self._change(fused, elements), kind_of(fusion))] if kind_of(fusion) != PLAIN else []
        )
        # Alone, a piecewise activation gains nothing from the kernel.
        if not found or len(seen.graph.labels_of(site)) > 1 or site.activation.smooth:
            found.append((self._change(own, elements), PLAIN))
        if (
            not found[1:]
            and own.parent
            and own.module not in self._opaque
            and kind_of(fusion) == PLAIN
        ):
            self._change(own.parent, elements)  # There it may be able to work in place.
        return found

    def _change(self, call: Call, elements: int) -> Change:
        if call.module not in self.changes:
            self.changes[call.module] = self._plan(call, elements)
        return self.changes[call.module]

    def _plan(self, call: Call, elements: int) -> Change:
        module, kind = call.module, type(call.module)
        if kind in NAMESAKES:
            return Change(
                partial(setattr, module, "__class__", NAMESAKES[kind]),
                partial(setattr, module, "__class__", kind),
            )
        if hasattr(kind, "_selfgate_base") or kind.__module__ == modules.__name__:
            return Change(failure="selfgate has changed this module already")
        recipe = Recipe(
            Fuse(elements), call.args, call.kwargs, pointwise_children(module, self._opaque)
        )
        try:
            recipe.build(module)
        except TraceError as error:
            held = {
                name: value
                for name, value in vars(module).items()
                if any(value is each for each in FUNCTIONS)
            }
            if not held:
                return Change(failure=f"the forward of {kind.__name__} cannot be traced: {error}")
            return Change(
                partial(
                    vars(module).update, {name: FUNCTIONS[value] for name, value in held.items()}
                ),
                partial(vars(module).update, held),
            )
        kinds = [kind for variant in recipe.variants.values() for kind in variant.changes]
        if not kinds:
            return Change(failure="it spans modules, or depends on parameters or buffers")
        return Change(
            partial(rewriting.install, module, recipe), partial(rewriting.uninstall, module), kinds
        )


def _apply(model: nn.Module, changes: Sequence[Change]) -> None:
    for change in changes:
        change.do()
    # A recipe notes its children's classes, and those have just changed.
    for module in model.modules():
        if recipe := vars(module).get("_selfgate_recipe"):
            for variant in recipe.variants.values():
                variant.note_children(module)


def _apply_what_agrees(
    model: nn.Module, changes: Sequence[Change], agrees: Callable[[], bool]
) -> None:
    """Halves the changes until those that alter the outputs are found."""
    _apply(model, changes)
    if not changes or agrees():
        return None
    for change in changes:
        change.undo()
    if len(changes) == 1:
        changes[0].failure = "the outputs would have changed"
        return _apply(model, [])
    for half in (changes[: len(changes) // 2], changes[len(changes) // 2 :]):
        _apply_what_agrees(model, half, agrees)
    return None


def accelerate(
    model: nn.Module, example: Any, inplace: bool = False, verbose: bool = False
) -> nn.Module:
    """A copy that computes the same function on the kernels. With `inplace`, the model itself.

    `example` is a tensor, a tuple of arguments or a dict of keywords. `verbose` prints `explain`.
    """
    model = model if inplace else copy.deepcopy(model)
    observations = observe_every_mode(model, example)
    planner = Planner(model, list(observations.values()))
    plans: dict[str, tuple[str, str | list[tuple[Change, str]]]] = {}
    for seen in observations.values():
        for described, site, fusion in zip(
            seen.sites, seen.found, seen.graph.plan_fusions(seen.found), strict=True
        ):
            plans.setdefault(
                described.name, (described.activation, planner.candidates(seen, site, fusion))
            )

    def agrees() -> bool:
        try:
            return all(
                agree(seen.outputs, run(model, example, mode), seen.epsilon)
                for mode, seen in observations.items()
            )
        except (RuntimeError, TypeError, ValueError, AttributeError):
            return False

    _apply_what_agrees(
        model, [change for change in planner.changes.values() if not change.failure], agrees
    )
    vars(model)["_selfgate_outcomes"] = [
        Outcome(name, activation, *_outcome(plan)) for name, (activation, plan) in plans.items()
    ]
    if verbose:
        show_table(
            ["Site", "Activation", "Changed", ""],
            [(a, b, "yes" if c else "no", d) for a, b, c, d in explain(model)],
        )
    return model


def _outcome(plan: str | list[tuple[Change, str]]) -> tuple[bool, str]:
    if isinstance(plan, str):
        return False, plan
    for change, kind in plan:
        if not change.failure and kind in change.kinds:
            return True, kind
    return False, plan[-1][0].failure or "its neighbours have hooks, or write in place"


def explain(model: nn.Module) -> list[Outcome]:
    """What `accelerate` did with each site of the model that it returned."""
    if "_selfgate_outcomes" not in vars(model):
        raise ValueError("this model did not come from accelerate")
    return list(vars(model)["_selfgate_outcomes"])
