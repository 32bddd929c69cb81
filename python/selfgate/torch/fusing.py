"""The edit that puts a traced forward's sites on the kernels."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, fx, nn

from selfgate._core.adapters import Fusion, Site
from selfgate.torch import dispatch, tracing
from selfgate.torch.native import Function
from selfgate.torch.running import Mode
from selfgate.torch.traced_sites import TracedSites

PLAIN, WITH_NORM, GATED = "on the kernel", "fused with its batch norm", "fused with its gate"
BATCH_NORM = inspect.signature(F.batch_norm)
STRETCH = 1.37


def kind_of(fusion: Fusion) -> str:
    return WITH_NORM if fusion.norm >= 0 else GATED if fusion.up >= 0 else PLAIN


def _norm_module(
    f: Function, may_overwrite: bool, norm: nn.modules.batchnorm._BatchNorm, x: Tensor
) -> Tensor:
    if isinstance(x, Tensor):
        norm._check_input_dim(x)
    return dispatch.norm_activate(f, norm, x, may_overwrite)


def _swish(dim: int, x: Tensor, beta: Tensor) -> Tensor:
    return dispatch.swish(x, beta.flatten(), dim)


def _learnt_beta(sites: TracedSites, site: Site) -> fx.Node | None:
    """The one stored tensor in a site, if the site is a Swish of it whatever its values become."""
    stored = sites.stored_in(site)
    if len(stored) != 1 or stored[0].op != "get_attr" or site.multipliers:
        return None
    stretched = TracedSites(sites.module, sites.fx, STRETCH)
    wanted = (sites.stored(stored[0]).detach().flatten().double() * STRETCH).tolist()
    for other in stretched.sites:
        if (
            stretched.nodes[other.output] is sites.nodes[site.output]
            and other.activation.name == "swish"
        ):
            betas = other.beta.values or [other.activation.parameters["beta"]] * len(wanted)
            if all(abs(a - b) <= 1e-4 * abs(b) for a, b in zip(betas, wanted, strict=True)):
                return stored[0]
    return None


@dataclass
class Fuse:
    elements: int  # At the site that the module was first chosen for.
    keeps_function = True

    def __call__(self, sites: TracedSites, mode: Mode) -> list[str]:
        fusions = sites.graph.plan_fusions(sites.sites)
        changes = (
            self._apply(sites, *pair, mode) for pair in zip(sites.sites, fusions, strict=True)
        )
        return [change for change in changes if change]

    def _apply(self, sites: TracedSites, site: Site, fusion: Fusion, mode: Mode) -> str | None:
        members, x = sites.members(site), sites.nodes[site.input]
        f = Function.of(site.activation)
        writes, kind = sites.writes_input(site), kind_of(fusion)
        if fusion.obstacle or not sites.is_undisturbed(members):
            return None
        if not mode.gradients and self.elements < fusion.least_for_inference:
            return None
        if sites.stored_in(site):
            beta = None if writes else _learnt_beta(sites, site)
            if beta is None:
                return None
            shape = sites.stored(beta).shape
            dim = shape.index(max(shape)) - len(shape) if shape else -1
            sites.replace(members, lambda: sites.call(_swish, (dim,), x, beta))
            return PLAIN
        if kind == WITH_NORM and sites.is_undisturbed([x, *members]):
            self._fuse_norm(sites, f, x, members, mode)
            return kind
        product = list(dict.fromkeys([*members, sites.nodes[fusion.output]]))
        if (
            kind == GATED
            and sites.is_undisturbed(product)
            and (not writes or sites.can_overwrite(x, members))
        ):
            last = product[-1]
            if not (tracing.writes(last) and last.args[0] not in members):
                sites.replace(
                    product,
                    lambda: sites.call(dispatch.gated, (f,), x, sites.nodes[fusion.up], -1, True),
                )
                return kind
        if site.multipliers:
            return None
        inplace = writes or (not mode.gradients and sites.can_overwrite(x, members))
        sites.replace(members, lambda: sites.call(dispatch.activate, (f,), x, inplace))
        return PLAIN

    def _fuse_norm(
        self, sites: TracedSites, f: Function, norm: fx.Node, members: list[fx.Node], mode: Mode
    ) -> None:
        x: Any = norm.args[0]
        fixed = (f, not mode.gradients and sites.can_overwrite(x, [norm]))

        def build() -> fx.Node:
            if norm.op == "call_module":
                sites.relied_on.add(str(norm.target))
                return sites.call(_norm_module, fixed, sites.fx.get_attr(str(norm.target)), x)
            arguments = BATCH_NORM.bind(*norm.args, **norm.kwargs)
            arguments.apply_defaults()
            return sites.call(dispatch.batch_norm_activate, fixed, *arguments.args)

        sites.replace([norm, *members], build)
