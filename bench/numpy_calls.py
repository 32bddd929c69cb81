"""Times the NumPy interface on one thread: call overhead, and awkward layouts and dtypes."""

from functools import partial

import numpy as np
import selfgate as sg
from selfgate.npy import Array
from selfgate.terminal import show_table
from selfgate.timing import best_times


def normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def numpy_silu(x: Array) -> Array:
    result: Array = x / (1 + np.exp(-x))
    return result


def main() -> None:
    sg.set_num_threads(1)
    small, out = normal(16), normal(16)
    times = best_times(
        {
            "np.negative(x)": lambda: np.negative(small),
            "sg.silu(x)": lambda: sg.silu(small),
            "sg.silu(x, out)": lambda: sg.silu(small, out),
            'sg.backward("silu", x, dy)': lambda: sg.backward("silu", small, small),
        }
    )
    show_table(["16 elements", "ns"], [(name, f"{t * 1e9:.0f}") for name, t in times.items()])

    square = normal(1000, 1000)
    layouts = {
        "contiguous": square,
        "transposed": square.T,
        "every other column": square[:, ::2],
        "rows of 3 in 4": square.reshape(-1, 4)[:, :3],
        "rows of 50 in 100": square.reshape(-1, 100)[:, :50],
        "float64": square.astype(np.float64),
    }
    rows = []
    for name, x in layouts.items():
        times = best_times({"ours": partial(sg.silu, x), "numpy": partial(numpy_silu, x)})
        rows.append((name, *(f"{t * 1e9 / x.size:.2f}" for t in times.values())))
    show_table(["ns per element", "sg.silu", "x / (1 + np.exp(-x))"], rows)


if __name__ == "__main__":
    main()
