"""ONNX Runtime's quantizer, given better ranges and a choice of nodes."""

import logging
import platform
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnxruntime.quantization import QuantType, quantize_static

from selfgate import Activation
from selfgate._core.adapters import Statistics, best_range, image_of
from selfgate.onnx.data import Feed
from selfgate.onnx.editor import Editor, Names
from selfgate.onnx.files import Model
from selfgate.onnx.protos import replace_all, sort_nodes
from selfgate.onnx.runtime import ALL_THREADS, CannotRun, Session, silence_logs
from selfgate.onnx.target import Target
from selfgate.onnx.translate import Scope
from selfgate.terminal import progress

INTEGER_OPS = {
    "Add", "Mul", "Relu", "Clip", "Sigmoid", "LeakyRelu", "Concat", "Resize", "MaxPool", "Reshape",
    "AveragePool", "GlobalAveragePool", "Flatten", "Transpose", "Squeeze", "Unsqueeze",
}  # fmt: skip


class _Reader:
    """What the quantizer calls a CalibrationDataReader."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _sums_saturate() -> bool:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits, so weights must keep to 7."""
    return platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text()


def run_quantizer(model: Model, feeds: Iterable[Feed], **options: Any) -> Model:
    silence_logs()
    logging.disable(logging.WARNING)  # It advises a preprocessing step on every call.
    try:
        with tempfile.TemporaryDirectory() as folder:
            source = model.copy().write(Path(folder, "float.onnx"), bool(model.data_files()))
            quantize_static(source.path, Path(folder, "int8.onnx"), _Reader(feeds), **options)
            proto = onnx.load(Path(folder, "int8.onnx"))
            sort_nodes(proto.graph)  # It overlooks what subgraphs read.
            return replace(model, proto=proto)
    except Exception as error:  # Its exceptions share no narrower base.
        raise CannotRun(f"ONNX Runtime's quantizer failed: {error}") from None
    finally:
        logging.disable(logging.NOTSET)


class Quantizer:
    def __init__(self, model: Model, target: Target, feeds: Sequence[Feed]) -> None:
        self._model, self._target, self._first = model, target, feeds[0]
        self._scope = scope = Scope(model, model.proto.graph)
        self._symmetric = bool(target.int8.get("symmetric"))
        split = [Activation(name) for name in target.int8.get("split", ())]
        # By the name of each layer, the nodes that run in integers with it.
        self.runs: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        for number, layer in enumerate(
            scope.graph.plan_integer_runs(scope.sites, INTEGER_OPS, split)
        ):
            if (
                layer >= 0
                and number in scope.index_of
                and scope.dtype(scope.name_of[number]) == TensorProto.FLOAT
            ):
                self.runs[scope.node(layer).name].append(scope.node(number))
        if not self.runs:
            raise ValueError(
                "the model has no f32 Conv, Gemm or MatMul with constant weights to quantize, "
                "outside If and Loop"
            )
        self._seven_bits = target.name == "onnxruntime" and _sums_saturate()
        self._input_means: defaultdict[int, Any] = defaultdict(float)
        self._ranges = self._calibrate(feeds)

    def _calibrate(self, feeds: Sequence[Feed]) -> dict[str, tuple[float, float]]:
        scope = self._scope
        names = {
            name
            for run in self.runs.values()
            for node in run
            for name in (*node.input, *node.output)
        }
        histograms = {
            name: Statistics(histogram=True)
            for name in names
            if name and name not in scope.tensors and scope.dtype(name) == TensorProto.FLOAT
        }
        session = Session(self._model, histograms.keys() - self._first.keys(), ALL_THREADS)
        for feed in progress(feeds, "Calibrating"):
            values = feed | session(feed)
            for number, layer in scope.layers.items():
                if (x := values.get(layer.node.input[0])) is not None and layer.can_refit:
                    others = tuple(axis for axis in range(x.ndim) if axis != x.ndim + layer.axis)
                    self._input_means[number] += x.mean(others) / len(feeds)
            for name, histogram in histograms.items():
                histogram.add(values[name])
        if broken := [name for name, histogram in histograms.items() if histogram.total.non_finite]:
            raise ValueError(f"the model gives NaN or infinity at '{min(broken)}' on this data")
        ranges = {
            name: best_range(histogram, None, self._symmetric)
            for name, histogram in histograms.items()
        }
        for site in scope.sites:
            x, y = scope.name_of[site.input], scope.name_of[site.output]
            if x in ranges and scope.graph.has_input_to_itself(site):
                ranges[x] = best_range(histograms[x], site.activation, self._symmetric)
                if y in ranges and not site.multipliers:
                    ranges[y] = image_of(site.activation, *ranges[x])
        return ranges

    def _with_corrected_biases(self, layers: Collection[str]) -> Model:
        """Rounding the weights shifts each output's mean, and the bias can take that back."""
        model = self._model.copy()
        editor = Editor(Scope(model, model.proto.graph), Names(model))
        for number, mean in self._input_means.items():
            layer = editor.scope.layers[number]
            if layer.node.name in layers and layer.can_have_bias:
                weights = editor.weights(layer)
                weights.offset_rounding(
                    64 if self._seven_bits and not layer.is_depthwise else 127, mean
                )
                bias = editor.constant(weights.bias.ravel() / layer.attributes.get("beta", 1))
                replace_all(layer.node.input, [*layer.node.input[:2], bias])
        editor.commit()
        return model

    def __call__(self, layers: Collection[str]) -> Model:
        nodes = [node for layer in layers for node in self.runs[layer]]
        overrides: dict[str, Any] = {
            name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
            for name, (low, high) in self._ranges.items()
        }
        for layer in self._scope.layers.values():
            if layer.is_depthwise:  # Depthwise sums do not saturate.
                overrides[layer.node.input[1]] = [
                    {
                        "axis": 0,
                        "quant_type": QuantType.QInt8,
                        "symmetric": True,
                        "reduce_range": False,
                    }
                ]
        return run_quantizer(
            self._with_corrected_biases(layers),
            [self._first],
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=self._seven_bits,
            activation_type=QuantType.QInt8
            if self._target.int8.get("signed")
            else QuantType.QUInt8,
            extra_options={
                "TensorQuantOverrides": overrides,
                "ActivationSymmetric": self._symmetric,
                "QuantizeBias": not self._symmetric,
            },
        )
