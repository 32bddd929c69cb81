"""Reads and writes ONNX files. External weights stay on disk until they are needed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.external_data_helper import set_external_data, uses_external_data

from selfgate.npy import Array
from selfgate.onnx.protos import all_graphs, all_tensors, opset_of, sort_nodes
from selfgate.saving import check_writable

Source = str | os.PathLike[str]
OLDEST_OPSET = 9
# Smaller tensors are kept inside the model, where shape inference can read them.
SMALL_BYTES = 1024
PAGE_BYTES = 4096
CHUNK_BYTES = 1 << 24
OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to fetch the model",
    b"PK\x03\x04": "a zip archive, as a PyTorch .pt file is; export it to ONNX first",
    b"\x80": "a pickle, as an old PyTorch file is; export it to ONNX first",
}


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    path: Path  # External data lies beside it.

    def copy(self) -> "Model":
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return replace(self, proto=proto)

    def data_files(self) -> set[Path]:
        return {
            self._locate(each)[0] for each in all_tensors(self.proto) if uses_external_data(each)
        }

    def array(self, tensor: TensorProto) -> Array:
        if uses_external_data(tensor):
            content = b"".join(self._chunks(tensor))
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
        return numpy_helper.to_array(tensor)

    def _locate(self, tensor: TensorProto) -> tuple[Path, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        file = self.path.parent / location
        # The Hugging Face cache links both the model and its data into one other folder.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if Path(location).is_absolute() or not any(map(file.resolve().is_relative_to, folders)):
            raise ValueError(f"the external data '{location}' lies outside the model's folder")
        if not file.is_file():
            raise ValueError(f"the model's external data {file} is missing")
        size, offset = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise ValueError(
                f"the external data {file} is truncated: '{tensor.name}' lies past its end"
            )
        return file, offset, length

    def _chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        path, offset, length = self._locate(tensor)
        with path.open("rb") as file:
            file.seek(offset)
            for done in range(0, length, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, length - done))

    def inline_small_tensors(self) -> None:
        for tensor in all_tensors(self.proto):
            if uses_external_data(tensor) and self._locate(tensor)[2] < SMALL_BYTES:
                tensor.raw_data = b"".join(self._chunks(tensor))
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")

    def write(self, path: Path, external: bool) -> "Model":
        """With `external`, this model's tensors then refer to the new data file."""
        if external:
            data_path = path.with_name(path.name + ".data")
            with data_path.open("wb") as data:
                for tensor in all_tensors(self.proto):
                    chunks = self._chunks(tensor) if uses_external_data(tensor) else None
                    if chunks is None and len(tensor.raw_data) < SMALL_BYTES:
                        continue
                    offset = data.seek(-data.tell() % PAGE_BYTES, os.SEEK_CUR)
                    data.writelines(chunks or [tensor.raw_data])
                    tensor.raw_data = b""
                    set_external_data(tensor, data_path.name, offset, data.tell() - offset)
                    tensor.ClearField("raw_data")
        path.write_bytes(self.proto.SerializeToString())
        return Model(self.proto, path)


def load(source: Source) -> Model:
    path = Path(source)
    with path.open("rb") as file:
        start = file.read(32)
    for magic, kind in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ValueError(f"{path} is not an ONNX model: it is {kind}")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError(f"{path} is truncated, or is not an ONNX model") from None
    if not proto.graph.output or not proto.opset_import:
        raise ValueError(f"{path} is empty or truncated, or is not an ONNX model")
    if 0 < opset_of(proto) < OLDEST_OPSET:
        raise ValueError(
            f"{path} has opset {opset_of(proto)}; selfgate reads {OLDEST_OPSET} and later"
        )
    for graph in all_graphs(proto.graph):
        sort_nodes(graph)
    model = Model(proto, path)
    model.inline_small_tensors()
    return model


class Output:
    """Candidates are written and tried beside the output. Only `commit` touches the output."""

    def __init__(self, original: Model, path: Path, folder: Path) -> None:
        self._path = path
        self._folder = folder
        self._external = bool(original.data_files())

    def stage(self, model: Model) -> Model:
        """Uses the model up: its weights are not copied, and may move to disk."""
        return model.write(self._folder / self._path.name, self._external)

    def commit(self) -> None:
        """Moves the latest candidate into place, its data first."""
        try:
            self._move()
        except (KeyboardInterrupt, SystemExit):
            self._move()  # New data must not stay beside an old model.
            raise

    def _move(self) -> None:
        for file in sorted(self._folder.iterdir(), reverse=True):
            file.replace(self._path.with_name(file.name))


def check_output(original: Model, path: Path, data: object = None) -> None:
    inputs = {original.path, *original.data_files()}
    if isinstance(data, str | os.PathLike) and Path(data).exists():
        inputs.add(Path(data))
    for written in (path, path.with_name(path.name + ".data")):
        if written.exists() and any(map(written.samefile, inputs)):
            raise ValueError(f"writing {written} would overwrite the input; choose another output")
    check_writable(path)


@contextmanager
def output_for(original: Model, target: Source, data: object) -> Iterator[Output]:
    path = Path(target)
    check_output(original, path, data)
    with tempfile.TemporaryDirectory(prefix=".selfgate-", dir=path.parent) as folder:
        yield Output(original, path, Path(folder))
