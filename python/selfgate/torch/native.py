"""Each form in PyTorch's own ops, which every PyTorch feature and exporter understands."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import assume_constant_result

import selfgate
from selfgate.formulas import in_framework


def _hardsigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    # F.hardsigmoid has no second derivative, and clamp has another derivative at the kinks.
    if slope == 1 / 6 and offset == 0.5:
        return F.relu6(x + 3) / 6
    return F.hardtanh(x * slope + offset, 0.0, 1.0)


FORMULAS = in_framework(
    {
        "hardsigmoid": _hardsigmoid,
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    },
    F,
    torch,
)


class Function(NamedTuple):
    """An activation for both paths, in plain Python values that torch.compile can follow."""

    name: str
    parameters: tuple[float, ...] = ()

    @classmethod
    def of(cls, f: selfgate.Activation) -> "Function":
        return cls(f.name, tuple(f.parameters.values()))

    def __repr__(self) -> str:
        return str(kernel(self))

    def native(self, x: Tensor) -> Tensor:
        return FORMULAS[self.name](x, *self.parameters)


@assume_constant_result  # type: ignore[untyped-decorator]
def _describe(name: str) -> tuple[str, tuple[str, ...], tuple[float, ...]]:
    f = selfgate.Activation(name)
    return f.name, tuple(f.parameters), tuple(f.parameters.values())


def function(name: str, parameters: Mapping[str, float]) -> Function:
    name, keys, presets = _describe(name)
    for key in parameters:
        if key not in keys:
            raise TypeError(f"{name} has no parameter {key!r}")
    return Function(
        name, tuple(parameters.get(key, preset) for key, preset in zip(keys, presets, strict=True))
    )


@lru_cache(maxsize=256)
def kernel(f: Function) -> selfgate.Activation:
    return selfgate.Activation(f.name, **dict(zip(_describe(f.name)[1], f.parameters, strict=True)))


def halves(packed: Tensor, dim: int, gate_first: bool) -> tuple[Tensor, Tensor]:
    if packed.size(dim) % 2:
        raise RuntimeError(
            f"dimension {dim} of a packed input must be even, not {packed.size(dim)}"
        )
    first, second = packed.chunk(2, dim)
    return (first, second) if gate_first else (second, first)


def swish(x: Tensor, beta: Tensor, dim: int) -> Tensor:
    if beta.dim() == 1 and beta.numel() != 1:
        if beta.numel() != x.size(dim):
            raise RuntimeError(
                f"beta has {beta.numel()} values, but dimension {dim} has size {x.size(dim)}"
            )
        beta = beta.reshape([-1] + [1] * (x.dim() - 1 - range(x.dim())[dim]))
    elif beta.dim() == 1:
        beta = beta.squeeze()
    return FORMULAS["swish"](x, beta).to(x.dtype)
