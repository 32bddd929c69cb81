"""Works out the edits that put another activation at chosen sites of a model, and makes them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from torch import nn

from selfgate import Activation
from selfgate._core import adapters
from selfgate.sites import Choice, Site
from selfgate.torch import edits, redirecting
from selfgate.torch.acceleration import opaque_modules, pointwise_children
from selfgate.torch.edits import Edit, spelled
from selfgate.torch.native import Function
from selfgate.torch.observation import Call, Observation
from selfgate.torch.outline import activation_of, function_of
from selfgate.torch.redirecting import Place
from selfgate.torch.retracing import Swap as Swap  # Stored pickles name it here.
from selfgate.torch.retracing import other_entry
from selfgate.torch.tracing import TraceError

NAMED_IN_ERRORS = 6
GATES = {"sigmoid", "tanh", "erf", "softplus", "relu6", "hardsigmoid", "hardtanh"}


def _refusal(sites: Iterable[Site], reason: str) -> ValueError:
    names = [f"'{site.name}'" for site in sites]
    more = f" and {len(names) - NAMED_IN_ERRORS} more" * (len(names) > NAMED_IN_ERRORS)
    return ValueError(
        f"cannot swap {', '.join(names[:NAMED_IN_ERRORS])}{more}: {reason}. Give the activation a "
        "module of its own, such as nn.SiLU(), or leave these sites out with `where`, or export "
        "the model to ONNX and swap that"
    )


class _Trace(NamedTuple):
    module: nn.Module
    edit: Edit
    positions: list[int]  # Of the sites that it changes.
    obstacle: str


class _Planner:
    """Each site gets the simplest edit that reaches it. A trace is the last resort."""

    def __init__(self, model: nn.Module, seen: Observation, choice: Choice) -> None:
        self._seen, self._choice = seen, choice
        self._owners = [seen.owner(site.nodes) for site in seen.found]
        self._opaque = opaque_modules(model, [seen])
        # These compute part of a larger site, as the Sigmoid in `x * self.sigmoid(x)` does.
        self._partial = {
            seen.call_of[number].module
            for site, owner in zip(seen.found, self._owners, strict=True)
            for number in site.nodes
            if seen.call_of.get(number, owner) is not owner
        }
        self.direct: dict[nn.Module, list[Edit]] = {}
        positions = defaultdict(list)
        for position, call in enumerate(self._owners):
            positions[call.module].append(position)
        traced = set()
        for module, own in positions.items():
            if not choice.keys() & own:
                self._opaque |= {module} if self._is_whole(own) else set()
            elif planned := self._whole(module, own) or self._by_calls(module, own):
                self.direct[module] = planned
                self._opaque.add(module)
            else:
                traced |= {self._to_trace(self._owners[k]).module for k in own if k in choice}
        self._follow_neighbours()
        for module in traced:  # One trace takes all of its sites.
            self.direct.pop(module, None)
        self.traces = [self._trace(module) for module in reversed(seen.paths) if module in traced]

    def _is_whole(self, positions: list[int]) -> bool:
        return self._owners[positions[0]].module not in self._partial and all(
            self._seen.is_all_of(self._owners[k], self._seen.found[k]) for k in positions
        )

    def _whole(self, module: nn.Module, positions: list[int]) -> list[Edit]:
        new, *others = {self._choice.get(k) for k in positions}
        holds_function = isinstance(getattr(module, "function", None), Function)
        if others or not new or not (holds_function or self._is_whole(positions)):
            return []
        was = activation_of(module) or type(module).__name__
        return [
            {"kind": "function" if holds_function else "module", "was": was, "to": spelled(new)}
        ]

    def _source(self, module: nn.Module, position: int) -> Place | str | None:
        """The call in a method that makes the whole site, or the attribute that it calls."""
        seen, site = self._seen, self._seen.found[position]
        origin, *others = {seen.origins.get(number) for number in site.nodes}
        if others or not origin or site.wrapped or site.multipliers:
            return None
        if place := redirecting.place_of(module, origin):
            # A lambda or a bound method that the module holds would keep the old code.
            held = (getattr(x, "__code__", None) for x in vars(module).values())
            return None if any(code is origin.code for code in held) else place
        names = [
            name
            for name in origin.code.co_names
            if function_of(vars(module).get(name)) == str(site.activation)
        ]
        function = site.activation.name.removesuffix("_tanh")
        ambiguous = len(names) != 1 or function in set(origin.code.co_names) - set(names)
        return None if ambiguous or site.output in seen.in_place else names[0]

    def _by_calls(self, module: nn.Module, positions: list[int]) -> list[Edit]:
        wishes: dict[Any, set[Activation | None]] = defaultdict(set)
        for k in positions:
            wishes[self._source(module, k)].add(self._choice.get(k))
        if any(wishes.pop(None, ())) or "_selfgate_recipe" in vars(module):
            return []
        if module in self._partial or any(len(each) > 1 for each in wishes.values()):
            return []
        chosen = {source: new for source, (new,) in wishes.items() if new}
        return [
            {"kind": "call", "place": source._asdict(), "to": spelled(new)}
            if isinstance(source, Place)
            else {"kind": "attribute", "attribute": source, "to": spelled(new)}
            for source, new in (self._unrun(module, chosen) | chosen).items()
        ]

    def _unrun(
        self, module: nn.Module, chosen: Mapping[Any, Activation]
    ) -> dict[Place, Activation]:
        """Calls in branches that the example did not take go the way of all those that it did."""
        ran, followers = self._places_run(module), {}
        for place in redirecting.places_in(module).keys() - ran:
            # Another method may use a ReLU or a sigmoid for something else, such as a loss.
            anywhere = adapters.is_self_gated(Activation(place.function.removesuffix("_")))
            wishes = {
                chosen.get(other)
                for other in ran
                if other.function == place.function and (anywhere or other.method == place.method)
            }
            if len(wishes) == 1 and (new := wishes.pop()):
                followers[place] = new
        return followers

    def _follow_neighbours(self) -> None:
        """A branch that the example did not take may use a child where the other uses a function,
        or the reverse. It goes the way of the module's other sites of that kind."""
        seen, ran = self._seen, {call.module for call in self._seen.calls}
        wishes: dict[tuple[nn.Module, str], set[Activation | None]] = defaultdict(set)
        for k, call in enumerate(self._owners):
            if adapters.is_self_gated(seen.found[k].activation):
                holder = call.parent if call.parent and self._is_whole([k]) else call
                wishes[holder.module, seen.sites[k].activation].add(self._choice.get(k))
        for (module, kind), (new, *others) in wishes.items():
            is_settled = hasattr(module, "function") or "_selfgate_recipe" in vars(module)
            if others or not new or is_settled:
                continue
            for child in module.children():
                if child not in ran and activation_of(child) == kind:
                    self.direct[child] = [{"kind": "module", "was": kind, "to": spelled(new)}]
            planned = [edit.get("place") for edit in self.direct.get(module, ())]
            places = redirecting.places_in(module).keys()
            for place in sorted(places - self._places_run(module)) if places else ():
                if place.function == kind.removesuffix("_tanh") and place._asdict() not in planned:
                    edit = {"kind": "call", "place": place._asdict(), "to": spelled(new)}
                    self.direct.setdefault(module, []).append(edit)

    def _places_run(self, module: nn.Module) -> set[Place]:
        seen = self._seen
        origins = {x for number, x in seen.origins.items() if seen.call_of[number].module is module}
        return {place for origin in origins if (place := redirecting.place_of(module, origin))}

    def _to_trace(self, call: Call) -> Call:
        """A shared child is traced into, so that its calls can differ."""
        while (
            call.parent
            and call.module not in self._opaque
            and sum(other.module is call.module for other in self._seen.calls) > 1
            and (call.module in self._partial or not self._alike(call.module))
        ):
            call = call.parent
        return call

    def _alike(self, module: nn.Module) -> bool:
        calls = (call for call in self._seen.calls if call.module is module)
        return len({tuple(map(self._choice.get, self._visible(call))) for call in calls}) == 1

    def _visible(self, call: Call) -> list[int]:
        return [
            k
            for k, owner in enumerate(self._owners)
            if call in owner.lineage()
            and self._opaque.isdisjoint(x.module for x in owner.lineage()[len(call.lineage()) :])
        ]

    def _trace(self, module: nn.Module) -> _Trace:
        seen, choice = self._seen, self._choice
        calls = [call for call in seen.calls if call.module is module]
        changed = [k for call in calls for k in self._visible(call) if k in choice]

        def argument(value: Any) -> Any:
            return {} if value is ... else value

        first, *others = (
            [
                {"was": seen.sites[k].activation, "to": spelled(choice[k]) if k in choice else None}
                for k in self._visible(call)
            ]
            for call in calls
        )
        edit = {
            "kind": "trace",
            "sites": first,
            "args": [argument(value) for value in calls[0].args],
            "kwargs": {key: argument(value) for key, value in calls[0].kwargs.items()},
            "inline": sorted(pointwise_children(module, self._opaque)),
        }
        kind, obstacle = type(module).__name__, ""
        origins = (seen.origins.get(number) for k in changed for number in seen.found[k].nodes)
        codes = {origin.code for origin in origins if origin}
        names = {code.co_name for code in codes} - {"forward"}
        names |= {k for k, x in vars(module).items() if getattr(x, "__code__", None) in codes}
        # A method that runs forward's own layers and the same gate has its own copy of the site.
        gates = {label for k in changed for label in seen.sites[k].spelling} & GATES
        inner = {self._owners[k].module for k in changed}
        names |= {name for name, child in module._modules.items() if child in inner}
        if any(other != first for other in others):
            obstacle = f"one {kind} is called several times, and its calls cannot be swapped apart"
        elif entry := other_entry(module, names) or other_entry(module, gates, beside_forward=True):
            obstacle = f"a call of {kind}.{entry} would still run the old activation"
        return _Trace(module, edit, changed, obstacle)


