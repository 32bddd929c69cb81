"""PyTorch, eager and compiled. Eager gets preallocated outputs wherever an op takes one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from selfgate.bench.cells import BETA, Cell, Contestant, Entry, Inputs
from selfgate.npy import Array

aten: Any = torch.ops.aten


def _tensors(cell: Cell, inputs: Inputs) -> list[torch.Tensor]:
    dtype = getattr(torch, cell.dtype)
    arrays = (inputs.x, inputs.up, inputs.dy)
    return [torch.from_numpy(array.astype("float32")).to(dtype) for array in arrays]


def _entry(run: Callable[[], Any]) -> Entry:
    def result() -> Array:
        output = run()
        first: torch.Tensor = output[0] if isinstance(output, tuple) else output
        return first.double().numpy()

    return Entry(run, result)


def eager(cell: Cell, inputs: Inputs) -> Entry | None:
    if cell.dtype == "int8":
        return None
    x, up, dy = _tensors(cell, inputs)
    y, spare = torch.empty_like(x), torch.empty_like(x)
    silu_backward = partial(aten.silu_backward.grad_input, grad_input=y)
    gelu_backward = partial(aten.gelu_backward.grad_input, dy, x, grad_input=y)
    passes: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        "silu": (lambda: aten.silu.out(x, out=y), lambda: silu_backward(dy, x)),
        "swish": (
            lambda: torch.mul(x, BETA, out=y).sigmoid_().mul_(x),
            lambda: silu_backward(dy, torch.mul(x, BETA, out=y)),
        ),
        "gelu": (lambda: aten.gelu.out(x, out=y), gelu_backward),
        "gelu_tanh": (
            lambda: aten.gelu.out(x, approximate="tanh", out=y),
            lambda: gelu_backward(approximate="tanh"),
        ),
        "mish": (lambda: aten.mish.out(x, out=y), lambda: aten.mish_backward(dy, x)),
        "swiglu": (
            lambda: aten.silu.out(x, out=y).mul_(up),
            lambda: (
                silu_backward(torch.mul(dy, up, out=y), x),
                aten.silu.out(x, out=spare).mul_(dy),
            ),
        ),
        "hardswish": (lambda: aten.hardswish.out(x, out=y), lambda: aten.hardswish_backward(dy, x)),
        "relu": (
            lambda: torch.clamp_min(x, 0, out=y),
            lambda: aten.threshold_backward.grad_input(dy, x, 0, grad_input=y),
        ),
    }
    return _entry(passes[cell.function][cell.backward])


def compiled(cell: Cell, inputs: Inputs) -> Entry | None:
    """Only where eager needs several ops."""
    formulas: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "swish": (
            lambda x, up, dy: x * torch.sigmoid(BETA * x),
            lambda x, up, dy: aten.silu_backward(dy, BETA * x),
        ),
        "swiglu": (
            lambda x, up, dy: F.silu(x) * up,
            lambda x, up, dy: (aten.silu_backward(dy * up, x), F.silu(x) * dy),
        ),
    }
    if cell.function not in formulas:
        return None
    kernel = torch.compile(formulas[cell.function][cell.backward], dynamic=False)
    return _entry(partial(kernel, *_tensors(cell, inputs)))


def contestants() -> dict[str, tuple[str, Contestant]]:
    torch.set_num_threads(1)
    return {"PyTorch": (torch.__version__, eager), "torch.compile": (torch.__version__, compiled)}
