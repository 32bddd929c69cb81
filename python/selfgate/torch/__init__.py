"""Differentiable activations, modules and fused blocks for PyTorch."""

from selfgate.extras import require

require("torch", "torch")

from selfgate.torch.functional import *  # noqa: E402, F403
from selfgate.torch.modules import *  # noqa: E402, F403
