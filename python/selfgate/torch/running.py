"""Runs a model on an example without leaving a trace in it."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from selfgate._core.adapters import Fidelity


class Mode(NamedTuple):
    training: bool | None  # None leaves each module in its own.
    gradients: bool


class Arguments(NamedTuple):
    """An example with both kinds of argument."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


EVALUATION = Mode(False, True)
INFERENCE = Mode(False, False)
MODES = (EVALUATION, INFERENCE, Mode(True, True), Mode(True, False))
# What a model raises on an example that lacks labels, or is too small a batch.
UNSUITED_TO_TRAINING = (ValueError, RuntimeError, AssertionError, TypeError)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def arguments_of(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copies, as a model may write to its inputs."""
    example = dict(example) if isinstance(example, Mapping) else example
    example = tree_map(
        lambda x: x.detach().clone() if isinstance(x, Tensor) else copy.deepcopy(x), example
    )
    if isinstance(example, Arguments):
        return example
    if isinstance(example, dict):
        return (), example
    return example if isinstance(example, tuple) else (example,), {}


@contextmanager
def kept_random_state(model: nn.Module | None = None) -> Iterator[None]:
    """PyTorch's, on the CPU and the model's GPUs, and Python's and NumPy's."""
    tensors = () if model is None else model.parameters()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(list({x.device.index for x in tensors if x.is_cuda})):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def undisturbed(model: nn.Module, mode: Mode, keep_buffers: bool = True) -> Iterator[None]:
    """Puts the model in a mode, then restores its flags, its buffers and the random state."""
    flags = [(module, module.training, dict(module._buffers)) for module in model.modules()]
    values = [(buffer, buffer.clone()) for buffer in model.buffers() if keep_buffers]
    try:
        with kept_random_state(model), torch.set_grad_enabled(mode.gradients):
            if mode.training is not None:
                model.train(mode.training)
            yield
    finally:
        for module, training, buffers in flags:
            module.training = training
            module._buffers.update(buffers)
        for buffer, value in values:
            buffer.data.copy_(value)


def run(model: nn.Module, example: Any, mode: Mode) -> list[Tensor]:
    args, kwargs = arguments_of(example)
    with undisturbed(model, mode):
        return [tensor.detach() for tensor in tensors_in(model(*args, **kwargs))]


def fidelity_of(reference: Tensor, candidate: Tensor, fidelity: Fidelity | None = None) -> Fidelity:
    fidelity = fidelity or Fidelity()
    fidelity.add(*(x.to("cpu", torch.float64).contiguous().numpy() for x in (reference, candidate)))
    return fidelity


def agree(reference: list[Tensor], candidate: list[Tensor], epsilon: float) -> bool:
    if [(x.shape, x.dtype) for x in reference] != [(x.shape, x.dtype) for x in candidate]:
        return False
    pairs = zip(reference, candidate, strict=True)
    return all(
        a.is_meta or fidelity_of(a, b).is_same(epsilon if a.is_floating_point() else 0)
        for a, b in pairs
    )
