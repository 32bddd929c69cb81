"""What `watch` keeps of a training run, for any framework."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from selfgate._core.adapters import Statistics
from selfgate.diagnosis import Patient, Report, measures

EVERY = 200
MOST_SAMPLES = 128
Sample = list[tuple[Statistics, Statistics]]


def check_every(every: int) -> None:
    if not isinstance(every, int) or every < 1:
        raise ValueError(f"every is {every!r}; it must be a number of steps, from 1 up")


def non_finite_in(patient: Patient) -> str | None:
    for finding in patient.examination.diagnose():
        if finding.rule == "non-finite":
            return f"at '{finding.site}': {finding.evidence} {finding.advice}"
    return None


class History:
    """When it is full, every other sample goes, so it spans any run in bounded memory."""

    def __init__(self) -> None:
        self.samples: dict[int, Sample] = {}
        self._offered = 0
        self._stride = 1

    def add(self, step: int, patient: Patient) -> None:
        if self._offered % self._stride == 0:
            self.samples[step] = [(x.in_brief(), dy.in_brief()) for x, dy in patient.statistics()]
        self._offered += 1
        if len(self.samples) > MOST_SAMPLES:
            self.samples, self._stride = dict(list(self.samples.items())[::2]), 2 * self._stride

    def merge(self, others: Iterable[dict[int, Sample]]) -> None:
        for other in others:
            for step in self.samples.keys() & other.keys():
                for own, theirs in zip(self.samples[step], other[step], strict=True):
                    own[0].merge(theirs[0])
                    own[1].merge(theirs[1])

    def report(self, title: str, patient: Patient | None) -> Report:
        if patient is None:
            raise ValueError("the model did not run while it was watched")
        report = Report(title, [patient])
        report["history"] = [
            {"step": step, "sites": [measures(*pair) for pair in sample]}
            for step, sample in self.samples.items()
        ]
        return report


def write_to_tensorboard(writer: Any, step: int, patient: Patient) -> None:
    """`writer` is a SummaryWriter."""
    for index, (site, pair) in enumerate(zip(patient.sites, patient.statistics(), strict=True)):
        for key, number in measures(*pair).items():
            if number is not None:
                writer.add_scalar(f"{key}/{site.name}", number, step)
        total, picture = pair[0].total, patient.examination.picture_of(index)
        if picture.shares:
            writer.add_histogram_raw(
                f"input/{site.name}",
                total.low,
                total.high,
                total.count,
                total.mean * total.count,
                total.rms**2 * total.count,
                np.linspace(picture.low, picture.high, len(picture.shares) + 1)[1:].tolist(),
                [share * total.count for share in picture.shares],
                step,
            )
