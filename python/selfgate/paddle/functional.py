"""The activations as functions, with the arguments of their paddle.nn.functional namesakes.

`name` is taken and not used, as by Paddle's own in its current modes.
"""

from collections.abc import Callable
from typing import Any

import paddle.nn.functional as F

from selfgate.paddle import dispatch
from selfgate.paddle.dispatch import activate

__all__ = [
    "forward", "gated", "gelu", "gelu_tanh", "hardsigmoid", "hardswish", "leaky_relu", "mish",
    "relu", "relu6", "sigmoid", "silu", "softplus", "swiglu", "swish", "tanh",
]  # fmt: skip


def _either(value: Any, alias: Any) -> Any:
    """Paddle takes some arguments under a second name."""
    if alias is None:  # First, as asking this of a tensor breaks to_static's graph.
        return value
    if value is not None:
        raise TypeError("an argument was given under both of its names")
    return alias


def _paddles_own(function: Callable[..., Any], x: Any, *arguments: Any, **keywords: Any) -> Any:
    dispatch.check_inputs(x)
    return function(x, *arguments, **keywords)


def forward(activation: str, x: Any, name: str | None = None, **parameters: float) -> Any:
    """An activation given by name."""
    return activate(x, activation, parameters)


def silu(
    x: Any = None, inplace: bool = False, name: str | None = None, *, input: Any = None
) -> Any:
    x = _either(x, input)
    if inplace:
        return _paddles_own(F.silu, x, inplace=True)
    return activate(x, "silu", {})


def swish(x: Any, beta: Any = 1.0, axis: int = 1, name: str | None = None) -> Any:
    """x * sigmoid(beta * x). A tensor `beta` holds one value, or one per channel along `axis`."""
    if isinstance(beta, (str, type(None))):  # Paddle's has its name in this place.
        beta = 1.0
    if isinstance(beta, (int, float)):
        return activate(x, "swish", {"beta": beta})
    return dispatch.swish(x, beta, axis)


def hardswish(x: Any, name: str | None = None) -> Any:
    return activate(x, "hardswish", {})


def hardsigmoid(x: Any, slope: float = 1 / 6, offset: float = 0.5, name: str | None = None) -> Any:
    return activate(x, "hardsigmoid", {"slope": slope, "offset": offset})


def sigmoid(x: Any = None, name: str | None = None, *, out: Any = None, input: Any = None) -> Any:
    x = _either(x, input)
    if out is not None:
        return _paddles_own(F.sigmoid, x, out=out)
    return activate(x, "sigmoid", {})


def tanh(x: Any = None, name: str | None = None, *, out: Any = None, input: Any = None) -> Any:
    x = _either(x, input)
    if out is not None:
        return _paddles_own(F.tanh, x, out=out)
    return activate(x, "tanh", {})


def gelu(
    x: Any = None,
    approximate: bool | str = False,
    name: str | None = None,
    *,
    out: Any = None,
    input: Any = None,
) -> Any:
    x = _either(x, input)
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; it must be a bool, 'none' or 'tanh'")
    if out is not None:
        return _paddles_own(F.gelu, x, approximate, out=out)
    return activate(x, "gelu_tanh" if approximate in (True, "tanh") else "gelu", {})


def gelu_tanh(x: Any, name: str | None = None) -> Any:
    return activate(x, "gelu_tanh", {})


def mish(x: Any, name: str | None = None) -> Any:
    return activate(x, "mish", {})


def softplus(
    x: Any = None,
    beta: float = 1,
    threshold: float = 20,
    name: str | None = None,
    *,
    out: Any = None,
    input: Any = None,
) -> Any:
    """Other than the defaults, `beta` and `threshold` go to Paddle's op."""
    x = _either(x, input)
    if out is not None:
        return _paddles_own(F.softplus, x, beta, threshold, out=out)
    if beta != 1 or threshold != 20:
        return _paddles_own(F.softplus, x, beta, threshold)
    return activate(x, "softplus", {})


def relu(x: Any, name: str | None = None) -> Any:
    """Paddle's op is bound by memory already, and costs less to call."""
    return _paddles_own(F.relu, x)


def relu6(x: Any, name: str | None = None) -> Any:
    return activate(x, "relu6", {})


def leaky_relu(x: Any, negative_slope: float = 0.01, name: str | None = None) -> Any:
    return activate(x, "leaky_relu", {"slope": negative_slope})


def gated(
    activation: str,
    gate: Any,
    up: Any = None,
    axis: int = -1,
    gate_first: bool = True,
    name: str | None = None,
    **parameters: float,
) -> Any:
    """f(gate) * up. Without `up`, they are the two halves of `gate` along `axis`."""
    return dispatch.gated(gate, up, activation, parameters, axis, gate_first)


def swiglu(
    gate: Any = None,
    up: Any = None,
    axis: int | str | None = -1,
    gate_first: bool = True,
    name: str | None = None,
    *,
    x: Any = None,
    y: Any = None,
) -> Any:
    """silu(gate) * up. See `gated`."""
    gate, up = _either(gate, x), _either(up, y)
    if axis is None or isinstance(axis, str):  # Paddle's has its name in this place.
        axis = -1
    return dispatch.gated(gate, up, "silu", {}, axis, gate_first)
