"""Each form in Paddle's own ops, for static graphs and other devices."""

from typing import Any

import paddle
import paddle.nn.functional as F

from selfgate import Activation
from selfgate.formulas import in_framework

FORMULAS = in_framework({"gelu_tanh": lambda x: F.gelu(x, approximate=True)}, F, paddle)


def activate(x: Any, f: Activation) -> Any:
    return FORMULAS[f.name](x, *f.parameters.values())


def gated(gate: Any, up: Any, f: Activation, axis: int, gate_first: bool) -> Any:
    if up is None:
        gate, up = paddle.chunk(gate, 2, axis)[:: 1 if gate_first else -1]
    return activate(gate, f) * up


def swish(x: Any, beta: Any, axis: int) -> Any:
    if beta.ndim and x.ndim:
        beta = beta.reshape([-1] + [1] * len(range(x.ndim)[axis:][1:]))
    return FORMULAS["swish"](x, beta.astype(x.dtype))
