"""The classes that the pickles beside this file name."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    def forward(self, x):
        y = F.silu(self.norm(self.conv(x)))
        return y * torch.sigmoid(1.702 * y)


def net():
    return nn.Sequential(
        Block(), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Mish(), nn.Conv2d(4, 2, 1)
    )
