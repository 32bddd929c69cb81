"""`doctor` for PyTorch models."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from selfgate.diagnosis import Report
from selfgate.terminal import progress
from selfgate.torch.probing import Probe, unwrapped
from selfgate.torch.running import kept_random_state


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # A built-in that does not say.
        pass
    return True


def _split(model: nn.Module, batch: Any) -> tuple[Any, Sequence[Any]]:
    """A DataLoader's list has labels after what `forward` needs; a tuple, after what it takes."""
    if not isinstance(batch, list | tuple):
        return batch, ()
    counts = [count for count in range(1, len(batch) + 1) if _accepts(model.forward, count)]
    count = (min if isinstance(batch, list) else max)(counts, default=len(batch))
    return tuple(batch[:count]), batch[count:]


def _backward(loss: Callable[..., Tensor], labels: Sequence[Any], output: Any) -> None:
    value = loss(output, *labels) if _accepts(loss, 1 + len(labels)) else loss(output)
    if not (isinstance(value, Tensor) and value.requires_grad):
        raise ValueError("the loss must give a tensor that depends on the model's weights")
    value.mean().backward()


def doctor(
    model: nn.Module,
    data: Iterable[Any],
    loss: Callable[..., Tensor] | None = None,
    target: str | os.PathLike[str] | None = None,
) -> Report:
    """Says what is wrong with a model's activations, in the mode that it is in.

    With `loss(output)` or `loss(output, *labels)` it checks gradients too. Nothing is changed.
    """
    model, probe = unwrapped(model), None
    with kept_random_state(model):
        for batch in progress([data] if isinstance(data, Tensor | Mapping) else data, "Measuring"):
            example, labels = _split(model, batch)
            if probe is None:
                probe = Probe(model, example)
                probe.patient.set_target(target)
            probe.measure(example, None if loss is None else partial(_backward, loss, labels))
    if probe is None:
        raise ValueError("the data is empty")
    return Report(type(model).__name__, [probe.patient])
