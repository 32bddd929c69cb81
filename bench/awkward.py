"""Ranks selfgate.torch against eager PyTorch on inputs that nothing was tuned to, worst first.

Arguments keep only the rows whose name holds all of them.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from selfgate.terminal import show_table
from selfgate.timing import best_times
from torch import Tensor, nn
from torch_ops import channels_last, swiglu, swish

Function = Callable[..., Tensor]
# A name, selfgate's function, PyTorch's, and a maker of the inputs.
Row = tuple[str, Function, Function, Callable[[], list[Tensor]]]
SIZE = 300_000


def normal(*shape: int) -> Tensor:
    return 2 * torch.randn(shape)


def nchw(x: Tensor) -> Tensor:
    return x


INPUTS: dict[str, Callable[[], Tensor]] = {
    **{f"{size:,}": partial(normal, size) for size in (4099, 20_011, SIZE + 7)},
    "unaligned": lambda: normal(SIZE)[3:],
    "transposed": lambda: normal(601, 499).T,
    "rows of 3 in 4": lambda: normal(SIZE // 3, 4)[:, :3],
    "rows of 21 in 50": lambda: normal(SIZE // 21, 50)[:, :21],
    "rows of 300 in 700": lambda: normal(SIZE // 300, 700)[:, :300],
    "every other": lambda: normal(2 * SIZE)[::2],
    "f64": lambda: normal(SIZE).double(),
    "bf16": lambda: normal(SIZE).bfloat16(),
    "f16 4,099": lambda: normal(4099).half(),
    "outliers in every tile": lambda: normal(SIZE).index_fill(0, torch.arange(0, SIZE, 250), -300),
    "subnormals": lambda: normal(SIZE) * 1e-40,
}
MAPS = [(64, 512, 1, 1), (8, 320, 7, 7), (4, 3, 150, 150), (2, 24, 10, 10), (256, 40, 2, 2)]


def made(*makers: Callable[[], Tensor]) -> Callable[[], list[Tensor]]:
    return lambda: [make() for make in makers]


def rows() -> Iterator[Row]:
    for name, (kind, make) in product(("silu", "gelu", "mish", "hardswish"), INPUTS.items()):
        yield f"{name}, {kind}", getattr(sgt, name), getattr(F, name), made(make)
    for kind, make in INPUTS.items():
        yield f"swiglu, {kind}", sgt.swiglu, swiglu, made(make, make)
    others = ("sigmoid", "tanh", "softplus", "hardsigmoid", "relu6", "leaky_relu")
    for name, size in product(others, (4099, SIZE)):
        yield f"{name}, {size:,}", getattr(sgt, name), getattr(F, name), made(partial(normal, size))
    yield "silu, 100,000,000", sgt.silu, F.silu, lambda: [normal(10**6).repeat(100)]
    for shape, layout in product(MAPS, (nchw, channels_last)):
        name = f"{list(shape)} {layout.__name__}"
        maps = [layout(normal(*shape))]
        yield f"β, {name}", sgt.swish, swish, partial(list, [*maps, normal(shape[1])])
        theirs = nn.Sequential(nn.BatchNorm2d(shape[1]), nn.SiLU())
        yield f"BatchNorm + SiLU, {name}", sgt.BatchNormAct(shape[1]), theirs, partial(list, maps)


def train(f: Function, inputs: list[Tensor], dy: Tensor) -> None:
    torch.autograd.grad(f(*inputs), inputs, dy)


def passes(row: Row) -> Iterator[tuple[str, list[Callable[[], object]]]]:
    name, *functions, make = row
    inputs = make()
    if "BatchNorm" not in name:
        yield "forward", [partial(f, *inputs) for f in functions]
    inputs = [x.detach().requires_grad_() for x in inputs]
    gradients = {"training": torch.ones_like(inputs[0])}
    if name.endswith(("transposed", f"{SIZE + 7:,}")):
        gradients["broadcast dy"] = torch.ones(()).expand_as(inputs[0])
    if not gradients["training"].is_contiguous():
        gradients["row-major dy"] = torch.ones(inputs[0].shape)
    for kind, dy in gradients.items():
        yield kind, [partial(train, f, inputs, dy) for f in functions]


def main() -> None:
    cells = []
    for row in rows():
        for kind, calls in passes(row) if all(word in row[0] for word in sys.argv[1:]) else ():
            ratios = []
            for threads in (1, 2):
                torch.set_num_threads(threads)
                ours, theirs = best_times(dict(zip("ab", calls, strict=True)), 5).values()
                ratios.append((theirs / ours, ours))
            cells.append((f"{row[0]}, {kind}", ratios))
    cells.sort(key=lambda cell: min(cell[1]))
    show_table(
        ["", "µs, 1 thread", "vs eager", "µs, 2 threads", "vs eager"],
        (
            [
                name,
                *(
                    text
                    for ratio, time in pairs
                    for text in (f"{time * 1e6:,.1f}", f"{ratio:.2f}×")
                ),
            ]
            for name, pairs in cells
        ),
    )
    every = [ratio for _, pairs in cells for ratio, _ in pairs]
    slower = sum(ratio < 0.95 for ratio in every)
    print(f"Geometric mean {statistics.geometric_mean(every):.2f}×.")
    print(f"{slower} of {len(every)} cells lose by 5% or more.")


if __name__ == "__main__":
    main()
