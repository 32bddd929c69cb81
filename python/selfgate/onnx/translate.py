"""Describes each graph of an ONNX model to the analysis."""

import math
from collections import ChainMap, Counter
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from selfgate import Activation
from selfgate._core.adapters import Graph, Op
from selfgate.npy import Array
from selfgate.onnx.files import Model
from selfgate.onnx.layers import Layer
from selfgate.onnx.protos import all_graphs, attributes_of, op_of, reads, shape_of, subgraphs_of

EPSILONS: dict[int, float] = {
    kind: float(ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(kind)).eps)
    for kind in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
}
SCALAR_OPS = {
    "Identity": Op.IDENTITY, "Add": Op.ADD, "Sum": Op.ADD, "Sub": Op.SUB, "Mul": Op.MUL,
    "Div": Op.DIV,
    "Neg": Op.NEG, "Abs": Op.ABS, "Min": Op.MIN, "Max": Op.MAX, "Pow": Op.POW, "Sqrt": Op.SQRT,
    "Reciprocal": Op.RECIPROCAL, "Exp": Op.EXP, "Log": Op.LOG, "Log1p": Op.LOG1P, "Erf": Op.ERF,
    "Where": Op.WHERE,
    "Less": Op.LESS, "LessOrEqual": Op.LESS_EQUAL, "Greater": Op.LESS,
    "GreaterOrEqual": Op.LESS_EQUAL,
}  # fmt: skip
# The activation, and for each of its parameters ONNX's attribute and default.
ACTIVATIONS: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {
    **{op: (op, {}) for op in ("Relu", "Sigmoid", "Tanh", "Softplus", "Mish", "HardSwish", "Gelu")},
    "HardSigmoid": ("hardsigmoid", {"slope": ("alpha", 0.2), "offset": ("beta", 0.5)}),
    "LeakyRelu": ("leaky_relu", {"slope": ("alpha", 0.01)}),
    "Swish": ("swish", {"beta": ("alpha", 1.0)}),
    "com.microsoft.QuickGelu": ("swish", {"beta": ("alpha", 1.702)}),
    "com.microsoft.Gelu": ("gelu", {}),
    "com.microsoft.FastGelu": ("gelu_tanh", {}),
}
MOVES = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
NORMS = {
    "BatchNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "GroupNormalization",
    "RMSNormalization",
}
BLENDS = {"Concat", "Resize", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
STEPS = {"Floor", "Ceil", "Round", "Sign", "Mod", "Equal", "ThresholdedRelu"}
MAY_STEP = {
    *STEPS, "Cast", "CastLike", "QuantizeLinear", "Less", "LessOrEqual", "Greater",
    "GreaterOrEqual",
}  # fmt: skip
LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# A weight that several layers share is copied before it changes, up to this many elements.
MOST_COPIED = 1 << 18


class Scope:
    """One graph or subgraph. Node numbers are the analysis's, and indices count ONNX nodes."""

    def __init__(self, model: Model, proto: GraphProto, outer: "Scope | None" = None) -> None:
        self.model, self.proto = model, proto
        self.nodes: list[NodeProto] = list(proto.node)
        self.graph = Graph()
        self.tensors: ChainMap[str, TensorProto] = (
            outer.tensors.new_child() if outer else ChainMap()
        )
        self.types: ChainMap[str, Any] = outer.types.new_child() if outer else ChainMap()
        self.name_of: dict[int, str] = {}
        self.index_of: dict[int, int] = {}
        self.layers: dict[int, Layer] = {}
        self.escaping = {output.name for output in proto.output}
        self._numbers: dict[str, int] = {}
        self._moves: dict[object, int] = {}
        self._uses = Counter(name for node in self.nodes for name in node.input)

        # A subgraph's input may hide an outer name.
        inputs = {each.name for each in proto.input}
        if any(name in self.tensors for name in inputs):
            visible = {name: each for name, each in self.tensors.items() if name not in inputs}
            self.tensors = ChainMap({}, visible)
        self.tensors.update(
            {each.name: each for each in proto.initializer if each.name not in inputs}
        )
        self.types.update(
            {each.name: each for each in (*proto.input, *proto.value_info, *proto.output)}
        )
        self._dtypes: dict[str, int] = {
            name: each.type.tensor_type.elem_type
            for name, each in self.types.maps[0].items()
            if name not in self.tensors.maps[0]
        }
        for index, node in enumerate(self.nodes):
            self._translate(index, node)
            if node.attribute and subgraphs_of(node):
                self.escaping.update(reads(node))
                self._note_inner_steps(node)
        for name in self.escaping & self._numbers.keys():
            self.graph.mark_escaping(self._numbers[name])
        self.sites = self.graph.find_sites()

    def node(self, number: int) -> NodeProto:
        return self.nodes[self.index_of[number]]

    def array(self, name: str) -> Array:
        return self.model.array(self.tensors[name])

    def shape(self, name: str) -> list[int | None] | None:
        return shape_of(self.types[name]) if name in self.types else None

    def dtype(self, name: str) -> int:
        """A value whose dtype is unknown is read as f32, and never rewritten."""
        return self._declared(name) or TensorProto.FLOAT

    def _declared(self, name: str) -> int:
        if name not in self._dtypes:
            declared = self.types[name].type.tensor_type.elem_type if name in self.types else 0
            self._dtypes[name] = self.tensors[name].data_type if name in self.tensors else declared
        return self._dtypes[name]

    def _note_inner_steps(self, node: NodeProto) -> None:
        """The analysis sees one graph at a time, so any step in a subgraph counts for all that the
        subgraph reads."""
        graphs = (each for inner in subgraphs_of(node) for each in all_graphs(inner))
        if any(each.op_type in MAY_STEP for graph in graphs for each in graph.node):
            read = [self._numbers[name] for name in reads(node) if name in self._numbers]
            self.graph.add(Op.STEP, read)

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            dims = list(self.tensors[name].dims) if name in self.tensors else [0]
            long = [axis - len(dims) for axis, extent in enumerate(dims) if extent != 1]
            if len(long) <= 1 and 0 not in dims and self.dtype(name) != TensorProto.STRING:
                number = self.graph.add_constant(
                    self.array(name).astype(float).ravel().tolist(), *long
                )
            else:
                number = self.graph.add(Op.OPAQUE, [])
            self._numbers[name], self.name_of[number] = number, name
        return self._numbers[name]

    def _translate(self, index: int, node: NodeProto) -> None:
        op, inputs, outputs = op_of(node), list(node.input), list(node.output)
        if self._becomes_constant(op, node):
            return
        number = None
        if inputs and len(outputs) == 1:
            epsilon = EPSILONS.get(self.dtype(inputs[-1 if op == "Where" else 0]))
            if op == "DequantizeLinear" and inputs[0] in self._numbers:
                epsilon = EPSILONS.get(self.dtype(inputs[1]))
            if epsilon:
                number = self._known_op(op, node, inputs, epsilon)
            if number is not None and not self._declared(outputs[0]):
                self.graph.mark_uncertain(number)
        if number is None:
            sources = [self._number(name) for name in inputs if name and name not in self.tensors]
            made = EPSILONS.get(self.dtype(outputs[0]), 0) if outputs else 0
            steps = op in STEPS or (op in ("Cast", "CastLike") and not made)
            kind = Op.STEP if steps else Op.BLEND if op in BLENDS else Op.OPAQUE
            number = self.graph.add(kind, sources, op, made)
        for name in outputs:
            own = number
            if len(outputs) > 1:
                own = self.graph.add(Op.OPAQUE, [number], "", EPSILONS.get(self.dtype(name), 0))
            self._numbers[name], self.name_of[own], self.index_of[own] = own, name, index

    def _becomes_constant(self, op: str, node: NodeProto) -> bool:
        copies = op in ("Identity", "Cast", "CastLike", "Reshape")
        source = self.tensors.get(node.input[0]) if copies else None
        if op == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            if node.attribute[0].name in ("value_float", "value_floats"):
                value = numpy_helper.from_array(np.array(value, np.float32))
        elif op == "Identity":
            value = source
        elif op == "Reshape":
            value = self._reshaped_vector(source, node.input[1])
        elif (
            source is not None
            and math.prod(source.dims) == 1
            and self.dtype(node.output[0]) in EPSILONS
        ):
            dtype = helper.tensor_dtype_to_np_dtype(self.dtype(node.output[0]))
            value = numpy_helper.from_array(self.model.array(source).astype(dtype))
        else:
            return False
        if isinstance(value, TensorProto):
            self.tensors[node.output[0]] = value
        return isinstance(value, TensorProto)

    def _reshaped_vector(self, source: TensorProto | None, shape: str) -> TensorProto | None:
        """Exporters line per-channel values up with their axis this way."""
        if source is None or len(source.dims) != 1 or shape not in self.tensors:
            return None
        extents = self.array(shape).tolist()
        if [extent for extent in extents if extent != 1] not in ([-1], list(source.dims)):
            return None
        return numpy_helper.from_array(self.model.array(source).reshape(extents))

    def _known_op(self, op: str, node: NodeProto, inputs: list[str], epsilon: float) -> int | None:
        if op in LAYERS:
            return self._layer(node, inputs, epsilon)
        if op in SCALAR_OPS:
            widens = self._constant_widens(inputs)
            if (len(inputs) != 2 and op in ("Sum", "Min", "Max")) or widens:
                return None
            operands = [self._number(name) for name in inputs]
            number = self.graph.add(
                SCALAR_OPS[op], operands[::-1] if "Greater" in op else operands, op, epsilon
            )
            if widens is None:
                self.graph.mark_uncertain(number)
            return number
        x, attributes = self._number(inputs[0]), attributes_of(node)
        if op in ACTIVATIONS and len(inputs) == 1:
            name, parameters = ACTIVATIONS[op]
            name = "gelu_tanh" if attributes.get("approximate") == b"tanh" else name
            f = Activation(
                name, **{ours: attributes.get(*theirs) for ours, theirs in parameters.items()}
            )
            return self.graph.add_activation(f, x, op, epsilon)
        if op == "PRelu" and inputs[1] in self.tensors:
            slopes = np.unique(self.array(inputs[1]))
            if len(slopes) == 1 and np.isfinite(slopes[0]):
                f = Activation("leaky_relu", slope=float(slopes[0]))
                return self.graph.add_activation(f, x, op, epsilon)
        if op in ("Cast", "CastLike") and self._declared(inputs[0]) == attributes.get(
            "to", self.dtype(inputs[-1])
        ):
            return self.graph.add(Op.IDENTITY, [x], op, epsilon)
        if op == "Clip":
            return self._clip(x, inputs, attributes, epsilon)
        if op in MOVES and all(name in self.tensors for name in inputs[1:]):
            how = (op, repr(attributes), *(self.array(name).tobytes() for name in inputs[1:]))
            return self.graph.add(
                Op.MOVE, [x], op, epsilon, self._moves.setdefault(how, len(self._moves))
            )
        if op in ("QuantizeLinear", "DequantizeLinear") and inputs[0] not in self.tensors:
            return self.graph.add(Op.ROUND, [x], op, epsilon)
        if op == "BatchNormalization" and not attributes.get("training_mode"):
            shape = self.shape(inputs[0])
            if shape and all(name in self.tensors for name in inputs[1:]):
                return self._frozen_norm(
                    x, inputs[1:], 1 - len(shape), attributes.get("epsilon", 1e-5), epsilon
                )
        if op in NORMS and all(name in self.tensors for name in inputs[1:] if name):
            return self.graph.add(Op.NORM, [x], op, epsilon)
        return None

    def _constant_widens(self, inputs: list[str]) -> bool | None:
        """Whether a constant broadcasts its partner to another shape, which no activation does.
        None if that depends on a size that is known only when the model runs."""
        answer: bool | None = False
        for constant in filter(self.tensors.__contains__, inputs):
            dims = self.tensors[constant].dims
            for other in (name for name in inputs if dims and name not in self.tensors):
                shape = self.shape(other)
                pairs = zip(dims[::-1], (shape or [])[::-1], strict=False)
                met = [theirs for own, theirs in pairs if own > 1]
                if shape is not None and (len(dims) > len(shape) or 1 in met):
                    return True
                if None in met or (shape is None and list(dims) != [1]):
                    answer = None
        return answer

    def _clip(self, x: int, inputs: list[str], attributes: dict[str, Any], epsilon: float) -> int:
        bounds = []
        for name, key, absent in zip(
            [*inputs[1:], "", ""], ("min", "max"), (-math.inf, math.inf), strict=False
        ):
            bounds.append(
                self._number(name)
                if name
                else self.graph.add_constant([attributes.get(key, absent)])
            )
        floored = self.graph.add(Op.MAX, [x, bounds[0]], "", epsilon)
        return self.graph.add(Op.MIN, [floored, bounds[1]], "Clip", epsilon)

    def _frozen_norm(
        self, x: int, names: list[str], axis: int, floor: float, epsilon: float
    ) -> int:
        def step(op: Op, *operands: int, label: str = "") -> int:
            return self.graph.add(op, operands, label, epsilon)

        scale, bias, mean, variance = (
            self.graph.add_constant(self.array(name).astype(float).tolist(), axis) for name in names
        )
        spread = step(Op.SQRT, step(Op.ADD, variance, self.graph.add_constant([floor])))
        scaled = step(Op.MUL, step(Op.SUB, x, mean), step(Op.DIV, scale, spread))
        return step(Op.ADD, scaled, bias, label="BatchNormalization")

    def _layer(self, node: NodeProto, inputs: list[str], epsilon: float) -> int | None:
        x, *weights = filter(None, inputs)
        if x in self.tensors or not weights or any(name not in self.tensors for name in weights):
            return None
        shape, *bias_shape = (list(self.tensors[name].dims) for name in weights)
        if (len(shape) > 2) != ("Conv" in node.op_type) or len(shape) < 2 or 0 in shape:
            return None
        if any(math.prod(dims[:-1]) > 1 for dims in bias_shape):
            return None
        if self._uses[weights[0]] > 1 and math.prod(shape) > MOST_COPIED:
            return None
        layer = Layer(node, shape)
        number = self.graph.add_linear(layer.describe(), self._number(x), node.op_type, epsilon)
        self.layers[number] = layer
        return number


def scopes_of(
    model: Model, proto: GraphProto | None = None, outer: Scope | None = None
) -> Iterator[Scope]:
    """Inner graphs come first, so that each can be edited before the one that holds it."""
    scope = Scope(model, model.proto.graph if proto is None else proto, outer)
    for node in scope.nodes:
        for inner in subgraphs_of(node) if node.attribute else ():
            yield from scopes_of(model, inner, scope)
    yield scope
