"""`selfgate optimize`."""

from collections import Counter
from typing import Any

from selfgate.onnx import rewrite
from selfgate.onnx.comparison import compare, summaries
from selfgate.onnx.data import Images, Shapes
from selfgate.onnx.feeds import feeds_for
from selfgate.onnx.files import Model, Source, load, output_for
from selfgate.onnx.inspection import site_name
from selfgate.onnx.prepare import prepare, restore_interface
from selfgate.onnx.protos import opset_of
from selfgate.onnx.runtime import Session, milliseconds
from selfgate.onnx.target import Target, load_target
from selfgate.onnx.translate import scopes_of

# A smaller gain cannot be told from noise.
LEAST_GAIN = 1.01


def rewritten(original: Model, target: Target) -> tuple[Model, rewrite.Changes, list[str]]:
    """The same function for the target, what changed, and what the target still cannot take."""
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
    restore_interface(model, original)
    return model, changes, warnings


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
    with output_for(original, output, data) as destination:
        before = Session(original)
        feeds = feeds_for(before, data, shapes, images)
        candidate, changes, warnings = rewritten(original, chosen)
        after = Session(destination.stage(candidate if changes else original.copy()))
        agreements = compare(before, after, feeds)
        same = all(agreement.same for agreement in agreements.values())
        times = milliseconds({"before": before, "after": after}, feeds[0])
        if (
            same
            and changes
            and chosen.name == "onnxruntime"
            and times["before"] < LEAST_GAIN * times["after"]
        ):
            changes.clear()
            destination.stage(original)
        if not changes:
            times["after"] = times["before"]
        if same:
            destination.commit()
    return {
        "target": chosen.name,
        "written": str(output) if same else None,
        "changes": [{"change": change, "count": count} for change, count in changes.items()],
        "outputs": summaries(agreements),
        "milliseconds": times,
        "warnings": warnings,
    }
