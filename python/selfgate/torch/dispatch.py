"""Sends each form to a kernel, to an autograd node, or to PyTorch's own ops.

Input that the kernels would refuse goes to PyTorch's ops too, and so gets PyTorch's own exception.
With `floats_only`, integers are refused as in selfgate's other bindings. The public functions ask
for that. A call that stands in for a model's own ops has to take whatever those took.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

from selfgate._core.adapters import Tensors
from selfgate.torch import autograd, native
from selfgate.torch.eager import can_overwrite, is_plain, is_unwatched, runs_eagerly
from selfgate.torch.native import Function, kernel

# Their backward needs only the output, which the next layer keeps anyway.
_SAVES_OUTPUT = frozenset(("relu", "sigmoid", "tanh"))
# In training, the kernels would not win back the cost of an autograd node in Python.
_AS_FAST = frozenset(("relu", "sigmoid", "relu6", "leaky_relu"))
_HAS_INPLACE = frozenset(("silu", "hardswish", "mish", "relu", "relu6", "leaky_relu"))
_INTEGERS = frozenset(
    (
        *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    )
)
_forward = Tensors.forward
_activate = autograd.Activate.apply

# These look at shapes, so torch.fx has to record them whole.
_halves, _native_swish = native.halves, native.swish
torch.fx.wrap("_halves")
torch.fx.wrap("_native_swish")


class IntegerInputError(TypeError, NotImplementedError):
    """It is also what PyTorch's own activations raise, for code that catches that."""


def refuse_integers(**tensors: Any) -> None:
    for name, x in tensors.items():
        if isinstance(x, Tensor) and x.dtype in _INTEGERS:
            raise IntegerInputError(
                f"{name} has dtype {x.dtype}; expected float32, float64, float16 or bfloat16"
            )


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def activate(f: Function, x: Tensor, inplace: bool = False, floats_only: bool = False) -> Tensor:
    if inplace:
        return _overwrite(f, x, floats_only)
    if is_compiling() or not is_unwatched(x):
        if floats_only:
            refuse_integers(input=x)
        return f.native(x)
    if not (x.requires_grad and is_grad_enabled()):
        return _forward(kernel(f), x)
    name = f.name
    if name in _AS_FAST and (name in _SAVES_OUTPUT or x.element_size() > 2):
        return f.native(x)
    return autograd.Tanh.apply(x, f) if name == "tanh" else _activate(x, f)


def _overwrite(f: Function, x: Tensor, floats_only: bool) -> Any:
    if runs_eagerly(x) and can_overwrite(x):
        if not (x.requires_grad and is_grad_enabled()):
            increment_version(x)
            return Tensors.forward_into(kernel(f), x, x)
        if f.name not in _SAVES_OUTPUT:
            return autograd.Overwrite.apply(x.clone(), f, x)
    if floats_only:
        refuse_integers(input=x)
    if f.name in _HAS_INPLACE:
        return getattr(F, f.name)(x, *f.parameters, inplace=True)
    return x.copy_(f.native(x.clone()))


def gated(
    f: Function,
    gate: Tensor,
    up: Tensor | None,
    dim: int,
    gate_first: bool,
    floats_only: bool = False,
) -> Tensor:
    if runs_eagerly(gate) and (
        gate.size(dim) % 2 == 0
        if up is None
        else is_plain(up)
        and (up.shape, up.dtype, up.device) == (gate.shape, gate.dtype, gate.device)
    ):
        if _needs_gradient(gate, up):
            return autograd.Gated.apply(gate, up, f, (dim, gate_first))
        return Tensors.gated(kernel(f), gate, up, None, dim, gate_first)
    if floats_only:
        refuse_integers(gate=gate, up=up)
    if up is None:
        gate, up = _halves(gate, dim, gate_first)
    return activate(f, gate) * up


def swish(x: Tensor, beta: Tensor, dim: int, floats_only: bool = False) -> Tensor:
    if (
        runs_eagerly(x)
        and is_plain(beta)
        and beta.device == x.device
        and beta.shape in ((), (1,), x.shape[dim:][:1])
    ):
        if _needs_gradient(x, beta):
            return autograd.Swish.apply(x, beta, dim)
        return Tensors.swish(x, beta, None, dim)
    if floats_only:
        refuse_integers(input=x, beta=beta)
    return _native_swish(x, beta, dim)


def _fuses_with_norm(x: Tensor, per_channel: tuple[Tensor | None, ...]) -> bool:
    if not (runs_eagerly(x) and x.is_cpu and x.numel()):
        return False
    shape = x.shape[1:2]
    dtypes = set()
    for values in per_channel:
        if values is not None:
            if not (is_plain(values) and values.is_cpu and values.shape == shape):
                return False
            dtypes.add(values.dtype)
    return dtypes <= {x.dtype} or (dtypes == {torch.float32} and x.element_size() == 2)


def norm_activate(f: Function, norm: Any, x: Tensor, may_overwrite: bool = False) -> Tensor:
    """f(norm(x)), for a module with a BatchNorm's attributes."""
    momentum, tracks = norm.momentum, norm.track_running_stats
    if norm.training and tracks and (count := norm.num_batches_tracked) is not None:
        count.add_(1)
        momentum = 1 / float(count) if momentum is None else momentum
    momentum, frozen = momentum or 0.0, norm.training and not tracks
    mean, variance = (None, None) if frozen else (norm.running_mean, norm.running_var)
    training = norm.training or mean is None
    return batch_norm_activate(
        f, may_overwrite, x, mean, variance, norm.weight, norm.bias, training, momentum, norm.eps
    )


def batch_norm_activate(
    f: Function,
    may_overwrite: bool,
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """From `x` on, the arguments are F.batch_norm's."""
    if not _fuses_with_norm(x, (mean, variance, weight, bias)):
        return activate(f, F.batch_norm(x, mean, variance, weight, bias, training, momentum, eps))
    if training or _needs_gradient(x, weight, bias):
        return autograd.NormActivate.apply(
            x, weight, bias, f, (mean, variance), (training, momentum, eps)
        )
    out = x if may_overwrite and can_overwrite(x) else None
    if out is not None:
        increment_version(out)
    return Tensors.batch_norm(
        kernel(f), x, (mean, variance, weight, bias), False, eps, None, None, 0.0, out
    )
