"""Runs two models side by side, for the core's comparison to judge."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import ml_dtypes
import numpy as np

from selfgate._core.adapters import Fidelity, Verdict
from selfgate.npy import Array
from selfgate.onnx.controls import nudged
from selfgate.onnx.coverage import Branch, Overlap, forced, has_subgraphs, untaken
from selfgate.onnx.data import Feed
from selfgate.onnx.feeds import EXTREME, ORDINARY, runnable, runs_of, varied
from selfgate.onnx.files import Model
from selfgate.onnx.prepare import prepare
from selfgate.onnx.protos import all_tensors
from selfgate.onnx.runtime import CannotRun, Session
from selfgate.onnx.translate import EPSILONS
from selfgate.swapping import summary
from selfgate.terminal import progress

# For each feed, and over all the feeds.
FEWEST_CONTROLS, MOST_CONTROLS, FEWEST_IN_ALL = 2, 16, 8


@dataclass(frozen=True)
class Trial:
    """The input that two models are compared on."""

    feeds: Sequence[Feed]
    extremes: Sequence[Feed] = ()

    @classmethod
    def widened(cls, session: Session, feeds: Sequence[Feed], made_up: bool) -> "Trial":
        """Adds what the first feed becomes at other scales and signs."""
        first = feeds[0]
        if made_up:
            feeds = [*feeds, *runnable(session, varied(first, ORDINARY))]
        return cls(feeds, runnable(session, varied(first, EXTREME)))

    def within(self, session: Session) -> "Trial":
        return Trial(*(runnable(session, each) for each in (self.feeds[:8], self.extremes)))

    def __iter__(self) -> Iterator[tuple[Feed, bool]]:
        feeds = ((feed, False) for feed in progress(self.feeds, "Comparing"))
        return chain(feeds, ((feed, True) for feed in self.extremes))


def _arrays_in(value: Any) -> list[Array]:
    """An output may also be a sequence, a map or absent."""
    if isinstance(value, dict):
        return [np.array(list(value.values()))]
    if isinstance(value, list):
        return [array for each in value for array in _arrays_in(each)]
    return [] if value is None else [np.asarray(value)]


def _epsilon(arrays: Iterable[Array], model: Model) -> float:
    """A model that computes in f16 is no more exact for casting its outputs to f32."""
    dtypes = {array.dtype for array in arrays}
    floats = [float(ml_dtypes.finfo(each).eps) for each in dtypes if each.kind not in "biuOSU"]
    if dtypes and not floats:
        return 0
    weights = (each for each in all_tensors(model.proto) if math.prod(each.dims) > 1)
    return max([*floats, *(EPSILONS.get(each.data_type, 0) for each in weights)], default=0)


def _add(fidelity: Fidelity, results: Sequence[list[Array]], extreme: bool) -> None:
    wanted, got, *controls = results
    if len(wanted) != len(got):
        fidelity.add_mismatch(f"sequences of {len(wanted)} and {len(got)}")
        return
    for arrays in zip(wanted, got, *(c for c in controls if len(c) == len(got)), strict=True):
        if any(each.dtype.kind in "OSU" for each in arrays):  # Equal texts get equal numbers.
            texts = np.unique(np.concatenate([each.astype(str).ravel() for each in arrays]))
            arrays = tuple(np.searchsorted(texts, each.astype(str)) + 1 for each in arrays)
        a, b, *others = (np.asarray(each, np.float64, order="C") for each in arrays)
        fidelity.add(a, b, others, extreme)


def measure(
    reference: Session, candidate: Session, trial: Trial, controls: Sequence[Session] = ()
) -> dict[str, Fidelity]:
    fidelities: dict[str, Fidelity] = {}
    for feed, extreme in trial:
        runs = [reference(feed), candidate(feed)]
        runs += [run for control in controls for _, run in runs_of(control, [feed])]
        for name in reference.names:
            results = [_arrays_in(run[name]) for run in runs]
            if name not in fidelities:
                fidelities[name] = Fidelity(_epsilon(chain(*results[:2]), reference.model))
            _add(fidelities[name], results, extreme)
    return fidelities


def judge(reference: Session, candidate: Session, trial: Trial) -> dict[str, Fidelity]:
    """Runs controls too, if there is a difference that rounding might explain."""
    fidelities = measure(reference, candidate, trial)
    if all(each.verdict != Verdict.DIFFERENT for each in fidelities.values()):
        return fidelities
    draws = max(FEWEST_CONTROLS, math.ceil(FEWEST_IN_ALL / len(trial.feeds)))
    control = Session(nudged(reference.model), reference.names)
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
                return _worst(judge(*sessions, trial))
        except CannotRun:
            pass
        return Verdict.NOT_COMPARED, "no input takes it, and it does not run when forced"

    def branches(self) -> Iterator[tuple[Branch, Verdict, str]]:
        feeds = [*self._trial.extremes, *self._trial.feeds[:58]]
        open_ones = dict.fromkeys(each for model in self._models for each in untaken(model, feeds))
        behind = {branch: self._overlap.behind_branch(branch) for branch in open_ones}
        shared = sorted({name for names in behind.values() for name in names or ()})
        settled = self._inner(shared)[0] == Verdict.SAME
        for branch in open_ones:
            if behind[branch] is None or not settled:
                yield branch, *self._forcing(branch)


def check(reference: Session, candidate: Session, trial: Trial) -> Check:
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
    for name, (verdict, reason) in verdicts.items():
        result.note(f"output '{name}'", verdict, reason)
        row = {"name": name, **row_of(fidelities[name]), "same": verdict == Verdict.SAME}
        result.outputs.append(row)
    return result
