"""Traces one module's own `forward`, and records what the trace took for granted."""

import copy
import operator
import random
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx, nn

from selfgate.torch import calls
from selfgate.torch.observation import autograd_state

PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)
BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_ONE_AT_A_TIME = threading.Lock()


class TraceError(Exception):
    """The forward does something that a trace would not repeat."""


def is_plain(value: Any) -> bool:
    return isinstance(value, PLAIN) or (type(value) is tuple and all(map(is_plain, value)))


@dataclass
class Trace:
    graph: fx.Graph
    # The path of a module, one of its attributes, and a copy of the value that was read.
    attributes: list[tuple[str, str, Any]]
    inlined: list[str]  # The paths of the children that were traced into, rather than called.


class _Proxy(fx.Proxy):
    """fx would turn `x += y` into `x + y`."""


def _recorded(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: args[0].tracer.create_proxy("call_function", operation, args, {})


for _name in ("iadd", "isub", "imul", "itruediv", "ipow", "setitem"):
    setattr(_Proxy, f"__{_name}__", _recorded(getattr(operator, _name)))


class _Tracer(fx.Tracer):
    def __init__(self, module: nn.Module, inline: Collection[str]) -> None:
        super().__init__()
        self.root, self.graph, self.tensor_attrs = module, fx.Graph(), {}
        self.paths = {child: path for path, child in module.named_modules()}
        self.inline, self.inlined = inline, list[str]()
        self.attributes: dict[tuple[str, str], Any] = {}
        self.state = autograd_state()
        self.scratch: dict[int, tuple[Any, Any]] = {}

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if autograd_state() != self.state:
            raise TraceError("it uses no_grad, autocast or a custom autograd function")
        return super().create_node(*args, **kwargs)

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, Tensor | nn.Module):
            raise TraceError("it uses a tensor or module that is neither an input nor registered")
        return super().create_arg(a)

    def call(self, child: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if child not in self.paths:
            raise TraceError("it calls a module that is not its child")
        path = self.paths[child]
        if path not in self.inline:
            return self.create_proxy("call_module", path, args, kwargs)
        self.inlined.append(path)
        return original_forward(child)(child, *args, **kwargs)

    def read(self, module: nn.Module, name: str) -> Any:
        own = object.__getattribute__(module, "__dict__")
        if name in own and name not in BOOKKEEPING and module in self.paths:
            value = own[name]
            kept = value if callable(value) or isinstance(value, Tensor) else copy.copy(value)
            self.attributes.setdefault((self.paths[module], name), kept)
            if isinstance(
                value, list | dict | set
            ):  # The trace may not leave proxies in the real one.
                return self.scratch.setdefault(id(value), (value, copy.copy(value)))[1]
        for table in (own.get("_parameters", ()), own.get("_buffers", ())):
            if name in table and module in self.paths:
                path = f"{self.paths[module]}.{name}".lstrip(".")
                self.attributes.setdefault(
                    (self.paths[module], name), None if table[name] is None else ...
                )
                return None if table[name] is None else self.create_proxy("get_attr", path, (), {})
        return object.__getattribute__(module, name)


def original_forward(module: nn.Module) -> Callable[..., Any]:
    """As it was before selfgate changed the module's class."""
    return getattr(type(module), "_selfgate_base", type(module)).forward


@contextmanager
def _intercepting(**methods: Callable[..., Any]) -> Iterator[None]:
    """Replaces methods of every module, for this thread alone."""
    thread = threading.get_ident()

    def switch(ours: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: (ours if threading.get_ident() == thread else usual)(
            *args, **kwargs
        )

    with _ONE_AT_A_TIME, ExitStack() as stack:
        for name, method in methods.items():
            stack.enter_context(
                mock.patch.object(nn.Module, name, switch(method, getattr(nn.Module, name)))
            )
        yield


def _identities(container: Any) -> list[int]:
    return sorted(map(id, container.values() if isinstance(container, dict) else container))


def _refuse_write(_module: nn.Module, name: str, _value: Any) -> None:
    raise TraceError(f"it assigns to self.{name}")


def _follow_writes(graph: fx.Graph) -> None:
    """After an in-place call, later readers of its argument read the call's result."""
    order = {node: k for k, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if (
            writes(node)
            and node.target is not operator.setitem
            and isinstance(node.args[0], fx.Node)
        ):
            for user in list(node.args[0].users):
                if order[user] > order[node]:
                    user.replace_input_with(node.args[0], node)


def writes(node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method") or not node.args:
        return False
    return calls.writes_first_argument(calls.name_of(node.target), node.args, node.kwargs)


def trace(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], inline: Collection[str]
) -> Trace:
    """The graph takes one input for each `...` among the arguments."""
    if "forward" in vars(module):
        raise TraceError("its forward was replaced on the instance")
    if not all(value is ... or is_plain(value) for value in (*args, *kwargs.values())):
        raise TraceError("it takes arguments other than tensors and plain values")
    tracer = _Tracer(module, inline)

    def argument(value: Any) -> Any:
        name = f"input_{len(tracer.graph.nodes)}"
        return tracer.create_proxy("placeholder", name, (), {}) if value is ... else value

    args, kwargs = (
        tuple(map(argument, args)),
        {key: argument(value) for key, value in kwargs.items()},
    )
    forward, chance = original_forward(module), (random.getstate(), torch.get_rng_state().tolist())
    try:
        with _intercepting(
            __call__=tracer.call, __getattribute__=tracer.read, __setattr__=_refuse_write
        ):
            result = forward(module, *args, **kwargs)
        tracer.create_node("output", "output", (tracer.create_arg(result),), {})
    except Exception as error:  # A forward can fail on proxies in any way at all.
        raise TraceError(str(error).partition("\n")[0]) from error
    if chance != (random.getstate(), torch.get_rng_state().tolist()):
        raise TraceError("it draws random numbers outside its tensors' ops")
    if any(_identities(real) != _identities(used) for real, used in tracer.scratch.values()):
        raise TraceError("it changes a list or dict of its own")
    _follow_writes(tracer.graph)
    return Trace(
        tracer.graph, [(*key, value) for key, value in tracer.attributes.items()], tracer.inlined
    )
