"""Tells which activations a model holds, without an example to run it on."""

import copy
from functools import partial
from typing import Any

import torch
from torch import nn

from selfgate.torch import calls
from selfgate.torch.native import Function
from selfgate.torch.observation import Observation

MARKER = "selfgate_swapped_to_"
HOOKS = [name for name in vars(nn.Module()) if "hook" in name]
# A clamp is left out, as its arguments decide what it is.
FUNCTIONS = frozenset(calls.ARGUMENTS) - {"square", "hardtanh", "clamp", "clip"}


def is_stateless(module: nn.Module) -> bool:
    names = (name.rpartition(".")[2] for name, _ in module.named_buffers())
    return next(module.parameters(), None) is None and all(x.startswith(MARKER) for x in names)


def twin_of(module: nn.Module) -> nn.Module:
    """A module of its own with the same attributes, tensors and hooks."""
    twin = object.__new__(type(module))
    tables = {*HOOKS, "_parameters", "_buffers", "_non_persistent_buffers_set", "_selfgate_recipe"}
    for name, value in vars(module).items():
        if getattr(value, "__self__", None) is module:
            value = value.__func__.__get__(twin)
        vars(twin)[name] = copy.copy(value) if name in tables else value
    twin._modules = {name: x if x is None else twin_of(x) for name, x in module._modules.items()}
    return twin


def activation_of(module: nn.Module) -> str:
    """What a module computes if it is just an activation, such as "silu", or else nothing."""
    if isinstance(f := getattr(module, "function", None), Function):
        return repr(f)
    if module._modules or not is_stateless(module):
        return ""
    bare = twin_of(module)
    vars(bare).update({name: value for name, value in vars(nn.Module()).items() if name in HOOKS})
    try:
        seen = Observation(bare, torch.linspace(-4, 4, 16, device="cpu").reshape(2, 2, 2, 2))
    except Exception:  # Any other module can fail on this input in any way at all.
        return ""
    if not seen.found or not seen.calls[0].pointwise:
        return ""
    names = [
        site.activation + "".join(f"({key}={x:.6g})" for key, x in site.parameters.items())
        for site in seen.sites
    ]
    return " ".join(names) + ("" if seen.is_all_of(seen.calls[0], seen.found[0]) else " and more")


def name_of(function: Any) -> str | None:
    """If it is an activation function of PyTorch's or selfgate's."""
    home = str(getattr(function, "__module__", None)).partition(".")[0]
    name = getattr(function, "__name__", "") if home in ("torch", "selfgate") else ""
    return name if name.removesuffix("_") in FUNCTIONS else None


def function_of(value: Any) -> str:
    """As `activation_of`, for a function that a module holds."""
    if isinstance(value, partial) and (name := function_of(value.func)):
        return name + "_tanh" * (value.keywords.get("approximate") == "tanh")
    if isinstance(getattr(value, "__self__", None), Function):
        return repr(value.__self__)
    return (name_of(value) or "") if callable(value) else ""


def outline(model: nn.Module) -> dict[str, str]:
    """By path, each activation module, and each activation function that a module holds."""
    described = {module: activation_of(module) for module in model.modules()}
    found = {}
    for path, module in model.named_modules(remove_duplicate=False):
        if described[module]:
            found[path] = described[module]
            continue
        for name, value in vars(module).items():
            if function := function_of(value):
                found[f"{path}.{name}".lstrip(".")] = function
    return found
