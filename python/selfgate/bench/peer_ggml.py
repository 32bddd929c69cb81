"""ggml's CPU back end, from the ggml-python package."""

import ctypes
import weakref
from importlib.metadata import version

import ggml
import numpy as np

from selfgate.bench.cells import Cell, Contestant, Entry, Inputs
from selfgate.npy import Array

UNARY = {
    "silu": "silu",
    "gelu": "gelu_erf",
    "gelu_tanh": "gelu",
    "hardswish": "hardswish",
    "relu": "relu",
}
DTYPES = {
    "float32": ggml.GGML_TYPE_F32,
    "float16": ggml.GGML_TYPE_F16,
    "bfloat16": ggml.GGML_TYPE_BF16,
}


def _has(cell: Cell) -> bool:
    """ggml aborts on a cell that it lacks."""
    if cell.backward:
        return cell.function == "silu" and cell.dtype != "bfloat16"
    if cell.dtype == "bfloat16":
        return cell.function in ("hardswish", "relu")
    return cell.function in (*UNARY, "swiglu")


def enter(cell: Cell, inputs: Inputs) -> Entry | None:
    if not _has(cell):
        return None
    context = ggml.ggml_init(ggml.ggml_init_params(4 * inputs.x.nbytes + 2**22, None, False))

    def contents(tensor: object) -> Array:
        memory = (ctypes.c_char * inputs.x.nbytes).from_address(ggml.ggml_get_data(tensor))
        return np.frombuffer(memoryview(memory), inputs.x.dtype)

    def tensor(values: Array) -> object:
        made = ggml.ggml_new_tensor_1d(context, DTYPES[cell.dtype], values.size)
        contents(made)[:] = values
        return made

    if cell.backward:
        y = ggml.ggml_silu_back(context, tensor(inputs.dy), tensor(inputs.x))
    elif cell.function == "swiglu":
        y = ggml.ggml_swiglu_split(context, tensor(inputs.x), tensor(inputs.up))
    else:
        y = getattr(ggml, f"ggml_{UNARY[cell.function]}")(context, tensor(inputs.x))
    graph = ggml.ggml_new_graph(context)
    ggml.ggml_build_forward_expand(graph, y)
    plan = ggml.ggml_graph_plan(graph, 1, None)
    entry = Entry(
        lambda: ggml.ggml_graph_compute(graph, ctypes.byref(plan)), lambda: contents(y).copy()
    )
    weakref.finalize(entry, ggml.ggml_free, context)
    return entry


def contestants() -> dict[str, tuple[str, Contestant]]:
    return {"ggml": (f"from ggml-python {version('ggml-python')}", enter)}
