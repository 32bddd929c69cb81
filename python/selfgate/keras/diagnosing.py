"""`doctor` and `watch` for Keras models."""

import math
import os
from collections.abc import Callable
from typing import Any

import keras
from keras import ops, tree

from selfgate.diagnosis import Patient, Report
from selfgate.keras.batches import as_array, batches_in, is_one_array, split
from selfgate.keras.functions import graph_of
from selfgate.keras.gradients import gradients, no_gradients
from selfgate.keras.program import Slot
from selfgate.keras.reading import Reading
from selfgate.terminal import progress
from selfgate.watching import EVERY, History, check_every, non_finite_in

Loss = Callable[..., Any]


def _split(model: Any, batch: Any) -> tuple[Any, tuple[Any, ...]]:
    """A subclassed model does not say how many inputs it has, so a tuple is taken as (x, y)."""
    if (graph := graph_of(model)) is not None:
        return split(batch, len(graph.inputs))
    return split(batch, 1 if isinstance(batch, tuple) else len(tree.flatten(batch)))


def _is_untrained(model: Any) -> bool:
    norms = (x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization))
    return any(not ops.convert_to_numpy(norm.moving_mean).any() for norm in norms)


class Probe:
    def __init__(self, model: Any, example: Any) -> None:
        self._seen = seen = Reading(model, example)
        names = {number: step.path for number, step in seen.step_of.items()}
        names |= {seen.numbers[slot]: "input" for slot in seen.program.inputs}
        self.patient = Patient(seen.graph, seen.sites, names, image_axis=-1)
        unseen = "Values inside layers that cannot be traced, such as wrappers, were not measured."
        self.limits = [unseen] if seen.hidden else []

    def measure(self, example: Any, training: bool, loss: Loss | None) -> None:
        program, numbers, examination = (
            self._seen.program,
            self._seen.numbers,
            self.patient.examination,
        )
        zeros: dict[Slot, Any] = {}

        def record(slot: Slot, value: Any) -> Any:
            if slot.dtype in ("float32", "float64", "float16", "bfloat16"):
                examination.add_value(numbers[slot], as_array(value))
                if loss and slot not in program.inputs:
                    zeros[slot] = ops.zeros_like(value)
            return value

        with keras.StatelessScope(), no_gradients():
            program.run(example, training, record)
        if loss is None:
            return

        # The gradient at a value is that of a zero added to it, which every back end can give.
        def loss_with(offsets: list[Any]) -> Any:
            added = dict(zip(zeros, offsets, strict=True))
            with keras.StatelessScope():
                output = program.run(
                    example, training, lambda s, x: x + added[s] if s in added else x
                )
                return ops.mean(loss(output))

        for slot, gradient in zip(zeros, gradients(loss_with, [*zeros.values()]), strict=True):
            if gradient is not None:
                examination.add_gradient(numbers[slot], as_array(ops.convert_to_tensor(gradient)))


def _with_labels(loss: Any, labels: tuple[Any, ...]) -> Loss | None:
    labels = tree.map_structure(ops.convert_to_tensor, labels)
    return None if loss is None else lambda output: keras.losses.get(loss)(*labels, output)


def doctor(
    model: Any,
    data: Any,
    loss: Any = None,
    target: str | os.PathLike[str] | None = None,
    training: bool | None = None,
) -> Report:
    """Says what is wrong with a model's activations. Nothing is changed.

    `loss` is a Keras loss for batches of (x, y), or else a function of the output. By default the
    model runs as in training only if a batch norm has no trained statistics yet.
    """
    probe = None
    for batch in progress(batches_in(data), "Measuring"):
        example, labels = _split(model, batch)
        if probe is None:
            probe = Probe(model, example)
            probe.patient.set_target(target)
            training = _is_untrained(model) if training is None else training
        probe.measure(example, bool(training), _with_labels(loss, labels))
    if probe is None:
        raise ValueError("the data is empty")
    return Report(model.name, [probe.patient], probe.limits)


class Watch(keras.callbacks.Callback):
    def __init__(self, batch: Any, every: int, stop: bool) -> None:
        super().__init__()
        self._batch, self._every, self._stop = batch, every, stop
        self._history = History()
        self._probe: Probe | None = None
        self._steps = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        broken = self._stop and not math.isfinite((logs or {}).get("loss", 0))
        if broken or self._steps % self._every == 0:
            patient = self._sample()
            if (cause := non_finite_in(patient) if self._stop else None) or broken:
                cause = cause or "in the loss of a batch other than the watched one."
                raise FloatingPointError(f"step {self._steps} is not finite, {cause}")
        self._steps += 1

    def _sample(self) -> Patient:
        model = self.model
        example, labels = _split(model, self._batch)
        self._probe = self._probe or Probe(model, example)
        self._probe.patient.examination.clear()
        loss = _with_labels(model._compile_loss, labels) if labels else None
        self._probe.measure(example, True, loss)
        self._history.add(self._steps, self._probe.patient)
        return self._probe.patient

    def report(self) -> Report:
        """Findings from the latest sample, and the signal over time."""
        title = self._model.name if self._model else ""
        return self._history.report(title, self._probe.patient if self._probe else None)


def watch(batch: Any, every: int = EVERY, stop_on_non_finite: bool = False) -> Watch:
    """A callback for `fit`. Keras shows callbacks no data, so it measures on `batch`: x, or (x, y).

    With labels it also measures the gradients of the compiled loss.
    """
    check_every(every)
    if not (is_one_array(batch) or isinstance(batch, tuple | list)):
        raise TypeError(f"batch is a {type(batch).__name__}; give one batch, as x or (x, y)")
    return Watch(batch, every, stop_on_non_finite)
