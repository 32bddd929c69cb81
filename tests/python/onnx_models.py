"""Small ONNX models from text."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper
from selfgate.onnx.target import built_in

TARGETS = built_in()


def write(
    path,
    body,
    inputs="float[N] x",
    outputs="float[N] y",
    opset=18,
    dtype="f4",
    more="",
    **constants,
):
    text = f"""<ir_version: 10, opset_import: ["": {opset}, "local": 1]>
        model ({inputs}) => ({outputs}) {{ {body} }} {more}"""
    model = onnx.parser.parse_model(text)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
    onnx.save(model, path)
    return path


def run(path, **feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    feed = {
        name: value if isinstance(value, np.ndarray) else np.float32(value)
        for name, value in feed.items()
    }
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def ops(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
