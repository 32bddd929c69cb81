"""The course of a swap, for any framework: repair, then judge on held-back data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from selfgate._core import adapters
from selfgate._core.adapters import Fidelity
from selfgate.errors import CheckFailed
from selfgate.sites import Choice, Site

M = TypeVar("M")
Attempt = tuple[M, Mapping[str, Fidelity]]
# Parts of the held-back data. With a budget, one half chooses and the other is reported.
WHOLE, CHOOSING, REPORTING = slice(None), slice(0, None, 2), slice(1, None, 2)


def finite(number: float) -> float | None:
    """JSON has no infinity or NaN."""
    return number if math.isfinite(number) else None


def summary(fidelity: Fidelity) -> dict[str, float | None]:
    keys = (
        "largest_error",
        "largest_value",
        "sqnr_db",
        "worst_channel_sqnr_db",
        "cosine",
        "top1_agreement",
    )
    return {key: finite(getattr(fidelity, key)) for key in keys}


def worst_error(fidelities: Mapping[str, Fidelity]) -> float:
    return max(fidelity.relative_error for fidelity in fidelities.values())


def require_budget(fidelities: Mapping[str, Fidelity], budget: float) -> None:
    if not (error := worst_error(fidelities)) <= budget:
        raise CheckFailed(
            f"the error is {error:.3g} on the samples that took no part in the search, over the "
            f"budget of {budget:g}; give more data, or another budget"
        )


def most_within(
    budget: float,
    whole: Attempt[M],
    harms: Callable[[], Sequence[float]],
    attempt: Callable[[Sequence[int]], Attempt[M]],
) -> M | None:
    """The largest attempt that the core's search finds within the budget. It leaves room for the
    chance of the samples, so that the budget holds on others too, unless nothing fits then."""
    best, harms = None, cache(harms)

    def error_of(measure: str, tried: Attempt[M]) -> float:
        nonlocal best
        error: float = max(getattr(fidelity, measure) for fidelity in tried[1].values())
        best = tried[0] if error <= budget else best
        return error

    def search(measure: str) -> None:
        if not error_of(measure, whole) <= budget:
            adapters.most_within(budget, harms(), lambda parts: error_of(measure, attempt(parts)))

    search("error_bound")
    if best is None:
        search("relative_error")
    return best


class Swapper(Protocol[M]):
    def plain(self, choice: Choice) -> M: ...

    def repaired(self, choice: Choice) -> tuple[M, dict[int, tuple[float, float]]]:
        """Also gives each site's own SQNR, plain and fitted."""

    def measure(self, model: M, part: slice) -> dict[str, Fidelity]:
        """Each output against the original's, on part of the held-back data."""


@dataclass
class Outcome(Generic[M]):
    model: M
    choice: Choice
    kept: str = "plain"
    measured: dict[str, dict[str, Fidelity]] = field(default_factory=dict)
    site_sqnr_db: dict[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def error(self) -> float:
        return worst_error(self.measured[self.kept])

    def offer(self, name: str, model: M, measured: dict[str, Fidelity]) -> None:
        """Takes a candidate if it does better."""
        self.measured[name] = measured
        if worst_error(measured) < self.error:
            self.model, self.kept = model, name

    def report(self, sites: Sequence[Site]) -> dict[str, Any]:
        rows = []
        for k, new in self.choice.items():
            plain, fitted = map(finite, self.site_sqnr_db.get(k, (math.nan, math.nan)))
            rows.append(
                {
                    "name": sites[k].name,
                    "activation": sites[k].activation,
                    "to": str(new),
                    "plain_sqnr_db": plain,
                    "fitted_sqnr_db": fitted,
                }
            )
        outputs = [
            {"name": name, "swap": kind, **summary(each)}
            for kind, measured in self.measured.items()
            for name, each in measured.items()
        ]
        return {"kept": self.kept, "sites": rows, "outputs": outputs}


def _attempt(swapper: Swapper[M], choice: Choice, part: slice) -> Outcome[M]:
    repaired, site_sqnr_db = swapper.repaired(choice)
    outcome = Outcome(swapper.plain(choice), choice, site_sqnr_db=site_sqnr_db)
    outcome.measured["plain"] = swapper.measure(outcome.model, part)
    outcome.offer("repaired", repaired, swapper.measure(repaired, part))
    return outcome


def swap_and_repair(swapper: Swapper[M], choice: Choice, budget: float | None) -> Outcome[M]:
    if budget is None:
        return _attempt(swapper, choice, WHOLE)
    adapters.check_budget(budget)
    whole = _attempt(swapper, choice, CHOOSING)
    positions = list(choice)
    harms = [-whole.site_sqnr_db.get(k, (0, 0))[1] for k in positions]

    def attempt(parts: Sequence[int]) -> Attempt[Outcome[M]]:
        tried = _attempt(swapper, {positions[k]: choice[positions[k]] for k in parts}, CHOOSING)
        return tried, tried.measured[tried.kept]

    best = most_within(budget, (whole, whole.measured[whole.kept]), lambda: harms, attempt)
    if best is None:
        raise CheckFailed(
            f"not even the gentlest site alone can be swapped within the budget {budget}"
        )
    models = {"plain": swapper.plain(best.choice), best.kept: best.model}
    best.measured = {name: swapper.measure(model, REPORTING) for name, model in models.items()}
    require_budget(best.measured[best.kept], budget)
    return best
