"""Describes a Paddle model to the analysis, and finds its sites."""

from typing import Any

import numpy as np
import paddle
from paddle import nn

from selfgate import Activation, graphs
from selfgate._core.adapters import Graph, Op
from selfgate.graphs import BINARY, F32_EPSILON, UNARY
from selfgate.paddle.tracing import Call, Trace
from selfgate.sites import Site, innermost, name_sites

LAYERS = (nn.Linear, nn.Conv1D, nn.Conv2D, nn.Conv3D)
# The activation, and the op's attribute for each of its parameters. Paddle's `swish` has no β.
ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    **{
        op: (op, {})
        for op in [
            "silu",
            "hardswish",
            "sigmoid",
            "tanh",
            "gelu",
            "mish",
            "softplus",
            "relu",
            "relu6",
        ]
    },
    "swish": ("silu", {}),
    "hardsigmoid": ("hardsigmoid", {"slope": "slope", "offset": "offset"}),
    "leaky_relu": ("leaky_relu", {"slope": "negative_slope"}),
}
BLENDS = {"pool2d", "concat", "combine", "flatten", "nearest_interp", "bilinear_interp"}
FLOATS = ("FLOAT32", "FLOAT64", "FLOAT16", "BFLOAT16")
NO_BOUND = float(np.finfo(np.float32).max)  # What `clip` puts for a bound that is left out.


def _is_standard(attributes: dict[str, Any]) -> bool:
    """Softplus turns into x above its threshold, which from the default of 20 up is unseen."""
    return bool(attributes.get("beta", 1) == 1 and attributes.get("threshold", 20) >= 20)


class Reading:
    def __init__(self, model: Any, example: Any) -> None:
        self.trace = Trace(model, example)
        self.graph = Graph()
        self.numbers: dict[str, int] = {}
        self.call_of: dict[int, Call] = {}
        self.shapes: dict[int, tuple[int, ...]] = {}
        self._constants: dict[str, Any] = {}
        # An op in place gives a new value, but later ops may go on reading the old one's name.
        self._overwritten: dict[str, str] = {}
        for op, call in self.trace.ops:
            first = len(self.graph)
            self._add(op, call)
            self.call_of.update(dict.fromkeys(range(first, len(self.graph)), call) if call else {})
        for value in self.trace.outputs:
            self.graph.mark_escaping(self._number(value))
        self.found = self.graph.find_sites()
        self.owners = [self._owner(site.nodes) for site in self.found]
        paths = [call.path for call in self.owners]
        self.sites = name_sites(self.graph, self.found, paths, self.shapes)

    def _owner(self, numbers: list[int]) -> Call:
        lineages = [self.call_of[number].lineage() for number in numbers]
        return innermost(lineages)

    def _number(self, value: str) -> int:
        while value in self._overwritten:
            value = self._overwritten[value]
        if value not in self.numbers:
            constant = self._constants.get(value)
            self.numbers[value] = (
                self.graph.add(Op.OPAQUE, [])
                if constant is None
                else graphs.add_constant(self.graph, constant)
            )
        return self.numbers[value]

    def _add(self, op: Any, call: Call | None) -> None:
        name, attributes = op.name().partition(".")[2].rstrip("_"), op.attrs()
        operands = [x.id for x in op.operands_source() if x.initialized()]
        results = [x for x in op.results() if x.initialized()]
        if not results or self._is_constant(name, attributes, operands, results[0]):
            return
        result = results[0]
        is_dense = result.is_dense_tensor_type()
        number, first = None, len(self.graph)
        if call and type(call.layer) in LAYERS and call.inputs:  # Its ops count as one.
            if result.id not in call.outputs:
                return
            operands, name = call.inputs, type(call.layer).__name__
        elif is_dense and result.dtype.name in FLOATS:
            number = self._elementwise(name, attributes, operands)
        if number is None:
            kind = Op.NORM if name == "batch_norm" else Op.BLEND if name in BLENDS else Op.OPAQUE
            sources = [self._number(x) for x in operands if x not in self._constants]
            number = self.graph.add(kind, sources[:1] if kind is Op.NORM else sources, name)
        self.numbers[result.id] = number
        if op.name().endswith("_") and name != "batch_norm" and operands:
            self._overwritten[operands[0]] = result.id
        shape = tuple(result.shape) if is_dense else ()
        self.shapes.update(dict.fromkeys(range(first, len(self.graph)), shape))
        for other in results[1:] if name != "batch_norm" else ():
            self.numbers[other.id] = self.graph.add(Op.OPAQUE, [number])

    def _is_constant(
        self, name: str, attributes: dict[str, Any], operands: list[str], result: Any
    ) -> bool:
        source = self._constants.get(operands[0]) if operands else None
        if name == "parameter":
            value = self.trace.weights.get(attributes["parameter_name"])
        elif name == "full":
            value = paddle.to_tensor(attributes["value"], "float64")
        elif name in ("cast", "reshape", "unsqueeze") and source is not None and source.size > 1:
            value = source.reshape(result.shape)
        else:
            value = source if name in ("cast", "reshape", "unsqueeze") else None
        if value is not None:
            self._constants[result.id] = value
        return value is not None

    def _is_number(self, value: str) -> bool:
        return value in self._constants and self._constants[value].size == 1

    def _elementwise(
        self, name: str, attributes: dict[str, Any], operands: list[str]
    ) -> int | None:
        def add(op: Op, *inputs: int, label: str = name) -> int:
            return self.graph.add(op, inputs, label, F32_EPSILON)

        def constant(key: str) -> int:
            return self.graph.add_constant([attributes[key]])

        if name in ACTIVATIONS and _is_standard(attributes):
            kind, parameters = ACTIVATIONS[name]
            values = {ours: attributes[theirs] for ours, theirs in parameters.items()}
            f = Activation("gelu_tanh" if attributes.get("approximate") else kind, **values)
            return self.graph.add_activation(f, self._number(operands[0]), name, F32_EPSILON)
        if name not in {*UNARY, *BINARY, "scale", "clip", "square", "swiglu"}:
            return None
        if name == "clip" and all(self._is_number(bound) for bound in operands[1:]):
            bounds = [float(self._constants[bound]) for bound in operands[1:]]
            low, high = (None if abs(bound) >= NO_BOUND else bound for bound in bounds)
            source = self._number(operands[0])
            return graphs.add_clip(self.graph, source, low, high, name, F32_EPSILON)
        x, *others = map(self._number, operands)
        if name == "swiglu":
            gate, up = (x, *others) if others else (add(Op.OPAQUE, x), add(Op.OPAQUE, x))
            silu = self.graph.add_activation(Activation("silu"), gate, name, F32_EPSILON)
            return add(Op.MUL, silu, up)
        if name == "scale" and not attributes["bias"]:
            return add(Op.MUL, x, *others)
        if name == "scale" and attributes["bias_after_scale"]:
            return add(Op.ADD, add(Op.MUL, x, *others, label=""), constant("bias"))
        if name == "scale":
            return add(Op.MUL, add(Op.ADD, x, constant("bias"), label=""), *others)
        if name == "clip":
            return add(Op.MIN, add(Op.MAX, x, others[0], label=""), others[1])
        if name == "square":
            return add(Op.MUL, x, x)
        return add(
            {**UNARY, **BINARY}[name], x, *(others or [constant("y")] if name in BINARY else ())
        )


def inspect(model: Any, example: Any) -> list[Site]:
    """Every call of an activation in the model's static graph, in evaluation mode."""
    return Reading(model, example).sites
