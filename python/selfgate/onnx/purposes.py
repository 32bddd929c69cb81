"""What a model does with its inputs, which says what values can be made up for them."""

from selfgate.onnx.files import Model
from selfgate.onnx.protos import all_graphs, reads

CARRIERS = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice"}
# By op, its first input that sets the size of its output.
SIZE_SETTERS = {
    "Range": 0, "ConstantOfShape": 0, "Loop": 0, "Expand": 1, "Tile": 1, "Resize": 1, "Upsample": 1,
    "Pad": 1,
}  # fmt: skip


def table_sizes(model: Model) -> dict[str, int]:
    """For each input that picks rows of weights, as token ids do, how many rows there are."""
    graph = model.proto.graph
    tables = {each.name: each.dims for each in graph.initializer}
    sources, sizes = {each.name: each.name for each in graph.input}, dict[str, int]()
    for node in graph.node:
        if node.op_type == "Constant":
            tables[node.output[0]] = node.attribute[0].t.dims
        elif node.op_type in CARRIERS and node.input[0] in sources:
            sources[node.output[0]] = sources[node.input[0]]
        elif node.op_type == "Gather" and node.input[1] in sources and tables.get(node.input[0]):
            axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
            name, rows = sources[node.input[1]], tables[node.input[0]][axis]
            sizes[name] = min(rows, sizes.get(name, rows))
    return sizes


def size_setters(model: Model) -> set[str]:
    """The values that a size is computed from, as speech's length is from its speed."""
    found: set[str] = set()
    for graph in reversed(list(all_graphs(model.proto.graph))):
        for node in reversed(graph.node):
            if not found.isdisjoint(node.output) and node.op_type not in ("Shape", "Size"):
                # These give no more items than their input has.
                found.update(
                    () if node.op_type in ("NonZero", "NonMaxSuppression") else reads(node)
                )
            if (first := SIZE_SETTERS.get(node.op_type)) is not None:
                found.update(node.input[first : 1 if node.op_type == "Loop" else None])
    return found
