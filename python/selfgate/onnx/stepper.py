"""Runs a graph on several batches a stretch at a time, so a layer can change before it runs."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto, ValueInfoProto, helper

from selfgate.npy import Array
from selfgate.onnx.data import Feed
from selfgate.onnx.protos import reads
from selfgate.onnx.runtime import ALL_THREADS, Session
from selfgate.onnx.translate import Scope


def _declared(name: str, value: Array | list[Array]) -> ValueInfoProto:
    if isinstance(value, list):
        dtype = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, dtype, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)


class Stepper:
    def __init__(self, scope: Scope, feeds: Sequence[Feed]) -> None:
        self._scope = scope
        self._values = [dict(feed) for feed in feeds]
        self._next = 0
        self._last_read = {
            name: index for index, node in enumerate(scope.nodes) for name in reads(node)
        }
        self._stored = {**{each.name: each for each in scope.proto.initializer}, **scope.tensors}

    def input_of(self, index: int) -> list[Array]:
        """Runs every node before this one, and returns its first input for each batch."""
        nodes = [
            node
            for node in self._scope.nodes[self._next : index]
            if node.output[0] not in self._stored
        ]
        self._next = index
        outputs = [
            name
            for node in nodes
            for name in node.output
            if name and self._last_read.get(name, -1) >= index
        ]
        if outputs:
            used = {name for node in nodes for name in reads(node)}
            inputs = sorted(used & self._values[0].keys())
            declared = [_declared(name, self._values[0][name]) for name in inputs]
            graph = helper.make_graph(
                nodes, "stretch", declared, [ValueInfoProto(name=name) for name in outputs]
            )
            for name in used & self._stored.keys():
                graph.initializer.append(self._stored[name])
                graph.initializer[-1].name = name
            whole = self._scope.model
            proto = helper.make_model(
                graph, ir_version=whole.proto.ir_version, opset_imports=whole.proto.opset_import
            )
            session = Session(replace(whole, proto=proto), threads=ALL_THREADS)
            for values in self._values:
                values.update(session({name: values[name] for name in inputs}))
                for name in [name for name in values if self._last_read.get(name, -1) < index]:
                    del values[name]
        return [values[self._scope.nodes[index].input[0]] for values in self._values]
