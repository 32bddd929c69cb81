"""Puts another activation at chosen sites of a model, in place."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import fx, nn

from selfgate import Activation
from selfgate.sites import Choice
from selfgate.torch import modules, rewriting
from selfgate.torch.acceleration import opaque_modules, pointwise_children
from selfgate.torch.native import Function
from selfgate.torch.observation import Call, Observation
from selfgate.torch.rewriting import Recipe
from selfgate.torch.running import Mode
from selfgate.torch.traced_sites import TracedSites
from selfgate.torch.tracing import TraceError

WITH_INPLACE = {
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": nn.LeakyReLU,
}
WITHOUT_INPLACE: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "softplus": nn.Softplus, "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
}  # fmt: skip
HOOKS = [name for name in vars(nn.Module()) if "hook" in name]


def module_for(f: Activation, inplace: bool = False) -> nn.Module:
    """One of PyTorch's own where there is one, so that the model needs no selfgate."""
    if f.name in WITH_INPLACE:
        return WITH_INPLACE[f.name](*f.parameters.values(), inplace=inplace)
    if f == Activation("hardsigmoid"):
        return nn.Hardsigmoid(inplace)
    return (
        WITHOUT_INPLACE[f.name]()
        if f.name in WITHOUT_INPLACE and not inplace
        else modules.Activation(f.name, inplace, **f.parameters)
    )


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


def _is_only(call: Call, seen: Observation, position: int) -> bool:
    site = seen.found[position]
    return (
        call.pointwise
        and (call.inputs, call.outputs) == ([site.input], [site.output])
        and not site.wrapped
    )


def _leave_fast_paths(model: nn.Module, changed: set[nn.Module]) -> None:
    """In evaluation, these run a fused op with the activation that they were built with."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer) and changed & {
            module,
            *module.children(),
        }:
            module.activation_relu_or_gelu = 0
        if isinstance(module, nn.TransformerEncoder) and not changed.isdisjoint(module.modules()):
            module.use_nested_tensor = False


def _retrace(call: Call, sites: list[tuple[str, Function | None]], inline: frozenset[str]) -> None:
    module, recipe = call.module, Recipe(Swap(sites), call.args, call.kwargs, inline)
    if earlier := vars(module).get("_selfgate_recipe"):
        recipe.edit, recipe.inline = (
            rewriting.Chain(earlier.edit, recipe.edit),
            inline | earlier.inline,
        )
    try:
        recipe.build(module)
        rewriting.install(module, recipe)
    except TraceError as error:
        # It may hold its activation as a function, as PyTorch's transformer layers do.
        (old, new), *others = set(sites)
        held = [name for name, value in vars(module).items() if value is getattr(F, old, ...)]
        if others or not held or not new:
            raise ValueError(
                f"cannot swap inside {type(module).__name__}.forward, as {error}"
            ) from None
        vars(module).update(
            dict.fromkeys(
                held,
                new.native if new.parameters or not hasattr(F, new.name) else getattr(F, new.name),
            )
        )


def replace_sites(model: nn.Module, seen: Observation, choice: Choice) -> nn.Module:
    """Returns the model, or its replacement if it is itself just an activation."""
    owners = [seen.owner(site.nodes) for site in seen.found]
    wishes = defaultdict(set)
    for position, call in enumerate(owners):
        wishes[call.module].add(choice.get(position))
    opaque = opaque_modules(model, [seen])
    replacements: dict[nn.Module, nn.Module] = {}
    traced: dict[Call, None] = {}
    for position, new in choice.items():
        call = owners[position]
        module: Any = call.module
        if wishes[module] == {new} and isinstance(getattr(module, "function", None), Function):
            module.function = Function.of(new)
        elif wishes[module] == {new} and _is_only(call, seen, position):
            replacements[module] = module_for(new, bool(getattr(module, "inplace", False)))
        else:
            # A shared child is traced into, so that its calls can differ.
            while (
                call.parent
                and call.module not in opaque
                and sum(other.module is call.module for other in seen.calls) > 1
            ):
                call = call.parent
            traced[call] = None

    def wish(position: int) -> tuple[str, Function | None]:
        if owners[position].module in replacements:
            return choice[position].name, None
        return seen.sites[position].activation, Function.of(
            choice[position]
        ) if position in choice else None

    plans: dict[nn.Module, tuple[Call, list[tuple[str, Function | None]]]] = {}
    for call in [
        each for each in seen.calls if any(each.module is chosen.module for chosen in traced)
    ]:
        visible = [
            k
            for k, owner in enumerate(owners)
            if call in owner.lineage()
            and opaque.isdisjoint(each.module for each in owner.lineage()[len(call.lineage()) :])
        ]
        sites = [wish(k) for k in visible]
        if plans.setdefault(call.module, (call, sites))[1] != sites:
            raise ValueError(
                f"'{seen.paths[call.module]}' is called several times, and its calls cannot be "
                "swapped apart"
            )
    _leave_fast_paths(model, {*replacements, *plans})
    for old, new_module in replacements.items():
        vars(new_module).update({name: vars(old)[name] for name in (*HOOKS, "training")})
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child in replacements:
                parent._modules[name] = replacements[child]
    for module, (call, sites) in plans.items():
        _retrace(call, sites, pointwise_children(module, opaque))
    return replacements.get(model, model)
