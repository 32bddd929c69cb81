"""`selfgate diff`."""

from typing import Any

from selfgate._core.adapters import Verdict
from selfgate.onnx.comparison import check, judge, row_of
from selfgate.onnx.data import Images, Shapes, inputs_of
from selfgate.onnx.feeds import facts_of, feeds_for
from selfgate.onnx.files import Model, Source, load
from selfgate.onnx.prepare import prepare
from selfgate.onnx.runtime import Session
from selfgate.onnx.standins import repeatable
from selfgate.onnx.trial import Trial


def _first_difference(a: Model, b: Model, trial: Trial) -> dict[str, Any] | None:
    a, b = prepare(a), prepare(b)
    in_b = {name for node in b.proto.graph.node if node.input for name in node.output}
    shared = {
        name: node for node in a.proto.graph.node for name in node.output if name and name in in_b
    }
    fidelities = judge(Session(a, shared), Session(b, shared), trial)
    for name, node in shared.items():
        if fidelities[name].verdict == Verdict.DIFFERENT:
            return {"name": name, "node": node.name, "op": node.op_type, **row_of(fidelities[name])}
    return None


def diff(
    a: Source,
    b: Source,
    data: Any = None,
    shapes: Shapes | None = None,
    images: Images | None = None,
) -> dict[str, Any]:
    """Compares every output, and finds the first shared tensor where the models part."""
    first, second = repeatable(Session(load(a))), repeatable(Session(load(b)))
    for kind, names_of in (
        ("inputs", lambda s: [f"{each.name}: {each.dtype}" for each in inputs_of(s.model)]),
        ("outputs", lambda s: s.names),
    ):
        if set(names_of(first)) != set(names_of(second)):
            raise ValueError(
                f"the models have different {kind}: {names_of(first)} and {names_of(second)}"
            )
    feeds = feeds_for(first, data, shapes, images)
    inputs = [*inputs_of(second.model), *inputs_of(first.model, shapes)]
    trial = Trial(feeds).with_sizes(first, inputs, made_up=data is None)
    trial = trial.with_scales(first, made_up=True) if data is None else trial
    result = check(first, second, trial)
    parting = _first_difference(first.model, second.model, trial) if result.differences else None
    return {"same": result.same, **result.report(), "first_difference": parting, **facts_of(feeds)}
