"""Measures every value and gradient of a run, on stand-ins for the model's weights."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from selfgate.diagnosis import Patient
from selfgate.torch.observation import Observation
from selfgate.torch.running import Mode

Key = tuple[object, str, int]
MEASURED = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def unwrapped(model: nn.Module) -> nn.Module:
    """Without torch.compile and the data-parallel wrappers."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrapped(inner)


@contextmanager
def _stand_ins(model: nn.Module) -> Iterator[None]:
    """They share the weights' memory, but not their gradients or hooks. Buffers are copies."""
    frozen = not any(each.requires_grad for each in model.parameters())
    made: dict[int, Tensor] = {}
    tables: list[tuple[dict[str, Any], dict[str, Any]]] = []
    for module in model.modules():
        if (
            isinstance(module, nn.modules.lazy.LazyModuleMixin)
            and module.has_uninitialized_params()
        ):
            raise ValueError(
                f"{type(module).__name__} has no weights yet; run the model once first"
            )
    try:
        for module in model.modules():
            for table in (module._parameters, module._buffers):
                if not isinstance(table, dict):  # TorchScript keeps its own.
                    continue
                tables.append((table, dict(table)))
                for name, tensor in table.items():
                    if tensor is not None and id(tensor) not in made:
                        made[id(tensor)] = _stand_in(module, tensor, frozen)
                    table[name] = made.get(id(tensor))  # type: ignore[assignment]
        yield
    finally:
        for table, originals in tables:
            table.update(originals)


def _stand_in(module: nn.Module, tensor: Tensor, frozen: bool) -> Tensor:
    if not isinstance(tensor, nn.Parameter):
        return tensor.detach().clone()
    # An embedding with `max_norm` writes to its own weight.
    values = tensor.detach().clone() if getattr(module, "max_norm", None) else tensor.detach()
    return nn.Parameter(values, tensor.requires_grad or (frozen and tensor.is_floating_point()))


def _readable(tensor: Tensor) -> Tensor | None:
    plain = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_meta)
    if not plain or tensor.dtype not in MEASURED:
        return None
    return tensor.detach().cpu().resolve_neg().as_subclass(Tensor)


class Probe:
    """The first run gives the graph. Later ones are matched to it by module and operation."""

    def __init__(self, model: nn.Module, example: Any) -> None:
        self._model = model
        self._numbers: dict[Key, int] = {}
        places: dict[int, nn.Module | None] = {}

        def note(key: Key, module: nn.Module | None, number: int, _tensor: Tensor) -> None:
            self._numbers[key], places[number] = number, module

        seen = self._run(example, note, None)
        names = {
            number: "input" if module is None else seen.paths[module] or type(model).__name__
            for number, module in places.items()
        }
        self.patient = Patient(seen.graph, seen.sites, names)

    def measure(self, example: Any, backward: Callable[[Any], None] | None = None) -> None:
        examination = self.patient.examination

        def record(key: Key, _module: nn.Module | None, _number: int, tensor: Tensor) -> None:
            number, value = self._numbers.get(key), _readable(tensor)
            if number is None or value is None:
                return

            def record_gradient(gradient: Tensor | None) -> None:
                if gradient is not None and (value := _readable(gradient)) is not None:
                    examination.add_gradient(number, value)

            examination.add_value(number, value)
            if backward and tensor.requires_grad:
                tensor.register_hook(record_gradient)

        self._run(example, record, backward)

    def _run(
        self,
        example: Any,
        visit: Callable[[Key, nn.Module | None, int, Tensor], None],
        backward: Callable[[Any], None] | None,
    ) -> Observation:
        counts = Counter[tuple[object, str]]()

        def keyed(module: nn.Module | None, label: str, number: int, tensor: Tensor) -> None:
            counts[module, label] += 1
            visit((module, label, counts[module, label]), module, number, tensor)

        def finish(output: Any) -> None:
            # An observed call runs on PyTorch's own ops, and a checkpoint has to recompute it on
            # the same. Inside a level of forward AD it does.
            with forward_ad.dual_level():
                if backward:
                    backward(output)

        with torch.inference_mode(False), _stand_ins(self._model):
            return Observation(self._model, example, Mode(None, bool(backward)), keyed, finish)
