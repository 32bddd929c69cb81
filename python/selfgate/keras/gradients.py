"""What Keras leaves to each back end."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import keras

BACKEND = keras.backend.backend()


def no_gradients() -> AbstractContextManager[Any]:
    return import_module("torch").no_grad() if BACKEND == "torch" else nullcontext()


def gradients(function: Callable[[list[Any]], Any], tensors: list[Any]) -> Any:
    """Of a scalar function. A tensor that it does not depend on may get None."""
    library = import_module(BACKEND)
    if BACKEND == "jax":
        return library.grad(function)(tensors)
    if BACKEND == "torch":
        with library.enable_grad():
            value = function([x.requires_grad_() for x in tensors])
            return library.autograd.grad(value, tensors, allow_unused=True)
    with library.GradientTape() as tape:
        tape.watch(tensors)
        value = function(tensors)
    return tape.gradient(value, tensors)
