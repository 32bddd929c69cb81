"""`explain`: what each site of an accelerated model runs now."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from selfgate._core import has_cuda
from selfgate.torch import functional
from selfgate.torch.fusing import GATED, PLAIN, WITH_NORM

# On the model: what was done, where to look for each site, and the example's device.
OUTCOMES, PATHS, DEVICE = "_selfgate_outcomes", "_selfgate_paths", "_selfgate_device"
# On a changed module: for each site, which one it is among how many of its kind in the forward.
POSITIONS = "_selfgate_positions"
STAND_INS = {F.silu: functional.silu, F.gelu: functional.gelu, F.mish: functional.mish}
_BEST_FIRST = (WITH_NORM, GATED, PLAIN, "")


class Outcome(NamedTuple):
    site: str
    activation: str
    changed: bool
    detail: str  # How it was changed, or why it was not.


def held_stand_in(module: nn.Module) -> Any:
    """The function of PyTorch's that a transformer layer held, if it now holds selfgate's."""
    held = vars(module).get("activation")
    return next((theirs for theirs, ours in STAND_INS.items() if held is ours), None)


def are_alike(a: str, b: str) -> bool:
    """A SiLU becomes a Swish as its beta is learnt."""
    return a == b or {a, b} == {"silu", "swish"}


def kind_in(variant: Any, activation: str, position: tuple[int, int]) -> str:
    """What a trace made of a site. If it has other sites than were seen, the least that it made."""
    kinds = [
        kind
        for name, kind in zip(variant.activations, variant.changes, strict=True)
        if are_alike(name, activation)
    ]
    index, count = position
    return kinds[index] if len(kinds) == count else max(kinds, key=_BEST_FIRST.index, default="")


def _states(module: nn.Module, outcome: Outcome) -> Iterator[tuple[bool, str]]:
    """With gradients and without."""
    name, own = type(module).__name__, vars(module)
    recipe = own.get("_selfgate_recipe")
    if "forward" in own:
        yield False, f"the forward of {name} was replaced"
    elif recipe is None and held_stand_in(module):
        yield True, PLAIN
    elif recipe is None or not recipe.edit.keeps_function:
        yield False, f"{name} has changed since"
    else:
        for gradients in (True, False):
            if variant := recipe.variants.get((module.training, gradients)):
                with torch.set_grad_enabled(gradients):
                    subject = variant.changed(module)
                if subject:
                    yield False, f"{name} runs its own forward, after a change in {subject}"
                elif kind := kind_in(variant, outcome.activation, own[POSITIONS][outcome.site]):
                    yield True, kind
        yield False, f"{name} runs its own ops in {'training' if module.training else 'evaluation'}"


def _lineage(model: nn.Module, path: str) -> list[nn.Module]:
    """From the model to the module at this path. Empty if there is none."""
    modules = [model]
    for name in filter(None, path.split(".")):
        if not isinstance(child := getattr(modules[-1], name, None), nn.Module):
            return []
        modules.append(child)
    return modules


def _device(model: nn.Module, path: str) -> torch.device:
    modules = reversed(_lineage(model, path))
    tensors = (
        x for module in modules for kind in (module.parameters, module.buffers) for x in kind()
    )
    return next((x.device for x in tensors), vars(model)[DEVICE])


def _now(model: nn.Module, outcome: Outcome) -> Outcome:
    states: list[tuple[bool, str]] = []
    paths = vars(model)[PATHS][outcome.site]
    for path in paths:
        # A wrapper may have been put around it.
        inside = (each for module in _lineage(model, path)[-1:] for each in module.modules())
        if (
            module := next((x for x in inside if outcome.site in vars(x).get(POSITIONS, ())), None)
        ) is not None:
            states += _states(module, outcome)
    kinds = [detail for changed, detail in states if changed]
    if not kinds:
        reason = states[0][1] if states else "its module was replaced or removed"
        return outcome._replace(changed=False, detail=reason)
    kind, device = min(kinds, key=_BEST_FIRST.index), _device(model, paths[0])
    if not (device.type == "cpu" or (device.type == "cuda" and has_cuda)):
        return outcome._replace(changed=False, detail=f"there are no kernels for {device.type}")
    return outcome._replace(detail=PLAIN if kind == WITH_NORM and device.type != "cpu" else kind)


def explain(model: nn.Module) -> list[Outcome]:
    """What each site runs now, in a model that `accelerate` returned or a wrapper around one."""
    for module in model.modules():
        if OUTCOMES in (own := vars(module)):
            return [
                _now(module, outcome) if outcome.site in own.get(PATHS, ()) else outcome
                for outcome in own[OUTCOMES]
            ]
    raise ValueError("this model did not come from accelerate")
