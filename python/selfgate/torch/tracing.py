"""Traces one module's own `forward`, with a guard on all that the trace takes for granted.

The forward is stepped through, never run: PyTorch's calls become nodes of a graph, and anything
that is neither such a call nor allowed by the `Auditor` is refused.
"""

import dataclasses
import math
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch._jit_internal import is_scripting
from torch.jit._trace import is_tracing

from selfgate import graphs
from selfgate.torch import calls, dispatch, functional, genuine, native
from selfgate.torch.auditing import Auditor, Bound
from selfgate.torch.bytecode import OUT_OF_PLACE
from selfgate.torch.bytecode import TraceError as TraceError
from selfgate.torch.guards import Guards, attribute_template

# Questions about the state that a forward runs in. The answer becomes a guard.
_AMBIENT = (
    torch.is_grad_enabled, torch.is_inference_mode_enabled, torch.is_autocast_enabled,
    torch.get_autocast_dtype, torch.get_default_dtype, is_scripting, is_tracing,
    torch.compiler.is_compiling, torch.compiler.is_exporting, torch.onnx.is_in_onnx_export,
)  # fmt: skip
_ELEMENTWISE = {*calls.ARGUMENTS, *graphs.UNARY, *graphs.BINARY}
_GIVES_A_TENSOR = _ELEMENTWISE | {
    *calls.OTHERS, *calls.CONVOLUTIONS, "linear", "matmul", "layer_norm", "dropout", "clone",
    "contiguous", "permute", "transpose", "to", "float",
}  # fmt: skip
_PLAIN_MAKERS = (native.Function, torch.device, torch.finfo, torch.Size)
_TENSORS = (Tensor, fx.Proxy)


@dataclasses.dataclass
class Trace:
    """A node's `meta` has "is_tensor" if it must be one, and "stretch" if it runs unknown code."""

    graph: fx.Graph
    guards: Guards
    doubt: str  # Names a value that it read after unknown code, which may set it on every call.


class _ChildRefused(TraceError):
    def __init__(self, path: str) -> None:
        self.path = path


def _unpack(value: Any, count: int) -> tuple[Any, ...]:
    items = tuple(value)
    if len(items) != count:
        raise ValueError(f"expected {count} values to unpack, got {len(items)}")
    return items


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, fx.Node) and value.meta.get("is_tensor", False)


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (
        kind is OrderedDict or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    )


