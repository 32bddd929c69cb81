"""`init_`: scales a model's layers from data."""

from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from selfgate._core.adapters import Statistics, initial_scales
from selfgate.torch.observation import Observation
from selfgate.torch.running import Mode, run


def _scalable(seen: Observation) -> dict[nn.Module, float]:
    """Layers with weights of their own, as a tied weight has another job too."""
    owners = Counter(id(each) for module in seen.paths for each in module.parameters(recurse=False))
    wanted: dict[nn.Module, float] = {}
    for number, rms in initial_scales(seen.graph).items():
        module = seen.call_of[number].module
        own = dict(module.named_parameters(recurse=False))
        alone = all(owners[id(each)] == 1 for each in own.values())
        is_leaf = next(module.children(), None) is None
        if "weight" in own and own.keys() <= {"weight", "bias"} and alone and is_leaf:
            wanted.setdefault(module, rms)
    return wanted


def init_(model: nn.Module, example: Any) -> nn.Module:
    """Scales each linear layer and convolution in turn, so the signal keeps its size with depth.

    It works in place, and returns the model. Layers that give all zeros stay so.
    """
    mode = Mode(None, False)
    seen = Observation(model, example, mode)
    wanted, factors = _scalable(seen), dict[nn.Module, float]()
    if not wanted:
        raise ValueError("the model ran no linear layer or convolution that could be scaled")

    def scale(rms: float, module: nn.Module, _args: Any, output: Tensor) -> Tensor:
        if module not in factors:
            statistics = Statistics()
            statistics.add(output.detach().cpu())
            total = statistics.total
            if total.non_finite:
                raise ValueError(f"'{seen.paths[module]}' gives NaN or infinity on the example")
            factors[module] = rms / total.rms if total.rms else 1
        return output * factors[module]

    with ExitStack() as hooks:
        for module, rms in wanted.items():
            hooks.enter_context(module.register_forward_hook(partial(scale, rms), prepend=True))
        run(model, example, mode)
    with torch.no_grad():
        for module, factor in factors.items():
            for weights in module.parameters():
                weights.mul_(factor)
    return model
