"""Times rivals in turns, so that a noisy moment falls on all of them."""

import math
import time
from collections.abc import Callable, Mapping

BATCH_SECONDS = 2e-4


def best_times(
    calls: Mapping[str, Callable[[], object]], rounds: int = 9, turn_seconds: float = 0.005
) -> dict[str, float]:
    """The least seconds per call. Short calls go in batches, so that the clock does not count."""

    def mean_time(call: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    best = {name: mean_time(call, 1) for name, call in calls.items()}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # Brings its data back into the cache.
            end = time.perf_counter() + turn_seconds
            while time.perf_counter() < end:
                best[name] = min(best[name], mean_time(call, math.ceil(BATCH_SECONDS / best[name])))
    return best
