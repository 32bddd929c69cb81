"""Trains a small MobileNetV3-style net on Fashion-MNIST, with the activation as an option.

    python examples/train_fashion.py --activation hardswish

The data is Zalando Research's (MIT licence). Debian has it as dataset-fashion-mnist.
"""

import argparse
import gzip
from collections.abc import Callable
from pathlib import Path

import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from torch import Tensor, nn

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH = 64
# Makes the norm and activation for a number of channels.
Unit = Callable[[int], nn.Module]
Data = tuple[Tensor, Tensor]


def load(part: str, folder: Path = DATA) -> Data:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    images = (read("images-idx3", 16).view(-1, 1, 28, 28) / 255 - 0.286) / 0.353
    return images, read("labels-idx1", 8).long()


def conv(
    inputs: int, outputs: int, unit: Unit, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, unit(outputs))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, unit: Unit) -> None:
        super().__init__()
        wide = 3 * inputs
        self.expand = nn.Sequential(
            conv(inputs, wide, unit), conv(wide, wide, unit, 3, stride, wide)
        )
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, inputs, 1),
            nn.ReLU(),
            nn.Conv2d(inputs, wide, 1),
            sgt.Hardsigmoid(),
        )
        self.project = nn.Sequential(
            nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.expand(x)
        y = self.project(y * self.excite(y))
        result: Tensor = x + y if x.shape == y.shape else y
        return result


def network(unit: Unit) -> nn.Module:
    blocks = [(16, 16, 1), (16, 24, 2), (24, 24, 1), (24, 40, 2)]
    return nn.Sequential(
        conv(1, 16, unit, 3, 2),
        *(InvertedResidual(*block, unit) for block in blocks),
        conv(40, 128, unit),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    ).to(memory_format=torch.channels_last)


def train(net: nn.Module, data: Data, epochs: int, rate: float) -> list[float]:
    images, labels = data
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    steps = epochs * len(labels.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps)
    losses = []
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            loss = F.cross_entropy(net(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
    return losses


def accuracy(net: nn.Module, data: Data) -> float:
    net.eval()
    with torch.inference_mode():
        guesses = torch.cat([net(batch).argmax(1) for batch in data[0].split(500)])
    return float((guesses == data[1]).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--activation", default="silu")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--images", type=int, default=60000, help="how many to train on")
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()

    torch.manual_seed(0)
    images, labels = (x[: options.images] for x in load("train", options.data))
    net = network(lambda channels: sgt.BatchNormAct(channels, options.activation))
    train(net, (images, labels), options.epochs, 0.01)
    print(f"test accuracy {accuracy(net, load('t10k', options.data)):.2%}")


if __name__ == "__main__":
    main()
