"""Builds a small MobileNet-style ONNX model with random weights, to try the commands on.

    python examples/build_model.py model.onnx [hardswish|mish]

The activation is spelled out in basic ops, as exporters to older opsets leave it.
"""

import sys
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The output channels and stride of each depthwise and pointwise pair.
BLOCKS = ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1))


def build(activation: str = "hardswish") -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[TensorProto] = []

    def op(kind: str, *operands: Any, **attributes: Any) -> str:
        name = f"{kind}_{len(nodes)}"
        inputs = [
            each if isinstance(each, str) else f"{name}.{k}" for k, each in enumerate(operands)
        ]
        for own, each in zip(inputs, operands, strict=True):
            if not isinstance(each, str):
                weights.append(numpy_helper.from_array(np.asarray(each, np.float32), own))
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def layer(
        x: str, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> str:
        shape = (outputs, inputs // groups, size, size)
        kernel = random.normal(0, 1.5 / np.sqrt(np.prod(shape[1:])), shape)
        x = op(
            "Conv",
            x,
            kernel,
            random.normal(0, 0.1, outputs),
            pads=[size // 2] * 4,
            strides=[stride] * 2,
            group=groups,
        )
        if activation == "mish":
            return op("Mul", x, op("Tanh", op("Softplus", x)))
        x = op("Add", op("Mul", x, 1.1), 0.1)  # A learnt scale and shift, as PP-LCNet has.
        return op("Div", op("Mul", x, op("Clip", op("Add", x, 3), 0, 6)), 6)

    x, channels = layer("image", 3, 16, 3, 2), 16
    for outputs, stride in BLOCKS:
        x = layer(layer(x, channels, channels, 3, stride, channels), channels, outputs, 1)
        channels = outputs
    scores = op(
        "Gemm", op("Flatten", op("GlobalAveragePool", x)), random.normal(0, 0.1, (channels, 10))
    )
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 128, 128])
    result = helper.make_tensor_value_info(scores, TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "example", [image], [result], weights)
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


if __name__ == "__main__":
    onnx.save(build(*sys.argv[2:]), sys.argv[1])