class _Tracer(Auditor):
    plain_types = (
        *(torch.dtype, torch.device, torch.Size, torch.memory_format, torch.layout, torch.finfo),
        *(np.float64, np.float32, np.int64, np.int32, np.bool_, native.Function),
    )

    def __init__(self, root: nn.Module, inline: Collection[str], heeds_hooks: bool) -> None:
        super().__init__(root)
        self.graph, self.doubt = fx.Graph(), ""
        self._root, self._inline, self._heeds_hooks = root, inline, heeds_hooks
        self._paths = {id(child): path for path, child in root.named_modules()}
        # What only a child with a way back to its parent could change.
        self._settings = {id(each) for each in (root, math, np, torch, functional.PRESETS)}
        self._settings |= {id(child._modules) for child in root.modules()}
        self.guards.add("{}", [root], self.test_for(root), "its class")
        if heeds_hooks:
            self.read(any(genuine.GLOBAL_HOOKS), "a global hook", "any({})", genuine.GLOBAL_HOOKS)

    def is_symbolic(self, value: Any) -> bool:
        return isinstance(value, fx.Node)

    def test_for(self, value: Any) -> str:
        if isinstance(value, nn.Module):
            kind = self.guards.constant(genuine.original_class(value))
            original = self.guards.constant(genuine.original_class)
            return f"type({{0}}) is {kind} or {original}({{0}}) is {kind}"
        if isinstance(value, np.ufunc):
            return f"{{0}} is {self.guards.constant(value)}"
        return super().test_for(value)

    def note_data(self, owner: Any, subject: str) -> None:
        is_setting = id(owner) in self._settings or (
            isinstance(owner, nn.Module) and (subject == "training" or genuine.is_layer(owner))
        )
        if self.guards.stretch and not is_setting:
            self.doubt = self.doubt or subject

    # Nodes.

    def argument(self, value: Any) -> Any:
        if self.is_symbolic(value) or self.is_plain(value):
            return value
        if type(value) is slice:
            return slice(*map(self.argument, (value.start, value.stop, value.step)))
        if type(value) in (list, tuple):
            return type(value)(map(self.argument, self.iterate(value)))
        if type(value) is dict:
            return {key: self.argument(item) for key, item in self.mapping(value).items()}
        if isinstance(value, Tensor | nn.Module):
            raise TraceError("it uses a tensor or module that is neither an input nor registered")
        raise TraceError(f"it passes on a {type(value).__name__}")

    def hand_over(self, value: Any) -> None:
        """To code that may keep or change the lists and dicts in it. A replay makes new ones."""
        if type(value) in (list, tuple, dict):
            if type(value) is not tuple and not self.is_local(value):
                raise TraceError("it passes on a list or dict that it did not make")
            for item in value.values() if type(value) is dict else self.iterate(value):
                self.hand_over(item)
            if type(value) is not tuple:
                self.give_away(value)

    def _node(self, op: str, target: Any, args: Any, kwargs: Any, known: bool = True) -> fx.Node:
        node = self.graph.create_node(
            op, target, self.argument(tuple(args)), self.argument(kwargs), name="step"
        )
        if not known:
            self.hand_over((*args, *kwargs.values()))
            self.guards.stretch += 1
            node.meta["stretch"] = self.guards.stretch
        return node

    def defer(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = calls.name_of(function)
        if getattr(function, "__module__", None) == "_operator":
            return self._operator(function, name.strip("_"), args)
        node = self._node("call_function", function, args, kwargs)
        node.meta["is_tensor"] = (
            genuine.is_operation(function) and name.strip("_") in _GIVES_A_TENSOR
        )
        return node

    def _operator(self, function: Any, name: str, args: Any) -> fx.Node:
        for method in (f"__{name}__", f"__r{name}__"):
            if hasattr(Tensor, method):
                self._rely_on_method(method)
        # A child may return a list or dict of its own.
        known = function is not operator.setitem or _is_tensor(args[0])
        node = self._node("call_function", function, args, {}, known)
        is_arithmetic = function in OUT_OF_PLACE or function in OUT_OF_PLACE.values()
        node.meta["is_tensor"] = (
            _is_tensor(args[0])
            if function in (operator.getitem, operator.neg) or function in OUT_OF_PLACE
            else is_arithmetic and any(map(_is_tensor, args))
        )
        return node

    def _rely_on_method(self, name: str) -> None:
        if not genuine.is_tensor_method(name):
            raise TraceError(f"Tensor.{name} was patched")
        self.read(getattr(Tensor, name), f"Tensor.{name}", attribute_template(name), Tensor)

    def _rely_on_function(self, home: types.ModuleType, name: str) -> bool:
        function = self.read(getattr(home, name), name, attribute_template(name), home)
        return genuine.is_operation(function) and calls.name_of(function) == name

    def _rely_on_callees(self, name: str) -> bool:
        """Some of torch.nn.functional only passes the call on, to what can be patched in turn."""
        if name in ("sigmoid", "tanh"):
            self._rely_on_method(name)
        callees = {"relu": ("relu", "relu_"), "batch_norm": ("batch_norm",)}.get(name, ())
        return all(self._rely_on_function(torch, callee) for callee in callees)

    def _method(self, owner: fx.Node, name: str, /, *args: Any, **kwargs: Any) -> fx.Node:
        self._rely_on_method(name)
        node = self._node("call_method", name, (owner, *args), kwargs)
        node.meta["is_tensor"] = _is_tensor(owner) and name.strip("_") in _GIVES_A_TENSOR
        return node

    # What Python asks of tensors.

    def identical(self, a: Any, b: Any) -> bool:
        for x, other in ((a, b), (b, a)):
            if _is_tensor(x) and self.is_plain(other):
                return False
        return super().identical(a, b)

    def is_subclass(self, value: Any, kind: type) -> bool:
        if _is_tensor(value) and kind in (Tensor, list, tuple, dict, int, float, str):
            return kind is Tensor
        return super().is_subclass(value, kind)

    def type_of(self, value: Any) -> type:
        if not isinstance(value, nn.Module):
            return super().type_of(value)
        is_patched = genuine.has_patched_subclass
        if self.read(is_patched(value), "a class", "{}({})", is_patched, value):
            raise TraceError("it reads a class that was patched after selfgate made it")
        kind = genuine.original_class(value)
        return self.read(kind, "a class", "{}", kind)

    def unpack(self, value: Any, count: int) -> list[Any]:
        if not self.is_symbolic(value):
            return super().unpack(value, count)
        items = self.defer(_unpack, value, count)
        return [self.defer(operator.getitem, items, k) for k in range(count)]

    # Modules.

    def _path_of(self, module: nn.Module) -> str:
        """A replay finds the module by this path, so the path has to go on leading to it."""
        if id(module) not in self._paths:
            raise TraceError("it uses a module that is not its child")
        path, owner = self._paths[id(module)], self._root
        for name in filter(None, path.split(".")):
            owner = self.read(owner._modules[name], name, "{}._modules[{}]", owner, name)
        return path

    def attribute(self, owner: Any, name: str) -> Any:
        if self.is_symbolic(owner):
            if callable(getattr(Tensor, name, None)):
                return Bound(partial(self._method, owner, name))
            return self._node("call_function", getattr, (owner, name), {}, hasattr(Tensor, name))
        if isinstance(owner, nn.Module) and name == "forward":
            forward = self.read(
                genuine.forward_of(owner), name, "{}({})", genuine.forward_of, owner
            )
            if forward is None:
                raise TraceError("it calls a forward that was replaced")
            return Bound(partial(self.call, forward, owner))
        return super().attribute(owner, name)

    def not_found(self, owner: Any, name: str, usual: bool) -> Any:
        getter = getattr(type(owner), "__getattr__", None)
        if usual and genuine.home_of(getter) == nn.Module.__module__:
            return (
                self.read_attribute(owner, name)
                if hasattr(owner, name)
                else self.absent(owner, name)
            )
        return super().not_found(owner, name, usual)

    def read_attribute(self, owner: Any, name: str) -> Any:
        if not (isinstance(owner, nn.Module) and isinstance(getattr(owner, name), Tensor)):
            return super().read_attribute(owner, name)
        if "." in name:
            raise TraceError(f"it reads a tensor named {name}")
        test = f"isinstance({{0}}, {self.guards.constant(_TENSORS)})"
        self.guards.add(attribute_template(name), [owner], test, name)
        node = self._node("get_attr", f"{self._path_of(owner)}.{name}".lstrip("."), (), {})
        node.meta["is_tensor"] = True
        return node

    def _call_child(self, child: nn.Module, args: Any, kwargs: Any) -> Any:
        path = self._path_of(child)
        if not path:
            raise TraceError("it calls itself")
        finder = genuine.bare_forward_of if self._heeds_hooks else genuine.forward_of
        subject = f"the forward or the hooks of {path}"
        forward = self.read(finder(child), subject, "{}({})", finder, child)
        if forward and path in self._inline:
            self._settings.add(id(child))
            try:
                return self.call(forward, child, *args, **kwargs)
            except TraceError as error:
                if self._heeds_hooks and not isinstance(error, _ChildRefused):
                    raise _ChildRefused(path) from error
                raise
        known = bool(forward) and genuine.is_layer(child)
        if known and type(child) in genuine.FRESH:
            known = self._rely_on_layer(child, subject)
        node = self._node("call_module", path, args, kwargs, known)
        node.meta["is_tensor"] = known and type(child) in genuine.FRESH
        return node

    def _rely_on_layer(self, layer: Any, subject: str) -> bool:
        """Whether all that its forward calls is PyTorch's own."""
        name = genuine.FRESH[type(layer)]
        if name.startswith("conv"):
            inner = self.read(type(layer)._conv_forward, subject, "type({})._conv_forward", layer)
            has_own = "_conv_forward" in vars(layer)
            self.read(has_own, subject, "'_conv_forward' in {}.__dict__", layer)
            if has_own or genuine.home_of(inner) != nn.Conv2d.__module__:
                return False
        return self._rely_on_function(F, name) and self._rely_on_callees(name)

    def _on_kernel(self, formula: Callable[..., Any], *operands: Any) -> fx.Node:
        """One of selfgate's own calls, in PyTorch's ops so that it is a site like any other."""
        appender = fx.proxy.GraphAppendingTracer(self.graph)
        result = formula(*(fx.Proxy(node, appender) for node in operands)).node
        result.meta["is_tensor"] = True
        return result

    def _activate(
        self, f: native.Function, x: Any, inplace: Any = False, *_: Any, **__: Any
    ) -> Any:
        overwrites = self.truth(inplace)
        return self._on_kernel(lambda x: dispatch.activate(f, x, overwrites), x)

    def _gated(self, f: native.Function, gate: Any, up: Any, *_: Any, **__: Any) -> Any:
        if up is None:
            raise TraceError("it splits a packed gate")
        return self.operate(operator.mul, self._activate(f, gate), up)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, nn.Module):
            return self._call_child(function, args, kwargs)
        if self.is_symbolic(function):
            return self._node("call_function", _call, (function, *args), kwargs, known=False)
        if genuine.is_operation(function):
            name = calls.name_of(function)
            if genuine.home_of(function) == F.__name__ and not self._rely_on_callees(name):
                raise TraceError(f"torch.{name} was patched")
            return self.defer(function, *args, **kwargs)
        if isinstance(function, types.MethodDescriptorType) and args and self.is_symbolic(args[0]):
            return self._method(args[0], function.__name__, *args[1:], **kwargs)
        if any(function is each for each in _AMBIENT):
            named = {key: self.settled(value) for key, value in kwargs.items()}
            question = (
                partial(function, *self.settled(args), **named) if args or named else function
            )
            return self.read(question(), function.__name__, "{}()", question)
        if function is dispatch.activate:
            return self._activate(*args, **kwargs)
        if function is dispatch.gated:
            return self._gated(*args, **kwargs)
        if function is native.function:
            return function(
                self.settled(args[0]), dict(self.settled(list(self.mapping(args[1]).items())))
            )
        if isinstance(function, np.ufunc) or any(function is kind for kind in _PLAIN_MAKERS):
            return self.compute(function, *args, **kwargs)
        if function is torch._C._log_api_usage_once:  # torchvision counts its first calls.
            return None
        if _is_record(function):
            return self._node("call_function", function, args, kwargs, known=False)
        return super().call(function, *args, **kwargs)


