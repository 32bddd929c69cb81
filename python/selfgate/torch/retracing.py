"""Swaps the sites that only a trace of their `forward` can reach, such as hand-written ones."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from torch import fx, nn

from selfgate.torch import rewriting
from selfgate.torch.native import Function
from selfgate.torch.outline import is_stateless
from selfgate.torch.redirecting import names_in, original_class
from selfgate.torch.running import Mode
from selfgate.torch.traced_sites import TracedSites
from selfgate.torch.tracing import TraceError


def _write(f: Function, inplace: bool, operands: list[fx.Node]) -> Any:
    """In PyTorch's own ops, which a later swap can recognise in turn."""
    tracer = fx.proxy.GraphAppendingTracer(operands[0].graph)
    x, *multipliers = (fx.Proxy(node, tracer) for node in operands)
    y: Any = x.copy_(f.native(x.clone())) if inplace else f.native(x)  # type: ignore[arg-type]
    for multiplier in multipliers:
        y = y * multiplier
    return y.node


@dataclass
class Swap:
    """For each site of the forward, in order: its activation, and the new one or None."""

    sites: list[tuple[str, Function | None]]
    keeps_function = False

    def __call__(self, traced: TracedSites, mode: Mode) -> list[str]:
        found = [site.activation.name for site in traced.sites]
        plan = [new for _, new in self.sites]
        if found != [old for old, _ in self.sites]:  # Another mode may take other branches.
            by_kind = dict(self.sites)
            if len(set(self.sites)) != len(by_kind) or not mode.training:
                raise TraceError("its sites are not the same in every mode")
            plan = [by_kind.get(kind) for kind in found]
        for site, new in zip(traced.sites, plan, strict=True):
            if new and site.wrapped:
                raise TraceError("it holds a scaled or shifted activation")
            if new:
                operands = [traced.nodes[number] for number in (site.input, *site.multipliers)]
                traced.replace(
                    traced.members(site), partial(_write, new, traced.writes_input(site), operands)
                )
        return [str(new) for new in plan if new]


def retrace(
    module: nn.Module,
    swap: Swap,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inline: frozenset[str],
) -> None:
    recipe = rewriting.Recipe(swap, args, kwargs, inline)
    if earlier := vars(module).get("_selfgate_recipe"):
        recipe.edit, recipe.inline = rewriting.Chain(earlier.edit, swap), inline | earlier.inline
    recipe.build(module)
    rewriting.install(module, recipe)


def other_entry(
    module: nn.Module, names: Collection[str], beside_forward: bool = False
) -> str | None:
    """A public method, such as `encode`, that runs layers and comes to one of these names. Called
    by itself it would go around the traced `forward`. With `beside_forward`, only the layers that
    `forward` itself names count."""
    reads = {
        name: names_in(method)
        for owner in reversed(original_class(module).__mro__)
        for name, method in vars(owner).items()
        if isinstance(method, FunctionType) and name != "forward" and not hasattr(nn.Module, name)
    }
    layers = {name for name, child in module.named_children() if not is_stateless(child)}
    if beside_forward:
        layers &= names_in(original_class(module).forward)
    for entry in (name for name in reads if not name.startswith("_")):
        reached = {entry}
        while more := {x for name in reached for x in reads.get(name, ())} - reached:
            reached |= more
        if reached & layers and not reached.isdisjoint(names):
            return entry
    return None
