"""selfgate as a contestant, and in float64 as the measure of everyone's error."""

from functools import partial

import ml_dtypes
import numpy as np

import selfgate as sg
from selfgate.bench.cells import QUANTIZATION, Cell, Entry, Inputs
from selfgate.npy import Array


def enter(cell: Cell, inputs: Inputs) -> Entry:
    f, x, up, dy = cell.activation, inputs.x, inputs.up, inputs.dy
    out = np.empty_like(x)
    if cell.dtype == "int8":
        run = partial(sg.quantized_forward, f, x, *QUANTIZATION, out=out)
    elif cell.function != "swiglu":
        run = (
            partial(sg.backward, f, x, dy, out) if cell.backward else partial(sg.forward, f, x, out)
        )
    elif cell.backward:
        run = partial(sg.gated_backward, f, x, up, dy, (out, np.empty_like(x)))
    else:
        run = partial(sg.gated, f, x, up, out)
    return Entry(run, lambda: out)


class Truth:
    """Errors count in ulps of the result, plus what one f32 ulp of the input moves it by."""

    def __init__(self, cell: Cell, inputs: Inputs) -> None:
        def exact(x: Array) -> Array:
            entry = enter(cell, Inputs(x, inputs.up.astype(x.dtype), inputs.dy.astype(x.dtype)))
            entry.run()
            return entry.result().astype(np.float64)

        if cell.dtype == "int8":
            self.values, self.units = exact(inputs.x), np.ones(inputs.x.shape)
            return
        info = ml_dtypes.finfo(inputs.x.dtype)
        x = inputs.x.astype(np.float64)
        self.values = exact(x)
        magnitude = np.maximum(np.abs(self.values), float(info.smallest_normal))
        self.units = np.exp2(np.floor(np.log2(magnitude))) * float(info.eps)
        if cell.function != "relu":
            self.units += np.abs(exact(x + np.spacing(x.astype(np.float32))) - self.values)
        # Results may be flushed below f32's normal range, and overflow above the format's.
        normal = np.abs(self.values) >= np.finfo(np.float32).smallest_normal
        self.units[~(normal & (magnitude <= float(info.max)))] = np.nan

    def largest_error(self, result: Array) -> float:
        counted = np.isfinite(self.units)
        errors = (
            np.abs(result.astype(np.float64).ravel() - self.values)[counted] / self.units[counted]
        )
        return float(np.nan_to_num(errors, nan=np.inf).max(initial=0))
