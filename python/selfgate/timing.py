"""Times rivals in turns, so that a noisy moment falls on all of them."""

import math
import time
from collections.abc import Callable, Mapping


def best_times(
    calls: Mapping[str, Callable[[], object]], rounds: int = 9, turn_seconds: float = 0.003
) -> dict[str, float]:
    """The least seconds per call. Each turn starts with an untimed call that warms the cache."""

    def mean_time(call: Callable[[], object], repeats: int) -> float:
        call()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    best = {name: mean_time(call, 1) for name, call in calls.items()}
    for _ in range(rounds):
        for name, call in calls.items():
            best[name] = min(best[name], mean_time(call, math.ceil(turn_seconds / best[name])))
    return best
