"""What the adapters share in describing a model to the analysis."""

import math
from typing import Any

from selfgate._core.adapters import Graph, Op


def _table(names: dict[Op, str]) -> dict[str, Op]:
    return {name: op for op, spellings in names.items() for name in spellings.split()}


# By the lower-case names that PyTorch, Keras and Paddle give them.
UNARY = _table(
    {
        Op.NEG: "neg negative",
        Op.ABS: "abs absolute",
        **{
            op: op.name.lower()
            for op in (Op.SQRT, Op.RECIPROCAL, Op.EXP, Op.LOG, Op.LOG1P, Op.ERF, Op.ERFC)
        },
    }
)
BINARY = _table(
    {
        Op.ADD: "add",
        Op.SUB: "sub subtract",
        Op.MUL: "mul multiply",
        Op.DIV: "div divide truediv true_divide truedivide",
        Op.POW: "pow power elementwise_pow",
        Op.MIN: "minimum clamp_max",
        Op.MAX: "maximum clamp_min",
        Op.LESS: "lt",
        Op.LESS_EQUAL: "le",
    }
)
F32_EPSILON = 2.0**-23


def add_constant(graph: Graph, tensor: Any) -> int:
    """Opaque unless it is one number, or one for each channel."""
    long = [axis - tensor.ndim for axis, extent in enumerate(tensor.shape) if extent != 1]
    if len(long) > 1 or 0 in tensor.shape:
        return graph.add(Op.OPAQUE, [])
    return graph.add_constant(tensor.flatten().tolist(), *long)


def add_clip(
    graph: Graph, x: int, low: float | None, high: float | None, label: str, epsilon: float
) -> int:
    floor = graph.add_constant([-math.inf if low is None else low])
    ceiling = graph.add_constant([math.inf if high is None else high])
    return graph.add(Op.MIN, [graph.add(Op.MAX, [x, floor], "", epsilon), ceiling], label, epsilon)
