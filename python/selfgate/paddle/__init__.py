"""Differentiable activations, layers and model tools for PaddlePaddle."""

# ruff: noqa: E402
from selfgate.extras import require

require("paddle", "paddle")

from selfgate.eager_swap import swap_report as swap_report
from selfgate.paddle.functional import *  # noqa: F403
from selfgate.paddle.layers import *  # noqa: F403
from selfgate.paddle.reading import inspect as inspect
from selfgate.paddle.swapping import swap as swap
