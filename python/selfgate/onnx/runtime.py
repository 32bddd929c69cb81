"""Runs models on ONNX Runtime's CPU provider."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnx import ValueInfoProto

from selfgate.onnx.data import Feed
from selfgate.onnx.files import Model
from selfgate.timing import best_times

FATAL_ONLY = 4
ALL_THREADS = 0
# By node name, its share of the run time and the shape of its output.
Profile = dict[str, tuple[float, list[int | None] | None]]


class CannotRun(ValueError):
    """The runtime refuses the model, or this input."""


def silence_logs() -> None:
    """In the whole process. The quantizer's own sessions print a model's names unescaped."""
    ort.set_default_logger_severity(FATAL_ONLY)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions share no narrower base.
        raise CannotRun(f"ONNX Runtime cannot {action}: {error}") from None


class Session:
    """With `exposing`, those inner tensors are outputs too."""

    def __init__(
        self,
        model: Model,
        exposing: Iterable[str] = (),
        threads: int = 1,
        profile: Path | None = None,
    ) -> None:
        self.model = model
        options = ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(model.data_folder)
        )
        outputs = model.proto.graph.output
        own = [each.name for each in outputs]
        outputs.extend(
            ValueInfoProto(name=name) for name in dict.fromkeys(exposing) if name not in own
        )
        self.names = [each.name for each in outputs]
        content = model.proto.SerializeToString()
        del outputs[len(own) :]
        with _explained(f"load {model.path.name}"):
            self._session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, feed: Feed) -> dict[str, Any]:
        with _explained(f"run {self.model.path.name}"):
            return dict(zip(self.names, self._session.run(None, feed), strict=True))

    def end_profiling(self) -> Any:
        return json.loads(Path(self._session.end_profiling()).read_bytes())


def milliseconds(sessions: Mapping[str, Session], feed: Feed) -> dict[str, float]:
    times = best_times(
        {name: partial(session, feed) for name, session in sessions.items()}, rounds=15
    )
    return {name: seconds * 1e3 for name, seconds in times.items()}


def profile(model: Model, feed: Feed) -> Profile:
    """With ONNX Runtime's own fusions off, as fused time cannot be told apart."""
    runs = 3
    with tempfile.TemporaryDirectory() as folder:
        session = Session(model, profile=Path(folder, "profile"))
        for _ in range(runs):
            session(feed)
        events = session.end_profiling()
    warm = next(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    found: Profile = {}
    for event in events:
        if (
            event["name"].endswith("_kernel_time")
            and event["ts"] >= warm
            and event["args"]["op_name"] not in ("If", "Loop", "Scan")
        ):
            name = event["name"].removesuffix("_kernel_time")
            shapes = [
                shape
                for each in event["args"].get("output_type_shape", [])
                for shape in each.values()
            ]
            found[name] = (
                found.get(name, (0, None))[0] + event["dur"],
                shapes[0] if shapes else None,
            )
    total = sum(time for time, _ in found.values()) or 1
    return {name: (time / total, shape) for name, (time, shape) in found.items()}
