"""The sites of a traced forward, and the means to replace one."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from selfgate._core.adapters import Graph, Op, Site
from selfgate.torch import calls
from selfgate.torch.genuine import BATCH_NORMS, FRESH, original_class
from selfgate.torch.tracing import writes

# Beside the elementwise calls, these are known to write to nothing.
_READERS = {
    "getattr", "getitem", "chunk", "split", "view", "reshape", "size", "transpose", "permute",
    "contiguous", "clone", "cat", "stack", "linear", "matmul", *calls.CONVOLUTIONS,
}  # fmt: skip


class TracedSites:
    def __init__(self, module: nn.Module, graph: fx.Graph) -> None:
        self.module, self.fx, self.graph = module, graph, Graph()
        self.numbers: dict[fx.Node, int] = {}
        self.nodes: dict[int, fx.Node] = {}
        self._elementwise: set[fx.Node] = set()
        for node in graph.nodes:
            if node.op == "output":
                for result in node.all_input_nodes:
                    self.graph.mark_escaping(self.numbers[result])
            else:
                number = self.numbers[node] = self._add(node)
                self.nodes[number] = node
        self.sites = self.graph.find_sites()

    def layer(self, node: fx.Node) -> type | None:
        """The class of the child that it calls, if the guards hold that to be PyTorch's own."""
        if node.op != "call_module" or "stretch" in node.meta:
            return None
        return original_class(self.module.get_submodule(str(node.target)))

    def stored(self, node: fx.Node) -> Tensor:
        return operator.attrgetter(str(node.target))(self.module)

    def _add(self, node: fx.Node) -> int:
        def number_of(value: Any) -> int:
            return self.numbers[value] if isinstance(value, fx.Node) else calls.UNKNOWN

        if node.op == "get_attr":
            small = max(self.stored(node).shape, default=1) == self.stored(node).numel()
            return (
                calls.add_constant(self.graph, self.stored(node))
                if small
                else self.graph.add(Op.OPAQUE, [])
            )
        name = calls.name_of(node.target) if node.op in ("call_function", "call_method") else ""
        if (node.target is F.batch_norm or self.layer(node) in BATCH_NORMS) and node.args:
            return self.graph.add(Op.NORM, [number_of(node.args[0])], "batch_norm")
        if name == "where" and node.op == "call_method":  # x.where(condition, y) has another order.
            name = ""
        number = calls.add_elementwise(
            self.graph, name, node.args, node.kwargs, number_of, torch.float32
        )
        if number is None:
            return self.graph.add(Op.OPAQUE, [self.numbers[x] for x in node.all_input_nodes], name)
        self._elementwise.add(node)
        return number

    def members(self, site: Site) -> list[fx.Node]:
        return [self.nodes[number] for number in site.nodes if number in self.nodes]

    def stored_in(self, site: Site) -> list[fx.Node]:
        """The parameters and buffers in it, which will not keep today's values."""
        used = (source for node in self.members(site) for source in node.all_input_nodes)
        return [node for node in used if self.graph.is_constant(self.numbers[node])]

    def writes_input(self, site: Site) -> bool:
        return any(
            writes(node) and node.args[0] is self.nodes[site.input] for node in self.members(site)
        )

    def is_private(self, x: fx.Node, readers: list[fx.Node]) -> bool:
        """Whether nothing but `readers` can ever see or change this value."""
        is_new = self.layer(x) in FRESH or (
            x in self._elementwise and x.meta.get("is_tensor", False) and not writes(x)
        )
        return is_new and set(x.users) <= set(readers)

    def between(self, replaced: list[fx.Node]) -> list[fx.Node]:
        """The other steps that run after the first of these and before the last."""
        node, others = replaced[0], []
        while node is not replaced[-1]:
            if node not in replaced and node.op != "get_attr":
                others.append(node)
            node = node.next
        return others

    def only_reads(self, node: fx.Node) -> bool:
        if node.op == "call_module":
            return self.layer(node) in FRESH.keys() - BATCH_NORMS
        if "stretch" in node.meta or "out" in node.kwargs or writes(node):
            return False
        name = "getattr" if node.target is getattr else calls.name_of(node.target)
        return node in self._elementwise or name in _READERS or node.meta.get("only_reads", False)

    def call(self, function: Any, fixed: tuple[Any, ...], *args: Any) -> fx.Node:
        return self.fx.create_node("call_function", partial(function, *fixed), args, name="site")

    def replace(
        self, replaced: list[fx.Node], build: Callable[[], fx.Node], at: fx.Node | None = None
    ) -> None:
        """The new nodes run where the last of the old ones did, or where `at` did."""
        last = replaced[-1]
        with self.fx.inserting_before(at or last):
            result = build()
        last.replace_all_uses_with(result)
        self.numbers[result], self.nodes[self.numbers[last]] = self.numbers[last], result
        for node in reversed(replaced):
            if not node.users:
                self.fx.erase_node(node)
