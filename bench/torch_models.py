"""Times whole models after `accelerate`, and after torch.compile with --compile, on one thread.

Other arguments keep only the models whose name holds one of them.
"""

import copy
import sys
import time
from functools import partial

import architectures
import selfgate.torch as sgt
import torch
from selfgate.timing import best_times
from torch import Tensor, nn

SIZE, TRAINING_BATCH = 224, 4


def infer(model: nn.Module, x: Tensor) -> None:
    with torch.no_grad():
        model(x)


def train(model: nn.Module, x: Tensor) -> None:
    model.zero_grad()
    architectures.output_of(model(x)).square().mean().backward()


def saved_bytes(model: nn.Module, x: Tensor) -> int:
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.parameters()}
    saved = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(x)
    return sum(size for address, size in saved.items() if address not in weights)


def measure(name: str, compiled: bool) -> list[str]:
    one, batch = (architectures.example(name, count, SIZE) for count in (1, TRAINING_BATCH))
    model = architectures.build(name, batch)
    start = time.perf_counter()
    fast = sgt.accelerate(model, one)
    row = [name, f"{time.perf_counter() - start:.1f}"]
    cases = [
        (infer, one, torch.contiguous_format),
        (infer, one, torch.channels_last),
        (train, batch, torch.contiguous_format),
    ]
    for step, x, layout in cases:
        if x.dim() != 4 and layout == torch.channels_last:
            row.append("")
            continue
        rivals = {"eager": model, "selfgate": fast}
        for each in rivals.values():
            each.to(memory_format=layout).train(step is train)
        if compiled and step is infer and layout == torch.contiguous_format:
            torch.compiler.reset()
            rivals["compiled"] = torch.compile(copy.deepcopy(model))  # type: ignore[assignment]
        calls = {
            key: partial(step, each, x.contiguous(memory_format=layout))
            for key, each in rivals.items()
        }
        eager, *others = best_times(calls, rounds=2 if step is train else 25).values()
        ratios = [f"{eager / other:.2f}×" for other in others]
        row.append(ratios[0] + "".join(f" ({ratio})" for ratio in ratios[1:]))
    pair = one.repeat_interleave(2, 0)
    return [*row, f"{saved_bytes(fast, pair) / saved_bytes(model, pair) - 1:+.0%}"]


def main() -> None:
    torch.set_num_threads(1)
    words = [word for word in sys.argv[1:] if word != "--compile"] or [""]
    print(
        "| | `accelerate`, s | Inference, NCHW | Channels-last | Training step | Saved for "
        "backward |"
    )
    print("| --- " * 6 + "|")
    for name in architectures.NAMES:
        if any(word in name for word in words):
            print(f"| {' | '.join(measure(name, '--compile' in sys.argv))} |", flush=True)


if __name__ == "__main__":
    main()
