"""Conv, ConvTranspose, Gemm and MatMul with constant weights, behind one description."""

import math

import numpy as np
from onnx import NodeProto

from selfgate._core.adapters import Linear
from selfgate.npy import Array
from selfgate.onnx.protos import attributes_of
from selfgate.weights import Weights


class Layer:
    def __init__(self, node: NodeProto, weight_shape: list[int]) -> None:
        self.node = node
        self.attributes = attributes_of(node)
        self.groups: int = self.attributes.get("group", 1)
        self._shape = weight_shape
        self._inputs_first = node.op_type != "Conv" and not self.attributes.get("transB")
        if self._inputs_first:
            self.inputs, self.outputs = weight_shape[0], weight_shape[1] * self.groups
        else:
            self.outputs, self.inputs = weight_shape[0], weight_shape[1] * self.groups
        self.kernel_shape = weight_shape[2:]
        self.axis = 1 - len(weight_shape)
        self.can_have_bias = node.op_type != "MatMul"
        self.can_refit = node.op_type != "ConvTranspose" and not self.attributes.get("transA")
        self.is_depthwise = self.groups == self.inputs == self.outputs > 1

    def describe(self) -> Linear:
        same = (
            self.attributes.get("auto_pad", b"").startswith(b"SAME")
            and math.prod(self.kernel_shape) > 1
        )
        # A transposed convolution's outputs gather different numbers of inputs, as borders do.
        padded = (
            same or any(self.attributes.get("pads", ())) or self.node.op_type == "ConvTranspose"
        )
        input_axis = 0 if self.attributes.get("transA") else self.axis
        return Linear(
            input_axis,
            self.axis,
            self.inputs,
            self.outputs,
            padded,
            self.can_have_bias,
            self.can_refit,
        )

    def read(self, kernel: Array, bias: Array | None) -> Weights:
        kernel = kernel.reshape(self.groups, self._shape[0] // self.groups, self._shape[1], -1)
        kernel = (kernel.swapaxes(1, 2) if self._inputs_first else kernel) * self.attributes.get(
            "alpha", 1
        )
        bias = (
            np.zeros(1)
            if bias is None
            else bias.astype(np.float64) * self.attributes.get("beta", 1)
        )
        return Weights(kernel, np.resize(bias, kernel.shape[:2]))

    def stored(self, weights: Weights) -> list[Array]:
        """The node's weight inputs, once its alpha and beta are gone."""
        kernel = weights.kernel.swapaxes(1, 2) if self._inputs_first else weights.kernel
        return [kernel.reshape(self._shape), weights.bias.ravel()][: 1 + self.can_have_bias]
