"""`accelerate`: the same function on the kernels, by local changes that can each be undone."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn.utils import parametrize

from selfgate._core.adapters import Fusion
from selfgate.terminal import show_table
from selfgate.torch import explaining, genuine, modules, rewriting
from selfgate.torch.checking import Check
from selfgate.torch.explaining import Outcome as Outcome  # Stored pickles name it here.
from selfgate.torch.explaining import explain as explain
from selfgate.torch.fusing import PLAIN, Fuse, kind_of
from selfgate.torch.observation import Call, Observation
from selfgate.torch.rewriting import Recipe
from selfgate.torch.running import (
    EVALUATION,
    MODES,
    UNSUITED_TO_TRAINING,
    Mode,
    arguments_of,
    tensors_in,
)
from selfgate.torch.tracing import TraceError
from selfgate.torch.wrappers import copy_of, is_yolo, network_of

# They cannot be traced, but are known to do nothing with the function that they hold but call it.
HOLDERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
_NOT_EXACT = (
    "it spans modules, depends on parameters or buffers, has hooks or in-place writes beside it, "
    "or has another derivative at a kink"
)


@dataclass(eq=False)
class Change:
    do: Callable[[], object] = lambda: None
    undo: Callable[[], object] = lambda: None
    recipe: Recipe | None = None
    failure: str = ""


class Candidate(NamedTuple):
    """A change that may reach a site."""

    change: Change
    module: nn.Module
    path: str
    position: tuple[int, int]  # Which site it is, of how many of its kind in that forward.

    def kinds(self, activation: str) -> list[str]:
        if self.change.failure or not self.change.recipe:
            return [] if self.change.failure else [PLAIN]
        variants = self.change.recipe.variants.values()
        return [
            kind
            for each in variants
            if (kind := explaining.kind_in(each, activation, self.position))
        ]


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
        if path and child not in opaque and not genuine.has_hooks(child)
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
        self._visible: dict[Observation, dict[Call, list[int]]] = {}  # The sites in each trace.

    def candidates(self, seen: Observation, number: int, fusion: Fusion) -> str | list[Candidate]:
        """The changes that would each speed a site up, best first, or why there are none."""
        site = seen.found[number]
        own = seen.owner(site.nodes)
        if type(own.module).__module__ == modules.__name__ and kind_of(fusion) == PLAIN:
            return "it is on the kernel already"
        if fusion.obstacle:
            return fusion.obstacle
        elements = math.prod(seen.shapes[site.output])
        if elements < fusion.least_elements:
            return "PyTorch is faster on so few elements"
        calls = []
        if kind_of(fusion) != PLAIN:
            calls.append(seen.owner([*site.nodes, fusion.output, fusion.norm]))
        elif own.parent and own.module not in self._opaque:
            calls.append(own.parent)  # There it may be able to work in place.
        # Alone, a piecewise activation gains nothing from the kernel.
        if (
            kind_of(fusion) == PLAIN
            or len(seen.graph.labels_of(site)) > 1
            or site.activation.smooth
        ):
            calls.append(own)
        return [
            Candidate(
                self._change(call, elements),
                call.module,
                seen.call_paths[call],
                self._position(seen, number, call),
            )
            for call in dict.fromkeys(calls)
        ]

    def _position(self, seen: Observation, number: int, call: Call) -> tuple[int, int]:
        if seen not in self._visible:
            visible = self._visible[seen] = {}
            for k, site in enumerate(seen.found):
                for each in reversed(seen.owner(site.nodes).lineage()):
                    visible.setdefault(each, []).append(k)
                    if each.module in self._opaque:
                        break
        name = seen.sites[number].activation
        inside = self._visible[seen].get(call, ())
        alike = [k for k in inside if explaining.are_alike(seen.sites[k].activation, name)]
        return (alike.index(number), len(alike)) if number in alike else (0, -1)

    def _change(self, call: Call, elements: int) -> Change:
        if call.module not in self.changes:
            self.changes[call.module] = self._plan(call, elements)
        return self.changes[call.module]

    def _plan(self, call: Call, elements: int) -> Change:
        module, kind = call.module, type(call.module)
        if hasattr(kind, "_selfgate_base") or kind.__module__ == modules.__name__:
            return Change(failure="selfgate has changed this module already")
        if isinstance(module, fx.GraphModule) or parametrize.is_parametrized(module):
            return Change(failure=f"PyTorch manages the class of this {kind.__name__} itself")
        if held := _held_function(module):
            hold = partial(vars(module).__setitem__, "activation")
            return Change(partial(hold, explaining.STAND_INS[held]), partial(hold, held))
        recipe = Recipe(
            Fuse(elements), call.args, call.kwargs, pointwise_children(module, self._opaque)
        )
        try:
            recipe.build(module)
        except TraceError as error:
            return Change(failure=f"the forward of {kind.__name__} cannot be traced: {error}")
        if not recipe.variants:
            return Change(failure=_NOT_EXACT)
        return Change(
            partial(rewriting.install, module, recipe), partial(rewriting.uninstall, module), recipe
        )


def _held_function(module: nn.Module) -> Any:
    kind, held = type(module), vars(module).get("activation")
    is_known = kind in HOLDERS and genuine.home_of(genuine.forward_of(module)) == kind.__module__
    return (
        held if is_known and genuine.is_operation(held) and held in explaining.STAND_INS else None
    )


@contextlib.contextmanager
def _applied(changes: Sequence[Change]) -> Iterator[None]:
    with contextlib.ExitStack() as undoing:
        for change in changes:
            change.do()
            undoing.callback(change.undo)
        yield


def _those_that_agree(check: Check, kept: list[Change], changes: list[Change]) -> list[Change]:
    """Adds to `kept`, and halves the changes until those that alter the results are found."""
    if check.agrees(partial(_applied, kept + changes)):
        return kept + changes
    if len(changes) == 1:
        changes[0].failure = "the outputs, gradients or buffers would have changed"
        return kept
    half = len(changes) // 2
    return _those_that_agree(check, _those_that_agree(check, kept, changes[:half]), changes[half:])


def _start_afresh(model: nn.Module) -> None:
    """An earlier call's traces may no longer hold."""
    for module in model.modules():
        own = vars(module)
        if "_selfgate_recipe" in own and own["_selfgate_recipe"].edit.keeps_function:
            rewriting.uninstall(module)
        elif explaining.POSITIONS in own and (held := explaining.held_stand_in(module)):
            own["activation"] = held
        for name in (explaining.POSITIONS, explaining.OUTCOMES, explaining.PATHS):
            own.pop(name, None)


