"""A linear layer's weights in one layout, whatever framework and kind of layer they came from."""

from dataclasses import dataclass

import numpy as np

from selfgate.npy import Array


@dataclass
class Weights:
    """y[g, o] = Σ kernel[g, o, i, ...] x[g, i, ...] + bias[g, o], over groups g."""

    kernel: Array
    bias: Array

    def take_input_line(self, scale: Array, shift: Array) -> None:
        groups, _, inputs, _ = self.kernel.shape
        scale, shift = (np.resize(each, (groups, 1, inputs, 1)) for each in (scale, shift))
        self.bias = self.bias + (self.kernel * shift).sum((2, 3))
        self.kernel = self.kernel * scale

    def take_output_line(self, scale: Array, shift: Array) -> None:
        scale, shift = (np.resize(each, self.bias.shape) for each in (scale, shift))
        self.kernel = self.kernel * scale[..., None, None]
        self.bias = self.bias * scale + shift

    def offset_rounding(self, levels: int, input_mean: Array) -> None:
        """Moves the bias against the mean error of rounding each output's weights to ±levels."""
        step = np.abs(self.kernel).max((2, 3), keepdims=True) / levels
        error = Weights(
            self.kernel - step * np.rint(self.kernel / np.maximum(step, 1e-30)), self.bias
        )
        error.take_input_line(np.ones(1), input_mean)
        self.bias = error.bias
