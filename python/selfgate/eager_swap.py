"""A swap in any framework that runs a model layer by layer: PyTorch, Keras or Paddle."""

import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain, groupby, islice
from typing import Any, Generic, NamedTuple

import numpy as np

from selfgate import Activation, repair
from selfgate._core import adapters
from selfgate._core.adapters import Fidelity
from selfgate.editable import Editable
from selfgate.npy import Array
from selfgate.repair import Repair
from selfgate.sites import Choice, Site, Where, choose_some
from selfgate.spool import Spool
from selfgate.swapping import M, Outcome, swap_and_repair
from selfgate.terminal import progress

BATCH = 32
MOST_BYTES_IN_MEMORY = 1 << 28  # Of the data. The rest goes to a temporary file.
REPORT = "_selfgate_swap"
Data = Iterable[Any] | None
# By the node of a layer, what to call with its tensor.
Visits = Mapping[int, Callable[[Any], None]]


class Sample(NamedTuple):
    """An example's tensors, and the way to put others in their places."""

    tensors: list[Any]
    assemble: Callable[[Iterable[Any]], Any]

    @classmethod
    def of(cls, leaves: list[Any], kind: type, unflatten: Callable[[list[Any]], Any]) -> "Sample":
        others = [... if isinstance(leaf, kind) else leaf for leaf in leaves]

        def assemble(tensors: Iterable[Any]) -> Any:
            given = iter(tensors)
            return unflatten([next(given) if leaf is ... else leaf for leaf in others])

        return cls([leaf for leaf in leaves if isinstance(leaf, kind)], assemble)


class _Kept(NamedTuple):
    """A sample that may lie on disk."""

    read: Callable[[], list[Any]]
    assemble: Callable[[Iterable[Any]], Any]
    shapes: tuple[tuple[int, ...], ...]


class Lesson(NamedTuple):
    """The original's graph, and the swapped model's layers by its nodes."""

    graph: adapters.Graph
    found: Sequence[adapters.Site]
    shapes: Iterable[Sequence[int]]
    layers: Mapping[int, Editable]
    teach: Callable[[Any, Visits], None]  # Runs the original, visiting layers' outputs.
    study: Callable[[Any, Visits], None]  # Runs the swapped model, visiting layers' inputs.


def without_labels(batch: Any, example: Any, kind: Any) -> Any:
    """A DataLoader gives a list, with any labels after the inputs."""
    if isinstance(batch, list | tuple) and isinstance(example, (kind, tuple)):
        return tuple(batch[: len(example)]) if isinstance(example, tuple) else batch[0]
    return batch


