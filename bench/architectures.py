"""Randomly initialised models from torchvision, timm and transformers, each with an example."""

from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        self.act = nn.Mish()

    def forward(self, x: Tensor) -> Any:
        return self.act(self.bn(self.conv(x)))


class CrossStage(nn.Module):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        half = channels // 2
        self.down, self.split = ConvBlock(half, channels, 3, 2), ConvBlock(channels, channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(ConvBlock(half, half, 3), ConvBlock(half, half, 3)) for _ in range(depth)
        )
        self.join = ConvBlock((2 + depth) * half, channels)

    def forward(self, x: Tensor) -> Any:
        parts = list(self.split(self.down(x)).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.join(torch.cat(parts, 1))


def yolo_with_mish() -> nn.Module:
    """The widths and depths of a nano-sized YOLO backbone."""
    stages = ((32, 1), (64, 2), (128, 2), (256, 1))
    return nn.Sequential(ConvBlock(3, 16, 3, 2), *(CrossStage(*stage) for stage in stages))


def _language_model(kind: str, **sizes: Any) -> nn.Module:
    config = transformers.AutoConfig.for_model(kind, vocab_size=1000, num_hidden_layers=2, **sizes)
    model: nn.Module = transformers.AutoModel.from_config(config)
    return model


def _vision(name: str) -> Callable[[], nn.Module]:
    return lambda: torchvision.models.get_model(name, weights=None)


def _timm(name: str, **options: Any) -> Callable[[], nn.Module]:
    return lambda: timm.create_model(name, **options)


VISION = {
    "efficientnet_b0": _vision("efficientnet_b0"),
    "yolo_mish": yolo_with_mish,
    "mobilenet_v3_small": _vision("mobilenet_v3_small"),
    "mobilenet_v2": _vision("mobilenet_v2"),
    "resnet18": _vision("resnet18"),
    "googlenet": lambda: torchvision.models.googlenet(aux_logits=False, init_weights=False),
    "regnet_y_400mf": _vision("regnet_y_400mf"),
    "timm efficientnet_b0": _timm("efficientnet_b0"),
    "timm mobilenetv3_large": _timm("mobilenetv3_large_100"),
    "timm cs3darknet_s mish": _timm("cs3darknet_s", act_layer="mish"),
    "timm convnext_atto": _timm("convnext_atto"),
    "timm vit_tiny": _timm("vit_tiny_patch16_224", dynamic_img_size=True),
    "timm mobilevit_xxs": _timm("mobilevit_xxs"),
}
LANGUAGE: dict[str, Callable[[], nn.Module]] = {
    "gpt2": lambda: _language_model("gpt2"),
    "bert": lambda: _language_model("bert"),
    "llama": lambda: _language_model(
        "llama", hidden_size=576, intermediate_size=1536, num_attention_heads=9
    ),
}
NAMES = [*VISION, *LANGUAGE]


def example(name: str, batch: int, size: int) -> Tensor:
    return (
        torch.randn(batch, 3, size, size)
        if name in VISION
        else torch.randint(1000, (batch, size // 2))
    )


def build(name: str, sample: Tensor) -> nn.Module:
    """With its running statistics taken from a batch, or its signal would decay into subnormals."""
    model = (VISION | LANGUAGE)[name]()
    norms = {norm: norm.momentum for norm in model.modules() if isinstance(norm, nn.BatchNorm2d)}
    for norm in norms:
        norm.momentum = 1.0
    with torch.no_grad():
        model.train()(sample)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    return model.eval()


def output_of(result: Any) -> Tensor:
    tensor: Tensor = result if isinstance(result, Tensor) else result[0]
    return tensor
