"""Tells PyTorch's own functions and layers from those that were patched, wrapped or hooked."""

import sys
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules import module as module_globals

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Their output is always a new tensor, made by the function of this name.
FRESH: dict[type, str] = {
    nn.Linear: "linear",
    nn.Conv1d: "conv1d",
    nn.Conv2d: "conv2d",
    nn.Conv3d: "conv3d",
    **dict.fromkeys(BATCH_NORMS, "batch_norm"),
}
GLOBAL_HOOKS = tuple(
    getattr(module_globals, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
)
_NAMESPACES = ("_VariableFunctions", "_nn", "_fft", "_linalg", "_special")
_BUILT_IN_OPERATIONS = {
    value
    for home in (vars(torch._C)[name] for name in _NAMESPACES)
    for value in (getattr(home, name) for name in dir(home) if not name.startswith("_"))
    if isinstance(value, types.BuiltinFunctionType)
}


def home_of(function: Any) -> str:
    """The module that a function was written in, which `functools.wraps` does not disguise."""
    return function.__globals__.get("__name__", "") if type(function) is types.FunctionType else ""


def is_operation(function: Any) -> bool:
    """Whether it is one of PyTorch's functions on tensors."""
    if type(function) is types.BuiltinFunctionType:
        return function in _BUILT_IN_OPERATIONS
    home = home_of(function)
    if home == "torch._jit_internal":  # The poolings choose between two functions.
        return function is getattr(F, function.__name__, None)
    return home in (F.__name__, "torch.functional") or (
        home == "torch" and function.__name__ == "_assert"
    )


def is_tensor_method(name: str) -> bool:
    method = getattr(Tensor, name, None)
    if isinstance(method, types.MethodDescriptorType | types.WrapperDescriptorType):
        return method is getattr(torch._C.TensorBase, name, None) or name.startswith("__")
    return home_of(method) == "torch._tensor"


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def original_class(module: Any) -> Any:
    """As it was before selfgate changed it."""
    return type(module).__dict__.get("_selfgate_base", type(module))


def forward_of(module: Any) -> Callable[..., Any] | None:
    """The function of its class that says what it computes, if one does."""
    own = module.__dict__
    if "forward" in own or (
        "_selfgate_recipe" in own and not own["_selfgate_recipe"].edit.keeps_function
    ):
        return None
    kind = original_class(module)
    if kind is not type(module) and type(module).forward is not type(module)._selfgate_forward:
        return None
    return kind.forward


def has_patched_subclass(module: nn.Module) -> bool:
    """Whether something was set on the class that selfgate gave it."""
    return original_class(module) is not type(module) and any(
        name != "forward" and not name.startswith(("__", "_selfgate", "_abc"))
        for name in vars(type(module))
    )


def bare_forward_of(module: nn.Module) -> Callable[..., Any] | None:
    """The same, if calling the module runs nothing else."""
    if has_hooks(module) or type(module).__call__ is not nn.Module._wrapped_call_impl:
        return None
    return forward_of(module)


def is_layer(module: nn.Module) -> bool:
    """Whether it is a layer of torch.nn, whose forward changes nothing but tensors."""
    home = original_class(module).__module__
    return (
        home.startswith("torch.nn.modules.")
        and not module._modules
        and home_of(forward_of(module)) == home
        and hasattr(sys.modules[home], original_class(module).__name__)
    )
