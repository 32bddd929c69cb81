"""The activations as layers."""

from typing import Any

from paddle import nn

import selfgate
from selfgate.paddle import dispatch, functional

__all__ = ["GELU", "Activation", "Gated", "Hardswish", "Mish", "SiLU", "Silu", "SwiGLU", "Swish"]


class Silu(nn.Silu):
    def forward(self, x: Any) -> Any:
        return functional.silu(x, self._inplace)


SiLU = Silu


class Hardswish(nn.Hardswish):
    def forward(self, x: Any) -> Any:
        return functional.hardswish(x)


class Mish(nn.Mish):
    def forward(self, x: Any) -> Any:
        return functional.mish(x)


class GELU(nn.GELU):
    def forward(self, x: Any) -> Any:
        return functional.gelu(x, self._approximate)


class _Named(nn.Layer):
    def __init__(self, activation: str, name: str | None = None, **parameters: float) -> None:
        super().__init__()
        self._name = name
        self.set_function(selfgate.Activation(activation, **parameters))

    def set_function(self, f: selfgate.Activation) -> None:
        """Kept as plain values, which to_static can follow."""
        self.kind, self.settings = f.name, f.parameters

    def extra_repr(self) -> str:
        return str(selfgate.Activation(self.kind, **self.settings))


class Activation(_Named):
    """Any activation by name, so that the choice can come from a configuration."""

    def forward(self, x: Any) -> Any:
        return dispatch.activate(x, self.kind, self.settings)


class Gated(_Named):
    """f(gate) * up, on two tensors or on the halves of one along `axis`."""

    def __init__(
        self,
        activation: str,
        axis: int = -1,
        gate_first: bool = True,
        name: str | None = None,
        **parameters: float,
    ) -> None:
        super().__init__(activation, name, **parameters)
        self.axis, self.gate_first = axis, gate_first

    def forward(self, gate: Any, up: Any = None) -> Any:
        return dispatch.gated(gate, up, self.kind, self.settings, self.axis, self.gate_first)


class SwiGLU(Gated):
    def __init__(self, axis: int = -1, gate_first: bool = True, name: str | None = None) -> None:
        super().__init__("silu", axis, gate_first, name)


class Swish(nn.Layer):
    """x * sigmoid(beta * x), with one beta, or one for each of `channels` along `axis`."""

    def __init__(
        self,
        beta: float = 1.0,
        trainable: bool = False,
        channels: int | None = None,
        axis: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.axis, self._name = axis, name
        beta = selfgate.Activation("swish", beta=beta).parameters["beta"]
        start = nn.initializer.Constant(beta)
        shape = [] if channels is None else [channels]
        self.beta = self.create_parameter(shape, default_initializer=start) if trainable else beta

    def forward(self, x: Any) -> Any:
        return functional.swish(x, self.beta, self.axis)
