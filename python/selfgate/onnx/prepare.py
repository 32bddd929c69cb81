"""Brings a model into the form that the analysis reads, and gives it its own interface back."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import GraphProto, NodeProto, helper, numpy_helper, shape_inference, version_converter

from selfgate.onnx.files import Model
from selfgate.onnx.inference import with_types
from selfgate.onnx.protos import (
    CLIP_TAKES_INPUTS,
    RESIZE_NAMES_ITS_GRID,
    all_graphs,
    attributes_of,
    op_of,
    opset_of,
    reads,
    replace_all,
)

# Before this, every initializer had to be listed as an input too.
IR_WITH_PLAIN_INITIALIZERS = 4
# What FusedConv's `activation_params` stand for.
FUSED_PARAMETERS = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "Clip": []}


def _split(node: NodeProto, opset: int) -> list[NodeProto]:
    """An op that holds an activation, as its parts."""
    op, inputs, parts = op_of(node), list(node.input), list[NodeProto]()

    def add(kind: str, *operands: str, **attributes: Any) -> str:
        name = f"{node.output[0]}/{kind}_{len(parts)}"
        parts.append(helper.make_node(kind, operands, [name], name, **attributes))
        return name

    if op == "SwiGLU":
        add("Mul", add("Swish", inputs[0], **attributes_of(node)), inputs[1])
    elif op in ("com.microsoft.FusedConv", "com.microsoft.FusedGemm"):
        attributes = attributes_of(node)
        kind, numbers = (
            attributes.pop("activation", b"").decode(),
            attributes.pop("activation_params", []),
        )
        own = dict(zip(FUSED_PARAMETERS.get(kind, ()), numbers, strict=False))
        for key in [key for key in attributes if key.startswith("activation_")]:
            own[key.removeprefix("activation_")] = attributes.pop(key)
        if not onnx.defs.has(kind, opset):
            return [node]
        y = add(node.op_type.removeprefix("Fused"), *inputs[:3], **attributes)
        y = add("Add", y, inputs[3]) if any(inputs[3:]) else y
        if kind == "Clip" and opset < CLIP_TAKES_INPUTS:
            add(kind, y, min=numbers[0], max=numbers[1])
        else:
            bounds = [
                add("Constant", value=numpy_helper.from_array(np.array(each, np.float32)))
                for each in numbers
                if kind == "Clip"
            ]
            add(kind, y, *bounds, **own)
    elif op in ("com.microsoft.BiasGelu", "com.microsoft.FastGelu") and any(inputs[1:]):
        add(node.op_type.removeprefix("Bias"), add("Add", *inputs), domain=node.domain)
    else:
        return [node]
    parts[-1].output[0], parts[-1].name = node.output[0], node.name
    return parts


def _densify(model: Model, graph: GraphProto) -> None:
    for sparse in graph.sparse_initializer:
        values, indices = model.array(sparse.values), model.array(sparse.indices)
        dense = np.zeros(list(sparse.dims), values.dtype)
        dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)] = (
            values
        )
        graph.initializer.append(numpy_helper.from_array(dense, sparse.values.name))
    graph.ClearField("sparse_initializer")


def _is_compound(node: NodeProto) -> bool:
    return node.op_type in ("SwiGLU", "FusedConv", "FusedGemm", "BiasGelu", "FastGelu")


def prepare(model: Model) -> Model:
    """A copy with plain ops in place of functions, typed values, and every weight a constant."""
    if model.proto.functions:
        model = replace(model, proto=onnx.inliner.inline_local_functions(model.proto))
    else:
        model = model.copy()
    proto = model.proto
    proto.ir_version = max(proto.ir_version, IR_WITH_PLAIN_INITIALIZERS)
    for graph in reversed(list(all_graphs(proto.graph))):
        _densify(model, graph)
        if any(map(_is_compound, graph.node)):
            parts = (_split(node, opset_of(proto)) for node in graph.node)
            replace_all(graph.node, [part for each in parts for part in each])
    weights = {tensor.name for tensor in proto.graph.initializer}
    replace_all(proto.graph.input, [each for each in proto.graph.input if each.name not in weights])
    return with_types(model)


def _keep_resize_grids(graph: GraphProto) -> None:
    """ONNX's converter leaves an old Resize with the new defaults, which shift it half a pixel."""
    for node in (node for each in all_graphs(graph) for node in each.node):
        if op_of(node) == "Resize":
            old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            kept = [each for each in node.attribute if each.name not in old]
            replace_all(node.attribute, [*kept, *map(helper.make_attribute, old, old.values())])


def with_opset(model: Model, opset: int) -> Model | None:
    """None if ONNX cannot convert it."""
    try:
        proto = version_converter.convert_version(model.proto, opset)
    except (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError):
        return None
    if opset_of(model.proto) < RESIZE_NAMES_ITS_GRID <= opset:
        _keep_resize_grids(proto.graph)
    least = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(proto.ir_version, least)
    return with_types(replace(model, proto=proto))


def _uses(model: Model, weights: set[str]) -> dict[str, Counter[str]]:
    """For each weight, the ops that read it or a value that is made of weights alone."""
    sources = {name: frozenset([name]) for name in weights}
    constants = {each.name for each in model.proto.graph.initializer}
    uses = {name: Counter[str]() for name in weights}
    for node in model.proto.graph.node:
        names = [name for name in reads(node) if name]
        read = [source for name in names for source in sources.get(name, ())]
        for source in read:
            uses[source][node.op_type] += 1
        if constants.issuperset(names):
            constants.update(node.output)
            sources.update(dict.fromkeys(node.output, frozenset(read)))
    return uses


def restore_interface(model: Model, original: Model) -> list[str]:
    """Shape inference refines the outputs' shapes, and opset conversion drops some metadata.

    A weight that is listed as an input can be fed. It stays listed unless a rewrite has relied on
    its value. Returns a warning about the others.
    """
    graph, source = model.proto.graph, original.proto.graph
    inputs = {each.name for each in graph.input}
    frozen = []
    listed = {each.name for each in source.input} - inputs
    if listed and original.proto.ir_version >= IR_WITH_PLAIN_INITIALIZERS:
        before, after = _uses(prepare(original), listed), _uses(model, listed)
        present = {each.name for each in graph.initializer}
        inputs |= {name for name in listed & present if before[name] == after[name]}
        frozen = sorted(listed - inputs)
    made = {name for node in graph.node for name in node.output}
    replace_all(graph.input, [each for each in source.input if each.name in inputs])
    replace_all(graph.output, list(source.output))
    replace_all(graph.value_info, [each for each in source.value_info if each.name in made])
    replace_all(graph.metadata_props, list(source.metadata_props))
    replace_all(model.proto.metadata_props, list(original.proto.metadata_props))
    if not frozen:
        return []
    return [
        f"{len(frozen)} initializers that were also inputs, such as '{frozen[0]}', are now frozen "
        "and can no longer be fed"
    ]
