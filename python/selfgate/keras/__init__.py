"""Layers and model tools for Keras 3, on its TensorFlow, JAX and PyTorch back ends."""

# ruff: noqa: E402
from selfgate.extras import require

require("keras", "keras")

from selfgate.eager_swap import swap_report
from selfgate.keras.diagnosing import doctor, watch
from selfgate.keras.layers import Activation, GainNormal, Gated, Swish
from selfgate.keras.reading import inspect
from selfgate.keras.swapping import swap

__all__ = [
    "Activation", "GainNormal", "Gated", "Swish", "doctor", "inspect", "swap", "swap_report",
    "watch",
]  # fmt: skip
