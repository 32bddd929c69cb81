"""What `watch` adds to a training step, on one thread: its samples, and the steps between them."""

import copy
from functools import partial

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


def measure(model: nn.Module, x: Tensor) -> list[str]:
    _, idle, checked, sampled = models = [copy.deepcopy(model) for _ in range(4)]
    never = 10**9
    with sgt.watch(idle, never), sgt.watch(checked, never, None, True), sgt.watch(sampled, 1):
        calls = {str(k): partial(step, each, x) for k, each in enumerate(models)}
        base, *others = best_times(calls, turn_seconds=0.1).values()
    between, stopping, sample = (time / base - 1 for time in others)
    shares = (between + sample / EVERY, stopping + sample / EVERY)
    return [f"{base * 1e3:.1f}", f"{sample:.1f}", *(f"{share:.1%}" for share in shares)]


def main() -> None:
    torch.set_num_threads(1)
    layers = (part for _ in range(6) for part in (nn.Linear(256, 256), nn.SiLU()))
    models = {
        "An MLP of 6 layers": (nn.Sequential(*layers), torch.randn(128, 256)),
        "EfficientNet-B0": (torchvision.models.efficientnet_b0(), torch.randn(4, 3, 128, 128)),
    }
    headers = ["", "ms a step", "A sample, in steps", "By default", "Stopping on NaN"]
    show_table(headers, ([name, *measure(*pair)] for name, pair in models.items()))


if __name__ == "__main__":
    main()
