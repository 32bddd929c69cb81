"""Copies a Paddle model with other activations."""

import copy
from collections import defaultdict
from types import FunctionType, MethodType, ModuleType
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn

from selfgate import Activation
from selfgate.paddle import functional, layers, native
from selfgate.paddle.reading import ACTIVATIONS, Reading
from selfgate.paddle.tracing import layers_of
from selfgate.sites import Choice

PADDLE_LAYERS = {
    Activation("silu"): nn.Silu,
    Activation("hardswish"): nn.Hardswish,
    Activation("hardsigmoid"): nn.Hardsigmoid,
    Activation("gelu"): nn.GELU,
    Activation("mish"): nn.Mish,
    Activation("relu"): nn.ReLU,
    Activation("relu6"): nn.ReLU6,
}


def _stand_in_for(op: str, f: Activation) -> Any:
    @paddle.jit.marker.unified
    def activation(x: Any, *options: Any, inplace: bool = False, **_keywords: Any) -> Any:
        if inplace or (op == "silu" and options and options[0] is True):
            return paddle.assign(native.activate(x.clone(), f), x)
        return native.activate(x, f)

    return activation


def _substituted(value: Any, functions: dict[Any, Any]) -> Any:
    """A module of Paddle's or selfgate's becomes a view of it with the functions changed."""
    if isinstance(value, ModuleType) and value.__name__.startswith(("paddle", "selfgate")):
        view = ModuleType(value.__name__)
        vars(view)["__getattr__"] = lambda name: _substituted(getattr(value, name), functions)
        return view
    return functions.get(value, value) if isinstance(value, FunctionType) else value


def _rebind(layer: Any, changes: dict[str, Activation]) -> None:
    """Changes the functions that a layer holds, and that its `forward` names."""
    functions = {
        getattr(home, op): _stand_in_for(op, changes[kind])
        for op, (kind, _) in ACTIVATIONS.items()
        for home in (F, paddle, functional)
        if kind in changes and hasattr(home, op)
    }
    for name, value in vars(layer).items():
        vars(layer)[name] = _substituted(value, functions)
    if isinstance(layer, nn.BatchNorm):
        (new,) = changes.values()
        layer._act, layer._fuse_with_relu = None, False
        layer.register_forward_post_hook(lambda _, __, y: native.activate(y, new))
        return
    old = layer.forward.__func__
    used = old.__globals__.keys() & old.__code__.co_names
    names = old.__globals__ | {
        name: _substituted(old.__globals__[name], functions) for name in used
    }
    forward = FunctionType(old.__code__, names, old.__name__, old.__defaults__, old.__closure__)
    forward.__kwdefaults__ = old.__kwdefaults__
    vars(layer)["forward"] = MethodType(forward, layer)


def _is_whole_layer(seen: Reading, position: int) -> bool:
    site, call = seen.found[position], seen.owners[position]
    ends = [seen.numbers.get(value) for value in (*call.inputs, *call.outputs)]
    return ends == [site.input, site.output] and not site.wrapped


def _unshare(model: Any, seen: Reading, choice: Choice) -> dict[str, Any]:
    """Gives each caller its own copy of a weightless layer whose callers are swapped apart."""
    wishes = defaultdict(set)
    for position, call in enumerate(seen.owners):
        wishes[call.layer].add(choice.get(position))
    by_path = layers_of(model)
    for call in {call.path: call for call in seen.owners}.values():
        if call.parent and len(wishes[call.layer]) > 1 and not call.layer.state_dict():
            own = copy.deepcopy(by_path[call.path])
            for holder, _, name in (path.rpartition(".") for path in call.paths):
                by_path[holder]._sub_layers[name] = own
            by_path = layers_of(model)
    return by_path


def replaced(model: Any, seen: Reading, choice: Choice) -> Any:
    twin = copy.deepcopy(model)
    by_path = _unshare(twin, seen, choice)
    wishes = defaultdict(set)
    kinds = [site.activation.replace("gelu_tanh", "gelu") for site in seen.sites]
    for position, call in enumerate(seen.owners):
        wishes[by_path[call.path], kinds[position]].add(choice.get(position))
    whole: dict[Any, Any] = {}
    changes: dict[Any, dict[str, Activation]] = defaultdict(dict)
    for position, new in choice.items():
        site, path = seen.sites[position], seen.owners[position].path
        layer = by_path[path]
        if len(wishes[layer, kinds[position]]) > 1:
            raise ValueError(f"the {site.activation} calls of '{path}' cannot be swapped apart")
        if isinstance(layer, layers.Gated):
            layer.set_function(new)
        elif _is_whole_layer(seen, position):
            parameters: dict[str, Any] = new.parameters
            whole[layer] = (
                PADDLE_LAYERS[new]()
                if new in PADDLE_LAYERS
                else layers.Activation(new.name, **parameters)
            )
        elif len(site.spelling) == 1:
            changes[layer][kinds[position]] = new
        else:
            raise ValueError(
                f"site '{site.name}' is written out by hand; give it a layer of its own"
            )
    for layer, wanted in changes.items():
        _rebind(layer, wanted)
    for parent in by_path.values():
        for name, child in parent._sub_layers.items():
            parent._sub_layers[name] = whole.get(child, child)
    return whole.get(twin, twin)
