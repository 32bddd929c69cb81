"""The input that a model is run on: the user's data, or else made-up values."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from onnx import TypeProto

from selfgate.npy import Array
from selfgate.onnx.data import Feed, Images, Input, Samples, Shapes, inputs_of
from selfgate.onnx.files import Model
from selfgate.onnx.purposes import table_sizes
from selfgate.onnx.runtime import CannotRun, Session

# Tried in turn for dynamic axes. Convolutional nets often need a multiple of 32.
EXTENTS = (224, 64, 256, 16, 1)
COLOURS = 3
MOST_MADE_UP = 1 << 30
NOISE_BATCHES = 4
COUNTS = (1, 2, 0, 3)  # For a single integer of unknown purpose, in each batch.


def _axis_names(kind: TypeProto) -> list[str]:
    for holder in ("sequence_type", "optional_type"):
        if kind.HasField(holder):
            return _axis_names(getattr(kind, holder).elem_type)
    return [dim.dim_param for dim in kind.tensor_type.shape.dim]


def _shapes(model: Model, inputs: Sequence[Input], extent: int, colours: int) -> dict[str, Any]:
    """Axes of one name get one size. A batch axis gets 1."""
    declared = {each.name: _axis_names(each.type) for each in model.proto.graph.input}
    axes = {
        each.name: [
            (name or (each.name, axis), size)
            for axis, (size, name) in enumerate(
                zip(
                    [None] if each.shape is None else each.shape,
                    declared[each.name] or [""] * len(each.shape or [None]),
                    strict=False,
                )
            )
        ]
        for each in inputs
    }
    sizes = {name: size for own in axes.values() for name, size in own if size}
    has_batch = any(len(own) > 1 and own[0][1] is None for own in axes.values())
    for own in sorted(axes.values(), key=len, reverse=True):
        for axis, (name, _) in enumerate(own):
            is_first = axis == 0 and (len(own) > 1 or (has_batch and not isinstance(name, str)))
            is_batch = is_first or (isinstance(name, str) and "batch" in name.lower())
            sizes.setdefault(name, 1 if is_batch else colours if axis == 1 < len(own) - 2 else 0)
    return {key: [size or sizes[name] or extent for name, size in own] for key, own in axes.items()}


def _noise(
    each: Input, shape: Sequence[int], rows: int, random: np.random.Generator, turn: int
) -> Array:
    if math.prod(shape) > MOST_MADE_UP:
        raise CannotRun(f"{each} would have over {MOST_MADE_UP} made-up elements")
    if each.dtype.kind not in "biu":
        return np.asarray(random.standard_normal(shape), each.dtype)
    if each.dtype.kind == "b":
        single = math.prod(shape) == 1  # A flag takes both values.
        return np.full(shape, turn % 2 == 0 if single else random.random(shape) < 0.5)
    if rows:
        most = min(rows - 1, np.iinfo(each.dtype).max)
        return np.asarray(random.integers(0, most, shape, endpoint=True), each.dtype)
    if each.dtype.itemsize == 1 and "mask" not in each.name.lower():
        return random.integers(0, 256, shape, np.uint8).view(each.dtype)  # Pixels.
    if math.prod(shape) == 1:
        return np.full(shape, COUNTS[turn], each.dtype)
    return np.asarray(random.integers(0, 2, shape), each.dtype)  # Safe as indices and masks.


def _made_up(model: Model, inputs: Sequence[Input], shapes: Shapes) -> Iterator[Feed]:
    random, rows = np.random.default_rng(0), table_sizes(model)
    for turn in range(NOISE_BATCHES):
        feed: dict[str, Any] = {}
        for each in inputs:
            arrays = [
                _noise(each, shapes[each.name], rows.get(each.name, 0), random, turn)
                for _ in range(1 + each.is_sequence)
            ]
            feed[each.name] = arrays if each.is_sequence else arrays[0]
        yield feed


def check_options(data: Any, images: Images | None) -> None:
    (images or Images()).require_data(data)


def feeds_for(
    session: Session, data: Any, shapes: Shapes | None, images: Images | None
) -> Sequence[Feed]:
    """The data, or else batches of noise, of a size that the model accepts."""
    check_options(data, images)
    inputs = inputs_of(session.model, shapes)
    if data is not None:
        return Samples(inputs, data, images)
    tried, failures = [], []
    for extent, colours in product(EXTENTS, (COLOURS, 0)):
        sizes = _shapes(session.model, inputs, extent, colours)
        if sizes in tried:
            continue
        tried.append(sizes)
        try:
            first, *others = _made_up(session.model, inputs, sizes)
            session(first)
            return [first, *runnable(session, others)]
        except CannotRun as error:
            failures.append(error)
    dynamic = [
        each for each in inputs if each.shape is None or None in each.shape[len(each.shape) > 1 :]
    ]
    advice = f"pass --shape for {dynamic[0]}, or --data" if dynamic else "pass --data"
    raise CannotRun(f"made-up input does not suit the model; {advice}. {failures[-1]}")


def facts_of(feeds: Sequence[Feed]) -> dict[str, Any]:
    """What a report says of the user's data."""
    return feeds.facts() if isinstance(feeds, Samples) else {}


def runs_of(
    session: Callable[[Feed], dict[str, Any]], feeds: Iterable[Feed]
) -> Iterator[tuple[Feed, dict[str, Any]]]:
    """Skips what the model does not accept. A flag's other branch, say, may need other shapes."""
    for feed in feeds:
        try:
            yield feed, session(feed)
        except CannotRun:
            continue


def runnable(session: Session, feeds: Iterable[Feed]) -> list[Feed]:
    return [feed for feed, _ in runs_of(session, feeds)]
