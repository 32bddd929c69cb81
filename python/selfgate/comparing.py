"""What `compare` gives back: each setting's measures over its seeds."""

import math
import os
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from selfgate._core.adapters import Trials
from selfgate.pages import log_chart, page, table, tag
from selfgate.saving import save
from selfgate.terminal import captured, say, show_table

CHANCE_LIMIT = 0.05
LAST_SHARE = 0.1
MOST_POINTS = 200
LEGEND = (
    "Mean ± deviation over seeds. ≈ marks a gap within the noise (Welch's test, p > 0.05) from the "
    "first activation at the same rate, or for that one, from its first rate."
)
Setting = tuple[str, float]
# By measure, one number or a curve.
Run = Mapping[str, Sequence[float]]


def run_of(result: Any) -> Run:
    """From what a training function returned."""
    try:
        named = result if isinstance(result, Mapping) else {"loss": result}
        run = {
            name: [float(each) for each in (values if _is_curve(values) else [values])]
            for name, values in named.items()
        }
    except (TypeError, ValueError):
        run = {}
    if not run or not all(run.values()):
        raise TypeError(
            f"the training function returned {result!r:.60}; expected its losses, or a dict of "
            "numbers and lists of numbers"
        )
    return run


def _is_curve(values: Any) -> bool:
    return hasattr(values, "__iter__") and getattr(values, "ndim", 1) > 0


def _outcome(curve: Sequence[float]) -> float:
    return float(np.mean(curve[-math.ceil(LAST_SHARE * len(curve)) :]))


class Comparison:
    """`runs` has each seed's measures by activation and learning rate, and `rows` their table."""

    def __init__(self, runs: Mapping[Setting, Sequence[Run]]) -> None:
        self.runs = runs
        first = next(iter(runs))
        self.measures = list(runs[first][0])
        self.rows: list[dict[str, Any]] = []
        for setting in runs:
            baseline = first if setting[0] == first[0] else (first[0], setting[1])
            row: dict[str, Any] = {"activation": setting[0], "learning_rate": setting[1]}
            for measure in self.measures:
                trials = self._trials(setting, measure)
                noise = None if setting == baseline else self.is_noise(setting, baseline, measure)
                row[measure] = {"mean": trials.mean, "deviation": trials.deviation, "noise": noise}
            self.rows.append(row)

    def _trials(self, setting: Setting, measure: str) -> Trials:
        return Trials([_outcome(run.get(measure, [math.nan])) for run in self.runs[setting]])

    def is_noise(self, a: Setting, b: Setting, measure: str) -> bool | None:
        """Whether chance explains the gap. None with one seed, or if a run diverged."""
        chance = self._trials(a, measure).chance_of_gap(self._trials(b, measure))
        return None if math.isnan(chance) else chance > CHANCE_LIMIT

    def _table(self) -> tuple[list[str], list[list[str]]]:
        def cell(numbers: dict[str, Any]) -> str:
            if not math.isfinite(numbers["mean"]):
                return "diverged"
            spread = "" if math.isnan(numbers["deviation"]) else f" ± {numbers['deviation']:.2g}"
            return f"{numbers['mean']:.4g}{spread}{' ≈' if numbers['noise'] else ''}"

        return ["Activation", "Learning rate", *self.measures], [
            [row["activation"], f"{row['learning_rate']:g}", *(cell(row[m]) for m in self.measures)]
            for row in self.rows
        ]

    def show(self) -> None:
        show_table(*self._table())
        say(LEGEND)

    def __str__(self) -> str:
        return captured(self.show)

    def save(self, path: str | os.PathLike[str]) -> None:
        """One HTML page: the table, and each curve's mean over the seeds."""
        charts: dict[str, dict[str, Any]] = {}
        for measure, ((activation, rate), runs) in product(self.measures, self.runs.items()):
            curves = [run.get(measure, ()) for run in runs]
            if (steps := min(map(len, curves))) > 1:
                mean = np.mean([curve[:steps] for curve in curves], 0)
                parts = np.array_split(np.arange(steps), min(steps, MOST_POINTS))
                charts.setdefault(measure, {})[f"{activation}, {rate:g}"] = [
                    (part[-1] + 1, mean[part].mean()) for part in parts
                ]
        sections = [
            part
            for name, lines in charts.items()
            for part in (tag("h2", name), log_chart(lines, "step"))
        ]
        save(path, page("Activations compared", table(*self._table()), tag("p", LEGEND), *sections))
