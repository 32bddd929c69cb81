"""Finds the network inside the modules that only drive one."""

from typing import Any

from torch import nn


def descends_from(value: Any, module: str, name: str) -> bool:
    """As isinstance, without importing a library that the user may not have."""
    return any((each.__module__, each.__name__) == (module, name) for each in type(value).__mro__)


def is_yolo(model: Any) -> bool:
    """Ultralytics' `YOLO` and its like, whose call is a whole prediction on a copy of `.model`."""
    return descends_from(model, "ultralytics.engine.model", "Model")


def network_of(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, and no torch.nn.Module")
    if not is_yolo(model):
        return model
    if (network := model._modules.get("model")) is None:
        raise ValueError("this Ultralytics model runs an exported file; load its .pt or .yaml")
    return network
