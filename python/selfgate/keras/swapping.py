"""`swap` for Keras models."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from selfgate import Activation
from selfgate.eager_swap import Data, EagerSwapper, Lesson, Sample, Visits, with_report
from selfgate.editable import Editable, Norm
from selfgate.keras.batches import as_array, batches_in, split
from selfgate.keras.gradients import no_gradients
from selfgate.keras.program import Program, Slot, Step
from selfgate.keras.reading import Reading
from selfgate.keras.replacing import Replacement
from selfgate.npy import Array
from selfgate.sites import Choice, Where, check_swapped

DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
LAYERS = (layers.Dense, layers.Conv1D, layers.Conv2D, layers.Conv3D, *DEPTHWISE)


def _write(variable: Any, values: Array) -> None:
    variable.assign(values.astype(variable.dtype))


def _editable(layer: Any, norm: Any) -> Editable:
    parts = norm and Norm(
        norm.moving_mean, norm.moving_variance, norm.gamma, norm.beta, norm.epsilon
    )
    *window, inputs, outputs = layer.kernel.shape
    order = [len(window) + 1, len(window), *range(len(window))]
    shape = [*window, 1, inputs * outputs] if type(layer) in DEPTHWISE else layer.kernel.shape
    read = keras.ops.convert_to_numpy
    editable = Editable(read, _write, layer.kernel, layer.bias, parts, shape, order)
    if window:
        editable.groups = inputs if type(layer) in DEPTHWISE else layer.groups
        editable.strides, editable.dilations = layer.strides, layer.dilation_rate
        causal = [(k - 1) * d for k, d in zip(window, layer.dilation_rate, strict=True)]
        editable.padding = {"same": "upper", "causal": causal}.get(layer.padding, [0] * len(window))
        editable.channels_last = layer.data_format == "channels_last"
    return editable


def _describe_layers(seen: Reading) -> dict[int, tuple[Any, Any]]:
    """By node, each layer that runs once, and the batch norm after it."""
    uses = Counter(id(step.operation) for step in seen.program.steps)
    pairs = {}
    for step in seen.program.steps:
        layer, number = step.operation, seen.numbers[step.outputs[0]]
        if type(layer) not in LAYERS or uses[id(layer)] > 1:
            continue
        if layer.quantization_mode or getattr(layer, "lora_enabled", False):
            continue
        user = seen.step_of.get(seen.graph.only_user(number))
        norm, rank = user.operation if user else None, len(step.outputs[0].shape)
        axis = _editable(layer, None).axis % rank
        if norm and type(norm) is layers.BatchNormalization and uses[id(norm)] == 1:
            norm = norm if norm.scale and norm.center and norm.axis % rank == axis else None
        else:
            norm = None
        pairs[number] = layer, norm
        seen.graph.make_linear(number, _editable(layer, norm).describe())
    return pairs


class KerasSwapper(EagerSwapper[Any]):
    def __init__(self, model: Any, example: Any, data: Data) -> None:
        super().__init__(model, None if data is None else batches_in(data))
        self._example = example
        self._seen = Reading(model, example)
        self._clones: dict[Any, Any] = {}
        self.sites = self._seen.sites

    def take_apart(self, batch: Any) -> Sample:
        inputs, _ = split(batch, len(self._seen.program.inputs))
        outline = tree.map_structure(lambda _: 0, inputs)
        return Sample.of(tree.flatten(inputs), np.ndarray, partial(tree.pack_sequence_as, outline))

    def join(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts)

    def as_array(self, tensor: Any) -> Array:
        return np.asarray(as_array(tensor), np.float32)

    def outputs(self, model: Any, batch: Any) -> Any:
        with no_gradients():
            return tree.flatten(
                model(tree.map_structure(keras.ops.convert_to_tensor, batch), training=False)
            )

    def plain(self, choice: Choice) -> Any:
        replacement = Replacement(self._seen, choice)
        check_swapped(self.sites, choice, Reading(replacement.model, self._example).sites)
        self._clones = replacement.clones
        return replacement.model

    def lesson(self, student: Any) -> Lesson:
        seen, clones = self._seen, self._clones
        pairs = _describe_layers(seen)
        numbers = {id(clones[layer]): number for number, (layer, _) in pairs.items()}
        program = Program(student, self._example)

        def teach(chunk: Any, visits: Visits) -> None:
            def visit(slot: Slot, value: Any) -> Any:
                if seen.numbers[slot] in visits:
                    visits[seen.numbers[slot]](value)
                return value

            with no_gradients():
                seen.program.run(chunk, visit=visit)

        def study(chunk: Any, visits: Visits) -> None:
            def before(step: Step, x: Any) -> None:
                if (number := numbers.get(id(step.operation), -1)) in visits:
                    visits[number](x)

            with no_gradients():
                program.run(chunk, before=before)

        editables = {number: _editable(*map(clones.get, pair)) for number, pair in pairs.items()}
        shapes: list[Sequence[int]] = []

        def note_shape(_slot: Slot, value: Any) -> Any:
            shapes.append(tuple(value.shape))
            return value

        with no_gradients():
            seen.program.run(self._example, visit=note_shape)
        return Lesson(seen.graph, seen.found, shapes, editables, teach, study)


def _refuse_weights_alone(*_args: Any, **_kwargs: Any) -> None:
    raise ValueError(
        "these weights were refitted to a swap, and a file of weights alone would load without a "
        "word into a model with the old activations. Use model.save('name.keras'). If the file is "
        "only for a model swapped the same way, use keras.Model.save_weights(model, path)"
    )


def swap(
    model: Any,
    example: Any,
    to: str | Activation,
    data: Data = None,
    where: Where = None,
    budget: float | None = None,
) -> Any:
    """A copy with other activations, repaired if there is `data`. See `swap_report`."""
    if example is None and data is not None:
        raise ValueError("a repair needs an example, for the sizes of the tensors")
    swapper = KerasSwapper(model, example, data)
    outcome = swapper.swap(Activation(to), where, budget)
    if outcome.kept != "plain":
        vars(outcome.model)["save_weights"] = _refuse_weights_alone
    return with_report(outcome.model, outcome, swapper.sites)
