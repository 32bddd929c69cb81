"""`selfgate inspect`."""

import math
from collections.abc import Sequence
from typing import Any

from selfgate import sites as public
from selfgate._core.adapters import Site, describe
from selfgate.onnx.data import Feed, Images, Shapes
from selfgate.onnx.editor import name_every_node
from selfgate.onnx.feeds import check_options, facts_of, feeds_for
from selfgate.onnx.files import Source, load
from selfgate.onnx.prepare import prepare
from selfgate.onnx.runtime import Profile, Session, profile
from selfgate.onnx.target import load_target
from selfgate.onnx.translate import Scope, scopes_of
from selfgate.refusals import is_refusal


def site_name(scope: Scope, site: Site) -> str:
    node = scope.node(site.output)
    return str(node.name or node.output[0])


def sites_of(scope: Scope) -> list[public.Site]:
    return [
        public.Site.of(
            scope.graph, site, site_name(scope, site), scope.shape(scope.name_of[site.output]) or ()
        )
        for site in scope.sites
    ]


def _measured(scope: Scope, site: Site, times: Profile) -> dict[str, Any]:
    names = [
        scope.node(number).name for number in (site.input, *site.nodes) if number in scope.index_of
    ]
    seen = [times[name][1] for name in names if name in times]
    shape = seen[-1] if seen else scope.shape(scope.name_of[site.output])
    own = [times[name][0] for name in names[site.input in scope.index_of :] if name in times]
    elements = None if shape is None or None in shape else math.prod(filter(None, shape))
    return {"shape": shape, "elements": elements, "time_share": sum(own) if own else None}


def _share_out(sites: list[dict[str, Any]], time: float) -> None:
    """ONNX Runtime runs ops such as Mish as several nodes of its own naming. Their sites share
    that time by size."""
    unmeasured = [site for site in sites if site["time_share"] is None and site["elements"]]
    elements = sum(site["elements"] for site in unmeasured)
    for site in unmeasured if time else ():
        site["time_share"] = time * site["elements"] / elements


def inspect(
    model: Source,
    target: Source = "onnxruntime",
    data: Any = None,
    shapes: Shapes | None = None,
    images: Images | None = None,
    run: bool = True,
) -> dict[str, Any]:
    """Lists each activation site. With `run`, also its shape and share of the run time."""
    check_options(data, images)
    if not run and (data is not None or shapes):
        raise ValueError("--data and --shape are for running the model, so not for --no-run")
    chosen, prepared = load_target(target), prepare(load(model))
    known = name_every_node(prepared)
    times: Profile = {}
    feeds: Sequence[Feed] = ()
    not_run = None if run else "not asked to"
    try:
        if run:
            feeds = feeds_for(Session(prepared), data, shapes, images)
            times = profile(prepared, feeds[0])
    except ValueError as error:
        if data is not None or shapes or not is_refusal(error):
            raise
        not_run = " ".join(str(error).split())
    sites = [
        {"name": site_name(scope, site)}
        | describe(scope.graph, site)
        | _measured(scope, site, times)
        | {"target_takes": chosen.core.takes(scope.graph, site)}
        for scope in scopes_of(prepared)
        for site in scope.sites
    ]
    _share_out(sites, sum(share for name, (share, _) in times.items() if name not in known))
    return {"target": chosen.name, "sites": sites, "not_run": not_run, **facts_of(feeds)}
