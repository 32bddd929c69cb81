"""oneDNN 3, through its C interface. libdnnl.so.3 has to be on the library path."""

import ctypes
from ctypes import byref, c_float, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from selfgate.bench.cells import BETA, Cell, Contestant, Entry, Inputs
from selfgate.npy import Array

try:
    dnnl = ctypes.CDLL("libdnnl.so.3")
except OSError as error:
    raise ModuleNotFoundError(str(error)) from error

# The algorithm, alpha and beta, with the numbers of dnnl_types.h.
ALGORITHMS = {
    "relu": (0x20, 0, 0),
    "gelu_tanh": (0x2B, 0, 0),
    "silu": (0x2C, 1, 0),
    "swish": (0x2C, BETA, 0),
    "gelu": (0x31, 0, 0),
    "mish": (0x33, 0, 0),
    "hardswish": (0x34, 1 / 6, 0.5),
}
DTYPES = {"float16": 1, "bfloat16": 2, "float32": 3}
CPU, IN_ORDER, FLAT, TRAINING = 1, 1, 2, 64
SRC, DST, DIFF_SRC, DIFF_DST = 1, 17, 129, 145


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


def _create(function: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    if getattr(dnnl, f"dnnl_{function}")(byref(handle), *arguments) != 0:
        raise NotImplementedError(function)
    return handle


def enter(cell: Cell, inputs: Inputs) -> Entry | None:
    if cell.function not in ALGORITHMS:
        return None
    algorithm, *parameters = ALGORITHMS[cell.function]
    alpha, beta = map(c_float, parameters)
    engine = _create("engine_create", CPU, ctypes.c_size_t(0))
    stream = _create("stream_create", engine, IN_ORDER)
    shape = (c_int64 * 12)(inputs.x.size)
    flat = _create("memory_desc_create_with_tag", 1, shape, DTYPES[cell.dtype], FLAT)
    try:
        plan = _create(
            "eltwise_forward_primitive_desc_create",
            engine,
            TRAINING,
            algorithm,
            flat,
            flat,
            alpha,
            beta,
            None,
        )
        if cell.backward:
            plan = _create(
                "eltwise_backward_primitive_desc_create",
                engine,
                algorithm,
                flat,
                flat,
                flat,
                alpha,
                beta,
                plan,
                None,
            )
    except NotImplementedError:  # This CPU lacks the instructions that oneDNN wants for the dtype.
        return None
    primitive = _create("primitive_create", plan)
    out = np.empty_like(inputs.x)
    roles: dict[int, Array] = {DIFF_DST: inputs.dy, DIFF_SRC: out} if cell.backward else {DST: out}
    roles[SRC] = inputs.x
    arguments = (Argument * len(roles))(
        *(
            Argument(role, _create("memory_create", flat, engine, c_void_p(array.ctypes.data)))
            for role, array in roles.items()
        )
    )

    def run() -> None:
        dnnl.dnnl_primitive_execute(primitive, stream, len(roles), arguments)
        dnnl.dnnl_stream_wait(stream)

    return Entry(run, lambda: out)


def contestants() -> dict[str, tuple[str, Contestant]]:
    dnnl.dnnl_version.restype = ctypes.POINTER(c_int * 3)
    return {"oneDNN": (".".join(map(str, dnnl.dnnl_version().contents)), enter)}