class EagerSwapper(ABC, Generic[M]):
    sites: list[Site]

    def __init__(self, model: M, data: Data) -> None:
        self._model, self._data = model, data

    @abstractmethod
    def take_apart(self, batch: Any) -> Sample: ...

    @abstractmethod
    def join(self, parts: Sequence[Any]) -> Any:
        """A copy, along the first axis."""

    @abstractmethod
    def as_array(self, tensor: Any) -> Array: ...

    @abstractmethod
    def outputs(self, model: M, batch: Any) -> Sequence[Any]: ...

    @abstractmethod
    def plain(self, choice: Choice) -> M: ...

    @abstractmethod
    def lesson(self, student: M) -> Lesson: ...

    def swap(self, to: Activation, where: Where, budget: float | None) -> Outcome[M]:
        if self._data is None and budget is not None:
            raise ValueError("a budget needs data")
        choice = choose_some(self.sites, to, where)
        if self._data is None:
            return Outcome(self.plain(choice), choice)
        return swap_and_repair(self, choice, budget)

    @cached_property
    def _kept(self) -> list[_Kept]:
        """The data is read once, so that a loader that shuffles cannot mix the two parts."""
        kept, spool, size, first, varies = list[_Kept](), cache(Spool), 0, None, False
        for tensors, assemble in map(self.take_apart, () if self._data is None else self._data):
            if len({tuple(x.shape[:1]) for x in tensors}) != 1 or not tensors[0].ndim:
                raise ValueError(
                    "each item of the data must hold tensors with the batch on their first axis"
                )
            arrays = [self.as_array(x) for x in tensors]
            if not all(np.isfinite(x).all() for x in arrays):
                raise ValueError("the data holds NaN or infinity")
            for index in range(len(tensors[0])):
                values = [x[index] for x in arrays]
                first = first or [x.copy() for x in values]
                varies = varies or not all(map(np.array_equal, first, values))
                own = [self.join([x[index : index + 1]]) for x in tensors]
                size += sum(x.nbytes for x in values)
                read = own.copy if size <= MOST_BYTES_IN_MEMORY else spool().keep_object(own)
                kept.append(_Kept(read, assemble, tuple(x.shape for x in values)))
        adapters.require_samples(len(kept), varies)
        return kept

    def _samples(self, indices: Iterable[int]) -> Iterator[Sample]:
        """Those of one shape come together, so that they can share a batch."""
        by_shape = defaultdict(list)
        for index in indices:
            by_shape[self._kept[index].shapes].append(self._kept[index])
        return (Sample(each.read(), each.assemble) for each in chain(*by_shape.values()))

    def batches(self, samples: Iterable[Sample], size: int) -> Iterator[Any]:
        for _, alike in groupby(samples, lambda sample: [x.shape for x in sample.tensors]):
            while some := list(islice(alike, size)):
                columns = zip(*(sample.tensors for sample in some), strict=True)
                yield some[0].assemble(map(self.join, columns))

    def fitting(self) -> Iterator[Sample]:
        return self._samples(adapters.Split(len(self._kept)).fitting)

    def measure(self, model: M, part: slice) -> dict[str, Fidelity]:
        fidelities = defaultdict[str, Fidelity](Fidelity)
        held_back = adapters.Split(len(self._kept)).held_back
        for batch in self.batches(self._samples(held_back[part]), BATCH):
            wanted, got = self.outputs(self._model, batch), self.outputs(model, batch)
            if not wanted:
                raise ValueError("the model returns no tensor, so a swap cannot be measured")
            if len(wanted) != len(got):
                fidelities["0"].add_mismatch(f"{len(wanted)} and {len(got)} outputs")
            for index, pair in enumerate(zip(wanted, got, strict=False)):
                a, b = (np.asarray(self.as_array(x), np.float64, order="C") for x in pair)
                fidelities[str(index)].add(a, b)
        return dict(fidelities)

    def repaired(self, choice: Choice) -> tuple[M, dict[int, tuple[float, float]]]:
        student = self.plain(choice)
        lesson = self.lesson(student)
        plan = lesson.graph.plan_repair([lesson.found[position] for position in choice])
        layers = {number: lesson.layers[number] for number in Repair.layers_in(plan)}
        swaps = [(lesson.found[position].activation, new) for position, new in choice.items()]
        work = Repair(plan, {number: layer.for_repair() for number, layer in layers.items()}, swaps)

        def observe(number: int, output: Any) -> None:
            work.observe(number, layers[number].channels_first(self.as_array(output)), 1)

        def refit(number: int, x: Any) -> None:
            layer = layers[number]
            layer.install(*work.refit(number, [layer.channels_first(self.as_array(x))]))

        largest = max(4 * math.prod(shape[1:]) for shape in lesson.shapes)
        chunks = self.batches(self.fitting(), max(1, repair.CHUNK_BYTES // largest))
        for chunk in progress(chunks, "Repairing"):
            lesson.teach(chunk, {number: partial(observe, number) for number in layers})
            lesson.study(chunk, {number: partial(refit, number) for number in layers})
        positions = list(choice)
        return student, {positions[index]: pair for index, pair in work.site_sqnr_db.items()}


def with_report(model: M, outcome: Outcome[M], sites: Sequence[Site]) -> M:
    vars(model)[REPORT] = json.dumps(outcome.report(sites))  # Keras would save a dict as state.
    return model


def swap_report(model: Any) -> dict[str, Any]:
    """The sites that `swap` changed, and each output's error on the data that it held back."""
    if REPORT not in vars(model):
        raise ValueError("this model did not come from swap")
    return dict(json.loads(vars(model)[REPORT]))