def writes(node: fx.Node) -> bool:
    """Whether it is known to write to its first argument, and to return it unless it sets items."""
    if node.op not in ("call_function", "call_method") or not node.args:
        return False
    if getattr(node.target, "__module__", None) == "_operator":
        return node.target in OUT_OF_PLACE or node.target is operator.setitem
    return calls.writes_first_argument(calls.name_of(node.target), node.args, node.kwargs)


def _follow_writes(graph: fx.Graph) -> None:
    """After an in-place call, later readers of its argument read the call's result."""
    order = {node: k for k, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        written = node.args[0] if writes(node) and node.target is not operator.setitem else None
        # `n += 1` makes a new number, and leaves other names for `n` as they were.
        if isinstance(written, fx.Node) and (
            node.target not in OUT_OF_PLACE or _is_tensor(written)
        ):
            for user in list(written.users):
                if order[user] > order[node]:
                    user.replace_input_with(written, node)


def trace(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inline: Collection[str],
    heeds_hooks: bool = False,
) -> Trace:
    """The graph takes one input for each `...` among the arguments.

    With `heeds_hooks`, a child in `inline` is called after all if it has hooks or cannot be traced,
    and the guards fail once any child's hooks come or go.
    """
    if "forward" in vars(module):
        raise TraceError("its forward was replaced on the instance")
    tracer = _Tracer(module, inline, heeds_hooks)
    if not all(map(tracer.is_plain, (*args, *kwargs.values()))):
        raise TraceError("it takes arguments other than tensors and plain values")

    def argument(value: Any) -> Any:
        if value is not ...:
            return value
        node = tracer.graph.placeholder(f"input_{len(tracer.graph.nodes)}")
        node.meta["is_tensor"] = True
        return node

    inputs = tuple(map(argument, args))
    keywords = {key: argument(value) for key, value in kwargs.items()}
    kind = getattr(type(module), "_selfgate_base", type(module))
    try:
        forward = tracer.read(kind.forward, "its class's forward", "{}.forward", kind)
        result = tracer.call(forward, module, *inputs, **keywords)
        tracer.graph.output(tracer.argument(result))
        tracer.hand_over(result)
    except _ChildRefused as refusal:
        return trace(module, args, kwargs, set(inline) - {refusal.path}, heeds_hooks)
    except TraceError as error:
        raise TraceError(str(error)) from None
    except Exception as error:  # The forward's own, such as a missing key or a division by zero.
        raise TraceError(f"it raises {type(error).__name__}: {error}".partition("\n")[0]) from error
    _follow_writes(tracer.graph)
    return Trace(tracer.graph, tracer.guards, tracer.doubt)
