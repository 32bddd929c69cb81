"""A convolution or Linear, with the batch norm after it, as the repair sees and changes it."""

from typing import Any

import torch
from torch import Tensor, nn

from selfgate import repair
from selfgate._core.adapters import Linear
from selfgate.npy import Array
from selfgate.weights import Weights

LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def as_array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Array:
    return tensor.detach().to("cpu", dtype).numpy()


def describe(module: Any, has_norm: bool) -> Linear:
    """A layer with no bias can shift its output through the running mean of the norm after it."""
    outputs, inputs, *kernel = module.weight.shape
    padded = any(module.padding) and module.padding != "valid" if kernel else False
    axis = -1 - len(kernel)
    zeros = getattr(module, "padding_mode", "zeros") == "zeros"
    return Linear(
        axis,
        axis,
        inputs * getattr(module, "groups", 1),
        outputs,
        padded,
        module.bias is not None or has_norm,
        zeros,
        has_norm,
    )


class TorchLayer:
    def __init__(self, module: Any, norm: Any) -> None:
        self.module, self._norm = module, norm
        groups, (outputs, inputs, *kernel) = getattr(module, "groups", 1), module.weight.shape
        bias = torch.zeros(outputs) if module.bias is None else module.bias
        weights = Weights(
            as_array(module.weight, torch.float64)
            .reshape(groups, outputs // groups, inputs, -1)
            .copy(),
            as_array(bias, torch.float64).reshape(groups, -1).copy(),
        )
        self.for_repair = repair.Layer(weights, module.bias is not None or norm is not None)
        if kernel:
            padding: Any = {"same": "upper", "valid": [0] * len(kernel)}.get(
                module.padding, module.padding
            )
            self.for_repair = repair.Layer(
                weights, self.for_repair.has_bias, kernel, module.stride, module.dilation, padding
            )
        if norm is not None:
            self._mean, self._scale, self._shift = (
                as_array(each, torch.float64).copy()
                for each in (norm.running_mean, norm.weight, norm.bias)
            )
            slope = self._scale / (as_array(norm.running_var, torch.float64) + norm.eps) ** 0.5
            self.for_repair.norm = slope, self._shift - self._mean * slope

    def install(self, weights: Weights, line: repair.Line | None) -> None:
        """The line goes into the norm if there is one, where later training will not undo it."""
        module, norm = self.module, self._norm
        if line and norm is None:
            weights.take_output_line(*line)
        changes = [(module.weight, weights.kernel)]
        if module.bias is not None:
            changes.append((module.bias, weights.bias))
        elif norm is not None:
            changes.append((norm.running_mean, self._mean - weights.bias.ravel()))
        if line and norm is not None:
            changes += [
                (norm.weight, self._scale * line[0]),
                (norm.bias, self._shift * line[0] + line[1]),
            ]
        for tensor, values in changes:
            tensor.data.copy_(torch.from_numpy(values).reshape(tensor.shape))
