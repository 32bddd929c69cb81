"""Walks over ONNX's messages."""

import graphlib
from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

# Opsets.
CLIP_TAKES_INPUTS = 11
RESIZE_NAMES_ITS_GRID = 11


def op_of(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def opset_of(model: ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)


def shape_of(value: ValueInfoProto) -> list[int | None] | None:
    """None for an unknown rank, or in place of a dynamic extent."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim
    ]


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    attributes = node.attribute  # Most nodes have none, and iterating is slow even then.
    return [each.g for each in attributes if each.type == each.GRAPH] if attributes else []


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs_of(node):
            yield from all_graphs(inner)


def function_graphs(model: ModelProto) -> list[GraphProto]:
    return [inner for body in model.functions for node in body.node for inner in subgraphs_of(node)]


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    graphs = [
        each for graph in (model.graph, *function_graphs(model)) for each in all_graphs(graph)
    ]
    for graph in graphs:
        yield from graph.initializer
    for owner in (*graphs, *model.functions):
        for node in owner.node:
            if node.attribute:
                yield from (each.t for each in node.attribute if each.type == each.TENSOR)


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names: list[str] = node.input[:]
    for inner in subgraphs_of(node):
        names += reads_of(inner)
    return names


def reads_of(graph: GraphProto) -> list[str]:
    """The names that it takes from the graphs around it."""
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    names = [name for node in graph.node for name in reads(node)]
    return [name for name in (*names, *(each.name for each in graph.output)) if name not in own]


def replace_all(field: Any, items: list[Any]) -> None:
    del field[:]
    field.extend(items)


def sort_nodes(graph: GraphProto) -> None:
    """ONNX asks for this order, but runtimes accept any, and so some tools write any."""
    nodes = list(graph.node)
    makers = {name: k for k, node in enumerate(nodes) for name in node.output if name}
    needs = {
        k: [makers[name] for name in reads(node) if name in makers] for k, node in enumerate(nodes)
    }
    if all(earlier < k for k, needed in needs.items() for earlier in needed):
        return
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ValueError(
            f"the graph has a cycle through '{nodes[error.args[1][0]].output[0]}'"
        ) from None
    replace_all(graph.node, [nodes[k] for k in order])
