"""The dtypes and shapes of a model's values, also where ONNX's own inference loses them."""

from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import GraphProto, NodeProto, helper, shape_inference

from selfgate.onnx.files import Model
from selfgate.onnx.layers import Layer
from selfgate.onnx.protos import all_graphs, op_of, opset_of, shape_of, subgraphs_of

# ONNX has no schema for these. Their first output has the dtype of their first input.
KEEP_DTYPE = {
    f"com.microsoft.{op}"
    for op in ("QuickGelu", "Gelu", "FastGelu", "BiasGelu", "FusedMatMul", "SkipLayerNormalization")
}


def _inferred(model: Model) -> Model:
    try:
        return replace(model, proto=shape_inference.infer_shapes(model.proto))
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{model.path} is not a valid model: {error}") from None


def _of_one_dtype(node: NodeProto, opset: int) -> Iterator[list[str]]:
    if op_of(node) in KEEP_DTYPE:
        yield [node.input[0], node.output[0]]
    elif onnx.defs.has(op_of(node), opset):
        schema, groups = onnx.defs.get_schema(node.op_type, opset), dict[str, list[str]]()
        for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs)):
            for index, name in enumerate(names if formals else ()):
                formal = formals[min(index, len(formals) - 1)]
                if name and formal.is_homogeneous:
                    groups.setdefault(formal.type_str, []).append(name)
        yield from groups.values()


def _complete(
    graph: GraphProto, opset: int, outer: dict[str, int], dims: dict[str, list[int]]
) -> bool:
    """Returns whether it declared anything new."""
    values = {each.name: each for each in (*graph.value_info, *graph.input, *graph.output)}
    dtypes = outer | {name: each.type.tensor_type.elem_type for name, each in values.items()}
    dtypes |= {each.name: each.data_type for each in graph.initializer}
    dims = dims | {each.name: list(each.dims) for each in graph.initializer}
    untyped = [
        name
        for node in graph.node
        for name in node.output
        if name and not (name in values and values[name].type.WhichOneof("value"))
    ]
    groups = [g for node in graph.node for g in _of_one_dtype(node, opset)] if untyped else []
    for group in (*groups, *reversed(groups), *groups):
        if known := next(filter(None, map(dtypes.get, group)), 0):
            dtypes.update(dict.fromkeys(group, known))
    learnt = [name for name in untyped if dtypes.get(name)]
    for name in learnt:
        if name not in values:
            values[name] = graph.value_info.add(name=name)
        values[name].type.tensor_type.elem_type = dtypes[name]
    for node in graph.node:
        if op_of(node) == "Constant" and node.attribute[0].HasField("t"):
            dims[node.output[0]] = list(node.attribute[0].t.dims)
        is_layer = op_of(node) in ("Conv", "ConvTranspose", "Gemm") and len(node.input) > 1
        weight = dims.get(node.input[1], []) if is_layer else []
        made = values.get(node.output[0]) if len(weight) > 1 else None
        if made and made.type.tensor_type.elem_type and shape_of(made) is None:
            shape = [None, Layer(node, weight).outputs, *[None] * (len(weight) - 2)]
            made.type.CopyFrom(helper.make_tensor_type_proto(dtypes[made.name], shape))
            learnt.append(made.name)
    inner = [
        _complete(each, opset, dtypes, dims) for node in graph.node for each in subgraphs_of(node)
    ]
    return bool(learnt) or any(inner)


def with_types(model: Model) -> Model:
    """A copy. An op's schema says which values share a dtype, and a weight gives a layer's rank."""
    model = _inferred(model)
    learnt = _complete(model.proto.graph, opset_of(model.proto), {}, {})
    return _inferred(model) if learnt else model


def dtypes_of(model: Model) -> dict[str, int]:
    """Of a model with types. 0 where unknown."""
    return {
        each.name: each.type.tensor_type.elem_type
        for graph in all_graphs(model.proto.graph)
        for each in (*graph.value_info, *graph.input, *graph.output)
    }
