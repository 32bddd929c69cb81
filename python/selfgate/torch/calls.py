"""Describes PyTorch's calls to the analysis, whether they were observed or traced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from selfgate import Activation, graphs
from selfgate._core.adapters import Graph, Op, Role
from selfgate.graphs import BINARY, UNARY

REVERSED = {"gt": Op.LESS, "ge": Op.LESS_EQUAL} | {f"r{name}": op for name, op in BINARY.items()}
IN_PLACE_OPERATORS = {"iadd", "isub", "imul", "idiv", "itruediv", "ipow"}
# The arguments after the input, in order, with their defaults.
ARGUMENTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("sigmoid", "tanh", "square")},
    **{
        name: {"inplace": False}
        for name in ("silu", "mish", "hardswish", "hardsigmoid", "relu", "relu6")
    },
    "gelu": {"approximate": "none"},
    "softplus": {"beta": 1, "threshold": 20},
    "leaky_relu": {"negative_slope": 0.01, "inplace": False},
    "hardtanh": {"min_val": -1.0, "max_val": 1.0, "inplace": False},
    "clamp": {"min": None, "max": None},
    "clip": {"min": None, "max": None},
}
BLENDS = "cat flatten view reshape interpolate mean max_pool2d avg_pool2d adaptive_avg_pool2d"
OTHERS = {"batch_norm": Op.NORM, **dict.fromkeys(BLENDS.split(), Op.BLEND)}
CONVOLUTIONS = {f"conv{kind}{rank}d": rank for kind in ("", "_transpose") for rank in (1, 2, 3)}
ROLES = {
    name: role
    for role, names in {
        Role.LAYER: " ".join(CONVOLUTIONS)
        + " linear addmm mm bmm matmul einsum multi_head_attention_forward",
        Role.CHANNEL_NORM: "batch_norm instance_norm group_norm",
        Role.FEATURE_NORM: "layer_norm rms_norm normalize",
        Role.REDUCTION: "mean sum var std norm linalg_vector_norm",
        Role.DROPOUT: "dropout dropout1d dropout2d dropout3d",
    }.items()
    for name in names.split()
}
# Not a tensor or a number that the analysis can follow.
UNKNOWN = -1


def name_of(function: Any) -> str:
    """Empty for anything but PyTorch's own functions and Python's operators."""
    if isinstance(function, str):
        return function
    home = getattr(function, "__module__", None) or "torch"
    return getattr(function, "__name__", "") if home.split(".")[0] in ("torch", "_operator") else ""


def _bound(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**ARGUMENTS[name], **dict(zip(ARGUMENTS[name], args[1:], strict=False)), **kwargs}


def writes_first_argument(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if name in ARGUMENTS:
        return bool(_bound(name, args, kwargs).get("inplace"))
    bare = name.strip("_")
    return (
        bare in (*IN_PLACE_OPERATORS, "setitem")
        or name == f"{bare}_"
        or kwargs.get("inplace") is True
    )


def add_constant(graph: Graph, tensor: Tensor) -> int:
    if tensor.is_meta or tensor.is_complex():
        return graph.add(Op.OPAQUE, [])
    return graphs.add_constant(graph, tensor.detach())


def add_elementwise(
    graph: Graph,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    number_of: Callable[[Any], int],
    dtype: torch.dtype,
) -> int | None:
    """The node for a call, or None if it is no elementwise one that the analysis knows."""
    name = name.strip("_")
    name = name[1:] if name in IN_PLACE_OPERATORS else name
    epsilon = min(
        torch.finfo(dtype).eps, torch.finfo(torch.float32).eps
    )  # Python's numbers are exact.

    def operand(value: Any) -> int:
        return graph.add_constant([value]) if isinstance(value, int | float) else number_of(value)

    def add(op: Op, *operands: int, label: str = name) -> int | None:
        return None if UNKNOWN in operands else graph.add(op, operands, label, epsilon)

    if name not in ARGUMENTS:
        if any(value is not None for value in kwargs.values()):
            return None
        if name in UNARY and len(args) == 1:
            return add(UNARY[name], operand(args[0]))
        if name in BINARY.keys() | REVERSED.keys() and len(args) == 2:
            return (
                add(BINARY[name], *map(operand, args))
                if name in BINARY
                else add(REVERSED[name], *map(operand, args[::-1]))
            )
        if (
            name == "where"
            and len(args) == 3
            and getattr(args[0], "dtype", torch.bool) is not dtype
        ):
            return add(Op.WHERE, *map(operand, args))
        return None

    options = _bound(name, args, kwargs)
    x = operand(args[0]) if args else UNKNOWN
    if x == UNKNOWN or options.keys() != ARGUMENTS[name].keys():
        return None
    if not all(isinstance(value, int | float | str | None) for value in options.values()):
        return None
    if name == "square":
        return add(Op.MUL, x, x)
    if name in ("hardtanh", "clamp", "clip"):
        low, high, *_ = options.values()
        return graphs.add_clip(graph, x, low, high, name, epsilon)
    if name == "softplus" and options != ARGUMENTS[name]:
        return None
    parameters = {"slope": options["negative_slope"]} if name == "leaky_relu" else {}
    f = Activation("gelu_tanh" if options.get("approximate") == "tanh" else name, **parameters)
    return graph.add_activation(f, x, name, epsilon)
