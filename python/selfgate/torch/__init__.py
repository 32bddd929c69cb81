"""Differentiable activations, modules and fused blocks for PyTorch."""

# ruff: noqa: E402
from functools import partial
from typing import Any

from selfgate import activations
from selfgate.extras import require

require("torch", "torch")

from selfgate.eager_swap import swap_report as swap_report
from selfgate.torch import functional
from selfgate.torch.acceleration import accelerate as accelerate
from selfgate.torch.acceleration import explain as explain
from selfgate.torch.comparing import compare as compare
from selfgate.torch.diagnosing import doctor as doctor
from selfgate.torch.functional import *  # noqa: F403
from selfgate.torch.initialization import init_ as init_
from selfgate.torch.modules import *  # noqa: F403
from selfgate.torch.observation import inspect as inspect
from selfgate.torch.storing import load as load
from selfgate.torch.storing import save as save
from selfgate.torch.swapping import swap as swap
from selfgate.torch.watching import watch as watch


def __getattr__(name: str) -> partial[Any]:
    """An activation needs a function of its own only to take PyTorch's arguments."""
    if name not in activations():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return partial(functional.forward, name)
