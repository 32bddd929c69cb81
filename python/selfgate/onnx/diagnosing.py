"""`selfgate doctor`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from selfgate._core.adapters import Role
from selfgate.diagnosis import Patient, Report
from selfgate.onnx.data import Feed, Images, Samples, Shapes
from selfgate.onnx.feeds import check_options, feeds_for
from selfgate.onnx.files import Source, check_output, load
from selfgate.onnx.inspection import sites_of
from selfgate.onnx.prepare import prepare
from selfgate.onnx.protos import attributes_of
from selfgate.onnx.reports import skipped_data
from selfgate.onnx.runtime import ALL_THREADS, Session
from selfgate.onnx.translate import EPSILONS, LAYERS, NORMS, Scope, scopes_of
from selfgate.refusals import is_refusal
from selfgate.terminal import progress

CHANNEL_NORMS = {"BatchNormalization", "InstanceNormalization", "GroupNormalization"}
# `optimize` writes a plain scale and shift as a batch norm, with a smaller epsilon than this.
LEAST_NORM_EPSILON = 1e-11


def _role(scope: Scope, node: NodeProto) -> Role:
    op = node.op_type
    if op in LAYERS:
        bias = [name for name in node.input[2:] if name in scope.tensors]
        return Role.FOLDED_LAYER if bias and scope.array(bias[0]).any() else Role.LAYER
    if op in CHANNEL_NORMS:
        is_norm = attributes_of(node).get("epsilon", 1) > LEAST_NORM_EPSILON
        return Role.CHANNEL_NORM if is_norm else Role.OTHER
    if op in NORMS or op.endswith("Normalization"):
        return Role.FEATURE_NORM
    if op.startswith("Reduce"):
        return Role.REDUCTION
    return Role.DROPOUT if op == "Dropout" else Role.OTHER


def _admit(scope: Scope) -> Patient:
    names, inputs = dict(scope.name_of), {each.name for each in scope.proto.input}
    for number, name in scope.name_of.items():
        role, axis = Role.INPUT if name in inputs else Role.OTHER, -1
        if number in scope.index_of:
            node = scope.node(number)
            names[number], role = node.name or name, _role(scope, node)
            axis = 1 if "Conv" in node.op_type else -1
        scope.graph.describe(number, role, axis, scope.dtype(name) == TensorProto.FLOAT16)
    return Patient(scope.graph, sites_of(scope), names)


def _measure(scope: Scope, patient: Patient, feeds: Sequence[Feed]) -> None:
    numbers = {
        name: number
        for number, name in scope.name_of.items()
        if name and name not in scope.tensors and scope.dtype(name) in EPSILONS
    }
    made = [name for name, number in numbers.items() if number in scope.index_of]
    session = Session(scope.model, made, ALL_THREADS)
    for feed in progress(feeds, "Measuring"):
        for name, value in (feed | session(feed)).items():
            if name in numbers and isinstance(value, np.ndarray) and value.dtype.kind == "f":
                patient.examination.add_value(numbers[name], value)


def doctor(
    model: Source,
    data: Any = None,
    output: Source | None = None,
    target: Source | None = None,
    shapes: Shapes | None = None,
    images: Images | None = None,
) -> Report:
    """Says what is wrong with a model's activations. `output` is a page to write."""
    check_options(data, images)
    original = load(model)
    if output is not None:
        check_output(original, Path(output), data, target)
    scopes = list(scopes_of(prepare(original)))
    patients = [_admit(scope) for scope in scopes]
    for patient in patients:
        patient.set_target(target, as_written=True)
    limits = []
    facts: dict[str, Any] = {}
    try:
        feeds = feeds_for(Session(scopes[-1].model), data, shapes, images)
        _measure(scopes[-1], patients[-1], feeds)
        if isinstance(feeds, Samples):
            facts = feeds.facts()
            limits += skipped_data(facts)
        else:
            limits.append("The input was made-up noise; give --data for real ranges.")
    except ValueError as error:
        if data is not None or shapes or not is_refusal(error):
            raise
        limits.append(f"Only its structure was read, as {' '.join(str(error).split())}")
    if any(patient.sites for patient in patients[:-1]):
        limits.append("Values inside If, Loop and Scan were not measured.")
    report = Report(original.path.name, reversed(patients), limits)
    report.update(facts)
    if output is not None:
        report.save(output)
    return report
