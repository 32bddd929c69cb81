"""XNNPACK, as LiteRT's default delegate."""

from importlib.metadata import version

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from selfgate.bench.cells import BETA, QUANTIZATION, Cell, Contestant, Entry, Inputs

# Each step is an operator and its inputs. Tensors 0 to 2 are x, up and beta; results follow.
STEPS = {
    "silu": [("LOGISTIC", [0]), ("MUL", [0, 3])],
    "swish": [("MUL", [0, 2]), ("LOGISTIC", [3]), ("MUL", [0, 4])],
    "gelu": [("GELU", [0])],
    "gelu_tanh": [("GELU", [0])],
    "swiglu": [("LOGISTIC", [0]), ("MUL", [0, 3]), ("MUL", [4, 1])],
    "hardswish": [("HARD_SWISH", [0])],
    "relu": [("RELU", [0])],
    "sigmoid": [("LOGISTIC", [0])],
}


def _model(cell: Cell, inputs: Inputs) -> bytes:
    steps = STEPS[cell.function]
    dtype = getattr(schema.TensorType, cell.dtype.upper())
    tensors = [schema.TensorT(shape=[inputs.x.size], type=dtype) for _ in range(3 + len(steps))]
    tensors[2].shape, tensors[2].buffer = [1], 1
    if cell.dtype == "int8":
        for index, tensor in enumerate(tensors):
            scale, zero = QUANTIZATION[2:] if index == 3 else QUANTIZATION[:2]
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
    codes = [getattr(schema.BuiltinOperator, name) for name, _ in steps]
    operators = [schema.OperatorT(k, sources, [3 + k]) for k, (_, sources) in enumerate(steps)]
    if cell.function == "gelu_tanh":
        operators[0].builtinOptionsType = schema.BuiltinOptions.GeluOptions
        operators[0].builtinOptions = schema.GeluOptionsT(approximate=True)
    beta = np.array([BETA]).astype(inputs.x.dtype).view(np.uint8)
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(min(code, 127), builtinCode=code) for code in codes],
        subgraphs=[schema.SubGraphT(tensors, [0, 1], [len(tensors) - 1], operators)],
        buffers=[schema.BufferT(), schema.BufferT(beta)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def enter(cell: Cell, inputs: Inputs) -> Entry | None:
    if cell.backward or cell.dtype == "bfloat16" or cell.function not in STEPS:
        return None
    interpreter = Interpreter(model_content=_model(cell, inputs), num_threads=1)
    try:
        interpreter.allocate_tensors()
    except RuntimeError:  # It lacks this operator for the dtype.
        return None
    interpreter.set_tensor(0, inputs.x)
    interpreter.set_tensor(1, inputs.up)
    output = interpreter.get_output_details()[0]["index"]
    return Entry(interpreter.invoke, lambda: interpreter.get_tensor(output))


def contestants() -> dict[str, tuple[str, Contestant]]:
    return {"XNNPACK": (f"in LiteRT {version('ai-edge-litert')}", enter)}
