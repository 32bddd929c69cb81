"""An eager framework's layer, with the batch norm after it, as the repair sees and changes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from selfgate import repair
from selfgate._core.adapters import Linear
from selfgate.npy import Array
from selfgate.weights import Weights

LEAST_SLOPE = 1e-4  # Below it, the mean that gives a shift might not fit in f16.


class Norm(NamedTuple):
    mean: Any
    variance: Any
    scale: Any
    shift: Any  # None if the norm has no bias.
    epsilon: float


@dataclass
class Editable:
    """`kernel`, `bias` and the norm's parts are the framework's own tensors."""

    read: Callable[[Any], Array]
    write: Callable[[Any, Array], None]
    kernel: Any
    bias: Any
    norm: Norm | None
    # The kernel is stored as `shape`, whose axes in `order` are outputs, inputs and the window.
    shape: Sequence[int]
    order: Sequence[int]
    groups: int = 1
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    padding: Sequence[int] | str = ()
    channels_last: bool = False
    pads_with_zeros: bool = True

    @property
    def _extents(self) -> list[int]:
        return [self.shape[axis] for axis in self.order]

    @property
    def _can_shift(self) -> bool:
        """A layer with no bias can shift its output through the norm's running mean."""
        return self.bias is not None or self.norm is not None

    @property
    def axis(self) -> int:
        return -1 if self.channels_last else 1 - len(self.shape)

    def describe(self) -> Linear:
        outputs, inputs, *window = self._extents
        padded = any(self.padding) and max(window) > 1
        return Linear(
            self.axis,
            self.axis,
            inputs * self.groups,
            outputs,
            padded,
            self._can_shift,
            self.pads_with_zeros,
            self.norm is not None,
        )

    def channels_first(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.channels_last and len(self.shape) > 2 else x

    def _values(self, tensor: Any) -> Array:
        return np.array(self.read(tensor), np.float64)

    @cached_property
    def _first_norm(self) -> Norm | None:
        if self.norm is None:
            return None
        mean, variance, scale = map(self._values, self.norm[:3])
        shift = np.zeros_like(mean) if self.norm.shift is None else self._values(self.norm.shift)
        return Norm(mean, variance, scale, shift, self.norm.epsilon)

    def for_repair(self) -> repair.Layer:
        outputs, inputs, *window = self._extents
        kernel = self._values(self.kernel).reshape(self.shape).transpose(self.order)
        bias = np.zeros(outputs) if self.bias is None else self._values(self.bias)
        weights = Weights(
            kernel.reshape(self.groups, outputs // self.groups, inputs, -1),
            bias.reshape(self.groups, -1),
        )
        layer = repair.Layer(
            weights, self._can_shift, window, self.strides, self.dilations, self.padding
        )
        if norm := self._first_norm:
            slope = norm.scale / np.sqrt(norm.variance + norm.epsilon)
            layer.norm = slope, norm.shift - norm.mean * slope
        return layer

    def install(self, weights: Weights, line: repair.Line | None) -> None:
        """The line goes into the norm if there is one, where later training will not undo it."""
        norm, first = self.norm, self._first_norm
        if line and not norm:
            weights.take_output_line(*line)
        kernel = weights.kernel.reshape(self._extents).transpose(np.argsort(self.order))
        changes = [(self.kernel, kernel)]
        if self.bias is not None:
            changes.append((self.bias, weights.bias))
        if norm and first:
            mean = first.mean if self.bias is not None else first.mean - weights.bias.ravel()
            if line:
                scale = first.scale * line[0]
                changes.append((norm.scale, scale))
                if norm.shift is not None:
                    changes.append((norm.shift, first.shift * line[0] + line[1]))
                else:  # Only the mean can shift such a norm, and not in a channel that is off.
                    slope = scale / np.sqrt(first.variance + first.epsilon)
                    mean = mean - line[1] / np.where(abs(slope) > LEAST_SLOPE, slope, np.inf)
            changes.append((norm.mean, mean))
        for tensor, values in changes:
            self.write(tensor, np.ascontiguousarray(values).reshape(tuple(tensor.shape)))
