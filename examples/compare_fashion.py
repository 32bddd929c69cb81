"""Compares activations, learning rates and placements on Fashion-MNIST, over several seeds.

python examples/compare_fashion.py build/
"""

import argparse
from pathlib import Path
from typing import Any

import selfgate.torch as sgt
import torch
from torch import nn
from train_fashion import Unit, accuracy, load, network, train

UNITS: dict[str, Unit] = {
    "trainable β": lambda n: nn.Sequential(nn.BatchNorm2d(n), sgt.Swish(1.0, True, n)),
    "silu, then norm": lambda n: nn.Sequential(sgt.SiLU(), nn.BatchNorm2d(n)),
}


def build(name: str) -> nn.Module:
    if name == "late hardswish":
        return sgt.swap(build("hardswish"), torch.zeros(2, 1, 28, 28), "hardswish", where="late")
    return network(UNITS.get(name, lambda n: sgt.BatchNormAct(n, name)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the pages")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--images", type=int, default=30000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    images, labels = (x[: options.images] for x in load("train"))
    test = load("t10k")

    def fit(net: nn.Module, rate: float) -> dict[str, Any]:
        losses = train(net, (images, labels), options.epochs, rate)
        return {"loss": losses, "test accuracy, %": 100 * accuracy(net, test)}

    studies = {
        "rates": (["relu", "silu", "hardswish"], [0.01, 0.003, 0.03, 0.1]),
        "variants": (["silu", *UNITS], [0.01]),
        "placement": (["hardswish", "late hardswish"], [0.01]),
    }
    for name, (activations, rates) in studies.items():
        result = sgt.compare(build, fit, activations, rates, options.seeds)
        result.save(options.folder / f"{name}.html")
        print(result, flush=True)


if __name__ == "__main__":
    main()
