"""Applies edits to the graphs of a model. A name that survives keeps its value."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from selfgate._core.adapters import Line, PerChannel
from selfgate.npy import Array
from selfgate.onnx.files import Model
from selfgate.onnx.layers import Layer
from selfgate.onnx.protos import CLIP_TAKES_INPUTS, all_graphs, opset_of, reads, replace_all
from selfgate.onnx.translate import Scope
from selfgate.weights import Weights


def broadcastable(numbers: PerChannel) -> Array:
    return np.reshape(numbers.values, [-1, *[1] * (-1 - numbers.axis)] if numbers.axis else [])


class Names:
    """Hands out names that no value or node of the model has."""

    def __init__(self, model: Model) -> None:
        self._taken: set[str] = set()
        self._count = 0
        for graph in all_graphs(model.proto.graph):
            self._taken.update(name for node in graph.node for name in (node.name, *node.output))
            self._taken.update(each.name for each in (*graph.input, *graph.initializer))

    def fresh(self, kind: str) -> str:
        while True:
            self._count += 1
            if (name := f"selfgate/{kind}_{self._count}") not in self._taken:
                return name


def name_every_node(model: Model) -> set[str]:
    """The profile knows nodes only by name."""
    names, seen = Names(model), set()
    for graph in all_graphs(model.proto.graph):
        for node in graph.node:
            node.name = node.name or node.output[0]
            if node.name in seen:
                node.name = names.fresh(node.op_type)
            seen.add(node.name)
    return seen


class Editor:
    """New nodes gather in `pending`, until `replace` puts them where an old one was."""

    def __init__(self, scope: Scope, names: Names) -> None:
        self.scope = scope
        self.dtype: int = TensorProto.FLOAT
        self._names = names
        self._opset = opset_of(scope.model.proto)
        self._pending: list[NodeProto] = []
        self._replacements: dict[int, list[NodeProto]] = {}
        self._aliases: dict[str, str] = {}

    def constant(self, values: Any) -> str:
        array = np.asarray(values, helper.tensor_dtype_to_np_dtype(self.dtype))
        name = self._names.fresh("constant")
        self.scope.proto.initializer.append(numpy_helper.from_array(array, name))
        self.scope.tensors[name] = self.scope.proto.initializer[-1]
        return name

    def op(self, op: str, *operands: Any, **attributes: Any) -> str:
        """An operand is a name, or else numbers."""
        if op == "Clip" and self._opset < CLIP_TAKES_INPUTS:
            attributes = dict(zip(("min", "max"), map(float, operands[1:]), strict=False))
            operands = operands[:1]
        domain, _, op = op.rpartition(".")
        imports = self.scope.model.proto.opset_import
        if domain and all(each.domain != domain for each in imports):
            imports.append(helper.make_opsetid(domain, 1))
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        name = self._names.fresh(op)
        self._pending.append(
            helper.make_node(op, inputs, [name], name, domain=domain or None, **attributes)
        )
        return name

    def spell(self, spelling: ast.expr, values: dict[str, Any]) -> Any:
        match spelling:
            case ast.Call(func=op, args=inputs, keywords=keywords):
                operands = [self.spell(each, values) for each in inputs]
                attributes = {str(each.arg): self.spell(each.value, values) for each in keywords}
                return self.op(ast.unparse(op), *operands, **attributes)
            case ast.NamedExpr(target=ast.Name(id=name), value=value):
                values[name] = self.spell(value, values)
                return values[name]
            case ast.Name(id=name):
                return values[name]
        literal = ast.literal_eval(spelling)
        return literal if isinstance(literal, str) else float(literal)

    def line(self, x: str, line: Line) -> str:
        if not line.scale.all_equal(1):
            x = self.op("Mul", x, broadcastable(line.scale))
        return x if line.shift.all_equal(0) else self.op("Add", x, broadcastable(line.shift))

    def repeat(self, node: NodeProto, x: str) -> str:
        """The same node, on another first input."""
        name = self.op(node.op_type, x, *node.input[1:])
        self._pending[-1].attribute.extend(node.attribute)
        return name

    def replace(self, number: int, value: str, same_value: bool = True) -> None:
        """Makes `value` stand wherever the node's output did."""
        index, name = self.scope.index_of[number], self.scope.name_of[number]
        if not self._pending and name in self.scope.escaping:
            self.op("Identity", value)
        if self._pending and same_value:
            self._pending[-1].output[0] = name
            self._pending[-1].name = self.scope.nodes[index].name
        else:
            self._aliases[name] = value
        self._replacements[index], self._pending = self._pending, []

    def rename(self, node: NodeProto) -> str:
        """For a node whose value has changed."""
        node.output[0] = self._names.fresh(node.op_type)
        return str(node.output[0])

    def take_over(self, node: NodeProto, number: int) -> None:
        """Makes an earlier node give the value that node `number` did."""
        node.output[0] = self.scope.name_of[number]
        self._replacements[self.scope.index_of[number]] = []

    def weights(self, layer: Layer) -> Weights:
        kernel, bias, *_ = (
            *(self.scope.array(name) for name in layer.node.input[1:] if name),
            None,
        )
        assert kernel is not None
        return layer.read(kernel, bias)

    def gain_of(self, number: int) -> float:
        kernel = self.weights(self.scope.layers[number]).kernel
        return float(np.linalg.norm(kernel, axis=(2, 3)).max())

    def set_weights(self, layer: Layer, weights: Weights) -> None:
        """As new constants, since others may share the old."""
        node = layer.node
        replace_all(node.input, [node.input[0], *map(self.constant, layer.stored(weights))])
        replace_all(
            node.attribute, [each for each in node.attribute if each.name not in ("alpha", "beta")]
        )

    def commit(self) -> None:
        """Also drops what nothing uses any more."""
        graph = self.scope.proto
        nodes = [
            new
            for index, old in enumerate(self.scope.nodes)
            for new in self._replacements.get(index, [old])
        ]
        needed = {each.name for each in (*graph.output, *graph.input)}
        kept = []
        for node in reversed(nodes):
            if needed.isdisjoint(node.output):
                continue
            _redirect(node, self._aliases)
            needed.update(reads(node))
            kept.append(node)
        replace_all(graph.node, kept[::-1])
        for field in (graph.initializer, graph.value_info):
            # Sorting moves no data, and deleting from the end is linear.
            field.sort(key=lambda each: each.name not in needed)
            del field[sum(each.name in needed for each in field) :]


def _redirect(node: NodeProto, aliases: Mapping[str, str]) -> None:
    for k, name in enumerate(node.input):
        while name in aliases:
            name = node.input[k] = aliases[name]
