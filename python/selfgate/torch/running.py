"""Runs a model on an example without leaving a trace in it."""

import copy
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves, tree_map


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
_CONTAINERS = (list, dict, set, OrderedDict, defaultdict, deque)


def tensors_in(value: Any) -> list[Tensor]:
    found = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif isinstance(leaf, Distribution) or is_dataclass(type(leaf)):
            found += tensors_in(getattr(leaf, "__dict__", {}))
    return found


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


def set_training(module: nn.Module, training: bool) -> None:
    """`train()` is never called, as a model may make it do anything, such as start its trainer.

    Most overrides only freeze some layers. So a module that has one, and is training already, is
    left as the override made it.
    """
    if training and module.training and type(module).train is not nn.Module.train:
        return
    module.training = training
    for child in module.children():
        set_training(child, training)


def _keep_attributes(module: nn.Module) -> Callable[[], None]:
    """Returns what puts them back, with the items of its own lists and dicts."""
    own = vars(module)
    containers: list[Any] = [own, *(value for value in own.values() if type(value) in _CONTAINERS)]
    contents = [copy.copy(container) for container in containers]

    def restore() -> None:
        for container, content in zip(containers, contents, strict=True):
            if container or content:
                container.clear()
                (container.extend if isinstance(content, list | deque) else container.update)(
                    content
                )

    return restore


def _is_lazy(module: nn.Module) -> bool:
    return isinstance(module, LazyModuleMixin) and module.has_uninitialized_params()


@contextmanager
def undisturbed(model: nn.Module, mode: Mode, keep_buffers: bool = True) -> Iterator[None]:
    """Puts the model in a mode, then restores its attributes, its buffers and the random state."""
    modules = list(model.modules())
    flags = [(module, module.training) for module in modules]
    # A lazy module has to keep what its first call makes of it.
    restorers = [_keep_attributes(module) for module in modules if not _is_lazy(module)]
    held = (x for module in modules for x in vars(module).values() if type(x) is Tensor)
    versions = [
        (x, x._version, x.clone())
        for x in held
        if keep_buffers and not (x.requires_grad or x.is_inference())
    ]
    values = [(x, x.detach().clone()) for x in model.buffers() if keep_buffers and not is_lazy(x)]
    # Autograd refuses weights that were made under inference_mode.
    gradients = mode.gradients and not any(
        not is_lazy(x) and x.is_inference() for x in model.parameters()
    )
    try:
        with kept_random_state(model), torch.set_grad_enabled(gradients):
            if mode.training is not None:
                set_training(model, mode.training)
            yield
    finally:
        for restore in restorers:
            restore()
        for module, training in flags:
            module.training = training
        values += [(x, value) for x, version, value in versions if x._version != version]
        for tensor, value in values:
            if tensor.is_inference() and torch.equal(tensor, value):
                continue
            if tensor.shape != value.shape:  # As in the observers of quantization.
                tensor.data = value
            elif tensor.layout is not torch.strided or 0 not in tensor.stride():
                tensor.data.copy_(value)


def run(model: nn.Module, example: Any, mode: Mode) -> list[Tensor]:
    args, kwargs = arguments_of(example)
    with undisturbed(model, mode):
        return [tensor.detach() for tensor in tensors_in(model(*args, **kwargs))]
