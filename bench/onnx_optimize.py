"""Times models on one thread of ONNX Runtime after selfgate, onnxslim and onnxscript's optimizer.

python bench/onnx_optimize.py model.onnx[:1,3,48,320] ...
"""

import sys
import tempfile
from pathlib import Path

import onnx
import onnxscript.optimizer
import onnxslim
from selfgate.onnx import optimize
from selfgate.onnx.feeds import feeds_for
from selfgate.onnx.files import load
from selfgate.onnx.runtime import Session, milliseconds
from selfgate.terminal import show_table


def measure(argument: str, folder: Path) -> list[str]:
    path, _, shape = argument.partition(":")
    original = Session(load(path))
    shapes = (
        {original.model.proto.graph.input[0].name: list(map(int, shape.split(",")))}
        if shape
        else None
    )
    optimize(path, folder / "selfgate", shapes=shapes)
    onnx.save(onnxslim.slim(onnx.load(path)), folder / "onnxslim")
    onnx.save(onnxscript.optimizer.optimize(onnx.load(path)), folder / "onnxscript")
    sessions = {
        name: Session(load(folder / name)) for name in ("selfgate", "onnxslim", "onnxscript")
    }
    feed = feeds_for(original, None, shapes, None)[0]
    before, *after = milliseconds({"original": original, **sessions}, feed).values()
    return [Path(path).stem, f"{before:.3g}", *(f"{before / each:.2f}×" for each in after)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(argument, Path(scratch)) for argument in sys.argv[1:]]
    show_table(["", "ms as given", "selfgate", "onnxslim", "onnxscript"], rows)
