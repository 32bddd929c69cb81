"""A model whose inner values are nudged anew in each run, to show what rounding does to it."""

from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from selfgate._core.adapters import nudge_of
from selfgate.onnx.editor import Names
from selfgate.onnx.files import Model
from selfgate.onnx.inference import dtypes_of
from selfgate.onnx.prepare import prepare
from selfgate.onnx.protos import reads, replace_all, subgraphs_of
from selfgate.onnx.translate import EPSILONS, LAYERS, NORMS

# A runtime's gate is right to within an epsilon of 1, however small its value is.
GATES = {"Sigmoid", "HardSigmoid", "Softplus"}
SELF_GATED = {"Mish", "Gelu", "Swish", "HardSwish", "QuickGelu", "FastGelu"}
ROUNDING = {
    *GATES, *SELF_GATED, *LAYERS, *NORMS, "Add", "Sub", "Mul", "Div", "Sum", "Pow", "Exp", "Log",
    "Sqrt", "Tanh", "Erf", "Softmax", "LogSoftmax", "Einsum", "ReduceMean", "ReduceSum",
    "GlobalAveragePool", "AveragePool", "LSTM", "GRU", "Attention", "MatMulNBits", "FusedMatMul",
}  # fmt: skip


class _Nudger:
    def __init__(self, model: Model) -> None:
        self._names, self._dtypes, self._seeds = Names(model), dtypes_of(model), count(1)
        # A shape that is computed in floats has to stay whole, so only the data's own path moves.
        self._data = {each.name for each in model.proto.graph.input}

    def edit(self, graph: GraphProto) -> None:
        self._data.update(each.name for each in graph.input)
        nodes = []
        for node in graph.node:
            for inner in subgraphs_of(node):
                self.edit(inner)
            nodes.append(node)
            if node.op_type in ("Shape", "Size") or self._data.isdisjoint(reads(node)):
                continue
            self._data.update(node.output)
            if node.op_type in ROUNDING and self._dtypes.get(node.output[0]) in EPSILONS:
                nodes += self._nudge(node)
        replace_all(graph.node, nodes)

    def _nudge(self, node: NodeProto) -> list[NodeProto]:
        name, added = node.output[0], []
        dtype = self._dtypes[name]

        def op(kind: str, *inputs: str, **attributes: Any) -> str:
            added.append(helper.make_node(kind, inputs, [self._names.fresh(kind)], **attributes))
            return str(added[-1].output[0])

        def draw(low: float, high: float) -> str:
            seed = float(next(self._seeds) * 7919 % 2**24)
            return op(
                "Cast", op("RandomUniform", low=low, high=high, seed=seed, shape=[1]), to=dtype
            )

        def scalar(value: str) -> str:
            return op(
                "Reshape",
                value,
                op("Constant", value=numpy_helper.from_array(np.zeros(0, np.int64))),
            )

        most = nudge_of(EPSILONS[dtype])
        one = numpy_helper.from_array(np.ones((), helper.tensor_dtype_to_np_dtype(dtype)))
        node.output[0] = self._names.fresh(node.op_type)
        y = op(
            "Mul", node.output[0], op("Add", scalar(draw(-most, most)), op("Constant", value=one))
        )
        if node.op_type in GATES | SELF_GATED:
            error = scalar(draw(0.0, nudge_of(min(EPSILONS[dtype], EPSILONS[TensorProto.FLOAT]))))
            op("Add", y, error if node.op_type in GATES else op("Mul", node.input[0], error))
        added[-1].output[0] = name
        return added


def nudged(model: Model) -> Model:
    model = prepare(model)
    _Nudger(model).edit(model.proto.graph)
    return model
