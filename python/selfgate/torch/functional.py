"""The activations as functions, with the arguments of their torch.nn.functional namesakes."""

import torch.nn.functional as F
from torch import Tensor

import selfgate
from selfgate.torch import dispatch
from selfgate.torch.dispatch import activate
from selfgate.torch.eager import runs_eagerly
from selfgate.torch.native import Function, function

__all__ = [
    "forward", "gated", "geglu", "gelu", "gelu_tanh", "hardsigmoid", "hardswish", "leaky_relu",
    "mish", "reglu", "relu", "relu6", "sigmoid", "silu", "softplus", "swiglu", "swish", "tanh",
]  # fmt: skip

PRESETS = {name: function(name, {}) for name in selfgate.activations()}


def _with(name: str, parameters: tuple[float, ...]) -> Function:
    preset = PRESETS[name]
    return preset if parameters == preset.parameters else Function(name, parameters)


def _check_for_pytorchs_op(input: Tensor) -> None:
    """Refuses what the other activations refuse: integers, and a storage that was freed."""
    if not runs_eagerly(input):
        dispatch.refuse_integers(input=input)


def _gelu(approximate: str) -> Function:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"approximate is {approximate!r}; it must be either 'none' or 'tanh'")
    return PRESETS["gelu" if approximate == "none" else "gelu_tanh"]


def forward(activation: str, input: Tensor, inplace: bool = False, **parameters: float) -> Tensor:
    """An activation given by name."""
    return activate(function(activation, parameters), input, inplace, floats_only=True)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)"""
    return activate(PRESETS["silu"], input, inplace, floats_only=True)


def swish(input: Tensor, beta: float | Tensor = 1.0, dim: int = 1) -> Tensor:
    """x * sigmoid(beta * x). A tensor `beta` holds one value, or one per channel along `dim`."""
    if isinstance(beta, (int, float)):
        return activate(Function("swish", (beta,)), input, floats_only=True)
    return dispatch.swish(input, beta, dim, floats_only=True)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * clip(x + 3, 0, 6) / 6"""
    return activate(PRESETS["hardswish"], input, inplace, floats_only=True)


def hardsigmoid(
    input: Tensor, inplace: bool = False, *, slope: float = 1 / 6, offset: float = 0.5
) -> Tensor:
    """clip(slope * x + offset, 0, 1)"""
    return activate(_with("hardsigmoid", (slope, offset)), input, inplace, floats_only=True)


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-x))"""
    return activate(PRESETS["sigmoid"], input, floats_only=True)


def tanh(input: Tensor) -> Tensor:
    """tanh(x)"""
    return activate(PRESETS["tanh"], input, floats_only=True)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x / 2 * (1 + erf(x / sqrt(2))), or gelu_tanh with approximate="tanh"."""
    return activate(_gelu(approximate), input, floats_only=True)


def gelu_tanh(input: Tensor) -> Tensor:
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))"""
    return activate(PRESETS["gelu_tanh"], input, floats_only=True)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))"""
    return activate(PRESETS["mish"], input, inplace, floats_only=True)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(x)). Other than the defaults, `beta` and `threshold` go to PyTorch's op."""
    if beta != 1 or threshold != 20:
        _check_for_pytorchs_op(input)
        return F.softplus(input, beta, threshold)
    return activate(PRESETS["softplus"], input, floats_only=True)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0). PyTorch's op is bound by memory already, and costs less to call."""
    _check_for_pytorchs_op(input)
    return F.relu(input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """clip(x, 0, 6)"""
    return activate(PRESETS["relu6"], input, inplace, floats_only=True)


def leaky_relu(
    input: Tensor,
    negative_slope: float = 0.01,
    inplace: bool = False,
    *,
    slope: float | None = None,
) -> Tensor:
    """x if x > 0 else slope * x. `slope` is selfgate's name for `negative_slope`."""
    f = _with("leaky_relu", (negative_slope if slope is None else slope,))
    return activate(f, input, inplace, floats_only=True)


def gated(
    activation: str,
    gate: Tensor,
    up: Tensor | None = None,
    dim: int = -1,
    gate_first: bool = True,
    **parameters: float,
) -> Tensor:
    """f(gate) * up. Without `up`, they are the two halves of `gate` along `dim`."""
    return dispatch.gated(
        function(activation, parameters), gate, up, dim, gate_first, floats_only=True
    )


def swiglu(
    gate: Tensor, up: Tensor | None = None, dim: int = -1, gate_first: bool = True
) -> Tensor:
    """silu(gate) * up. See `gated`."""
    return dispatch.gated(PRESETS["silu"], gate, up, dim, gate_first, floats_only=True)


def geglu(
    gate: Tensor,
    up: Tensor | None = None,
    dim: int = -1,
    gate_first: bool = True,
    approximate: str = "none",
) -> Tensor:
    """gelu(gate) * up. See `gated`."""
    return dispatch.gated(_gelu(approximate), gate, up, dim, gate_first, floats_only=True)


def reglu(gate: Tensor, up: Tensor | None = None, dim: int = -1, gate_first: bool = True) -> Tensor:
    """relu(gate) * up. See `gated`."""
    return dispatch.gated(PRESETS["relu"], gate, up, dim, gate_first, floats_only=True)
