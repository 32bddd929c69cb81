"""Decides whether a call can run on the kernels, and connects them to PyTorch.

The kernels read raw memory, which PyTorch's tracers, transforms and modes cannot follow. Whenever
one of those is at work, the call becomes PyTorch's own ops.
"""

import ctypes

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from selfgate._core import has_cuda
from selfgate._core.adapters import Tensors

if torch.__version__ < "2.10":
    raise ImportError(f"selfgate.torch needs PyTorch 2.10 or later, not {torch.__version__}")


def _watched_by_function_mode() -> bool:
    """A default device is a mode too, but one that leaves activations alone."""
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


_parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
Tensors.connect(torch, ctypes.cast(_parallel_for, ctypes.c_void_p).value or 0)
Tensors.connect_state(torch, _watched_by_function_mode, has_cuda)
is_plain, is_unwatched = Tensors.is_plain, Tensors.is_unwatched


def runs_eagerly(x: Tensor) -> bool:
    """Whether a call on `x` is plain, with nothing watching."""
    return not is_compiling() and is_unwatched(x)


def can_overwrite(x: Tensor) -> bool:
    """False where PyTorch might refuse the write, so that its own op decides before any is made."""
    if x.requires_grad and torch.is_grad_enabled() and (x.is_leaf or x._is_view()):
        return False
    return 0 not in x.stride() and (torch.is_inference_mode_enabled() or not x.is_inference())
