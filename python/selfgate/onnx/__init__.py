"""The model commands, as functions on ONNX files. Each returns what its `--json` prints."""

from selfgate.extras import keep_onnxruntime_offline, require

require("onnx", "onnx", "onnxruntime", "PIL")
keep_onnxruntime_offline()

from selfgate.onnx.data import Images  # noqa: E402
from selfgate.onnx.diagnosing import doctor  # noqa: E402
from selfgate.onnx.difference import diff  # noqa: E402
from selfgate.onnx.inspection import inspect  # noqa: E402
from selfgate.onnx.optimization import optimize  # noqa: E402
from selfgate.onnx.quantization import quantize  # noqa: E402
from selfgate.onnx.swapping import swap  # noqa: E402

__all__ = ["Images", "diff", "doctor", "inspect", "optimize", "quantize", "swap"]
