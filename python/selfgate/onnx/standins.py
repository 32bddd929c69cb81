"""Copies of a model that serve a comparison: one with fixed noise, and one that is nudged."""

from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from selfgate._core.adapters import nudge_of
from selfgate.onnx.data import Feed
from selfgate.onnx.editor import Names
from selfgate.onnx.inference import dtypes_of
from selfgate.onnx.prepare import prepare
from selfgate.onnx.protos import all_graphs, attributes_of, reads, replace_all, subgraphs_of
from selfgate.onnx.runtime import Session
from selfgate.onnx.translate import EPSILONS, LAYERS, NORMS

RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
GOLDEN_ANGLE = 2.399963
# A runtime's gate is right to within an epsilon of 1, however small its value is.
GATES = {"Sigmoid", "HardSigmoid", "Softplus"}
SELF_GATED = {"Mish", "Gelu", "Swish", "HardSwish", "QuickGelu", "FastGelu"}
ROUNDING = {
    *GATES, *SELF_GATED, *LAYERS, *NORMS, "Add", "Sub", "Mul", "Div", "Sum", "Pow", "Exp", "Log",
    "Sqrt", "Tanh", "Erf", "Softmax", "LogSoftmax", "Einsum", "ReduceMean", "ReduceSum",
    "GlobalAveragePool", "AveragePool", "LSTM", "GRU", "Attention", "MatMulNBits", "FusedMatMul",
}  # fmt: skip


class _Nodes(list[NodeProto]):
    def __init__(self, names: Names) -> None:
        self._names = names

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.append(helper.make_node(kind, inputs, [self._names.fresh(kind)], **attributes))
        return str(self[-1].output[0])

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def _add_wave(nodes: _Nodes, node: NodeProto, dtype: int, phase: int) -> None:
    """A sine of each element's position, with the node's mean and spread."""
    op, constant, given = nodes.op, nodes.constant, attributes_of(node)
    shape = op("Shape", node.input[0]) if node.input else constant(given["shape"], np.int64)
    ones = op("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, np.float32)))
    positions = op("NonZero", op("Reshape", ones, constant([-1], np.int64)))
    angles = op("Mul", op("Cast", positions, to=TensorProto.FLOAT), constant(GOLDEN_ANGLE))
    wave = op("Reshape", op("Sin", op("Add", angles, constant(phase))), shape)
    low, high = given.get("low", 0), given.get("high", 1)
    mean, reach = (low + high) / 2, (high - low) * 0.499
    if "Normal" in node.op_type:
        mean, reach = given.get("mean", 0), given.get("scale", 1) * 2**0.5
    op("Cast", op("Add", op("Mul", wave, constant(reach)), constant(mean)), to=dtype)
    nodes[-1].output[0] = node.output[0]


def repeatable(session: Session) -> Session:
    """With the same noise in every run, if the model draws any."""
    proto = session.model.proto
    bodies = (*all_graphs(proto.graph), *proto.functions)
    if RANDOM.isdisjoint(node.op_type for body in bodies for node in body.node):
        return session
    model = prepare(session.model)
    names, dtypes, phases = Names(model), dtypes_of(model), count()
    for graph in reversed(list(all_graphs(model.proto.graph))):
        nodes = _Nodes(names)
        for node in graph.node:
            if node.op_type in RANDOM:
                _add_wave(
                    nodes, node, dtypes.get(node.output[0]) or TensorProto.FLOAT, next(phases)
                )
            else:
                nodes.append(node)
        replace_all(graph.node, nodes)
    return Session(model)


class Control:
    """Runs the model with its inner values nudged anew each time, as rounding would."""

    def __init__(self, reference: Session) -> None:
        model = prepare(reference.model)
        self._names, self._dtypes = Names(model), dtypes_of(model)
        self._input, self._random = self._names.fresh("nudges"), np.random.default_rng(0)
        self._ranges = [(0.0, 0.0)]  # Of each nudge. The input may not be empty.
        # A shape that is computed in floats has to stay whole, so only the data's own path moves.
        self._data: set[str] = set()
        self._edit(model.proto.graph)
        nudges = helper.make_tensor_value_info(self._input, TensorProto.DOUBLE, [len(self._ranges)])
        model.proto.graph.input.append(nudges)
        self._session = Session(model, reference.names)

    def __call__(self, feed: Feed) -> dict[str, Any]:
        return self._session(
            feed | {self._input: self._random.uniform(*np.transpose(self._ranges))}
        )

    def _edit(self, graph: GraphProto) -> None:
        self._data.update(each.name for each in graph.input)
        nodes = _Nodes(self._names)
        for node in graph.node:
            for inner in subgraphs_of(node):
                self._edit(inner)
            nodes.append(node)
            if node.op_type in ("Shape", "Size") or self._data.isdisjoint(reads(node)):
                continue
            self._data.update(node.output)
            if node.op_type in ROUNDING and self._dtypes.get(node.output[0]) in EPSILONS:
                self._nudge(nodes, node)
        replace_all(graph.node, nodes)

    def _nudge(self, nodes: _Nodes, node: NodeProto) -> None:
        name, op = node.output[0], nodes.op
        dtype = self._dtypes[name]

        def draw(low: float, high: float) -> str:
            self._ranges.append((low, high))
            index = nodes.constant(len(self._ranges) - 1, np.int64)
            return op("Cast", op("Gather", self._input, index), to=dtype)

        most = nudge_of(EPSILONS[dtype])
        node.output[0] = self._names.fresh(node.op_type)
        y = op("Mul", node.output[0], draw(1 - most, 1 + most))
        if node.op_type in GATES | SELF_GATED:
            error = draw(0, min(most, nudge_of(EPSILONS[TensorProto.FLOAT])))
            op("Add", y, error if node.op_type in GATES else op("Mul", node.input[0], error))
        nodes[-1].output[0] = name
