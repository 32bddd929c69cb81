"""Sites as users see and choose them, in any framework."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any, TypeVar

from selfgate import Activation
from selfgate._core import adapters

T = TypeVar("T")
# By the position of a site, what it becomes.
Choice = dict[int, Activation]


@dataclass(frozen=True)
class Site:
    """One call of an activation."""

    name: str
    activation: str
    parameters: dict[str, Any]
    spelling: list[str]
    shape: tuple[int | None, ...]
    # a, b, c and d, if it is c·f(a·x + b) + d and no plain activation.
    wrapper: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, graph: adapters.Graph, site: adapters.Site, name: str, shape: Iterable[int | None]
    ) -> "Site":
        row = adapters.describe(graph, site)
        return cls(
            name,
            row["activation"],
            row["parameters"],
            row["spelling"],
            tuple(shape),
            row["wrapper"],
        )


Where = str | Iterable[str] | Callable[[Site], bool] | None


def innermost(lineages: Iterable[Sequence[T]]) -> T:
    """The last call that all these chains of calls share."""
    shared: list[T] = [level[0] for level in zip(*lineages, strict=False) if len(set(level)) == 1]
    return shared[-1]


def held_by(caller: str, paths: Sequence[str]) -> list[str]:
    """Of a shared module's paths, those by which its caller holds it most directly."""

    def distance(path: str) -> tuple[int, int]:
        pairs = zip(caller.split("."), path.split("."), strict=False)
        return -len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), path.count(".")

    nearest = min(map(distance, paths))
    return [path for path in paths if distance(path) == nearest]


def name_sites(
    graph: adapters.Graph,
    found: Sequence[adapters.Site],
    paths: Sequence[str],
    shapes: Mapping[int, Iterable[int | None]],
) -> list[Site]:
    """Each is named by its path, with `:k` added where that has several."""
    totals, seen = Counter(paths), Counter[str]()
    sites = []
    for site, path in zip(found, paths, strict=True):
        name = f"{path}:{seen[path]}" if totals[path] > 1 else path
        seen[path] += 1
        sites.append(Site.of(graph, site, name, shapes[site.output]))
    return sites


def _named(sites: Sequence[Site], word: str) -> set[int]:
    if found := {k for k, site in enumerate(sites) if site.name == word}:
        return found
    found = {
        k
        for k, site in enumerate(sites)
        if fnmatchcase(site.name, word) or site.name.startswith(tuple(word + x for x in ":./"))
    }
    try:
        kind = Activation(word).name
    except ValueError:
        kind = None
    if found := found or {k for k, site in enumerate(sites) if site.activation == kind}:
        return found
    raise ValueError(f"no site is named '{word}' or is of that kind; `inspect` lists them")


def choose(sites: Sequence[Site], to: Activation, where: Where) -> Choice:
    if where is None or where == "late" or where == ["late"]:
        gated = [
            k for k, site in enumerate(sites) if adapters.is_self_gated(Activation(site.activation))
        ]
        choice = {
            k: to if where is None or adapters.is_late(n, len(gated)) else Activation("relu")
            for n, k in enumerate(gated)
        }
    elif callable(where):
        choice = {k: to for k, site in enumerate(sites) if where(site)}
    else:
        choice = {
            k: to
            for word in ([where] if isinstance(where, str) else where)
            for k in _named(sites, word)
        }
    return {
        k: new
        for k, new in sorted(choice.items())
        if (sites[k].activation, sites[k].parameters) != (new.name, new.parameters)
    }


def choose_some(sites: Sequence[Site], to: Activation, where: Where) -> Choice:
    if choice := choose(sites, to, where):
        return choice
    kinds = ", ".join(sorted({site.activation for site in sites})) or "no activation"
    which = "self-gated site" if where is None else "chosen site"
    raise ValueError(
        f"there is no {which} to swap to {to}. The model has {kinds}; `where` takes a name or a "
        "kind"
    )


def check_swapped(before: Sequence[Site], choice: Choice, after: Sequence[Site]) -> None:
    wanted = [choice[k].name if k in choice else site.activation for k, site in enumerate(before)]
    got = [site.activation for site in after]
    # Two ReLUs in a row are one site, and a Swish of β = 1 is a SiLU.
    if Counter(got) - Counter(wanted + ["silu"] * wanted.count("swish")):
        raise ValueError(
            f"the swap did not hold: the model has {dict(Counter(got))}, not "
            f"{dict(Counter(wanted))}. Give each activation a registered module of its own, or "
            "swap the model's ONNX export"
        )
