"""Runs two models side by side, for the core's comparison to judge."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import ml_dtypes
import numpy as np

from selfgate._core.adapters import Fidelity, Verdict
from selfgate.npy import Array
from selfgate.onnx.coverage import Branch, Overlap, forced, has_subgraphs, untaken
from selfgate.onnx.feeds import runs_of
from selfgate.onnx.files import Model
from selfgate.onnx.prepare import prepare
from selfgate.onnx.runtime import CannotRun, Session
from selfgate.onnx.standins import Control, repeatable
from selfgate.onnx.trial import Trial
from selfgate.swapping import summary

LARGE = 10  # An input this far out can make an exponential overflow.
# For each feed, and over all the feeds.
FEWEST_CONTROLS, MOST_CONTROLS, FEWEST_IN_ALL = 2, 16, 8


def _arrays_in(value: Any) -> list[Array]:
    """An output may also be a sequence, a map or absent."""
    if isinstance(value, dict):
        return [np.array(list(value)), np.array(list(value.values()))]
    if isinstance(value, list):
        return [array for each in value for array in _arrays_in(each)]
    return [] if value is None else [np.asarray(value)]


def _type_of(value: Any) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}" + "".join(f" × {_type_of(each)}" for each in value[:1])
    return str(value.dtype) if isinstance(value, np.ndarray) else type(value).__name__


def _epsilon(arrays: Sequence[Array]) -> float:
    floats = [each.dtype for each in arrays if each.dtype.kind not in "biuOSU"]
    if arrays and not floats:
        return 0
    return max(float(ml_dtypes.finfo(each).eps) for each in floats or [np.dtype(np.float32)])


def _as_numbers(arrays: Sequence[Array]) -> list[Array]:
    """Texts, and integers that f64 cannot tell apart, are numbered."""
    kind = arrays[0].dtype.kind
    if kind in "OSU" or (kind in "iu" and np.abs(arrays[0]).max(initial=0) >= 2**53):
        distinct = np.unique(np.concatenate([each.ravel() for each in arrays]))
        arrays = [np.searchsorted(distinct, each) + 1 for each in arrays]
    return [np.asarray(each, np.float64, order="C") for each in arrays]


def _add(fidelity: Fidelity, values: Sequence[Any], extreme: bool, large: bool) -> None:
    if _type_of(values[0]) != _type_of(values[1]):
        fidelity.add_mismatch(f"it is {_type_of(values[1])} in place of {_type_of(values[0])}")
        return
    alike = [_arrays_in(each) for each in values if _type_of(each) == _type_of(values[0])]
    for arrays in zip(*alike, strict=False):
        wanted, got, *controls = _as_numbers(arrays)
        fidelity.add(wanted, got, controls, extreme, large)


def measure(
    reference: Session, candidate: Session, trial: Trial, controls: Sequence[Control] = ()
) -> dict[str, Fidelity]:
    fidelities: dict[str, Fidelity] = {}
    for feed, extreme in trial:
        wanted = reference(feed)
        for name in reference.names if not fidelities else ():
            fidelities[name] = Fidelity(_epsilon(_arrays_in(wanted[name])))
        try:
            runs = [wanted, candidate(feed)]
        except CannotRun as error:
            if not extreme:
                raise
            for fidelity in fidelities.values():
                fidelity.add_mismatch(f"only the first model runs on some input. {error}")
            continue
        runs += [run for control in controls for _, run in runs_of(control, [feed])]
        large = extreme and any(
            np.any(abs(x) > LARGE)
            for value in feed.values()
            for x in _arrays_in(value)
            if x.dtype.kind not in "biu"
        )
        for name, fidelity in fidelities.items():
            _add(fidelity, [run[name] for run in runs], extreme, large)
    return fidelities


def judge(reference: Session, candidate: Session, trial: Trial) -> dict[str, Fidelity]:
    """Runs controls too, if there is a difference that rounding might explain."""
    fidelities = measure(reference, candidate, trial)
    if all(each.verdict != Verdict.DIFFERENT for each in fidelities.values()):
        return fidelities
    draws = max(FEWEST_CONTROLS, math.ceil(FEWEST_IN_ALL / len(trial.feeds)))
    control = Control(reference)
    fidelities = measure(reference, candidate, trial, [control] * draws)
    differing = [each for each in fidelities.values() if each.verdict == Verdict.DIFFERENT]
    if differing and all(each.is_close_call for each in differing):
        return measure(reference, candidate, trial, [control] * MOST_CONTROLS)
    return fidelities


def row_of(fidelity: Fidelity) -> dict[str, Any]:
    row = {"same": fidelity.verdict == Verdict.SAME, **summary(fidelity)}
    return row | ({"mismatch": fidelity.mismatch} if fidelity.mismatch else {})


@dataclass
class Check:
    """Whether two models are one function. Each difference and gap is a sentence."""

    outputs: list[dict[str, Any]] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)

    @property
    def same(self) -> bool:
        return not (self.differences or self.not_compared)

    def note(self, what: str, verdict: Verdict, reason: str) -> None:
        if verdict != Verdict.SAME:
            listed = self.differences if verdict == Verdict.DIFFERENT else self.not_compared
            listed.append(f"{what}: {reason}")

    def report(self) -> dict[str, Any]:
        return dict(vars(self))


def _worst(fidelities: Mapping[str, Fidelity]) -> tuple[Verdict, str]:
    name, worst = max(fidelities.items(), key=lambda pair: pair[1].verdict.value)
    return worst.verdict, f"at '{name}', {worst.reason}"


class _Gaps:
    """Settles what the outputs of plain runs leave open, by the values behind them or by force."""

    def __init__(self, a: Model, b: Model, trial: Trial) -> None:
        self._models, self._trial = (prepare(a), prepare(b)), trial
        self._overlap = Overlap(*self._models)

    def _inner(self, names: Sequence[str]) -> tuple[Verdict, str]:
        if not names:
            return Verdict.SAME, ""
        a, b = (Session(model, names) for model in self._models)
        fidelities = judge(a, b, self._trial)
        return _worst({name: fidelities[name] for name in names})

    def output(self, name: str, reason: str) -> tuple[Verdict, str]:
        behind = self._overlap.behind_value(name)
        agrees = behind is not None and self._inner(behind)[0] == Verdict.SAME
        return (Verdict.SAME, "") if agrees else (Verdict.NOT_COMPARED, reason)

    def _forcing(self, branch: Branch) -> tuple[Verdict, str]:
        a, b = (forced(model, branch) for model in self._models)
        if a is None or b is None:
            return Verdict.NOT_COMPARED, "no input takes it, and only one model has it"
        try:
            sessions = Session(a), Session(b)
            trial = self._trial.within(sessions[0])
            if trial.feeds and branch not in untaken(a, trial.feeds):
                # A branch may well give nothing, as one for an image without detections does.
                fidelities = judge(*sessions, trial).items()
                telling = {
                    k: x
                    for k, x in fidelities
                    if x.largest_value or x.relative_error or x.verdict == Verdict.DIFFERENT
                }
                return _worst(telling) if telling else (Verdict.SAME, "")
        except CannotRun:
            pass
        return Verdict.NOT_COMPARED, "no input takes it, and it does not run when forced"

    def branches(self) -> Iterator[tuple[Branch, Verdict, str]]:
        trial = self._trial
        open_ones = dict.fromkeys(
            branch
            for model in self._models
            for branch in untaken(model, chain(trial.extremes, trial.feeds))
        )
        behind = {branch: self._overlap.behind_branch(branch) for branch in open_ones}
        shared = sorted({name for names in behind.values() for name in names or ()})
        settled = self._inner(shared)[0] == Verdict.SAME
        for branch in open_ones:
            if behind[branch] is None or not settled:
                yield branch, *self._forcing(branch)


def check(reference: Session, candidate: Session, trial: Trial) -> Check:
    reference, candidate = repeatable(reference), repeatable(candidate)
    # Chance would pass for rounding, and excuse anything.
    again = measure(reference, reference, Trial(trial.feeds[:1]))
    random = {name for name, each in again.items() if each.largest_error}
    result, fidelities = Check(), judge(reference, candidate, trial)
    verdicts = {name: (each.verdict, each.reason) for name, each in fidelities.items()}
    found = {verdict for verdict, _ in verdicts.values()}
    has_branches = any(has_subgraphs(each.model) for each in (reference, candidate))
    if Verdict.DIFFERENT not in found and (has_branches or Verdict.NOT_COMPARED in found):
        gaps = _Gaps(reference.model, candidate.model, trial)
        for name, (verdict, reason) in verdicts.items():
            if verdict == Verdict.NOT_COMPARED:
                verdicts[name] = gaps.output(name, reason)
        for branch, verdict, reason in gaps.branches():
            result.note(f"the {branch[-1].attribute} of '{branch[-1].output}'", verdict, reason)
    verdicts |= dict.fromkeys(random, (Verdict.NOT_COMPARED, "it changes from run to run"))
    for name, (verdict, reason) in verdicts.items():
        result.note(f"output '{name}'", verdict, reason)
        row = {"name": name, **row_of(fidelities[name]), "same": verdict == Verdict.SAME}
        result.outputs.append(row)
    return result
