"""The activations as functions, with the arguments of their paddle.nn.functional namesakes."""

from typing import Any

import paddle.nn.functional as F

from selfgate.paddle import dispatch
from selfgate.paddle.dispatch import activate

__all__ = [
    "forward", "gated", "gelu", "gelu_tanh", "hardsigmoid", "hardswish", "leaky_relu", "mish",
    "relu", "relu6", "sigmoid", "silu", "softplus", "swiglu", "swish", "tanh",
]  # fmt: skip


def forward(activation: str, x: Any, **parameters: float) -> Any:
    """An activation given by name."""
    return activate(x, activation, parameters)


def silu(x: Any) -> Any:
    return activate(x, "silu", {})


def swish(x: Any, beta: Any = 1.0, axis: int = 1) -> Any:
    """x * sigmoid(beta * x). A tensor `beta` holds one value, or one per channel along `axis`."""
    if isinstance(beta, (int, float)):
        return activate(x, "swish", {"beta": beta})
    return dispatch.swish(x, beta, axis)


def hardswish(x: Any) -> Any:
    return activate(x, "hardswish", {})


def hardsigmoid(x: Any, slope: float = 1 / 6, offset: float = 0.5) -> Any:
    return activate(x, "hardsigmoid", {"slope": slope, "offset": offset})


def sigmoid(x: Any) -> Any:
    return activate(x, "sigmoid", {})


def tanh(x: Any) -> Any:
    return activate(x, "tanh", {})


def gelu(x: Any, approximate: bool | str = False) -> Any:
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; it must be a bool, 'none' or 'tanh'")
    return activate(x, "gelu_tanh" if approximate in (True, "tanh") else "gelu", {})


def gelu_tanh(x: Any) -> Any:
    return activate(x, "gelu_tanh", {})


def mish(x: Any) -> Any:
    return activate(x, "mish", {})


def softplus(x: Any) -> Any:
    return activate(x, "softplus", {})


def relu(x: Any) -> Any:
    """Paddle's op is bound by memory already, and costs less to call."""
    return F.relu(x)


def relu6(x: Any) -> Any:
    return activate(x, "relu6", {})


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    return activate(x, "leaky_relu", {"slope": negative_slope})


def gated(
    activation: str,
    gate: Any,
    up: Any = None,
    axis: int = -1,
    gate_first: bool = True,
    **parameters: float,
) -> Any:
    """f(gate) * up. Without `up`, they are the two halves of `gate` along `axis`."""
    return dispatch.gated(gate, up, activation, parameters, axis, gate_first)


def swiglu(gate: Any, up: Any = None, axis: int = -1, gate_first: bool = True) -> Any:
    """silu(gate) * up. See `gated`."""
    return dispatch.gated(gate, up, "silu", {}, axis, gate_first)
