"""Gives one module an edited `forward`, through a subclass that pickles by recipe."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_globals

from selfgate.torch.observation import outline_of
from selfgate.torch.running import MODES, Mode
from selfgate.torch.traced_sites import TracedSites
from selfgate.torch.tracing import Trace, TraceError, trace

_GLOBAL_HOOKS = tuple(
    getattr(module_globals, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
)
_TENSORS = (Tensor, torch.fx.Proxy)


class Edit(Protocol):
    # If so, the original forward will do whenever the trace no longer holds.
    keeps_function: bool

    def __call__(self, sites: TracedSites, mode: Mode, /) -> list[str]:
        """Changes the graph, and returns a word for each change."""


@dataclass
class Chain:
    """One edit, then another on its result."""

    first: Edit
    second: Edit
    keeps_function = False

    def __call__(self, sites: TracedSites, mode: Mode) -> list[str]:
        return self.first(sites, mode) + self.second(TracedSites(sites.module, sites.fx), mode)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def _descend(module: Any, path: list[str]) -> Any:
    for name in path:
        module = module._modules[name]
    return module


def _is_unchanged(now: Any, then: Any) -> bool:
    if now is then or then is ...:
        return then is None or now is not None
    if type(now) is not type(then) or isinstance(now, Tensor) or callable(now):
        return False
    now, then = getattr(now, "__dict__", now), getattr(then, "__dict__", then)
    try:
        return bool(now == then)
    except (RuntimeError, ValueError):  # It holds arrays, and they are not the same ones.
        return False


class Variant:
    """The forward for one mode, and what has to hold for it to be right."""

    def __init__(self, module: nn.Module, traced: Trace, edit: Edit, mode: Mode) -> None:
        sites = TracedSites(module, traced.graph)
        self.changes = edit(sites, mode)
        code = traced.graph.python_code("self")
        names = dict(code.globals)
        exec(code.src, names)
        self.forward: Callable[..., Any] = names["forward"]

        def split(path: str) -> list[str]:
            return path.split(".") if path else []

        skipped = {*traced.inlined, *sites.relied_on}
        parents = {".".join(split(path)[:k]) for path in skipped for k in range(len(split(path)))}
        # Outermost first, so that each path is known to exist before it is followed.
        containers = sorted(
            {"", *parents, *traced.inlined, *(path for path, _, _ in traced.attributes)}
        )
        self._containers = [split(path) for path in containers]
        self.note_children(module)
        self._hookless = [split(path) for path in skipped] if edit.keeps_function else []
        self._attributes = [(split(path), name, value) for path, name, value in traced.attributes]

    def note_children(self, module: nn.Module) -> None:
        self._children = [(path, _outline(_descend(module, path))) for path in self._containers]

    def holds(self, module: nn.Module) -> bool:
        for path, outline in self._children:
            if _outline(_descend(module, path)) != outline:
                return False
        for path in self._hookless:
            if has_hooks(_descend(module, path)):
                return False
        for path, name, value in self._attributes:
            now = getattr(_descend(module, path), name, None)
            if now is not value and not _is_unchanged(now, value):
                return False
        return not (self._hookless and any(_GLOBAL_HOOKS))


def _outline(module: nn.Module) -> tuple[Any, ...]:
    return *module._modules, *map(type, module._modules.values())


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
        with torch.inference_mode(False), torch.set_grad_enabled(mode.gradients):
            return Variant(module, trace(module, args, kwargs, self.inline), self.edit, mode)

    def build(self, module: nn.Module) -> None:
        flags = [(each, each.training) for each in module.modules()]
        try:
            for mode in MODES:
                for each, _ in flags:
                    each.training = bool(mode.training)
                variant = self.variant(module, self.args, self.kwargs, mode)
                if variant.changes or not self.edit.keeps_function:
                    self.variants[mode] = variant
        finally:
            for each, training in flags:
                each.training = training

    def takes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if not kwargs and not self.kwargs and self.args == (...,):  # By far the usual case.
            return len(args) == 1 and isinstance(args[0], _TENSORS)
        if len(args) != len(self.args) or list(kwargs) != list(self.kwargs):
            return False
        given, traced = (*args, *kwargs.values()), (*self.args, *self.kwargs.values())
        return all(
            isinstance(a, _TENSORS) if b is ... else type(a) is type(b) and a == b
            for a, b in zip(given, traced, strict=True)
        )


def _run(module: Any, recipe: Recipe, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    mode = (module.training, torch.is_grad_enabled())
    variant = recipe.variants.get(mode)
    if variant is None or not (recipe.takes(args, kwargs) and variant.holds(module)):
        if recipe.edit.keeps_function:
            return module._selfgate_base.forward(module, *args, **kwargs)
        recipe.args = tuple(map(outline_of, args))
        recipe.kwargs = {key: outline_of(value) for key, value in kwargs.items()}
        variant = recipe.variant(module, recipe.args, recipe.kwargs, Mode(*mode))
        recipe.variants = {mode: variant}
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
    }
    return type(base)(base.__name__, (base,), members | {"__module__": base.__module__})


def install(module: Any, recipe: Recipe) -> None:
    module.__class__ = _subclass(getattr(module, "_selfgate_base", module.__class__))
    vars(module)["_selfgate_recipe"] = recipe


def uninstall(module: Any) -> None:
    module.__class__ = module._selfgate_base
    del vars(module)["_selfgate_recipe"]
