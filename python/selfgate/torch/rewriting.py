"""Gives one module an edited `forward`, through a subclass that pickles by recipe."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, fx, nn
from torch._compile import _disable_dynamo

from selfgate.torch import modules
from selfgate.torch.guards import is_same
from selfgate.torch.observation import outline_of
from selfgate.torch.replaying import function_of
from selfgate.torch.running import MODES, Mode
from selfgate.torch.traced_sites import TracedSites
from selfgate.torch.tracing import Trace, TraceError, trace

NAMESAKES = {
    getattr(nn, name): getattr(modules, name) for name in modules.__all__ if hasattr(nn, name)
}
_TENSORS = (Tensor, fx.Proxy)
_PLAIN_TENSORS = (Tensor, nn.Parameter)


class Edit(Protocol):
    # If so, the original forward will do whenever the trace no longer holds.
    keeps_function: bool

    def __call__(self, sites: TracedSites, mode: Mode, /) -> list[str]:
        """Changes the graph, and returns a word for each change. An empty word is none."""


@dataclass
class Chain:
    """One edit, then another on its result."""

    first: Edit
    second: Edit
    keeps_function = False

    def __call__(self, sites: TracedSites, mode: Mode) -> list[str]:
        return self.first(sites, mode) + self.second(TracedSites(sites.module, sites.fx), mode)


class Variant:
    """The forward for one mode. It is right as long as `changed(module)` names nothing."""

    def __init__(self, module: nn.Module, traced: Trace, edit: Edit, mode: Mode) -> None:
        if traced.doubt and edit.keeps_function:
            raise TraceError(f"it reads {traced.doubt} after calling a child that could change it")
        sites = TracedSites(module, traced.graph)
        self.activations = [site.activation.name for site in sites.sites]
        self.changes = edit(sites, mode)
        self.changed = traced.guards.compile()
        *nodes, output = traced.graph.nodes
        self.forward = function_of(
            [node for node in nodes if node.op == "placeholder"],
            [node for node in nodes if node.op != "placeholder"],
            output.args[0],
            {
                node: functools.partial(_check_again, traced.guards.compile(stretch))
                for node in nodes
                if (stretch := node.meta.get("stretch")) and traced.guards.has_reads(stretch)
            },
        )


def _check_again(changed: Callable[[Any], str], module: nn.Module) -> None:
    """After a child's own code has run. It is too late by then to run the original instead."""
    if subject := changed(module):
        raise RuntimeError(
            f"a child or hook of {type(module).__name__} changed {subject} in the middle of its "
            "forward, which selfgate replays from a trace. Make that change between calls, or use "
            "the original model"
        )


@dataclass
class Recipe:
    edit: Edit
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inline: frozenset[str]
    variants: dict[tuple[bool | None, bool], Variant] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "variants": {}}

    def variant(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], mode: Mode
    ) -> Variant:
        with torch.set_grad_enabled(mode.gradients):
            traced = trace(module, args, kwargs, self.inline, self.edit.keeps_function)
            return Variant(module, traced, self.edit, mode)

    def build(self, module: nn.Module) -> None:
        """An edit that keeps the function may do without some modes, but not without all."""
        flags = [(each, each.training) for each in module.modules()]
        variants: dict[tuple[bool | None, bool], Variant] = {}
        refusals = []
        try:
            for mode in MODES:
                for each, _ in flags:
                    each.training = bool(mode.training)
                try:
                    variant = self.variant(module, self.args, self.kwargs, mode)
                except TraceError as error:
                    refusals.append(error)
                    continue
                if any(variant.changes) or not self.edit.keeps_function:
                    variants[mode] = variant
        finally:
            for each, training in flags:
                each.training = training
        self.variants = variants
        if refusals and not (variants and self.edit.keeps_function):
            raise refusals[0]

    def takes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if not kwargs and not self.kwargs and self.args == (...,):  # By far the usual case.
            return len(args) == 1 and self._takes_tensor(args[0])
        if len(args) != len(self.args) or list(kwargs) != list(self.kwargs):
            return False
        given, traced = (*args, *kwargs.values()), (*self.args, *self.kwargs.values())
        return all(
            self._takes_tensor(a) if b is ... else is_same(a, b)
            for a, b in zip(given, traced, strict=True)
        )

    def _takes_tensor(self, value: Any) -> bool:
        """A subclass of Tensor may give any op another meaning."""
        if self.edit.keeps_function:
            return type(value) in _PLAIN_TENSORS
        return isinstance(value, _TENSORS)


def _retrace(module: Any, recipe: Recipe, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant:
    mode = Mode(module.training, torch.is_grad_enabled())
    outlines = tuple(map(outline_of, args)), {key: outline_of(x) for key, x in kwargs.items()}
    try:
        variant = recipe.variant(module, *outlines, mode)
    except TraceError as error:
        raise TraceError(
            f"the swap in {type(module).__name__}.forward cannot follow this call, as {error}"
        ) from None
    recipe.variants = {**(recipe.variants if recipe.takes(args, kwargs) else {}), mode: variant}
    recipe.args, recipe.kwargs = outlines
    return variant


_retrace_outside_compiler = _disable_dynamo(_retrace)


def _run(module: Any, recipe: Recipe, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    variant = recipe.variants.get((module.training, torch.is_grad_enabled()))
    if variant is None or not recipe.takes(args, kwargs) or variant.changed(module):
        if recipe.edit.keeps_function:
            return module._selfgate_base.forward(module, *args, **kwargs)
        retrace = _retrace_outside_compiler if torch.compiler.is_compiling() else _retrace
        variant = retrace(module, recipe, args, kwargs)
    if not kwargs and len(args) == 1 and recipe.args[0] is ...:
        return variant.forward(module, args[0])
    pairs = zip((*args, *kwargs.values()), (*recipe.args, *recipe.kwargs.values()), strict=True)
    return variant.forward(module, *[given for given, traced in pairs if traced is ...])


def _blank(base: Any) -> nn.Module:
    return object.__new__(_subclass(base))


@functools.cache
def _subclass(base: Any) -> Any:
    def reduce(module: nn.Module, _protocol: int) -> Any:
        return _blank, (base,), module.__getstate__()

    def restore(module: Any, state: dict[str, Any]) -> None:
        base.__setstate__(module, state)
        # A variant that cannot be rebuilt now is left to the first call that needs it.
        with contextlib.suppress(TraceError, AttributeError):
            module._selfgate_recipe.build(module)

    @functools.wraps(base.forward)
    def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        recipe = module.__dict__.get("_selfgate_recipe")  # A slice of a Sequential has none.
        if recipe is None or (
            recipe.edit.keeps_function
            and (
                (module.training, torch.is_grad_enabled()) not in recipe.variants
                or torch.compiler.is_compiling()
            )
        ):
            return base.forward(module, *args, **kwargs)
        return _run(module, recipe, args, kwargs)

    members = {
        "forward": forward,
        "__reduce_ex__": reduce,
        "__setstate__": restore,
        "_selfgate_base": base,
        "_selfgate_forward": forward,
    }
    parent = NAMESAKES.get(base, base)
    return type(base)(base.__name__, (parent,), members | {"__module__": base.__module__})


def install(module: Any, recipe: Recipe) -> None:
    module.__class__ = _subclass(getattr(module, "_selfgate_base", module.__class__))
    vars(module)["_selfgate_recipe"] = recipe


def uninstall(module: Any) -> None:
    module.__class__ = module._selfgate_base
    del vars(module)["_selfgate_recipe"]
