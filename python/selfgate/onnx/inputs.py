"""A model's inputs, and how an array fits one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from selfgate.npy import Array
from selfgate.onnx.files import Model
from selfgate.onnx.images import layout_of
from selfgate.onnx.protos import shape_of

Shapes = Mapping[str, Sequence[int]]


def _fits(declared: Sequence[int | None] | None, shape: Sequence[int]) -> bool:
    return declared is None or (
        len(shape) == len(declared)
        and all(own in (None, given) for own, given in zip(declared, shape, strict=True))
    )


def _is_mask(array: Array) -> bool:
    """As is added to attention's scores, the one honest use of infinity in data."""
    return bool(((array == 0) | (array == -np.inf)).all())


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: list[int | None] | None
    is_sequence: bool = False  # Then the dtype and shape are those of its elements.

    def fits(self, shape: Sequence[int]) -> bool:
        return _fits(self.shape, shape)

    def __str__(self) -> str:
        extents = ", ".join(str(extent or "?") for extent in self.shape or [])
        return f"input '{self.name}' of shape [{extents}]"

    @property
    def has_batch_axis(self) -> bool:
        """A vector and a lone image have none."""
        if self.shape is None:
            return True
        is_lone_image = len(self.shape) == 3 and self.shape[0] and layout_of(self.shape)
        return len(self.shape) > 1 and not is_lone_image

    def _stack(self, array: Array, singly: bool) -> Array | None:
        shape = self.shape
        if singly and shape:
            if self.fits(array.shape[1:]):
                array = array.reshape(-1, *array.shape[2:])
            shape = [1, *shape[1:]]
        if not array.size:
            return None
        if shape != [] and array.ndim:
            size = (shape and shape[0]) or 1
            if len(array) >= size and _fits(shape, (size, *array.shape[1:])):
                return array[: len(array) // size * size].reshape(-1, size, *array.shape[1:])
        stacks = (array[None], array[None, None], array)
        return next((each for each in stacks if each.ndim and _fits(shape, each.shape[1:])), None)

    def batches(self, array: Array, origin: object, singly: bool = False) -> Array:
        """Views of an array that holds one sample, a stack of samples, or a stack of batches.

        With `singly`, each has one sample even if the input has a fixed batch.
        """
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{origin} has dtype {array.dtype}; expected numbers")
        if (stack := self._stack(array, singly)) is not None:
            return stack
        raise ValueError(
            f"{origin} has shape {list(array.shape)}, which does not fit {self}"
            + self._other_layout(array)
        )

    def _other_layout(self, array: Array) -> str:
        if array.ndim >= 3 and len(self.shape or []) >= 3:
            for source, destination, theirs, ours in (
                (-1, -3, "last (NHWC)", "first (NCHW)"),
                (-3, -1, "first (NCHW)", "last (NHWC)"),
            ):
                moved = np.moveaxis(array, source, destination)
                if self._stack(moved, self.has_batch_axis) is not None:
                    return (
                        f"; it has its channels {theirs} and the model takes them {ours}, so save "
                        f"np.moveaxis(array, {source}, {destination})"
                    )
        return ""

    def convert(self, array: Array, origin: object) -> Array:
        with np.errstate(all="ignore"):
            converted = np.array(array, self.dtype, order="C")
        if self.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError(
                f"{origin} has values that input '{self.name}' cannot hold as {self.dtype}"
            )
        if not np.isfinite(converted).all() and not _is_mask(array):
            raise ValueError(f"{origin} holds NaN or infinity as {self.dtype}")
        return converted


def inputs_of(model: Model, shapes: Shapes | None = None) -> list[Input]:
    """The shape named "" is that of the only input."""
    graph, shapes = model.proto.graph, dict(shapes or {})
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    fed = [each for each in graph.input if each.name not in weights]
    if "" in shapes:
        if len(fed) != 1 or len(shapes) > 1:
            raise ValueError(
                f"a shape needs its input's name, as in --shape x=1,3; the inputs are "
                f"{[each.name for each in fed]}"
            )
        shapes = {fed[0].name: shapes[""]}
    inputs = []
    for each in fed:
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
            if not own.fits(given) or min(given, default=1) < 1:
                raise ValueError(f"the shape {list(given)} does not fit {own}")
            own = Input(own.name, own.dtype, list(given), is_sequence)
        inputs.append(own)
    if shapes:
        raise ValueError(
            f"the model has no input '{min(shapes)}', only {[each.name for each in inputs]}"
        )
    return inputs
