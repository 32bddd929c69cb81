"""Differentiable activations, layers and model tools for PaddlePaddle."""

# ruff: noqa: E402
from functools import partial
from typing import Any

from selfgate import activations
from selfgate.extras import require

require("paddle", "paddle")

from selfgate.eager_swap import swap_report as swap_report
from selfgate.paddle import functional
from selfgate.paddle.functional import *  # noqa: F403
from selfgate.paddle.layers import *  # noqa: F403
from selfgate.paddle.reading import inspect as inspect
from selfgate.paddle.swapping import swap as swap


def __getattr__(name: str) -> partial[Any]:
    """An activation needs a function of its own only to take Paddle's arguments."""
    if name not in activations():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return partial(functional.forward, name)
