"""Finds the network inside the modules that only drive one, and copies a model."""

import copy
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn


def descends_from(value: Any, module: str, name: str) -> bool:
    """As isinstance, without importing a library that the user may not have."""
    return any((each.__module__, each.__name__) == (module, name) for each in type(value).__mro__)


def is_yolo(model: Any) -> bool:
    """Ultralytics' `YOLO` and its like, whose call is a whole prediction on a copy of `.model`."""
    return descends_from(model, "ultralytics.engine.model", "Model")


def network_of(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, and no torch.nn.Module")
    if (compiled := model._modules.get("_orig_mod")) is not None:
        return network_of(compiled)
    if not is_yolo(model):
        return model
    if (network := model._modules.get("model")) is None:
        raise ValueError("this Ultralytics model runs an exported file; load its .pt or .yaml")
    return network


def _rebound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    def cell_for(cell: CellType) -> CellType:
        held = None if cell == CellType() else cell.cell_contents
        is_copied = isinstance(held, nn.Module | Tensor) and id(held) in copies
        return CellType(copies[id(held)]) if is_copied else cell

    cells = tuple(map(cell_for, function.__closure__ or ()))
    if all(new is old for new, old in zip(cells, function.__closure__ or (), strict=True)):
        return function
    made = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def copy_of(model: nn.Module, given: dict[int, Any] | None = None) -> nn.Module:
    """As deepcopy, which refuses a pruned weight and leaves a lambda on the original's layers.

    `given` has, by an object's id, what the copy gets in its place.
    """
    held = [value for module in model.modules() for value in vars(module).values()]
    copies: dict[int, Any] = {
        id(x): x.detach().clone() for x in held if isinstance(x, Tensor) and not x.is_leaf
    }
    if is_yolo(model):  # These hold threads, and are made again when needed.
        copies |= {id(vars(model).get(name)): None for name in ("predictor", "trainer", "metrics")}
    copies |= given or {}
    made = copy.deepcopy(model, copies)
    for own in map(vars, made.modules()):
        own.update({k: _rebound(x, copies) for k, x in own.items() if type(x) is FunctionType})
    return made
