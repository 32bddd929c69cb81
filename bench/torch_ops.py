"""Times selfgate.torch beside eager PyTorch and torch.compile, with allocation, on 1 and 2 threads.

Arguments keep only the rows whose name holds one of them.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from selfgate.terminal import show_table
from selfgate.timing import best_times
from torch import Tensor, nn

# A name, selfgate's function, PyTorch's, a maker of inputs, and whether backward is timed too.
Row = tuple[str, Callable[..., Tensor], Callable[..., Tensor], Callable[[], list[Tensor]], bool]


def normal(
    *shapes: Any, change: Callable[[Tensor], Tensor] = lambda x: x
) -> Callable[[], list[Tensor]]:
    return lambda: [change(torch.randn(shape)) for shape in shapes]


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def swish(x: Tensor, beta: Tensor) -> Tensor:
    return x * torch.sigmoid((beta[:, None, None] if beta.dim() else beta) * x)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def rows() -> Iterator[Row]:
    for size in (16, 4096, 2**16, 2**20, 2**22, 2**25):
        yield f"silu {size:,}", sgt.silu, F.silu, normal(size), False
    changes: dict[str, Callable[[Tensor], Tensor]] = {
        "transposed": lambda x: x.T,
        "rows of 20 in 40": lambda x: x.view(-1, 40)[:, :20],
        "f64": Tensor.double,
        "bf16": Tensor.bfloat16,
    }
    for name, change in changes.items():
        yield f"silu 1M {name}", sgt.silu, F.silu, normal((1000, 1000), change=change), False
    for name in ("silu", "gelu", "mish", "hardswish"):
        for size in (4096, 2**20):
            yield (
                f"{name} {size:,} training",
                getattr(sgt, name),
                getattr(F, name),
                normal(size),
                True,
            )
    yield "SwiGLU 1M training", sgt.swiglu, swiglu, normal((256, 4096), (256, 4096)), True
    maps = (16, 64, 32, 32)
    yield "trainable β 1M training", sgt.swish, swish, normal(maps, ()), True
    yield "trainable β per channel 1M training", sgt.swish, swish, normal(maps, 64), True
    for shape in ((32, 64, 56, 56), (32, 480, 7, 7), (8, 3, 100, 100)):
        for layout, change in (("NCHW", Tensor.contiguous), ("channels-last", channels_last)):
            theirs = nn.Sequential(nn.BatchNorm2d(shape[1]), nn.SiLU())
            name = f"BatchNorm + SiLU {list(shape)} {layout} training"
            yield name, sgt.BatchNormAct(shape[1]), theirs, normal(shape, change=change), True


def step(f: Callable[..., Tensor], inputs: list[Tensor], dy: Tensor) -> Callable[[], object]:
    wanted = [*inputs, *(f.parameters() if isinstance(f, nn.Module) else [])]
    return lambda: torch.autograd.grad(f(*inputs), wanted, dy)


def measure(row: Row) -> list[str]:
    name, ours, theirs, make, training = row
    inputs = [x.requires_grad_(training) for x in make()]
    rivals = {"selfgate": ours, "eager": theirs}
    if theirs is not getattr(F, name.split()[0], None):  # A single op has nothing to fuse.
        torch.compiler.reset()
        rivals["compiled"] = torch.compile(theirs, dynamic=False)
    dy = torch.randn_like(inputs[0])
    calls = {
        key: step(f, inputs, dy) if training else partial(f, *inputs) for key, f in rivals.items()
    }
    own, *others = best_times(calls, turn_seconds=0.03).values()
    return [f"{own * 1e6:,.1f}", *(f"{other / own:.2f}×" for other in others), ""][:3]


def main() -> None:
    table = []
    for row in rows():
        if any(word in row[0] for word in sys.argv[1:] or [""]):
            table.append([row[0]])
            for threads in (1, 2):
                torch.set_num_threads(threads)
                table[-1] += measure(row)
    columns = ["µs", "vs eager", "vs compiled"]
    show_table(["", *(f"{column} ({threads})" for threads in (1, 2) for column in columns)], table)


if __name__ == "__main__":
    main()
