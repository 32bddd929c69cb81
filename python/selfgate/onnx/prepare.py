"""Brings a model into the form that the analysis reads, and gives it its own interface back."""

from dataclasses import replace

import onnx
import onnx.inliner
from onnx import ModelProto, helper, shape_inference, version_converter

from selfgate.onnx.files import Model
from selfgate.onnx.protos import all_graphs, op_of, replace_all

# Before this, every initializer had to be listed as an input too.
IR_WITH_PLAIN_INITIALIZERS = 4


def _split_swiglu(proto: ModelProto) -> None:
    for graph in reversed(list(all_graphs(proto.graph))):
        for index in reversed([k for k, node in enumerate(graph.node) if op_of(node) == "SwiGLU"]):
            node = graph.node[index]
            swish = helper.make_node(
                "Swish", node.input[:1], [f"{node.output[0]}/gate"], f"{node.name}/gate"
            )
            swish.attribute.extend(node.attribute)
            node.op_type, node.input[0] = "Mul", swish.output[0]
            node.ClearField("attribute")
            graph.node.insert(index, swish)


def with_types(model: Model) -> Model:
    try:
        return replace(model, proto=shape_inference.infer_shapes(model.proto))
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{model.path} is not a valid model: {error}") from None


def prepare(model: Model) -> Model:
    """A copy with its local functions inlined and its values typed."""
    if model.proto.functions:
        model = replace(model, proto=onnx.inliner.inline_local_functions(model.proto))
    model = with_types(model)
    proto = model.proto
    if proto.ir_version < IR_WITH_PLAIN_INITIALIZERS:
        proto.ir_version = IR_WITH_PLAIN_INITIALIZERS
        weights = {tensor.name for tensor in proto.graph.initializer}
        replace_all(
            proto.graph.input, [each for each in proto.graph.input if each.name not in weights]
        )
    _split_swiglu(proto)
    return model


def with_opset(model: Model, opset: int) -> Model | None:
    """None if ONNX cannot convert it."""
    try:
        proto = version_converter.convert_version(model.proto, opset)
    except (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError):
        return None
    least = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(proto.ir_version, least)
    return with_types(replace(model, proto=proto))


def restore_interface(model: Model, original: Model) -> None:
    """Shape inference refines the outputs' shapes, and opset conversion drops some metadata."""
    graph, source = model.proto.graph, original.proto.graph
    inputs = {each.name for each in graph.input}
    made = {name for node in graph.node for name in node.output}
    replace_all(graph.input, [each for each in source.input if each.name in inputs])
    replace_all(graph.output, list(source.output))
    replace_all(graph.value_info, [each for each in source.value_info if each.name in made])
    replace_all(graph.metadata_props, list(source.metadata_props))
    replace_all(model.proto.metadata_props, list(original.proto.metadata_props))
