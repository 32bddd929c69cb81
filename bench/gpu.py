"""Times the CUDA kernels on 64M elements beside eager PyTorch, torch.compile and a copy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import selfgate as sg
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from torch import Tensor

SHAPE = (64, 256, 64, 64)
# A name, the arrays that it reads and writes, selfgate's call, and PyTorch's.
Row = tuple[str, int, Callable[[], Any], Callable[[], Any]]


def milliseconds(call: Callable[[], Any]) -> float:
    repeats = 10
    times = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call()
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / repeats)
    return float(min(times))


def rows(dtype: torch.dtype, wrap: Callable[[Any], Any]) -> Iterator[Row]:
    x, up, dy = torch.randn(3, *SHAPE, device="cuda", dtype=dtype)
    scale = torch.rand(SHAPE[1], 1, 1, device="cuda", dtype=dtype)

    def trained(f: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], Any]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return lambda: torch.autograd.grad(f(*leaves), leaves, dy)

    for name in ("silu", "gelu", "mish") if dtype.itemsize <= 4 else ("silu",):
        yield name, 2, partial(getattr(sgt, name), x), partial(wrap(getattr(F, name)), x)
    yield "silu, both passes", 5, trained(sgt.silu, x), trained(wrap(F.silu), x)
    yield (
        "swiglu, both passes",
        8,
        trained(sgt.swiglu, x, up),
        trained(wrap(lambda g, u: F.silu(g) * u), x, up),
    )
    yield (
        "trainable beta, both passes",
        5,
        trained(sgt.swish, x, scale.flatten()),
        trained(wrap(lambda x, b: x * torch.sigmoid(b * x)), x, scale),
    )
    yield (
        "affine silu",
        2,
        partial(sg.affine, "silu", x, scale, scale),
        partial(wrap(lambda x, a: F.silu(x * a + a)), x, scale),
    )


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, shape {SHAPE}\n")
    print("| | ms | Of a copy's bandwidth | vs eager | vs torch.compile |\n" + "| --- " * 5 + "|")
    for dtype in (torch.float32, torch.bfloat16, torch.int8, torch.float16, torch.float64):
        source = torch.randint(-128, 128, SHAPE, device="cuda").to(dtype)
        copy = milliseconds(partial(torch.empty_like(source).copy_, source))
        if dtype == torch.int8:
            own = milliseconds(partial(sg.quantized_forward, "silu", source, 0.05, 0, 0.05, 0))
            print(f"| table, {dtype} | {own:.3f} | {copy / own:.0%} | | |", flush=True)
            continue
        torch.compiler.reset()
        for (name, arrays, ours, eager), (*_, compiled) in zip(
            rows(dtype, lambda f: f), rows(dtype, torch.compile), strict=True
        ):
            own, *others = map(milliseconds, (ours, eager, compiled))
            ratios = " | ".join(f"{other / own:.2f}×" for other in others)
            print(
                f"| {name}, {dtype} | {own:.3f} | {copy * arrays / 2 / own:.0%} | {ratios} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
