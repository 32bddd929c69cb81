"""`swap` for Paddle models."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import paddle
from paddle.utils import flatten, map_structure, pack_sequence_as

from selfgate import Activation
from selfgate.eager_swap import (
    Data,
    EagerSwapper,
    Lesson,
    Sample,
    Visits,
    with_report,
    without_labels,
)
from selfgate.editable import Editable, Norm
from selfgate.npy import Array
from selfgate.paddle.reading import LAYERS, Reading
from selfgate.paddle.replacing import replaced
from selfgate.paddle.tracing import arguments_of, layers_of
from selfgate.sites import Choice, Where, check_swapped

NORMS = (paddle.nn.BatchNorm, paddle.nn.BatchNorm1D, paddle.nn.BatchNorm2D, paddle.nn.BatchNorm3D)


def _as_array(tensor: Any) -> Array:
    array: Array = tensor if isinstance(tensor, np.ndarray) else tensor.astype("float32").numpy()
    return array


def _write(tensor: Any, values: Array) -> None:
    tensor.set_value(paddle.to_tensor(values).astype(tensor.dtype))


def _editable(layer: Any, norm: Any) -> Editable:
    parts = norm and Norm(norm._mean, norm._variance, norm.weight, norm.bias, norm._epsilon)
    shape = layer.weight.shape
    order = range(len(shape)) if len(shape) > 2 else (1, 0)
    editable = Editable(_as_array, _write, layer.weight, layer.bias, parts, shape, order)
    if rank := len(shape) - 2:
        editable.groups, editable.strides = layer._groups, layer._stride
        editable.dilations, editable.channels_last = layer._dilation, layer._data_format[-1] == "C"
        editable.pads_with_zeros = layer._padding_mode == "zeros"
        pads, algorithm = paddle.nn.functional.conv._update_padding_nd(
            layer._padding, editable.channels_last, rank
        )
        editable.padding = "upper" if algorithm == "SAME" else pads[:: len(pads) // rank]
    return editable


def _describe_layers(seen: Reading) -> dict[int, tuple[str, str | None]]:
    """By node, the path of each layer that runs once with its own weights, and of its norm."""
    uses = Counter(id(x) for call in seen.trace.calls for x in call.layer.parameters(False))

    def alone(layer: Any) -> bool:
        return all(uses[id(x)] == 1 for x in layer.parameters())

    pairs = {}
    for call in seen.trace.calls:
        if type(call.layer) in LAYERS and call.inputs and alone(call.layer):
            number = seen.numbers[call.outputs[0]]
            user = seen.call_of.get(seen.graph.only_user(number))
            aligned = call.layer.weight.ndim == len(seen.shapes[number])
            norm = (
                user
                if user and type(user.layer) in NORMS and aligned and alone(user.layer)
                else None
            )
            norm = norm if norm and len(norm.layer.parameters()) == 4 else None
            pairs[number] = call.path, norm.path if norm else None
            seen.graph.make_linear(number, _editable(call.layer, norm and norm.layer).describe())
    return pairs


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    flags = [(layer, layer.training) for layer in model.sublayers(include_self=True)]
    try:
        with paddle.no_grad():
            for layer, _ in flags:
                layer.training = False
            yield
    finally:
        for layer, training in flags:
            layer.training = training


class PaddleSwapper(EagerSwapper[Any]):
    def __init__(self, model: Any, example: Any, data: Data) -> None:
        super().__init__(model, [data] if isinstance(data, paddle.Tensor | np.ndarray) else data)
        self._example = example
        self._seen = Reading(model, example)
        self.sites = self._seen.sites

    def take_apart(self, batch: Any) -> Sample:
        batch = without_labels(batch, self._example, (paddle.Tensor, np.ndarray))
        batch = map_structure(lambda x: x.numpy() if isinstance(x, paddle.Tensor) else x, batch)
        outline = map_structure(lambda _: 0, batch)
        return Sample.of(flatten(batch), np.ndarray, partial(pack_sequence_as, outline))

    def join(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts)

    def as_array(self, tensor: Any) -> Array:
        return _as_array(tensor)

    def outputs(self, model: Any, batch: Any) -> list[Any]:
        args, kwargs = arguments_of(batch)
        with _evaluating(model):
            return [x for x in flatten(model(*args, **kwargs)) if isinstance(x, paddle.Tensor)]

    def plain(self, choice: Choice) -> Any:
        model = replaced(self._model, self._seen, choice)
        check_swapped(self.sites, choice, Reading(model, self._example).sites)
        return model

    def lesson(self, student: Any) -> Lesson:
        pairs = _describe_layers(self._seen)
        originals, own = layers_of(self._model), layers_of(student)

        def teach(chunk: Any, visits: Visits) -> None:
            with ExitStack() as hooks:
                for number, visit in visits.items():
                    layer = originals[pairs[number][0]]
                    hooks.callback(
                        layer.register_forward_post_hook(lambda _, __, y, v=visit: v(y)).remove
                    )
                self.outputs(self._model, chunk)

        def study(chunk: Any, visits: Visits) -> None:
            with ExitStack() as hooks:
                for number, visit in visits.items():
                    layer = own[pairs[number][0]]
                    hooks.callback(
                        layer.register_forward_pre_hook(lambda _, x, v=visit: v(x[0])).remove
                    )
                self.outputs(student, chunk)

        editables = {
            number: _editable(own[layer], norm and own[norm])
            for number, (layer, norm) in pairs.items()
        }
        seen = self._seen
        return Lesson(seen.graph, seen.found, seen.shapes.values(), editables, teach, study)


def swap(
    model: Any,
    example: Any,
    to: str | Activation,
    data: Data = None,
    where: Where = None,
    budget: float | None = None,
) -> Any:
    """A copy with other activations, repaired if there is `data`. See `swap_report`."""
    swapper = PaddleSwapper(model, example, data)
    outcome = swapper.swap(Activation(to), where, budget)
    return with_report(outcome.model, outcome, swapper.sites)
