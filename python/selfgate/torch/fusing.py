"""The edit that puts a traced forward's sites on the kernels.

Each new call keeps the site's own ops at hand, and runs those on whatever a kernel would treat
otherwise: integers, other devices, broadcasts, promotions and anything that watches ops.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from selfgate._core.adapters import Fusion, Site
from selfgate.torch import calls, conduct, dispatch
from selfgate.torch.eager import is_plain, is_unwatched
from selfgate.torch.native import Function
from selfgate.torch.replaying import function_of
from selfgate.torch.running import Mode
from selfgate.torch.traced_sites import TracedSites
from selfgate.torch.tracing import writes

PLAIN, WITH_NORM, GATED = "on the kernel", "fused with its batch norm", "fused with its gate"
BATCH_NORM = inspect.signature(F.batch_norm)
# On a GPU, autocast runs others, such as pow and softplus, in f32.
_UNTOUCHED_BY_AUTOCAST = {
    "add", "sub", "mul", "div", "truediv", "neg", "abs", "erf", "gt", "ge", "lt", "le", "where",
    "maximum", "minimum", *(calls.ARGUMENTS.keys() - {"softplus", "square"}),
}  # fmt: skip


def kind_of(fusion: Fusion) -> str:
    return WITH_NORM if fusion.norm >= 0 else GATED if fusion.up >= 0 else PLAIN


class _Steps(NamedTuple):
    """The ops that a kernel stands for."""

    run: Callable[..., Any]
    heeds_autocast: bool

    @classmethod
    def of(cls, members: list[fx.Node], *inputs: fx.Node) -> "_Steps":
        names = {calls.name_of(node.target).strip("_").removeprefix("i") for node in members}
        run = partial(function_of(inputs, members, members[-1]), None)
        return cls(run, not names <= _UNTOUCHED_BY_AUTOCAST)

    def give_way(self, x: Any) -> bool:
        return is_unwatched(x) and not (
            self.heeds_autocast and x.is_cuda and torch.is_autocast_enabled("cuda")
        )


def _activate(f: Function, steps: _Steps, inplace: bool, x: Any) -> Any:
    return dispatch.activate(f, x, inplace) if steps.give_way(x) else steps.run(x)


def _gated(f: Function, steps: _Steps, gate: Any, up: Any) -> Any:
    if (
        steps.give_way(gate)
        and is_plain(up)
        and (up.shape, up.dtype, up.device) == (gate.shape, gate.dtype, gate.device)
        and (up.requires_grad == gate.requires_grad or not torch.is_grad_enabled())
        and gate.dim()
    ):
        return dispatch.gated(f, gate, up, -1, True)
    return steps.run(gate, up)


def _swish(steps: _Steps, x: Any, beta: Tensor) -> Any:
    if steps.give_way(x) and beta.dim() <= x.dim() and x.dim():
        size = beta.numel()
        if beta.dtype == x.dtype or (beta.dim() == 0 and beta.is_floating_point()):
            dim = beta.shape.index(size) - beta.dim() if size in beta.shape else -1
            if size == 1 or (size in beta.shape and size == x.shape[dim]):
                return dispatch.swish(x, beta.flatten(), dim)
    return steps.run(x, beta)


def _norm_module(
    f: Function, steps: _Steps, may_overwrite: bool, norm: nn.modules.batchnorm._BatchNorm, x: Any
) -> Any:
    if not steps.give_way(x):
        return steps.run(norm(x))
    norm._check_input_dim(x)
    return dispatch.norm_activate(f, norm, x, may_overwrite)


def _norm_function(
    f: Function, steps: _Steps, may_overwrite: bool, norm: Callable[..., Any], x: Any, *rest: Any
) -> Any:
    if not steps.give_way(x):
        return steps.run(norm(x, *rest))
    return dispatch.batch_norm_activate(f, may_overwrite, x, *rest)


def _learnt_beta(members: list[fx.Node], x: fx.Node) -> fx.Node | None:
    """The stored tensor in `x * sigmoid(beta * x)`. No other spelling is a Swish for every beta."""
    if [calls.name_of(node.target) for node in members] != ["mul", "sigmoid", "mul"]:
        return None
    scaled, gate, product = members
    beta = next((node for node in scaled.all_input_nodes if node.op == "get_attr"), None)
    wanted = [{x, beta}, {scaled}, {x, gate}]
    if any(node.kwargs for node in members) or beta is x:
        return None
    return beta if [set(node.args) for node in (scaled, gate, product)] == wanted else None


class _Replacement:
    """One site, and the ways in which it can go on a kernel unnoticed."""

    def __init__(self, sites: TracedSites, site: Site, mode: Mode) -> None:
        self.sites, self.mode = sites, mode
        self.f, self.members = Function.of(site.activation), sites.members(site)
        self.x, self.multipliers = (
            sites.nodes[site.input],
            [sites.nodes[k] for k in site.multipliers],
        )
        self.is_private = sites.is_private(self.x, self.members)

    def is_sealed(self) -> bool:
        """Whether it reads and writes only its own values and operands."""
        own = {*self.members, self.x}
        return all(
            set(node.all_input_nodes) <= {*own, *self.multipliers}
            and (not writes(node) or node.args[0] in own)
            for node in self.members
        )

    def probe(self) -> bool:
        """Whether the kernel has its values and, where they count, its derivatives at the kinks."""
        self.steps = _Steps.of(self.members, self.x, *self.multipliers)
        arguments = (x for node in self.members for x in (*node.args, *node.kwargs.values()))
        self.points = conduct.kinks_of(self.f, (x for x in arguments if isinstance(x, int | float)))

        def original(x: Tensor) -> Tensor:
            return self.steps.run(
                x, *(torch.ones_like(x).requires_grad_() for _ in self.multipliers)
            )

        try:
            self.own = conduct.conduct_of(original, self.points)
        except (RuntimeError, TypeError):
            return False
        inplace = self.own.returns_input
        self.new = conduct.conduct_of(
            partial(dispatch.activate, self.f, inplace=inplace), self.points
        )
        return conduct.same_values(self.own, self.new) and (
            not self.mode.gradients or conduct.same_derivatives(self.own, self.new)
        )

    def _can_wait(self, replaced: list[fx.Node]) -> bool:
        """Whether all its steps can run as late as the last."""
        others = self.sites.between(replaced)
        if self.is_private and not self.multipliers:
            return True
        return not others if self.own.writes_input else all(map(self.sites.only_reads, others))

    def _may_save_input(self) -> bool:
        return self.is_private or self.own.saves_input or not self.mode.gradients

    def with_norm(self) -> str:
        """It runs where the norm did, so no state moves past another use of it."""
        sites, norm = self.sites, self.x
        x: Any = norm.args[0]
        may_overwrite = not self.mode.gradients and sites.is_private(x, [norm])
        fixed = (self.f, self.steps, may_overwrite)

        def build() -> fx.Node:
            if norm.op == "call_module":
                child = sites.fx.get_attr(str(norm.target))
                child.meta["is_module"] = True
                return sites.call(_norm_module, fixed, child, x)
            arguments = BATCH_NORM.bind(*norm.args, **norm.kwargs)
            arguments.apply_defaults()
            return sites.call(_norm_function, (*fixed, norm.target), *arguments.args)

        sites.replace([norm, *self.members], build, at=norm)
        return WITH_NORM

    def with_gate(self, last: fx.Node, up: fx.Node) -> str:
        product = list(dict.fromkeys([*self.members, last]))
        if (
            up in (self.x, *self.members)
            or (writes(last) and last.args[0] not in self.members)
            or (self.own.writes_input and not self.is_private)
            or not (self._can_wait(product) and self._may_save_input())
        ):
            return ""
        steps = _Steps.of(product, self.x, up)
        self._replace(product, _gated, (self.f, steps), self.x, up, only_reads=True)
        return GATED

    def alone(self) -> str:
        own, new = self.own, self.new
        if (
            self.multipliers
            or not self._can_wait(self.members)
            or (own.writes_input != own.returns_input and not self.is_private)
            or (new.saves_input and not own.returns_input and not self._may_save_input())
            or (new.saves_output and not own.saves_output and self.mode.gradients)
        ):
            return ""
        inplace = own.returns_input or (self.is_private and not self.mode.gradients)
        fixed = (self.f, self.steps, inplace)
        only_reads = self.is_private or not own.writes_input
        self._replace(self.members, _activate, fixed, self.x, only_reads=only_reads)
        return PLAIN

    def with_learnt_beta(self) -> str:
        beta = _learnt_beta(self.members, self.x)
        if beta is None or not all(map(self.sites.only_reads, self.sites.between(self.members))):
            return ""
        steps = _Steps.of(self.members, self.x, beta)
        self._replace(self.members, _swish, (steps,), self.x, beta, only_reads=True)
        return PLAIN

    def _replace(
        self, old: list[fx.Node], function: Any, fixed: Any, *args: fx.Node, only_reads: bool
    ) -> None:
        def build() -> fx.Node:
            node = self.sites.call(function, fixed, *args)
            node.meta["only_reads"] = only_reads
            return node

        self.sites.replace(old, build)


@dataclass
class Fuse:
    elements: int  # At the site that the module was first chosen for.
    keeps_function = True

    def __call__(self, sites: TracedSites, mode: Mode) -> list[str]:
        """A word for each site, in order."""
        fusions = sites.graph.plan_fusions(sites.sites)
        return [self._apply(sites, *pair, mode) for pair in zip(sites.sites, fusions, strict=True)]

    def _apply(self, sites: TracedSites, site: Site, fusion: Fusion, mode: Mode) -> str:
        if not mode.gradients and self.elements < fusion.least_for_inference:
            return ""
        if fusion.obstacle:
            return ""
        replacement, kind = _Replacement(sites, site, mode), kind_of(fusion)
        if sites.stored_in(site):
            return replacement.with_learnt_beta()
        if not (replacement.is_sealed() and replacement.probe()):
            return ""
        if kind == WITH_NORM:
            return replacement.with_norm()
        if kind == GATED and replacement.with_gate(
            sites.nodes[fusion.output], sites.nodes[fusion.up]
        ):
            return GATED
        return replacement.alone()
