"""The kernels as autograd nodes. They save their inputs, and recompute the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from selfgate._core.adapters import Tensors
from selfgate.torch import native
from selfgate.torch.eager import is_unwatched
from selfgate.torch.native import Function, kernel


def _is_ordinary(dy: Tensor) -> bool:
    """False if the gradient has to be differentiable itself, or is batched or traced."""
    return not (is_grad_enabled() or is_compiling()) and is_unwatched(dy)


def _native_gradients(
    ctx: Any, formula: Callable[..., Tensor], inputs: Sequence[Any], dy: Tensor
) -> list[Tensor | None]:
    """For the leading arguments of `forward`."""
    needed = ctx.needs_input_grad[: len(inputs)]
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep inputs apart that are the same tensor, or depend on one another.
        inputs = [x.view_as(x) if need else x for x, need in zip(inputs, needed, strict=True)]
        wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
        found = iter(torch.autograd.grad(formula(*inputs), wanted, dy, create_graph=create_graph))
    return [next(found) if need else None for need in needed]


class Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, f: Function) -> Any:
        ctx.f = f
        ctx.save_for_backward(x)
        return Tensors.forward(kernel(f), x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        if _is_ordinary(dy):
            return Tensors.backward(kernel(ctx.f), x, dy), None
        return *_native_gradients(ctx, ctx.f.native, [x], dy), None


class Overwrite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, f: Function, out: Tensor) -> Any:
        ctx.f = f
        ctx.save_for_backward(x)
        ctx.mark_dirty(out)
        return Tensors.forward_into(kernel(f), x, out)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return *Activate.backward(ctx, dy), None


class Tanh(torch.autograd.Function):
    """It saves its output, which the next layer keeps anyway, as PyTorch's does."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, f: Function) -> Any:
        y = Tensors.forward(kernel(f), x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return torch.ops.aten.tanh_backward.default(dy, *ctx.saved_tensors), None


class Gated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gate: Tensor, up: Tensor | None, f: Function, packing: tuple[int, bool]
    ) -> Any:
        ctx.f, ctx.packing = f, packing
        ctx.save_for_backward(gate, up)
        return Tensors.gated(kernel(f), gate, up, None, *packing)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        gate, up = ctx.saved_tensors
        if _is_ordinary(dy):
            found: Any = Tensors.gated_backward(kernel(ctx.f), gate, up, dy, None, *ctx.packing)
            return *((found, None) if up is None else found), None, None

        def formula(gate: Tensor, up: Tensor | None) -> Any:
            if up is None:
                gate, up = native.halves(gate, *ctx.packing)
            return ctx.f.native(gate) * up

        return *_native_gradients(ctx, formula, [gate, up], dy), None, None


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, beta: Tensor, dim: int) -> Any:
        ctx.dim = dim
        ctx.save_for_backward(x, beta)
        return Tensors.swish(x, beta, None, dim)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, beta = ctx.saved_tensors
        if _is_ordinary(dy):
            return *Tensors.swish_backward(x, beta, dy, ctx.dim), None
        return *_native_gradients(ctx, partial(native.swish, dim=ctx.dim), [x, beta], dy), None


class NormActivate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        f: Function,
        running: tuple[Any, Any],
        settings: tuple[bool, float, float],
    ) -> Any:
        training, momentum, eps = settings
        if training:
            mean = x.new_empty(x.shape[1], dtype=torch.float64)
            variance = torch.empty_like(mean)
        else:  # Copies, as a training step may move the running statistics before backward runs.
            mean, variance = map(Tensor.clone, running)
        ctx.f, ctx.training, ctx.eps = f, training, eps
        tensors = mean, variance, weight, bias
        ctx.save_for_backward(x, *tensors)
        return Tensors.batch_norm(kernel(f), x, tensors, training, eps, *running, momentum)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, *statistics, weight, bias = ctx.saved_tensors
        if _is_ordinary(dy):
            tensors = (*statistics, weight, bias)
            found = Tensors.batch_norm_backward(
                kernel(ctx.f), x, tensors, ctx.training, ctx.eps, dy
            )
            return *found, None, None, None

        def formula(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Any:
            mean, variance = (None, None) if ctx.training else statistics
            return ctx.f.native(
                F.batch_norm(x, mean, variance, weight, bias, ctx.training, eps=ctx.eps)
            )

        return *_native_gradients(ctx, formula, [x, weight, bias], dy), None, None, None
