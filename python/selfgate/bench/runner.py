"""Times every contestant on every cell, taking turns."""

import importlib
import math
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import selfgate as sg
from selfgate.bench import ours
from selfgate.bench.cells import CELLS, HEADLINE, QUANTIZATION, Cell, Contestant, Inputs
from selfgate.extras import keep_onnxruntime_offline
from selfgate.npy import Array, load_arrays
from selfgate.terminal import progress
from selfgate.timing import best_times

PEERS = ("torch", "onednn", "onnxruntime", "ggml", "xnnpack")
MOST_ELEMENTS = 2**28


def _installed_peers() -> dict[str, tuple[str, Contestant]]:
    keep_onnxruntime_offline()
    peers = {}
    for name in PEERS:
        try:
            module = importlib.import_module(f"selfgate.bench.peer_{name}")
        except ModuleNotFoundError:
            continue
        peers.update(module.contestants())
    return peers


def _read_tensor(path: Path) -> Array:
    tensor = load_arrays(path)
    if isinstance(tensor, dict):
        raise ValueError(f"{path} is a .npz; save one tensor as a .npy")
    if tensor.dtype.str[1:] == "V2":  # How NumPy saves bfloat16.
        tensor = tensor.view("bfloat16")
    elif tensor.dtype.kind != "f":
        raise ValueError(f"{path} has dtype {tensor.dtype}; expected floats")
    if not 0 < tensor.size <= MOST_ELEMENTS:
        raise ValueError(f"{path} has {tensor.size} elements; expected 1 to {MOST_ELEMENTS}")
    return np.array(tensor, np.float32, order="C").ravel()


def _select(only: Sequence[str]) -> list[Cell]:
    functions = {cell.function for cell in CELLS}
    dtypes = {cell.dtype for cell in CELLS}
    if unknown := set(only) - functions - dtypes:
        raise ValueError(
            f"cannot time {min(unknown)}; choose from {', '.join(sorted(functions | dtypes))}"
        )
    functions = functions & set(only) or functions
    dtypes = dtypes & set(only) or dtypes
    return [cell for cell in CELLS if cell.function in functions and cell.dtype in dtypes]


def _measure(
    cell: Cell, floats: Sequence[Array], contestants: dict[str, Contestant]
) -> dict[str, Any]:
    if cell.dtype == "int8":
        floats = [np.clip(np.rint(array / QUANTIZATION[0]), -128, 127) for array in floats]
    inputs = Inputs(*(array.astype(cell.dtype) for array in floats))
    entries = {name: entry for name, enter in contestants.items() if (entry := enter(cell, inputs))}
    seconds = best_times({name: entry.run for name, entry in entries.items()})
    truth = ours.Truth(cell, inputs)
    errors = {name: truth.largest_error(entry.result()) for name, entry in entries.items()}
    fastest_peer = min((time for name, time in seconds.items() if name != "selfgate"), default=None)
    return {
        "function": cell.function,
        "dtype": cell.dtype,
        "pass": "backward" if cell.backward else "forward",
        "ns_per_element": {name: time * 1e9 / inputs.x.size for name, time in seconds.items()},
        "largest_error": {
            name: error if math.isfinite(error) else None for name, error in errors.items()
        },
        "speedup": fastest_peer and fastest_peer / seconds["selfgate"],
    }


def run(tensor: Path | None, size: int, only: Sequence[str]) -> dict[str, Any]:
    cells = _select(only)
    random = np.random.default_rng(0)
    x = _read_tensor(tensor) if tensor else 2 * random.standard_normal(size, np.float32)
    floats = [x, *random.standard_normal((2, x.size), np.float32)]
    sg.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):  # Some peers have no other way to use one thread.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    everyone = {"selfgate": (sg.__version__, ours.enter), **_installed_peers()}
    contestants = {name: enter for name, (_, enter) in everyone.items()}
    with np.errstate(all="ignore"):
        rows = [_measure(cell, floats, contestants) for cell in progress(cells, "Timing")]
    ratios = [row["speedup"] for row in rows if row["function"] in HEADLINE and row["speedup"]]
    return {
        "target": sg.target(),
        "elements": x.size,
        "versions": {name: version for name, (version, _) in everyone.items()},
        "cells": rows,
        "geometric_mean": statistics.geometric_mean(ratios) if ratios else None,
        "cells_in_mean": len(ratios),
    }
