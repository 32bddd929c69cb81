"""What running two models leaves unseen, and the ways to compare it all the same."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from selfgate.onnx.data import Feed
from selfgate.onnx.editor import Names
from selfgate.onnx.feeds import runnable
from selfgate.onnx.files import Model
from selfgate.onnx.protos import op_of, opset_of, reads, reads_of, subgraphs_of
from selfgate.onnx.runtime import Session
from selfgate.onnx.translate import ACTIVATIONS, LAYERS, MOVES, SCALAR_OPS

MOST_PROFILED = 64
# Their later versions only take more dtypes, or take other inputs.
SAME_IN_ANY_OPSET = {
    *ACTIVATIONS, *SCALAR_OPS, *MOVES, "Cast", "Concat", "Constant", "Gather", "Shape", "Slice",
}  # fmt: skip


class Step(NamedTuple):
    """Into a subgraph: the first output of its node, and its attribute."""

    output: str
    attribute: str


Branch = tuple[Step, ...]


def branches_of(graph: GraphProto, outer: Branch = ()) -> Iterator[tuple[Branch, GraphProto]]:
    for node in graph.node:
        for each in node.attribute:
            if each.type == each.GRAPH:
                branch = (*outer, Step(node.output[0], each.name))
                yield branch, each.g
                yield from branches_of(each.g, branch)


def has_subgraphs(model: Model) -> bool:
    bodies = (model.proto.graph, *model.proto.functions)
    return any(subgraphs_of(node) for body in bodies for node in body.node)


def untaken(model: Model, feeds: Iterable[Feed]) -> list[Branch]:
    """The subgraphs that do not run on these feeds."""
    if not has_subgraphs(model):
        return []
    model = model.copy()
    names, markers = Names(model), {}
    # ONNX Runtime renames some ops, so each subgraph gets one that it will not.
    for branch, graph in branches_of(model.proto.graph):
        marker = markers[branch] = names.fresh("marker")
        graph.node.append(helper.make_node("Identity", [graph.output[0].name], [marker], marker))
        graph.output[0].name = marker
    with tempfile.TemporaryDirectory() as folder:
        session = Session(model, profile=Path(folder, "profile"))
        runnable(session, islice(feeds, MOST_PROFILED))
        ran = {event["name"].removesuffix("_kernel_time") for event in session.end_profiling()}
    return [branch for branch, marker in markers.items() if marker not in ran]


def forced(model: Model, branch: Branch) -> Model | None:
    """A copy that takes the branch whatever its conditions are. None if it has no such branch."""
    model = model.copy()
    graph, names = model.proto.graph, Names(model)
    if branch not in dict(branches_of(graph)):
        return None
    for step in branch:
        node = next(node for node in graph.node if node.output[0] == step.output)
        if op_of(node) == "If":
            node.input[0] = names.fresh("condition")
            taken = np.array(step.attribute == "then_branch")
            graph.initializer.append(numpy_helper.from_array(taken, node.input[0]))
        graph = next(each.g for each in node.attribute if each.name == step.attribute)
    return model


class _Text:
    """What a model says of each value, in a form that is equal where two models say the same."""

    def __init__(self, model: Model) -> None:
        self._model, graph = model, model.proto.graph
        self.makers = {name: node for node in graph.node for name in node.output}
        self.inputs = {each.name for each in graph.input}
        self._weights = {each.name: each for each in graph.initializer}

    def of_value(self, name: str) -> Any:
        if name in self._weights:
            array = self._model.array(self._weights[name])
            return array.dtype, array.shape, array.tobytes()
        return self._of_node(self.makers[name]) if name in self.makers else name in self.inputs

    def of_graph(self, graph: GraphProto) -> Any:
        return (
            [each.name for each in (*graph.input, *graph.output)],
            {each.name: self._model.array(each).tolist() for each in graph.initializer},
            [self._of_node(node) for node in graph.node],
        )

    def _of_node(self, node: NodeProto) -> Any:
        op, opset = op_of(node), opset_of(self._model.proto)
        versioned = op not in SAME_IN_ANY_OPSET and onnx.defs.has(op, opset)
        attributes = {
            each.name: self.of_graph(each.g) if each.type == each.GRAPH else each
            for each in node.attribute
        }
        version = versioned and onnx.defs.get_schema(op, opset).since_version
        return op, version, list(node.input), list(node.output), attributes


class Overlap:
    """Where two models do the same to some values, they agree if those values do."""

    def __init__(self, a: Model, b: Model) -> None:
        self._a, self._b = _Text(a), _Text(b)
        self._branches = [dict(branches_of(each.proto.graph)) for each in (a, b)]

    def behind_value(self, name: str) -> list[str] | None:
        """The values that this one is made of in the same way, back to the nearest layers."""
        behind = self._behind([name])
        return None if behind == [name] else behind

    def behind_branch(self, branch: Branch) -> list[str] | None:
        """The same for a subgraph. One that is nested is taken with those around it."""
        a, b = (each.get(branch[:1]) for each in self._branches)
        if a is None or b is None or self._a.of_graph(a) != self._b.of_graph(b):
            return None
        return self._behind(reads_of(a))

    def _behind(self, names: Sequence[str]) -> list[str] | None:
        pending, seen, found = list(names), set(), []
        while pending:
            if (name := pending.pop()) in seen or not name:
                continue
            seen.add(name)
            node = self._a.makers.get(name)
            is_layer = node is not None and node.op_type in LAYERS
            if not is_layer and self._a.of_value(name) == self._b.of_value(name):
                pending += reads(node) if node else ()
            elif node is not None and name in self._b.makers:
                found.append(name)
            else:
                return None
        return found
