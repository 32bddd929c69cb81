"""The dtypes and shapes of a model's values, also where ONNX's own inference loses them."""

from collections import ChainMap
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
    graph: GraphProto, opset: int, dtypes: ChainMap[str, int], dims: ChainMap[str, list[int]]
) -> bool:
    """Returns whether it declared anything new. The maps hold what the outer graphs know."""
    values = {each.name: each for each in (*graph.value_info, *graph.input, *graph.output)}
    own = {name: each.type.tensor_type.elem_type for name, each in values.items()}
    dtypes = dtypes.new_child(own | {each.name: each.data_type for each in graph.initializer})
    dims = dims.new_child({each.name: list(each.dims) for each in graph.initializer})
    untyped = [
        name
        for node in graph.node
        for name in node.output
        if name and not own.get(name) and not (name in values and values[name].type.ListFields())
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
    inner = False
    for node in graph.node:
        if (op := node.op_type) == "Constant":
            dims[node.output[0]] = list(node.attribute[0].t.dims)
        elif op in ("If", "Loop", "Scan"):
            for each in subgraphs_of(node):
                inner |= _complete(each, opset, dtypes, dims)
        elif op in ("Conv", "ConvTranspose", "Gemm") and len(node.input) > 1:
            name, weight = node.output[0], dims.get(node.input[1], [])
            if len(weight) > 1 and dtypes.get(name) and shape_of(values[name]) is None:
                shape = [None, Layer(node, weight).outputs, *[None] * (len(weight) - 2)]
                values[name].type.CopyFrom(helper.make_tensor_type_proto(dtypes[name], shape))
                learnt.append(name)
    return inner or bool(learnt)


def with_types(model: Model) -> Model:
    """A copy. An op's schema says which values share a dtype, and a weight gives a layer's rank."""
    model = _inferred(model)
    learnt = _complete(model.proto.graph, opset_of(model.proto), ChainMap(), ChainMap())
    return _inferred(model) if learnt else model


def dtypes_of(model: Model) -> dict[str, int]:
    """Of a model with types. 0 where unknown."""
    return {
        each.name: each.type.tensor_type.elem_type
        for graph in all_graphs(model.proto.graph)
        for each in (*graph.value_info, *graph.input, *graph.output)
    }
