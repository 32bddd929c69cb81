"""Layers that run the kernels on the PyTorch back end, and the back end's own ops elsewhere."""

from typing import Any

import keras
from keras import ops

import selfgate
from selfgate.formulas import in_framework

ON_TORCH = keras.backend.backend() == "torch"
if ON_TORCH:
    from selfgate.torch import dispatch, functional
    from selfgate.torch.native import Function

serializable = keras.saving.register_keras_serializable("selfgate")
FORMULAS = in_framework(
    {
        "swish": lambda x, beta: x * ops.sigmoid(ops.multiply(x, beta)),  # β may be a variable.
        "hardswish": ops.hard_silu,
        "gelu": lambda x: ops.gelu(x, approximate=False),
        "gelu_tanh": lambda x: ops.gelu(x, approximate=True),
    },
    ops,
)


def in_keras_ops(f: selfgate.Activation, x: Any) -> Any:
    return FORMULAS[f.name](x, *f.parameters.values())


def _refuse_integers(inputs: Any) -> None:
    for x in keras.tree.flatten(inputs):
        dtype = keras.backend.standardize_dtype(x.dtype)
        if dtype.startswith(("int", "uint", "bool")):
            raise TypeError(
                f"the input has dtype {dtype}; expected float32, float64, float16 or bfloat16"
            )


def _on_kernels(x: Any) -> bool:
    return ON_TORCH and not isinstance(x, keras.KerasTensor)


class _Named(keras.layers.Layer):
    """Keywords that are the activation's parameters go to it, and the rest to Keras."""

    def __init__(self, activation: str, **keywords: Any) -> None:
        own = selfgate.Activation(activation).parameters.keys() & keywords.keys()
        function = selfgate.Activation(activation, **{key: keywords.pop(key) for key in own})
        super().__init__(**keywords)
        self.function = function
        self.supports_masking = True

    def get_config(self) -> dict[str, Any]:
        base = keras.layers.Layer.get_config(self)
        return {**base, "activation": self.function.name, **self.function.parameters}


@serializable
class Activation(_Named):
    """Any activation by name: Activation("swish", beta=1.702)."""

    def call(self, inputs: Any) -> Any:
        _refuse_integers(inputs)
        if _on_kernels(inputs):
            return dispatch.activate(Function.of(self.function), inputs)
        return in_keras_ops(self.function, inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


@serializable
class Gated(_Named):
    """f(gate) * up, on a list of the two, or on the halves of one tensor along `axis`."""

    def __init__(
        self, activation: str = "silu", axis: int = -1, gate_first: bool = True, **keywords: Any
    ) -> None:
        super().__init__(activation, **keywords)
        self.axis, self.gate_first = axis, gate_first

    def call(self, inputs: Any) -> Any:
        _refuse_integers(inputs)
        parts = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        f = self.function
        if _on_kernels(parts[0]):
            up = parts[1] if len(parts) > 1 else None
            return dispatch.gated(Function.of(f), parts[0], up, self.axis, self.gate_first)
        if len(parts) == 1:
            parts = ops.split(inputs, 2, self.axis)[:: 1 if self.gate_first else -1]
        gate, up = parts
        return ops.multiply(in_keras_ops(f, gate), up)

    def compute_output_shape(self, input_shape: Any) -> Any:
        if isinstance(input_shape[0], list | tuple):
            return tuple(input_shape[0])
        shape = list(input_shape)
        if (extent := shape[self.axis]) and extent % 2:
            raise ValueError(f"axis {self.axis} of a packed input must be even, not {extent}")
        shape[self.axis] = extent and extent // 2
        return tuple(shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis, "gate_first": self.gate_first}


@serializable
class Swish(keras.layers.Layer):
    """x * sigmoid(beta * x), with one beta, or one for each of `channels` along `axis`."""

    def __init__(
        self,
        beta: float = 1.0,
        trainable: bool = False,
        channels: int | None = None,
        axis: int = -1,
        **keywords: Any,
    ) -> None:
        # Keras's own flag spreads down from a model, and must not free a fixed beta.
        super().__init__(trainable=not keywords.pop("frozen", False), **keywords)
        self.first_beta = selfgate.Activation("swish", beta=beta).parameters["beta"]
        self.learns, self.channels, self.axis = trainable, channels, axis
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        if self.channels not in (None, input_shape[self.axis]):
            raise ValueError(
                f"channels is {self.channels}, but axis {self.axis} has {input_shape[self.axis]}"
            )
        if self.learns:
            self.beta = self.add_weight(
                name="beta",
                shape=() if self.channels is None else (self.channels,),
                initializer=keras.initializers.Constant(self.first_beta),
                autocast=False,
            )
        else:
            self.beta = self.first_beta

    def call(self, inputs: Any) -> Any:
        _refuse_integers(inputs)
        beta = self.beta.value if self.learns else self.beta
        if _on_kernels(inputs):
            return functional.swish(inputs, beta, self.axis)
        if self.learns:
            later = range(len(inputs.shape))[self.axis :][1:]
            beta = ops.reshape(ops.cast(beta, inputs.dtype), [-1] + [1] * len(later))
        return FORMULAS["swish"](inputs, beta)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"beta": self.first_beta, "channels": self.channels, "axis": self.axis}
        return {
            **super().get_config(),
            **own,
            "trainable": self.learns,
            "frozen": not self.trainable,
        }


@serializable
class GainNormal(keras.initializers.VarianceScaling):
    """Weights of variance gain² / fan-in, for a layer that comes after this activation."""

    def __init__(self, activation: str = "silu", seed: Any = None, **parameters: float) -> None:
        self.function = selfgate.Activation(activation, **parameters)
        super().__init__(selfgate.gain(self.function) ** 2, "fan_in", "untruncated_normal", seed)

    def get_config(self) -> dict[str, Any]:
        seed = super().get_config()["seed"]
        return {"activation": self.function.name, "seed": seed, **self.function.parameters}
