"""The sites of a traced forward, and the means to replace one."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from selfgate._core.adapters import Graph, Op, Site
from selfgate.torch import calls
from selfgate.torch.tracing import writes

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Their output is always a new tensor.
FRESH = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *BATCH_NORMS)


class TracedSites:
    """With `stretch`, each parameter and buffer counts as that multiple of its value."""

    def __init__(self, module: nn.Module, graph: fx.Graph, stretch: float = 1) -> None:
        self.module, self.fx, self.graph = module, graph, Graph()
        self.numbers: dict[fx.Node, int] = {}
        self.nodes: dict[int, fx.Node] = {}
        self.relied_on: set[str] = set()  # Children that must have no hooks.
        for node in graph.nodes:
            if node.op == "output":
                for result in node.all_input_nodes:
                    self.graph.mark_escaping(self.numbers[result])
            else:
                number = self.numbers[node] = self._add(node, stretch)
                self.nodes[number] = node
        self.sites = self.graph.find_sites()

    def child(self, node: fx.Node) -> nn.Module | None:
        return self.module.get_submodule(str(node.target)) if node.op == "call_module" else None

    def stored(self, node: fx.Node) -> Tensor:
        return operator.attrgetter(str(node.target))(self.module)

    def _add(self, node: fx.Node, stretch: float) -> int:
        def number_of(value: Any) -> int:
            return self.numbers[value] if isinstance(value, fx.Node) else calls.UNKNOWN

        if node.op == "get_attr":
            small = max(self.stored(node).shape, default=1) == self.stored(node).numel()
            return (
                calls.add_constant(self.graph, self.stored(node) * stretch)
                if small
                else self.graph.add(Op.OPAQUE, [])
            )
        name = calls.name_of(node.target) if node.op in ("call_function", "call_method") else ""
        if (name == "batch_norm" or type(self.child(node)) in BATCH_NORMS) and node.args:
            return self.graph.add(Op.NORM, [number_of(node.args[0])], "batch_norm")
        if name == "where" and node.op == "call_method":  # x.where(condition, y) has another order.
            name = ""
        number = calls.add_elementwise(
            self.graph, name, node.args, node.kwargs, number_of, torch.float32
        )
        return (
            self.graph.add(Op.OPAQUE, [self.numbers[each] for each in node.all_input_nodes], name)
            if number is None
            else number
        )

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

    def can_overwrite(self, x: fx.Node, readers: list[fx.Node]) -> bool:
        """Whether nothing but `readers` can ever see this value."""
        if type(self.child(x)) not in FRESH or not set(x.users) <= set(readers):
            return False
        self.relied_on.add(str(x.target))
        return True

    def is_undisturbed(self, replaced: list[fx.Node]) -> bool:
        """Whether nothing writes in place between these nodes, so that they can run as one."""
        node = replaced[0]
        while node is not replaced[-1]:
            if node not in replaced and (
                writes(node) or getattr(self.child(node), "inplace", False)
            ):
                return False
            node = node.next
        return True

    def call(self, function: Any, fixed: tuple[Any, ...], *args: Any) -> fx.Node:
        bound: Any = partial(function, *fixed)
        bound.__name__, bound.__module__ = function.__name__, __name__
        return self.fx.call_function(bound, args)

    def replace(self, replaced: list[fx.Node], build: Callable[[], fx.Node]) -> None:
        last = replaced[-1]
        with self.fx.inserting_before(last):
            result = build()
        last.replace_all_uses_with(result)
        self.numbers[result], self.nodes[self.numbers[last]] = self.numbers[last], result
        for node in reversed(replaced):
            if not node.users:
                self.fx.erase_node(node)