def accelerate(
    model: nn.Module, example: Any, inplace: bool = False, verbose: bool = False
) -> nn.Module:
    """A copy that computes the same function on the kernels. With `inplace`, the model itself.

    `example` is a tensor, a tuple of arguments or a dict of keywords. `verbose` prints `explain`.
    """
    network_of(model)  # What is no model is refused before it is copied.
    result = model if inplace else copy_of(model)
    model = network_of(result)
    if is_yolo(result):
        vars(result)["predictor"] = None  # It holds a copy of the network as it was.
    _start_afresh(model)
    observations = observe_every_mode(model, example)
    planner = Planner(model, list(observations.values()))
    plans: dict[str, tuple[str, str | list[Candidate]]] = {}
    for seen in observations.values():
        for number, fusion in enumerate(seen.graph.plan_fusions(seen.found)):
            site = seen.sites[number]
            plans.setdefault(site.name, (site.activation, planner.candidates(seen, number, fusion)))
    if changes := [change for change in planner.changes.values() if not change.failure]:
        check = Check(model, example, {mode: seen.epsilon for mode, seen in observations.items()})
        for change in _those_that_agree(check, [], changes):
            change.do()

    own = vars(model)
    own[explaining.PATHS] = {}
    own[explaining.OUTCOMES] = [_record(model, name, *plan) for name, plan in plans.items()]
    tensors = tensors_in(arguments_of(example))
    own[explaining.DEVICE] = tensors[0].device if tensors else torch.device("cpu")
    if verbose:
        show_table(
            ["Site", "Activation", "Changed", ""],
            [(a, b, "yes" if c else "no", d) for a, b, c, d in explain(model)],
        )
    return result


def _record(model: nn.Module, site: str, activation: str, plan: str | list[Candidate]) -> Outcome:
    """Leaves what `explain` needs to look at the site again."""
    if isinstance(plan, str):
        return Outcome(site, activation, False, plan)
    reached = [candidate for candidate in plan if candidate.kinds(activation)]
    if not reached:
        return Outcome(site, activation, False, plan[-1].change.failure or _NOT_EXACT)
    vars(model)[explaining.PATHS][site] = [candidate.path for candidate in reached]
    for candidate in reached:
        vars(candidate.module).setdefault(explaining.POSITIONS, {})[site] = candidate.position
    return Outcome(site, activation, True, reached[0].kinds(activation)[0])