def _with_idle_holders(
    model: nn.Module, seen: Observation, plan: Mapping[nn.Module, list[Edit]], paths: list[str]
) -> dict[nn.Module, list[Edit]]:
    """Holders of a once shared module that did not run go the way of all those that did."""
    ran = {call.module for call in seen.calls}
    holders = [model.get_submodule(path) for path in paths]
    first, *others = [plan.get(module) for module in holders if module in ran]
    if not first or any(other != first for other in others):
        return {}
    return {module: first for module in holders if module not in ran}


def replace_sites(
    model: nn.Module, seen: Observation, observe: Callable[[], Observation], choice: Choice
) -> nn.Module:
    """Returns the model, or its replacement if it is itself just an activation."""
    names = seen.sites
    owners = {seen.owner(seen.found[k].nodes).module for k in choice}
    groups = [seen.all_paths[module] for module in owners]
    if edits.unshare(model, (path for paths in groups for path in paths)):
        seen = observe()
    for k in choice:
        if seen.found[k].wrapped and not hasattr(
            seen.owner(seen.found[k].nodes).module, "function"
        ):
            raise _refusal([names[k]], "it is a scaled or shifted activation")
    planner = _Planner(model, seen, choice)
    plan = dict(planner.direct)
    for paths in groups:
        plan |= _with_idle_holders(model, seen, planner.direct, paths)
    edits.leave_fast_paths(model, {*plan, *(trace.module for trace in planner.traces)})
    made = {module: edits.make(module, edit) for module in plan for edit in plan[module]}
    model = edits.substitute(model, made)

    failed: dict[int, str] = {}
    for module, edit, positions, obstacle in planner.traces:
        if obstacle:
            failed |= dict.fromkeys(positions, obstacle)
            continue
        try:
            edits.make(module, edit)
        except TraceError:
            reason = (
                f"the activation is written out in the code of {type(module).__name__}, or "
                "shared between its calls, and that code has control flow or state that a "
                "rewrite would lose"
            )
            failed |= dict.fromkeys(positions, reason)
    if failed:
        raise _refusal((names[k] for k in sorted(failed)), failed[min(failed)])
    edits.mark_all(model)
    return model
