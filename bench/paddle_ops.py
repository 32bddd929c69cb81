"""selfgate.paddle beside Paddle's own ops, with allocation, on one thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

import paddle
import paddle.nn.functional as F
import selfgate
import selfgate.paddle as sgp
from selfgate.timing import best_times


def train(function: Callable[..., Any], x: Any, dy: Any) -> None:
    paddle.grad(function(x), x, dy)


def main() -> None:
    selfgate.set_num_threads(1)
    sizes = (4096, 65536, 1 << 20)
    print(f"| f32, forward (and with backward) | {' | '.join(f'{size:,}' for size in sizes)} |")
    print("| --- " * (len(sizes) + 1) + "|")
    for name in ("silu", "mish", "gelu", "hardswish", "swiglu"):
        rivals = {"ours": getattr(sgp, name), "theirs": getattr(F, name)}
        cells = []
        for size in sizes:
            x = 2 * paddle.randn([size // 256, 256])
            learned, dy = x.detach(), rivals["theirs"](x)
            learned.stop_gradient = False
            forward = best_times({key: partial(f, x) for key, f in rivals.items()})
            both = best_times({key: partial(train, f, learned, dy) for key, f in rivals.items()})
            ratios = [times["theirs"] / times["ours"] for times in (forward, both)]
            cells.append("{:.2f}× ({:.2f}×)".format(*ratios))
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
