"""`selfgate quantize`."""

import contextlib
import math
from typing import Any

from selfgate._core.adapters import check_budget
from selfgate.errors import CheckFailed
from selfgate.onnx.data import Images, Shapes
from selfgate.onnx.files import Model, Source, load, output_for
from selfgate.onnx.holdout import Holdout
from selfgate.onnx.optimization import rewritten
from selfgate.onnx.prepare import restore_interface
from selfgate.onnx.quantizable import quantizable
from selfgate.onnx.quantizer import Quantizer, run_quantizer
from selfgate.onnx.runtime import CannotRun, Session, milliseconds
from selfgate.onnx.target import load_target
from selfgate.swapping import REPORTING, Attempt, most_within, require_budget, summary, worst_error
from selfgate.terminal import progress

MOST_GROUPS = 16
SEARCH_SAMPLES = 24


def _within_budget(
    quantizer: Quantizer, holdout: Holdout, budget: float
) -> tuple[Model, list[str]] | None:
    """Measures groups of layers alone, then leaves the worst in float to meet the budget."""
    choosing = slice(0, 2 * SEARCH_SAMPLES, 2)

    def attempt(groups: list[list[str]]) -> Attempt[tuple[Model, list[str]]]:
        layers = [layer for group in groups for layer in group]
        model = quantizer(layers)
        return (model, layers), holdout.measure(model, choosing)

    layers = list(quantizer.runs)
    size = math.ceil(len(layers) / MOST_GROUPS)
    groups = [layers[start : start + size] for start in range(0, len(layers), size)]

    def harms() -> list[float]:
        alone = progress(groups, "Finding the layers that hurt")
        return [worst_error(attempt([group])[1]) for group in alone]

    return most_within(
        budget, attempt([layers]), harms, lambda parts: attempt([groups[k] for k in parts])
    )


def quantize(
    model: Source,
    output: Source,
    data: Any,
    budget: float = 0.1,
    target: Source = "onnxruntime",
    shapes: Shapes | None = None,
    images: Images | None = None,
) -> dict[str, Any]:
    """Writes an INT8 model whose outputs' RMS error is at most `budget` times their RMS."""
    if data is None:
        raise ValueError("quantizing needs --data, to find each tensor's range")
    check_budget(budget)
    chosen, original = load_target(target), load(model)
    with output_for(original, output, data, target) as destination:
        holdout = Holdout(original, data, shapes, images)
        ready = quantizable(original, chosen)
        quantizer = Quantizer(ready, chosen, holdout.fitting)
        found = _within_budget(quantizer, holdout, budget)
        if not found:
            raise CheckFailed(f"no layer can be quantized within the budget {budget}")
        result, layers = found
        warnings = restore_interface(result, original)
        written = load(destination.stage(result).path)
        measured = {"selfgate": holdout.measure(written, REPORTING)}
        require_budget(measured["selfgate"], budget)
        models = {"selfgate": written, "optimized float": rewritten(original, chosen)[0]}
        # The defaults hold every sample's tensors in memory, and fail on some models.
        with contextlib.suppress(CannotRun):
            defaults = run_quantizer(original, holdout.fitting[: 4 * SEARCH_SAMPLES])
            measured["quantizer's defaults"] = holdout.measure(defaults, REPORTING)
            models["quantizer's defaults"] = defaults
        sessions = {name: Session(each) for name, each in {"float": original, **models}.items()}
        times = milliseconds(sessions, holdout.held_back[0])
        rows = [
            {"name": name, "model": kind, **summary(fidelity)}
            for kind, fidelities in measured.items()
            for name, fidelity in fidelities.items()
        ]
        destination.commit()
    return {
        "written": str(output),
        "target": chosen.name,
        "quantized_layers": len(layers),
        "float_layers": [layer for layer in quantizer.runs if layer not in layers],
        "outputs": rows,
        "milliseconds": times,
        "faster": times["selfgate"] < min(times["float"], times["optimized float"]),
        "warnings": warnings,
        **holdout.facts,
    }
