"""`compare` for PyTorch models."""

import random
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from selfgate.comparing import Comparison, Run, Setting, run_of
from selfgate.terminal import progress
from selfgate.torch.running import kept_random_state


def compare(
    build: Callable[[str], nn.Module],
    train: Callable[[nn.Module, float], Any],
    activations: Iterable[str],
    learning_rates: Iterable[float] = (1e-3,),
    seeds: int | Iterable[int] = 3,
) -> Comparison:
    """Runs `train(build(activation), learning_rate)` for each of them and each seed.

    `train` returns its losses, or a dict of numbers and curves. The names go only to `build`, so
    they may stand for any variant of a model.
    """
    if isinstance(build, nn.Module):
        raise TypeError(
            "build is a model; give a function that makes one from an activation's name"
        )
    activations = [activations] if isinstance(activations, str) else activations
    seeds = range(seeds) if isinstance(seeds, int) else seeds
    trials = list(dict.fromkeys(product(activations, learning_rates, seeds)))
    if not trials:
        raise ValueError("give at least one activation, one learning rate and one seed")
    runs: dict[Setting, list[Run]] = {}
    with kept_random_state():
        for activation in dict.fromkeys(trial[0] for trial in trials):
            build(activation)  # A wrong name fails now, and not hours in.
        for activation, rate, seed in progress(trials, "Training"):
            for seed_with in (torch.manual_seed, random.seed, np.random.seed):
                seed_with(seed)
            result = train(build(activation), rate)
            runs.setdefault((activation, rate), []).append(run_of(result))
    return Comparison(runs)
