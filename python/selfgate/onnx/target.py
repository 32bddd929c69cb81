"""A target whose op names are checked against ONNX, with the opset that each spelling needs."""

import onnx.defs

from selfgate.onnx.files import OLDEST_OPSET, Source
from selfgate.targets import Target, built_in, read_target

__all__ = ["Target", "built_in", "load_target"]


def _first_opset(op: str) -> int:
    if "." in op:
        return OLDEST_OPSET
    for version in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op, version):
            return version
    raise ValueError(f"ONNX has no op '{op}'")


def load_target(given: Source) -> Target:
    return read_target(given, _first_opset)
