"""Ways to learn what a Keras layer or function computes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops, tree

from selfgate import Activation
from selfgate._core.adapters import identify


def is_keras_own(operation: Any) -> bool:
    own = type(operation).__module__.startswith("keras.")
    return own and not isinstance(operation, keras.layers.Lambda)


def graph_of(layer: Any) -> Any:
    """The graph of a Sequential or Functional model, unless a subclass has another `call`."""
    if not isinstance(layer, keras.Model) or not type(layer).call.__module__.startswith("keras."):
        return None
    return layer if isinstance(layer, keras.Function) else getattr(layer, "_functional", None)


def symbolic_like(example: Any) -> Any:
    def one(value: Any) -> Any:
        dtype = keras.backend.standardize_dtype(value.dtype)
        return keras.Input(tuple(value.shape[1:]), dtype="float32" if dtype == "float64" else dtype)

    return tree.map_structure(one, example)


def traced(layer: Any, arguments: Any) -> Any:
    """The graph of a layer's own code. None if it needs real tensors, or branches on `training`."""
    args, kwargs = arguments
    inputs = [x for x in tree.flatten(arguments) if isinstance(x, KerasTensor)]

    def trace(**more: Any) -> Any:
        return keras.Function(inputs, layer.call(*args, **kwargs | more))

    try:
        graph = trace()
        if layer._call_has_training_arg and kwargs.get("training") is None:
            in_training = trace(training=True).operations
            if list(map(type, in_training)) != list(map(type, graph.operations)):
                return None
    except Exception:  # Users' code and the back ends refuse symbolic tensors in any way.
        return None
    return graph


def activation_of(function: Callable[[Any], Any], shape: Sequence[int | None]) -> Activation | None:
    """By evaluation, so it also knows the back end's own functions, and Lambdas of them."""
    extents = [extent or 2 for extent in shape[1:]]

    def sample(points: Sequence[float]) -> list[float]:
        rows = math.ceil(len(points) / math.prod(extents))
        x = np.resize(np.array(points, np.float32), (rows, *extents))
        try:
            y = ops.convert_to_numpy(function(ops.convert_to_tensor(x)))
        except Exception:  # Whatever it is, it is no activation.
            return []
        return y.ravel()[: len(points)].astype(float).tolist() if y.shape == x.shape else []

    return identify(sample)
