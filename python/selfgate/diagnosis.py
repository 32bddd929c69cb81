"""What `doctor` gives back, for any framework."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from selfgate._core.adapters import Examination, Graph, Picture, Statistics
from selfgate.report_page import render
from selfgate.saving import save
from selfgate.sites import Site
from selfgate.swapping import finite
from selfgate.targets import Target, built_in, read_target
from selfgate.terminal import captured, say, show_table

MOST_SHOWN = 5


class Finding(NamedTuple):
    rule: str
    site: str
    evidence: str
    advice: str

    @property
    def message(self) -> str:
        return f"{self.evidence} {self.advice}"


def measures(value: Statistics, gradient: Statistics) -> dict[str, float | None]:
    """Of a site's input, and of the gradient at its output."""
    total = value.total
    numbers = {key: getattr(total, key) for key in ("mean", "deviation", "low", "high")}
    numbers["gradient_rms"] = gradient.total.rms
    return {key: finite(number) for key, number in numbers.items()}


def _target(given: str | os.PathLike[str]) -> Target:
    """Where the onnx extra is installed, it catches a misspelt op in the user's own file."""
    if str(given).lower() in built_in():
        return read_target(given)
    try:
        from selfgate.onnx.target import load_target
    except ImportError:
        return read_target(given)
    return load_target(given)


class Patient:
    """A graph with its sites, and the statistics gathered on it so far."""

    def __init__(
        self,
        graph: Graph,
        sites: Sequence[Site],
        names: Mapping[int, str],
        image_axis: int = 1,
    ) -> None:
        self.sites, self.found = sites, graph.find_sites()
        names = {
            **names,
            **{own.output: site.name for own, site in zip(self.found, sites, strict=True)},
        }
        self.examination = Examination(
            graph,
            [names.get(number, "") for number in range(len(graph))],
            [len(site.shape) for site in sites],
            image_axis,
        )

    def set_target(self, given: str | os.PathLike[str] | None, as_written: bool = False) -> None:
        if given is not None:
            target = _target(given)
            self.examination.set_target(target.core, target.name, as_written)

    def statistics(self) -> list[tuple[Statistics, Statistics]]:
        """By site, of its input and of the gradient at its output."""
        seen = self.examination
        return [(seen.value(site.input), seen.gradient(site.output)) for site in self.found]


class Report(dict[str, Any]):
    """The content of `--json`. A note is true, but no fault in the model as it stands."""

    def __init__(self, title: str, patients: Iterable[Patient], limits: Iterable[str] = ()) -> None:
        super().__init__(findings=[], notes=[], sites=[], limits=list(limits))
        self.title = title
        self.pictures: list[Picture] = []
        for patient in patients:
            self._add(patient)

    def _add(self, patient: Patient) -> None:
        seen = patient.examination
        for found in seen.diagnose():
            finding = Finding(found.rule, found.site, found.evidence, found.advice)
            row = finding._asdict() | {"message": finding.message}
            self["findings" if found.harms else "notes"].append(row)
        for index, (site, pair) in enumerate(zip(patient.sites, patient.statistics(), strict=True)):
            idle = seen.idleness_of(index)
            self.pictures.append(seen.picture_of(index))
            self["sites"].append(
                {"name": site.name, "activation": site.activation, **measures(*pair)}
                | {"dead_share": idle.dead, "linear_share": idle.linear}
            )

    def _listed(self, key: str) -> list[Finding]:
        return [Finding(*(row[field] for field in Finding._fields)) for row in self[key]]

    @property
    def findings(self) -> list[Finding]:
        return self._listed("findings")

    @property
    def notes(self) -> list[Finding]:
        return self._listed("notes")

    def groups(self, key: str) -> dict[tuple[str, str], list[Finding]]:
        """By rule and advice."""
        groups = defaultdict(list)
        for finding in self._listed(key):
            groups[finding.rule, finding.advice].append(finding)
        return groups

    def verdict(self) -> str:
        def counted(key: str) -> str:
            return f"{len(self[key]) or 'no'} {key[:-1] if len(self[key]) == 1 else key}"

        text = f"{counted('sites')}, {counted('findings')}, {counted('notes')}.".capitalize()
        return " ".join([text, *self["limits"]])

    def save(self, path: str | os.PathLike[str]) -> None:
        """One HTML page, or JSON if the name ends in .json."""
        as_json = str(path).lower().endswith(".json")
        save(path, json.dumps(self, indent=2).encode() if as_json else render(self))

    def show(self) -> None:
        for key, heading, most in (("findings", "Finding", MOST_SHOWN), ("notes", "Note", 1)):
            rows = []
            for (rule, advice), group in self.groups(key).items():
                rows += [(rule, each.site, each.evidence) for each in group[:most]]
                if len(group) > most:
                    rows.append(("", f"and {len(group) - most} more", ""))
                rows.append(("", "", f"→ {advice}"))
            if rows:
                show_table([heading, "Site", "Evidence, and what to do"], rows)
        say(self.verdict())

    def __str__(self) -> str:
        return captured(self.show)
