"""`selfgate optimize`."""

from collections import Counter
from typing import Any

from selfgate.onnx import rewrite
from selfgate.onnx.comparison import check
from selfgate.onnx.data import Images, Shapes, inputs_of
from selfgate.onnx.feeds import facts_of, feeds_for
from selfgate.onnx.files import Model, Source, load, output_for
from selfgate.onnx.inspection import site_name
from selfgate.onnx.prepare import prepare, restore_interface
from selfgate.onnx.protos import opset_of
from selfgate.onnx.runtime import Session, milliseconds
from selfgate.onnx.target import Target, load_target
from selfgate.onnx.translate import scopes_of
from selfgate.onnx.trial import Trial


def rewritten(original: Model, target: Target) -> tuple[Model, rewrite.Changes, list[str]]:
    """The same function for the target, what changed, and any warnings."""
    changes: rewrite.Changes = Counter()
    model = rewrite.raise_opset(prepare(original), target, changes)
    rewrite.respell(model, target, changes)
    warnings = [
        f"{target.name} lacks the ops for {site.activation.name} at '{site_name(scope, site)}'"
        for scope in scopes_of(model)
        for site in scope.sites
        if not target.core.takes(scope.graph, site)
    ]
    if 0 < target.raises_opset_to < opset_of(model.proto):
        warnings.append(
            f"the model has opset {opset_of(model.proto)}; {target.name} may stop at "
            f"{target.raises_opset_to}"
        )
    rewrite.fold(model, target, changes)
    return model, changes, warnings + restore_interface(model, original)


def optimize(
    model: Source,
    output: Source,
    target: Source = "onnxruntime",
    data: Any = None,
    shapes: Shapes | None = None,
    images: Images | None = None,
) -> dict[str, Any]:
    """Writes the same function, spelled for the target. If an output differs, writes nothing."""
    chosen, original = load_target(target), load(model)
    with output_for(original, output, data, target) as destination:
        before = Session(original)
        feeds = feeds_for(before, data, shapes, images)
        trial = Trial(feeds).with_sizes(before, inputs_of(original, shapes), made_up=data is None)
        trial = trial.with_scales(before, made_up=data is None)
        candidate, changes, warnings = rewritten(original, chosen)
        after = Session(load(destination.stage(candidate if changes else original.copy()).path))
        result = check(before, after, trial)
        if changes and result.not_compared and not result.differences:
            warnings = ["the rewrite could not be checked in full, so it was dropped; try --data"]
            changes.clear()
            destination.stage(original.copy())
        times = milliseconds({"before": before} | ({"after": after} if changes else {}), feeds[0])
        if not result.differences:
            destination.commit()
    return {
        "target": chosen.name,
        "written": None if result.differences else str(output),
        "changes": [{"change": change, "count": count} for change, count in changes.items()],
        **result.report(),
        "milliseconds": {"before": times["before"], "after": times["before"]} | times,
        "warnings": warnings,
        **facts_of(feeds),
    }
