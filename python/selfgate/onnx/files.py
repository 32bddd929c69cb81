"""Reads and writes ONNX files. External weights stay on disk until they are needed."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper
from onnx.external_data_helper import set_external_data, uses_external_data

from selfgate.npy import Array
from selfgate.onnx.folders import files_in
from selfgate.onnx.protos import all_tensors, function_graphs, opset_of, sort_nodes, subgraphs_of
from selfgate.saving import (
    check_writable,
    is_stream,
    put_in_place,
    staging,
    take_permissions,
    writing,
)

Source = str | os.PathLike[str]
OLDEST_OPSET = 9
# Smaller tensors are kept inside the model, where shape inference can read them.
SMALL_BYTES = 1024
PAGE_BYTES = 4096
CHUNK_BYTES = 1 << 24
# Protobuf reads 100 levels of messages. A subgraph takes three, and a value's type up to seven.
DEEPEST_SUBGRAPH = 30
# The Hugging Face cache keeps every file in a folder of this name, and links to it.
CACHE_FOLDER = "blobs"
# What an earlier run may have left among the data, and is never read as data.
OUTPUT_SUFFIXES = (".onnx", ".data", ".html")
OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to fetch the model",
    b"PK\x03\x04": "a zip archive, as a PyTorch .pt file is; export it to ONNX first",
    b"\x80": "a pickle, as an old PyTorch file is; export it to ONNX first",
}


def _data_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + ".data")


def _external_tensors(proto: ModelProto) -> list[TensorProto]:
    return [each for each in all_tensors(proto) if uses_external_data(each)]


def _entry(tensor: TensorProto, key: str) -> str | None:
    return next((entry.value for entry in tensor.external_data if entry.key == key), None)


def _relocate(tensor: TensorProto, location: str) -> None:
    for entry in tensor.external_data:
        if entry.key == "location":
            entry.value = location


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    path: Path
    # The real files that its external data was loaded from, with no link on the way.
    sources: frozenset[Path] = frozenset()

    @cached_property
    def data_folder(self) -> Path:
        """What the tensors' locations start from."""
        folders = [file.parent for file in self.sources]
        return Path(os.path.commonpath(folders)) if folders else self.path.parent

    def copy(self) -> "Model":
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return replace(self, proto=proto)

    def data_files(self) -> set[Path]:
        return {self._locate(each)[0] for each in _external_tensors(self.proto)}

    def array(self, tensor: TensorProto) -> Array:
        if uses_external_data(tensor):
            content = b"".join(self._chunks(tensor))
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
        return numpy_helper.to_array(tensor)

    def _locate(self, tensor: TensorProto) -> tuple[Path, int, int]:
        file = self.data_folder / (_entry(tensor, "location") or "")
        size = file.stat().st_size
        try:
            offset = int(_entry(tensor, "offset") or 0)
            length = int(_entry(tensor, "length") or size - offset)
        except ValueError:
            raise ValueError(
                f"{self.path} gives no whole offset and length for the data of '{tensor.name}'"
            ) from None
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

    def inline_if_small(self, tensor: TensorProto) -> None:
        if self._locate(tensor)[2] < SMALL_BYTES:
            tensor.raw_data = b"".join(self._chunks(tensor))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def write(self, path: Path, external: bool) -> "Model":
        """With `external`, this model's tensors then refer to the new data file."""
        if external:
            data_path = _data_path(path)
            with writing(data_path), data_path.open("wb") as data:
                for tensor in all_tensors(self.proto):
                    chunks = self._chunks(tensor) if uses_external_data(tensor) else None
                    if chunks is None and len(tensor.raw_data) < SMALL_BYTES:
                        continue
                    offset = data.seek(-data.tell() % PAGE_BYTES, os.SEEK_CUR)
                    data.writelines(chunks or [tensor.raw_data])
                    tensor.raw_data = b""
                    set_external_data(tensor, data_path.name, offset, data.tell() - offset)
                    tensor.ClearField("raw_data")
        with writing(path):
            path.write_bytes(self.proto.SerializeToString())
        return Model(self.proto, path)


def _find_data(path: Path, location: str) -> Path:
    """A model from a stranger must not get the user's other files copied into the output."""
    if Path(location).is_absolute() or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise ValueError(f"the external data '{location}' lies outside the model's folder")
    folders = (path.parent.resolve(), path.resolve().parent)
    file = next((each / location for each in folders if (each / location).is_file()), None)
    if file is None:
        raise ValueError(f"the model's external data {path.parent / location} is missing")
    real = file.resolve()
    if real.parent.name != CACHE_FOLDER and not any(map(real.is_relative_to, folders)):
        raise ValueError(
            f"the external data '{location}' is a link to {real}, outside the model's folder; "
            "put the model and its data in one folder"
        )
    return real


def _with_data(proto: ModelProto, path: Path) -> Model:
    """ONNX Runtime follows no link out of a folder, so it is given the real files."""
    located = [(each, _entry(each, "location") or "") for each in _external_tensors(proto)]
    _require_text(path, [location for _, location in located])
    files = {
        location: _find_data(path, location)
        for location in dict.fromkeys(each for _, each in located)
    }
    model = Model(proto, path, frozenset(files.values()))
    for tensor, location in located:
        _relocate(tensor, str(files[location].relative_to(model.data_folder)))
        model.inline_if_small(tensor)
    return model


