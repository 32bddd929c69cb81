"""What is timed, and the shape of a contestant."""

from collections.abc import Callable
from dataclasses import dataclass

import selfgate as sg
from selfgate.npy import Array

BETA = 1.702
HEADLINE = ("silu", "swish", "gelu", "gelu_tanh", "mish", "swiglu")
# In and out, as the int8 sigmoid of every peer has them.
QUANTIZATION = (1 / 16, 0, 1 / 256, -128)


@dataclass(frozen=True)
class Cell:
    function: str
    dtype: str
    backward: bool

    @property
    def activation(self) -> sg.Activation:
        if self.function == "swish":
            return sg.Activation("swish", beta=BETA)
        return sg.Activation("silu" if self.function == "swiglu" else self.function)


@dataclass(frozen=True)
class Inputs:
    x: Array
    up: Array
    dy: Array


@dataclass(frozen=True)
class Entry:
    """`run` is timed. `result` then gives its output, or the gradient of x."""

    run: Callable[[], object]
    result: Callable[[], Array]


# Gives None for a cell that it lacks.
Contestant = Callable[[Cell, Inputs], Entry | None]

CELLS = [
    *(
        Cell(function, dtype, backward)
        for function in (*HEADLINE, "hardswish", "relu")
        for dtype in ("float32", "bfloat16", "float16")
        for backward in (False, True)
    ),
    Cell("sigmoid", "int8", False),
]
