"""A model's input data: from files or from arrays. It is read batch by batch."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from selfgate.npy import Array, load_arrays
from selfgate.onnx.files import Model
from selfgate.onnx.images import SUFFIXES, Images
from selfgate.onnx.protos import shape_of

__all__ = ["Feed", "Images", "Samples", "Shapes", "inputs_of"]

Feed = dict[str, Array]
Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: list[int | None] | None
    is_sequence: bool = False  # Then the dtype and shape are those of its elements.

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            own in (None, given) for own, given in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        extents = ", ".join(str(extent or "?") for extent in self.shape or [])
        return f"input '{self.name}' of shape [{extents}]"

    def batches(self, array: Array, origin: object) -> Sequence[Array]:
        """Views of an array that holds one sample, a stack of samples, or a stack of batches."""
        if self.shape != [] and array.ndim:
            size = (self.shape and self.shape[0]) or 1
            if len(array) >= size and self.fits((size, *array.shape[1:])):
                return array[: len(array) // size * size].reshape(-1, size, *array.shape[1:])  # type: ignore[return-value]
        for stack in (array[None], array[None, None], array):
            if stack.ndim and len(stack) and self.fits(stack.shape[1:]):
                return stack  # type: ignore[return-value]
        raise ValueError(f"{origin} has shape {list(array.shape)}, which does not fit {self}")

    def convert(self, array: Array, origin: object) -> Array:
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{origin} has dtype {array.dtype}; expected numbers")
        with np.errstate(all="ignore"):
            converted = np.array(array, self.dtype, order="C")
        if self.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError(
                f"{origin} has values that input '{self.name}' cannot hold as {self.dtype}"
            )
        if not np.isfinite(converted).all():
            raise ValueError(f"{origin} holds NaN or infinity as {self.dtype}")
        return converted


def inputs_of(model: Model, shapes: Shapes | None = None) -> list[Input]:
    graph, shapes = model.proto.graph, dict(shapes or {})
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    inputs = []
    for each in graph.input:
        if each.name in weights:
            continue
        kind = each.type
        kind = kind.optional_type.elem_type if kind.HasField("optional_type") else kind
        is_sequence = kind.HasField("sequence_type")
        kind = kind.sequence_type.elem_type if is_sequence else kind
        if not kind.tensor_type.elem_type:
            raise ValueError(f"input '{each.name}' is not a tensor, so selfgate cannot feed it")
        own = Input(
            each.name,
            helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type),
            shape_of(ValueInfoProto(type=kind)),
            is_sequence,
        )
        if (given := shapes.pop(each.name, None)) is not None:
            if not own.fits(given):
                raise ValueError(f"the shape {list(given)} does not fit {own}")
            own = Input(own.name, own.dtype, list(given), is_sequence)
        inputs.append(own)
    if shapes:
        raise ValueError(
            f"the model has no input '{min(shapes)}', only {[each.name for each in inputs]}"
        )
    return inputs


class Samples(Sequence[Feed]):
    """The batches in a .npy, a .npz, a folder of those or of images, an array or a dict."""

    def __init__(self, inputs: Sequence[Input], data: Any, images: Images | None = None) -> None:
        self._inputs = inputs
        self._readers: list[Callable[[], Feed]] = []
        if isinstance(data, np.ndarray | Mapping):
            self._add(lambda: data, "the data")
            return
        path = Path(data)
        files = [path] if not path.is_dir() else sorted(path.rglob("[!.]*"))
        for file in files:
            if file.suffix.lower() in SUFFIXES:
                self._readers.append(partial(self._image, images or Images(), file))
            elif file.suffix.lower() in (".npy", ".npz") or file == path:
                self._add(partial(load_arrays, file), file, keep=len(files) == 1)
        if not self._readers:
            raise ValueError(f"{path} holds no .npy, .npz or image files")

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, index: Any) -> Any:
        return (
            self.subset(range(len(self))[index])
            if isinstance(index, slice)
            else self._readers[index]()
        )

    def subset(self, indices: Iterable[int]) -> "Samples":
        some = copy.copy(self)
        some._readers = [self._readers[index] for index in indices]
        return some

    def __iter__(self) -> Iterator[Feed]:
        return (read() for read in self._readers)

    def _image(self, images: Images, file: Path) -> Feed:
        if len(self._inputs) != 1:
            raise ValueError(
                f"images can feed only a model with one input, not {len(self._inputs)}"
            )
        (only,) = self._inputs
        pixels = images.read(file, only.shape)
        return {only.name: only.convert(only.batches(pixels, file)[0], file)}

    def _stacks(self, arrays: Any, origin: object) -> list[Sequence[Array]]:
        names = [each.name for each in self._inputs]
        if isinstance(arrays, np.ndarray):
            arrays = {"": arrays}
        if len(names) == len(arrays) == 1:
            arrays = dict(zip(names, arrays.values(), strict=True))
        if missing := [name for name in names if name not in arrays]:
            raise ValueError(
                f"{origin} lacks input '{missing[0]}'; give a .npz with the keys {names}"
            )
        stacks = [each.batches(np.asarray(arrays[each.name]), origin) for each in self._inputs]
        if len({len(stack) for stack in stacks}) > 1:
            raise ValueError(
                f"{origin} has {[len(stack) for stack in stacks]} samples for the inputs {names}"
            )
        return stacks

    def _add(self, load: Callable[[], Any], origin: object, keep: bool = True) -> None:
        """A folder's files are opened anew when read, as there may be more than memory holds."""
        stacks = self._stacks(load(), origin)
        kept = stacks if keep else None

        def read(index: int) -> Feed:
            pairs = zip(self._inputs, kept or self._stacks(load(), origin), strict=True)
            return {each.name: each.convert(stack[index], origin) for each, stack in pairs}

        self._readers += [partial(read, index) for index in range(len(stacks[0]) if stacks else 1)]