def _require_text(path: Path, names: Iterable[str | bytes]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise ValueError(f"{path} has the name {name!r}, which is not UTF-8 as ONNX requires")


def _check_names(path: Path, proto: ModelProto, graphs: Sequence[GraphProto]) -> None:
    for graph in graphs:
        values = (*graph.input, *graph.output, *graph.initializer)
        _require_text(path, (each.name for each in values))
    for owner in (*graphs, *proto.functions):
        for node in owner.node:
            name: str | bytes = node.name
            if isinstance(name, bytes):  # Nothing refers to it, so it can be respelled.
                node.name = name.decode(errors="backslashreplace")
            _require_text(path, (node.op_type, node.domain, *node.input, *node.output))


def load(source: Source) -> Model:
    path = Path(source)
    with path.open("rb") as file:
        start = file.read(32)
    for magic, kind in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ValueError(f"{path} is not an ONNX model: it is {kind}")
    too_deep = f"{path} has subgraphs nested over {DEEPEST_SUBGRAPH} deep, too deep for protobuf"
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ValueError(too_deep) from None
        raise ValueError(f"{path} is truncated, or is not an ONNX model") from None
    graphs: list[GraphProto] = []
    level = [proto.graph, *function_graphs(proto)]
    for _ in range(DEEPEST_SUBGRAPH + 1):
        graphs += level
        level = [inner for graph in level for node in graph.node for inner in subgraphs_of(node)]
    if level:
        raise ValueError(too_deep)
    if not proto.graph.output or not proto.opset_import:
        raise ValueError(f"{path} is empty or truncated, or is not an ONNX model")
    if 0 < opset_of(proto) < OLDEST_OPSET:
        raise ValueError(
            f"{path} has opset {opset_of(proto)}; selfgate reads {OLDEST_OPSET} and later"
        )
    _check_names(path, proto, graphs)
    for graph in reversed(graphs):
        sort_nodes(graph)
    return _with_data(proto, path)


class Output:
    """Candidates are written and tried beside the output. Only `commit` touches the output."""

    def __init__(self, path: Path, folder: Path, external: bool) -> None:
        self._path, self._staged, self._external = path, folder / path.name, external

    def stage(self, model: Model) -> Model:
        """Uses the model up: its weights are not copied, and may move to disk."""
        with writing(self._path):
            return model.write(self._staged, self._external)

    def commit(self) -> None:
        """Puts the latest candidate in place. The output is a whole model after every step."""
        if not self._external:
            put_in_place(self._staged, self._path)
            return
        data = _data_path(self._path)
        moves = [(_data_path(self._staged), data), (self._staged, self._path)]
        spare = data.with_suffix(f".{secrets.token_hex(4)}.data")
        if self._path.exists():
            with writing(self._path):
                moves = self._stand_in(spare) + moves
        try:
            self._move(moves, spare)
        except (KeyboardInterrupt, SystemExit):
            self._move(moves, spare)  # An interrupted command leaves no spare behind.
            raise

    def _stand_in(self, spare: Path) -> list[tuple[Path, Path]]:
        """The new model on a spare copy of its data, to be the output while `.data` is replaced."""
        proto = onnx.load(self._staged, format="protobuf", load_external_data=False)
        for tensor in _external_tensors(proto):
            _relocate(tensor, spare.name)
        data = self._staged.with_name(spare.name)
        shutil.copyfile(_data_path(self._staged), data)
        take_permissions(data, _data_path(self._path))
        model = Model(proto, self._path).write(data.with_suffix(".onnx"), external=False)
        return [(data, spare), (model.path, self._path)]

    @staticmethod
    def _move(moves: Iterable[tuple[Path, Path]], spare: Path) -> None:
        for staged, path in moves:
            if staged.exists():
                put_in_place(staged, path)
        spare.unlink(missing_ok=True)


def _files_of(source: object) -> list[Path]:
    if not isinstance(source, str | os.PathLike) or not Path(source).exists():
        return []
    if not Path(source).is_dir():
        return [Path(source)]
    files = (file for file, why_skipped in files_in(Path(source)) if not why_skipped)
    return [file for file in files if file.suffix not in OUTPUT_SUFFIXES]


def check_output(original: Model, path: Path, data: object = None, *others: object) -> None:
    """Of `data` and the other inputs, those count that name a file or a folder."""
    check_writable(path)
    for written in (path, _data_path(path)) if original.sources else (path,):
        if written.is_file():
            given = [file for source in (data, *others) for file in _files_of(source)]
            if any(map(written.samefile, (original.path, *original.sources, *given))):
                raise ValueError(
                    f"writing {written} would overwrite the input; choose another output"
                )


@contextmanager
def output_for(original: Model, target: Source, data: object, *others: object) -> Iterator[Output]:
    path, external = Path(target), bool(original.data_files())
    check_output(original, path, data, *others)
    for written in (path, _data_path(path)) if external else ():
        check_writable(written)
        if written.is_symlink() or is_stream(written):
            raise ValueError(
                f"cannot write {written}: it is a link, a device or a pipe, and a model with "
                "external data needs two plain files side by side"
            )
    with staging(path) as folder:
        yield Output(path, folder, external)
