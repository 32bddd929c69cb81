"""Brings a float model into the form that ONNX Runtime's quantizer takes."""

from dataclasses import replace

from selfgate.onnx.editor import name_every_node
from selfgate.onnx.files import Model
from selfgate.onnx.optimization import rewritten
from selfgate.onnx.prepare import prepare, with_opset
from selfgate.onnx.protos import attributes_of, opset_of, replace_all
from selfgate.onnx.target import Target
from selfgate.onnx.translate import Scope

PER_CHANNEL_OPSET = 13


def _pool_image_means(scope: Scope) -> None:
    """A mean over height and width runs in integers only when it is written as a pool."""
    for node in scope.nodes:
        if node.op_type != "ReduceMean" or len(scope.shape(node.input[0]) or ()) != 4:
            continue
        attributes = attributes_of(node)
        given = node.input[1:] and node.input[1] in scope.tensors
        axes = scope.array(node.input[1]) if given else attributes.get("axes", ())
        if attributes.get("keepdims", 1) and sorted(axis % 4 for axis in axes) == [2, 3]:
            node.op_type = "GlobalAveragePool"
            del node.input[1:], node.attribute[:]


def quantizable(original: Model, target: Target) -> Model:
    """The quantizer takes only initializers for weights, and knows nodes by name."""
    model: Model | None = prepare(
        rewritten(original, replace(target, core=target.core.without_norms()))[0]
    )
    if model and opset_of(model.proto) < PER_CHANNEL_OPSET:
        model = with_opset(model, PER_CHANNEL_OPSET)
    if not model:
        raise ValueError(
            f"weights per channel need opset {PER_CHANNEL_OPSET}, and ONNX cannot convert this "
            "model"
        )
    graph = model.proto.graph
    if any(
        "QuantizeLinear" in node.op_type or "DequantizeLinear" in node.op_type
        for node in graph.node
    ):
        raise ValueError(f"{original.path} is quantized already")
    scope = Scope(model, graph)
    _pool_image_means(scope)
    tensors = scope.tensors
    for node in graph.node:
        if node.output[0] in tensors:
            graph.initializer.append(tensors[node.output[0]])
            graph.initializer[-1].name = node.output[0]
    replace_all(graph.node, [node for node in graph.node if node.output[0] not in tensors])
    name_every_node(model)
    return model
