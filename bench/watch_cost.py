"""What `watch` adds to a training step, on one thread: its samples, and the steps between them."""

import copy
from functools import partial
from typing import Any

import selfgate.torch as sgt
import torch
import torchvision
from selfgate.terminal import show_table
from selfgate.timing import best_times
from selfgate.watching import EVERY
from torch import Tensor, nn


def step(model: nn.Module, x: Tensor) -> None:
    model.zero_grad()
    model(x).square().mean().backward()


def added(model: nn.Module, x: Tensor, **options: Any) -> tuple[float, float]:
    """The seconds of a step, and how many more it takes when watched."""
    twin = copy.deepcopy(model)
    with sgt.watch(twin, **options):
        calls = {"plain": partial(step, model, x), "watched": partial(step, twin, x)}
        plain, watched = best_times(calls, 20, 0.05).values()
    return plain, watched - plain


def main() -> None:
    torch.set_num_threads(1)
    # The hooks cost the same in any model, and a large one's noise would hide them.
    tiny = nn.Linear(2, 2), torch.ones(1, 2)
    _, hooks = added(*tiny, every=10**9)
    _, checks = added(*tiny, every=10**9, stop_on_non_finite=True)
    print(f"Between samples: {hooks * 1e6:.0f} µs a step, {checks * 1e6:.0f} µs to stop on NaN.")
    layers = (part for _ in range(6) for part in (nn.Linear(256, 256), nn.SiLU()))
    models = {
        "An MLP of 6 layers": (nn.Sequential(*layers), torch.randn(128, 256)),
        "EfficientNet-B0": (torchvision.models.efficientnet_b0(), torch.randn(4, 3, 128, 128)),
    }
    rows = []
    for name, pair in models.items():
        plain, sample = added(*pair, every=1)
        share = (hooks + sample / EVERY) / plain
        rows.append([name, f"{plain * 1e3:.1f}", f"{sample / plain:.1f}", f"{share:.1%}"])
    show_table(["", "ms a step", "A sample, in steps", "Cost by default"], rows)


if __name__ == "__main__":
    main()
