"""The activations as modules. Each is a subclass of its torch.nn namesake, with its arguments."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_module_registration_hook

from selfgate.torch import dispatch, functional
from selfgate.torch.native import Function, function, kernel

__all__ = [
    "GELU", "Activation", "BatchNormAct", "Gated", "GeGLU", "Hardsigmoid", "Hardswish", "LeakyReLU",
    "Mish", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softplus", "SwiGLU", "Swish", "Tanh",
]  # fmt: skip


def _checked(name: str, parameters: dict[str, float]) -> Function:
    f = function(name, parameters)
    kernel(f)  # A non-finite parameter fails here, and not at the first call.
    return f


class SiLU(nn.SiLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input, self.inplace)


class Hardswish(nn.Hardswish):
    def forward(self, input: Tensor) -> Tensor:
        return functional.hardswish(input, self.inplace)


class Hardsigmoid(nn.Hardsigmoid):
    def forward(self, input: Tensor) -> Tensor:
        return functional.hardsigmoid(input, self.inplace)


class Sigmoid(nn.Sigmoid):
    def forward(self, input: Tensor) -> Tensor:
        return functional.sigmoid(input)


class Tanh(nn.Tanh):
    def forward(self, input: Tensor) -> Tensor:
        return functional.tanh(input)


class GELU(nn.GELU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)


class Mish(nn.Mish):
    def forward(self, input: Tensor) -> Tensor:
        return functional.mish(input, self.inplace)


class Softplus(nn.Softplus):
    def forward(self, input: Tensor) -> Tensor:
        return functional.softplus(input, self.beta, self.threshold)


class ReLU(nn.ReLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class ReLU6(nn.ReLU6):
    def forward(self, input: Tensor) -> Tensor:
        return functional.relu6(input, self.inplace)


class LeakyReLU(nn.LeakyReLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


class Activation(nn.Module):
    """Any activation by name, so that the choice can come from a configuration."""

    def __init__(self, name: str, inplace: bool = False, **parameters: float) -> None:
        super().__init__()
        self.function = _checked(name, parameters)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return dispatch.activate(self.function, input, self.inplace, floats_only=True)

    def extra_repr(self) -> str:
        return repr(self.function) + (", inplace=True" if self.inplace else "")


class Swish(nn.Module):
    """x * sigmoid(beta * x), with one beta, or one for each of `channels` along `dim`."""

    beta: float | Tensor

    def __init__(
        self,
        beta: Any = 1.0,
        trainable: bool = False,
        channels: int | None = None,
        dim: int = 1,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.dim = dim
        exact = torch.as_tensor(beta, dtype=torch.float64, device="cpu").detach()
        if not exact.isfinite().all():
            raise ValueError(f"beta is {beta}; it must be finite")
        if channels is not None:
            exact = exact.expand(channels)
        values = torch.empty(exact.shape, device=device, dtype=dtype).copy_(exact)
        if trainable:
            self.beta = nn.Parameter(values)
        elif exact.dim():
            self.register_buffer("beta", values)
        else:  # No state, so it can stand in for a SiLU without changing a state_dict.
            self.beta = float(exact)

    def forward(self, input: Tensor) -> Tensor:
        return functional.swish(input, self.beta, self.dim)

    def extra_repr(self) -> str:
        if isinstance(self.beta, float):
            return f"beta={self.beta}"
        channels = f", channels={len(self.beta)}, dim={self.dim}" if self.beta.dim() else ""
        return f"trainable={isinstance(self.beta, nn.Parameter)}{channels}"


class Gated(nn.Module):
    """f(gate) * up, on two tensors or on the halves of one along `dim`."""

    def __init__(
        self, activation: str, dim: int = -1, gate_first: bool = True, **parameters: float
    ) -> None:
        super().__init__()
        self.function = _checked(activation, parameters)
        self.dim = dim
        self.gate_first = gate_first

    def forward(self, gate: Tensor, up: Tensor | None = None) -> Tensor:
        return dispatch.gated(self.function, gate, up, self.dim, self.gate_first, floats_only=True)

    def extra_repr(self) -> str:
        return f"{self.function!r}, dim={self.dim}, gate_first={self.gate_first}"


class SwiGLU(Gated):
    def __init__(self, dim: int = -1, gate_first: bool = True) -> None:
        super().__init__("silu", dim, gate_first)


class GeGLU(Gated):
    def __init__(self, dim: int = -1, gate_first: bool = True) -> None:
        super().__init__("gelu", dim, gate_first)


class _NormsActivation(Activation):
    """A BatchNormAct's activation, kept as its child.

    convert_sync_batchnorm and its like build a plain norm in the place of each _BatchNorm, and move
    the children over. This child's arrival is the only sign that the new norm has to activate.
    """


def _activate_output(norm: Any, _inputs: Any, output: Tensor) -> Tensor:
    return norm.activation(output)


def _activates_by_hook(norm: object) -> bool:
    return isinstance(norm, nn.Module) and _activate_output in norm._forward_hooks.values()


def _share_statistics(old: Any, new: Any) -> bool:
    first, second = (getattr(norm, "running_mean", None) for norm in (old, new))
    return isinstance(first, Tensor) and isinstance(second, Tensor) and first.is_set_to(second)


def _keep_activation(parent: nn.Module, name: str, child: Any) -> None:
    """Sees every module that is added to another, and acts on norms made from a BatchNormAct."""
    if isinstance(child, _NormsActivation):
        is_plain_norm = hasattr(parent, "running_mean") and not isinstance(parent, BatchNormAct)
        if is_plain_norm and not _activates_by_hook(parent):
            parent.register_forward_hook(_activate_output, prepend=True)
        return
    # timm freezes a SyncBatchNorm by building another norm on its statistics, without its children.
    old: Any = parent._modules.get(name)
    if (
        _activates_by_hook(old)
        and _share_statistics(old, child)
        and not hasattr(child, "activation")
    ):
        child.activation = old.activation


register_module_module_registration_hook(_keep_activation)


class BatchNormAct(_BatchNorm):
    """Batch normalisation over dimension 1, then an activation. It has BatchNorm's state_dict.

    `channels` is another name for `num_features`.
    """

    def __init__(
        self,
        num_features: int | None = None,
        activation: str = "silu",
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        channels: int | None = None,
        **parameters: float,
    ) -> None:
        counts = [count for count in (num_features, channels) if count is not None]
        if len(counts) != 1:
            raise TypeError("BatchNormAct needs either num_features or channels, and not both")
        newer = {} if bias else {"bias": False}  # Older versions of PyTorch lack the keyword.
        super().__init__(
            counts[0], eps, momentum, affine, track_running_stats, device, dtype, **newer
        )
        self.activation = _NormsActivation(activation, False, **parameters)

    @property
    def function(self) -> Function:
        return self.activation.function

    @function.setter
    def function(self, f: Function) -> None:
        self.activation.function = f

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 0.1.0 holds the function itself, and no child."""
        super().__setstate__(state)
        if f := vars(self).pop("function", None):
            self.activation = _NormsActivation(f.name, False, **kernel(f).parameters)
            self.activation.training = self.training

    def _check_input_dim(self, input: Tensor) -> None:
        if not 2 <= input.dim() <= 5:
            raise ValueError(f"expected 2D to 5D input (got {input.dim()}D input)")

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor):
            self._check_input_dim(input)
            dispatch.refuse_integers(input=input)
        return dispatch.norm_activate(self.function, self, input)
