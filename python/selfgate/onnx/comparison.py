"""Compares two models' values, and `selfgate diff`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from selfgate._core.adapters import Fidelity
from selfgate.npy import Array
from selfgate.onnx.data import Feed, Images, Shapes, inputs_of
from selfgate.onnx.feeds import feeds_for
from selfgate.onnx.files import Model, Source, load
from selfgate.onnx.prepare import prepare
from selfgate.onnx.protos import all_tensors
from selfgate.onnx.runtime import Session
from selfgate.onnx.translate import EPSILONS
from selfgate.swapping import summary
from selfgate.terminal import progress


def _arrays_in(value: Any) -> list[Array]:
    """An output may also be a sequence, a map or absent."""
    if isinstance(value, dict):
        return [np.array(list(value.values()))]
    if isinstance(value, list):
        return [array for each in value for array in _arrays_in(each)]
    return [] if value is None else [np.asarray(value)]


class Agreement:
    """How one value of a candidate model follows the reference's."""

    def __init__(self, least_epsilon: float = 0) -> None:
        self.fidelity = Fidelity()
        self._least_epsilon = least_epsilon
        self._epsilon = 0.0
        self._mismatch = ""

    def add(self, reference: Any, candidate: Any) -> None:
        wanted, got = _arrays_in(reference), _arrays_in(candidate)
        if [a.shape for a in wanted] != [b.shape for b in got]:
            self._mismatch = (
                f"shapes {[list(a.shape) for a in wanted]} and {[list(b.shape) for b in got]}"
            )
            return
        for a, b in zip(wanted, got, strict=True):
            if a.dtype.kind in "OSU":
                a, b = np.ones(a.shape), a == b
            elif a.dtype.kind not in "biu":
                epsilons = (
                    float(ml_dtypes.finfo(each.dtype).eps)
                    for each in (a, b)
                    if each.dtype.kind not in "biu"
                )
                self._epsilon = max(self._least_epsilon, *epsilons)
            self.fidelity.add(
                np.ascontiguousarray(a, np.float64), np.ascontiguousarray(b, np.float64)
            )

    @property
    def same(self) -> bool:
        return not self._mismatch and self.fidelity.is_same(self._epsilon)

    def summary(self) -> dict[str, Any]:
        numbers = summary(self.fidelity)
        numbers = dict.fromkeys(numbers) if self._mismatch else numbers
        return {
            "same": self.same,
            **numbers,
            **({"mismatch": self._mismatch} if self._mismatch else {}),
        }


def _coarsest_epsilon(model: Model) -> float:
    """A model that computes in f16 is no more exact for casting its outputs to f32."""
    return max(
        (
            EPSILONS.get(tensor.data_type, 0)
            for tensor in all_tensors(model.proto)
            if math.prod(tensor.dims) > 1
        ),
        default=0,
    )


def compare(reference: Session, candidate: Session, feeds: Sequence[Feed]) -> dict[str, Agreement]:
    epsilon = _coarsest_epsilon(reference.model)
    agreements = {name: Agreement(epsilon) for name in reference.names}
    for feed in progress(feeds, "Comparing"):
        wanted, got = reference(feed), candidate(feed)
        for name, agreement in agreements.items():
            agreement.add(wanted[name], got[name])
    return agreements


def summaries(agreements: Mapping[str, Agreement]) -> list[dict[str, Any]]:
    return [{"name": name, **agreement.summary()} for name, agreement in agreements.items()]


def _first_difference(a: Model, b: Model, feeds: Sequence[Feed]) -> dict[str, Any] | None:
    a, b = prepare(a), prepare(b)
    in_b = {name for node in b.proto.graph.node for name in node.output}
    shared = {
        name: node for node in a.proto.graph.node for name in node.output if name and name in in_b
    }
    agreements = compare(Session(a, shared), Session(b, shared), feeds)
    for name, node in shared.items():
        if not agreements[name].same:
            return {
                "name": name,
                "node": node.name,
                "op": node.op_type,
                **agreements[name].summary(),
            }
    return None


def diff(
    a: Source,
    b: Source,
    data: Any = None,
    shapes: Shapes | None = None,
    images: Images | None = None,
) -> dict[str, Any]:
    """Compares every output, and finds the first shared tensor where the models part."""
    first, second = Session(load(a)), Session(load(b))
    for kind, names_of in (
        ("inputs", lambda s: [each.name for each in inputs_of(s.model)]),
        ("outputs", lambda s: s.names),
    ):
        if set(names_of(first)) != set(names_of(second)):
            raise ValueError(
                f"the models have different {kind}: {names_of(first)} and {names_of(second)}"
            )
    feeds = feeds_for(first, data, shapes, images)
    agreements = compare(first, second, feeds)
    same = all(agreement.same for agreement in agreements.values())
    parting = None if same else _first_difference(first.model, second.model, feeds)
    return {"same": same, "outputs": summaries(agreements), "first_difference": parting}
