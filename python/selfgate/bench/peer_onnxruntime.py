"""ONNX Runtime, with bound inputs and outputs so that nothing is copied."""

import numpy as np
import onnx.parser
import onnxruntime as ort

from selfgate.bench.cells import BETA, QUANTIZATION, Cell, Contestant, Entry, Inputs

BODIES = {
    "silu": "y = com.microsoft.QuickGelu<alpha = 1.0>(x)",
    "swish": f"y = com.microsoft.QuickGelu<alpha = {BETA}>(x)",
    "gelu": "y = Gelu(x)",
    "gelu_tanh": 'y = Gelu<approximate = "tanh">(x)',
    "mish": "y = Mish(x)",
    "swiglu": "s = com.microsoft.QuickGelu<alpha = 1.0>(x) y = Mul(s, up)",
    "hardswish": "y = HardSwish(x)",
    "relu": "y = Relu(x)",
    "sigmoid": """a = Constant<value = float {{{}}}>() b = Constant<value = int8 {{{}}}>()
        c = Constant<value = float {{{}}}>() d = Constant<value = int8 {{{}}}>()
        y = com.microsoft.QLinearSigmoid(x, a, b, c, d)""".format(*QUANTIZATION),
}


def enter(cell: Cell, inputs: Inputs) -> Entry | None:
    if cell.backward or cell.dtype == "bfloat16":
        return None
    kind = f"{cell.dtype.replace('32', '')}[{inputs.x.size}]"
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>
        bench ({kind} x, {kind} up) => ({kind} y) {{ {BODIES[cell.function]} }}"""
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    y = np.empty_like(inputs.x)
    binding = session.io_binding()
    binding.bind_cpu_input("x", inputs.x)
    binding.bind_cpu_input("up", inputs.up)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return Entry(lambda: session.run_with_iobinding(binding), lambda: y)


def contestants() -> dict[str, tuple[str, Contestant]]:
    return {"ONNX Runtime": (ort.__version__, enter)}
