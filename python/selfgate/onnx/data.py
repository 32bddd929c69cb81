"""A model's input data, from files or from arrays. It is read batch by batch."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selfgate.npy import SUFFIXES, Array, is_numpy_file, load_arrays
from selfgate.onnx.folders import files_in
from selfgate.onnx.images import Images, Layout, layout_of, why_unreadable
from selfgate.onnx.inputs import Input, Shapes, inputs_of
from selfgate.spool import Spool
from selfgate.terminal import progress

__all__ = ["Feed", "Images", "Input", "Samples", "Shapes", "inputs_of"]

Feed = dict[str, Array]
# Gives, for each input, a stack of its parts.
Opener = Callable[[], list[Array]]


class Part(NamedTuple):
    """A batch, or one sample of a fixed batch."""

    read: Callable[[], list[Array]]  # One array for each input.
    shapes: tuple[tuple[int, ...], ...]
    samples: int
    origin: str


class Reader:
    """Checks arrays and files against the inputs, and splits them into parts to read later."""

    def __init__(self, inputs: Sequence[Input], images: Images) -> None:
        self._inputs, self._images = inputs, images
        self._names = [each.name for each in inputs]
        sizes = {each.shape[0] if each.shape and each.has_batch_axis else 1 for each in inputs}
        self.parts_per_batch = (sizes.pop() or 1) if len(sizes) == 1 else 1
        self.parts: list[Part] = []
        self.skipped: list[dict[str, str]] = []
        # A folder may have more files than can be open at once.
        self._opened = lru_cache(maxsize=2)(lambda opener: opener())

    def add(self, data: Any) -> None:
        if isinstance(data, np.ndarray | Mapping):
            return self._add_in_memory(data, "the data")
        path = Path(data)
        if path.is_dir():
            return self._add_folder(path)
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is a pipe or a device, and data is read more than once")
        if is_numpy_file(path):
            return self._add_in_memory(load_arrays(path, self._names), str(path))
        if why := why_unreadable(path):
            raise ValueError(f"cannot use {path}: {why}")
        return self._add_image(path)

    def _add_folder(self, folder: Path) -> None:
        for file, why in progress(list(files_in(folder)), "Checking the data"):
            if not why and file.suffix.lower() in SUFFIXES:
                self._add_stored(file)
            elif why := why or why_unreadable(file):
                self.skipped.append({"path": str(file), "why": why})
            else:
                self._add_image(file)
        if not self.parts:
            # The longest reason is that of an image, if there is one.
            telling = max(self.skipped, key=lambda each: len(each["why"]), default=None)
            raise ValueError(
                f"{folder} holds no .npy, .npz or image files that can be read"
                + (
                    f"; {len(self.skipped)} skipped, such as {telling['path']}: {telling['why']}"
                    if telling
                    else ""
                )
            )

    def _only_input(self) -> Input:
        if len(self._inputs) != 1:
            raise ValueError(
                "images, --mean, --scale and --size suit only a model with one input, "
                f"not {len(self._inputs)}"
            )
        return self._inputs[0]

    @cached_property
    def _image_layout(self) -> Layout:
        layout = layout_of(self._only_input().shape)
        if layout is None:
            raise ValueError(
                f"images cannot feed {self._only_input()}, which has no axis of 1 or 3 channels "
                "beside a height and a width; give arrays, or --shape"
            )
        self._images.check(layout.channels or self._images.extents()[0] or 3)
        return self._images.fitted(layout)

    def _add_image(self, file: Path) -> None:
        layout, only = self._image_layout, self._only_input()

        def read() -> list[Array]:
            values = self._images.read(file, layout)
            return [only.convert(values if len(only.shape or []) == 3 else values[None], file)]

        self.parts.append(Part(read, (), 1, str(file)))

    def _by_input(self, arrays: Any, origin: str) -> list[Array]:
        if isinstance(arrays, np.ndarray):
            arrays = {"": arrays}
        if len(self._names) == 1 and self._names[0] not in arrays:
            given = [np.asarray(each) for each in arrays.values()]
            numbers = [each for each in given if each.dtype.kind in "biuf"] or given
            if len(numbers) == 1:
                return numbers
        if missing := [name for name in self._names if name not in arrays]:
            raise ValueError(
                f"{origin} lacks input '{missing[0]}'; give a .npz with the keys {self._names}"
            )
        return [np.asarray(arrays[name]) for name in self._names]

    def _stacks(self, arrays: Sequence[Array], origin: str) -> list[Array]:
        stacks = [
            each.batches(array, origin, singly=self.parts_per_batch > 1)
            for each, array in zip(self._inputs, arrays, strict=True)
        ]
        if len({len(stack) for stack in stacks}) > 1:
            raise ValueError(
                f"{origin} has {[len(stack) for stack in stacks]} samples for the inputs "
                f"{self._names}"
            )
        return stacks

    def _add_in_memory(self, data: Any, origin: str) -> None:
        arrays = self._by_input(data, origin)
        stacks = self._stacks(arrays, origin)
        self._add_arrays(arrays, stacks, lambda: stacks, origin)

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _add_stored(self, file: Path) -> None:
        """A folder may hold more than memory does, and an archive can only be read whole."""
        origin, stored = str(file), load_arrays(file, self._names)
        arrays = self._by_input(stored, origin)
        stacks = self._stacks(arrays, origin)
        if isinstance(stored, np.ndarray) or not stacks or len(stacks[0]) == 1:
            self._add_arrays(arrays, stacks, partial(self._reopen, file), origin)
        else:
            kept = [self._spool.keep(stack) for stack in stacks]
            self._add_arrays(arrays, stacks, lambda: [each() for each in kept], origin)

    def _reopen(self, file: Path) -> list[Array]:
        return self._stacks(self._by_input(load_arrays(file, self._names), str(file)), str(file))

    def _preprocessing(self, stacks: Sequence[Array], origin: str) -> Callable[[Array], Array]:
        images = self._images
        if images.channel_order != "rgb":
            raise ValueError(
                f"--channel-order cannot be applied to {origin}, as an array does not say what "
                "order it is in; save it in the model's order"
            )
        if not images.changes_values() and images.size is None:
            return lambda values: values
        only, (stack,) = self._only_input(), stacks
        layout = layout_of(stack.shape[1:])
        if images.size is not None and not (layout and images.agrees_with(layout)):
            raise ValueError(f"--size cannot be applied to {origin}, as arrays are not resized")
        if not images.changes_values():
            return lambda values: values
        if stack.dtype != np.uint8:
            raise ValueError(
                f"--mean and --scale are for 8-bit pixels, and {origin} holds {stack.dtype}; "
                f"save it as uint8, or as input '{only.name}' takes it and leave them out"
            )
        images.check(layout and layout.channels)
        return partial(images.normalised, channels_last=not layout or layout.channels_last)

    def _add_arrays(
        self, arrays: Sequence[Array], stacks: Sequence[Array], opener: Opener, origin: str
    ) -> None:
        preprocessed = self._preprocessing(stacks, origin)

        def read(index: int) -> list[Array]:
            pairs = zip(self._inputs, self._opened(opener), strict=True)
            return [each.convert(preprocessed(stack[index]), origin) for each, stack in pairs]

        sizes: list[int] = []
        for each, array, stack in zip(self._inputs, arrays, stacks, strict=True):
            sizes += stack.shape[1:2] if each.has_batch_axis else []
            if stack.size < array.size:
                self.skipped.append(
                    {
                        "what": f"the last {len(array) % stack.shape[1]} rows of {origin}",
                        "why": f"they do not fill {each}",
                    }
                )
        shapes = tuple(stack.shape[1:] for stack in stacks)
        self.parts += [
            Part(partial(read, index), shapes, sizes[0] if sizes else 1, origin)
            for index in range(len(stacks[0]) if stacks else 1)
        ]


class Samples(Sequence[Feed]):
    """The batches in a .npy, a .npz, a folder of those or of images, an array or a dict."""

    def __init__(self, inputs: Sequence[Input], data: Any, images: Images | None = None) -> None:
        reader = Reader(inputs, images or Images())
        reader.add(data)
        self._inputs, self._skipped = inputs, reader.skipped
        self._batches: list[list[Part]] = []
        size = reader.parts_per_batch
        waiting: defaultdict[object, list[Part]] = defaultdict(list)  # Only like shapes stack.
        for part in reader.parts:
            waiting[part.shapes].append(part)
            if len(waiting[part.shapes]) == size:
                self._batches.append(waiting.pop(part.shapes))
        if not self._batches:
            raise ValueError(
                f"{inputs[0]} takes {size} samples of one shape at a time, and the data has only "
                f"{max(map(len, waiting.values()))}"
            )
        self._skipped += [
            {"what": f"a sample of {part.origin}", "why": f"it is left over by batches of {size}"}
            for parts in waiting.values()
            for part in parts
        ]
        self._count = sum(part.samples for batch in self._batches for part in batch)

    def facts(self) -> dict[str, Any]:
        """How many samples the data gave, and what was left out. A subset tells of the whole."""
        return {"samples": self._count, "skipped": list(self._skipped)}

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.subset(range(len(self))[index])
        columns = zip(*(part.read() for part in self._batches[index]), strict=True)
        arrays = (parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in columns)
        return {
            each.name: [array] if each.is_sequence else array
            for each, array in zip(self._inputs, arrays, strict=True)
        }

    def subset(self, indices: Iterable[int]) -> "Samples":
        some = copy.copy(self)
        some._batches = [self._batches[index] for index in indices]
        return some

    def __iter__(self) -> Iterator[Feed]:
        return (self[index] for index in range(len(self)))
