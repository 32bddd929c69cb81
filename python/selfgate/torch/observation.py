"""Watches one run of a model, and finds its sites."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from selfgate._core import adapters
from selfgate._core.adapters import Graph, Op, Role
from selfgate.sites import Site, held_by, innermost, name_sites
from selfgate.torch import calls
from selfgate.torch.running import EVALUATION, Mode, arguments_of, tensors_in, undisturbed
from selfgate.torch.wrappers import network_of

# The modules that a call of a function goes through on its way to an observer.
_RELAYS = ("selfgate.", "torch.overrides", "torch.nn.functional", "torch._tensor", "torch.utils.")


def autograd_state() -> tuple[bool, ...]:
    """It changes inside no_grad, autocast and a custom autograd function."""
    autocast = (torch.is_autocast_enabled(device) for device in ("cpu", "cuda"))
    return torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled(), *autocast


def _ignore(*_: Any) -> None:
    pass


def outline_of(argument: Any) -> Any:
    return ... if isinstance(argument, Tensor) else argument


class Origin(NamedTuple):
    """The instruction of the model's own code that made a value."""

    code: CodeType
    offset: int
    line: int


def _origin(modules: Container[nn.Module]) -> Origin:
    """A module that is no part of the model counts as a function that the model calls."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_globals.get("__name__", "").startswith(_RELAYS)
        or (isinstance(own := frame.f_locals.get("self"), nn.Module) and own not in modules)
    ):
        frame = frame.f_back
    return Origin(frame.f_code, frame.f_lasti, frame.f_lineno)


@dataclass(eq=False)
class Call:
    """One call of a module."""

    module: nn.Module
    parent: "Call | None"
    state: tuple[bool, ...]
    # Its arguments, with `...` for each tensor.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[int]
    outputs: list[int] = field(default_factory=list)
    pointwise: bool = True

    def lineage(self) -> list["Call"]:
        return [*(self.parent.lineage() if self.parent else []), self]


class Observation(TorchFunctionMode):
    """`visit` sees each value as it is made, with its module, operation and node. `finish` gets
    the output while the model is still in the mode."""

    def __init__(
        self,
        model: nn.Module,
        example: Any,
        mode: Mode = EVALUATION,
        visit: Callable[[nn.Module | None, str, int, Tensor], None] = _ignore,
        finish: Callable[[Any], None] = _ignore,
    ) -> None:
        self._visit = visit
        self.graph = Graph()
        self.calls: list[Call] = []
        self.call_of: dict[int, Call] = {}
        self.origins: dict[int, Origin] = {}  # Of the elementwise nodes.
        self.in_place: set[int] = set()
        self.shapes: dict[int, tuple[int, ...]] = {}
        self.epsilon = 0.0  # Of the coarsest dtype that was computed in.
        self._numbers = WeakIdKeyDictionary()
        self._stack: list[Call] = []
        self._modules = set(model.modules())

        args, kwargs = arguments_of(example)
        with undisturbed(model, mode):
            for tensor in tensors_in((args, kwargs)):
                self._keep(None, "", self.graph.add(Op.OPAQUE, []), tensor, Role.INPUT)
            with self._hooked(model), self:
                output = model(*args, **kwargs)
            outputs = tensors_in(output)
            self.outputs = [tensor.detach().clone() for tensor in outputs]
            finish(output)
        for tensor in outputs:
            self.graph.mark_escaping(self._number(tensor))
        self.paths = {module: path for path, module in model.named_modules()}
        self.all_paths: dict[nn.Module, list[str]] = defaultdict(list)
        for path, module in model.named_modules(remove_duplicate=False):
            self.all_paths[module].append(path)

    def _hooked(self, model: nn.Module) -> ExitStack:
        hooks = ExitStack()
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                hooks.enter_context(
                    module.register_forward_hook(self._leave, prepend=True, always_call=True)
                )
        return hooks

    @cached_property
    def found(self) -> list[adapters.Site]:
        return self.graph.find_sites()

    def owner(self, numbers: Sequence[int]) -> Call:
        """The innermost call in which all these nodes were computed."""
        lineages = [self.call_of[number].lineage() for number in numbers if number in self.call_of]
        return innermost(lineages)

    @staticmethod
    def is_all_of(call: Call, site: adapters.Site) -> bool:
        """Whether the call computes this site and nothing else."""
        ends = (call.inputs, call.outputs) == ([site.input], [site.output])
        return call.pointwise and ends and not site.wrapped

    @cached_property
    def call_paths(self) -> dict[Call, str]:
        """A shared module has many paths. Each call gets the one by which its caller holds it."""
        paths: dict[Call | None, str] = {None: ""}
        turns = Counter[object]()
        for call in self.calls:
            held = held_by(paths[call.parent], self.all_paths[call.module])
            # Only a Sequential is known to call its children in their order.
            if call.parent and type(call.parent.module).forward is nn.Sequential.forward:
                held = held[turns[call.parent, call.module] % len(held) :]
                turns[call.parent, call.module] += 1
            paths[call] = held[0]
        return {call: paths[call] for call in self.calls}

    @cached_property
    def sites(self) -> list[Site]:
        paths = [self.call_paths[self.owner(site.nodes)] for site in self.found]
        return name_sites(self.graph, self.found, paths, self.shapes)

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs = [self._numbers[x] for x in args if isinstance(x, Tensor) and x in self._numbers]
        parent = self._stack[-1] if self._stack else None
        call = Call(
            module,
            parent,
            autograd_state(),
            tuple(map(outline_of, args)),
            {key: outline_of(value) for key, value in kwargs.items()},
            inputs,
        )
        self._stack.append(call)
        self.calls.append(call)

    def _leave(self, _module: nn.Module, _args: Any, output: Any) -> None:
        call = self._stack.pop()
        if isinstance(output, Tensor) and output in self._numbers:
            call.outputs.append(self._numbers[output])
        if call.parent and not call.pointwise:
            call.parent.pointwise = False

    def _number(self, value: Any) -> int:
        if not isinstance(value, Tensor):
            return calls.UNKNOWN
        if value not in self._numbers:
            self._numbers[value] = calls.add_constant(self.graph, value)
        return int(self._numbers[value])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, calls.name_of(func)
        result = func(*args, **kwargs)
        results = tensors_in(result)
        if writes := calls.writes_first_argument(name, args, kwargs):
            results = results or tensors_in(args[:1])
        elif args and result is args[0]:
            return result  # Such as dropout in evaluation, or a cast to the same dtype.
        variables = [
            x
            for x in tensors_in((args, kwargs))
            if x in self._numbers and not self.graph.is_constant(self._numbers[x])
        ]
        if not results or not variables or not self._stack:
            return result
        call, first = self._stack[-1], len(self.graph)
        number = None
        dtype = variables[-1].dtype
        if dtype.is_floating_point:
            self.epsilon = max(self.epsilon, torch.finfo(dtype).eps)
            if autograd_state()[:2] == call.state[:2] and len(results) == 1:
                number = calls.add_elementwise(self.graph, name, args, kwargs, self._number, dtype)
        if number is None:
            call.pointwise = False
            sources = [self._numbers[x] for x in variables]
            number = self.graph.add(
                calls.OTHERS.get(name, Op.OPAQUE),
                sources[: 1 if name == "batch_norm" else None],
                name,
            )
        else:
            self.origins.update(
                dict.fromkeys(range(first, len(self.graph)), _origin(self._modules))
            )
        if writes:
            self.in_place.add(number)
        self.call_of.update(dict.fromkeys(range(first, len(self.graph)), call))
        for tensor in results:
            own = number if len(results) == 1 else self.graph.add(Op.OPAQUE, [number], name)
            self.call_of[own] = call
            self._keep(call.module, name, own, tensor, calls.ROLES.get(name.strip("_"), Role.OTHER))
        return result

    def _keep(
        self, module: nn.Module | None, name: str, number: int, tensor: Tensor, role: Role
    ) -> None:
        self._numbers[tensor] = number
        self.shapes[number] = () if tensor.is_nested else tuple(tensor.shape)
        channel_axis = -1 - calls.CONVOLUTIONS.get(name, 0)
        self.graph.describe(number, role, channel_axis, tensor.dtype is torch.float16)
        self._visit(module, name, number, tensor)


def inspect(model: nn.Module, example: Any) -> list[Site]:
    """Every call of an activation in one run in evaluation mode. The model is left as it was."""
    return Observation(network_of(model), example).sites
