"""`accelerate`'s second defence: outputs, gradients and buffers, with and without its changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from selfgate._core.adapters import Fidelity, Verdict, nudge_of
from selfgate.torch import calls
from selfgate.torch.running import (
    EVALUATION,
    INFERENCE,
    Mode,
    arguments_of,
    tensors_in,
    undisturbed,
)

Results = dict[str, Tensor]
LARGE = 30.0
# A mode, what the example's floats are multiplied by, and whether that is extreme. Zeros are not
# trained on: a batch norm would turn their rounding into all that there is.
VARIANTS = (
    (EVALUATION, 0.0, True),
    (EVALUATION, LARGE, True),
    (INFERENCE, -1.0, False),
    (Mode(True, True), -1.0, False),
)
# Each control's nudge, as a multiple of the usual one. Those of a pair go opposite ways.
CONTROLS = (1, -1, 1, -1)
# A value next to a kink may round to its other side, which moves gradients by a whole step. Only a
# wider nudge is sure to carry that same value across.
CONTROLS_OF_GRADIENTS = (*CONTROLS, 8, -8, 32, -32)
# Added to every value, as a channel far out in a tail holds only what did not underflow.
UNDERFLOW = 1e-18
SAMPLE = 512  # Values kept of each parameter's gradient, which would else be a second copy of it.
_ROUNDING = {
    *calls.CONVOLUTIONS, "linear", "matmul", "addmm", "batch_norm", "layer_norm", "group_norm",
    "sigmoid", "tanh", "silu", "mish", "gelu", "softplus", "hardswish", "hardsigmoid", "leaky_relu",
    "relu", "relu6", "exp", "erf",
}  # fmt: skip


class _Nudged(TorchFunctionMode):
    """Rounds another way, unseen by autograd."""

    def __init__(self, number: int) -> None:
        self._multiple, seed = CONTROLS_OF_GRADIENTS[number], number // 2
        self._generator = lru_cache(lambda device: torch.Generator(device).manual_seed(seed))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        y = func(*args, **(kwargs or {}))
        if (
            calls.name_of(func).strip("_") in _ROUNDING
            and type(y) is Tensor
            and y.is_floating_point()
            and y.layout is torch.strided
            and not (y.is_nested or y.is_meta)
        ):
            nudge = nudge_of(torch.finfo(y.dtype).eps) * self._multiple
            noise = torch.empty_like(y, dtype=torch.promote_types(y.dtype, torch.float32))
            noise.uniform_(-1, 1, generator=self._generator(y.device))
            y.data.mul_(noise.mul_(nudge).add_(1))
        return y


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@lru_cache(maxsize=256)
def _shuffle(count: int, length: int) -> Tensor:
    """`length` positions among `count`, the same on every call."""
    generator = torch.Generator().manual_seed(0)
    if count <= length:
        return torch.randperm(length, generator=generator, device="cpu") % count
    return torch.randint(count, (length,), generator=generator, device="cpu")


def _sample(tensor: Tensor) -> Tensor:
    tensor = _dense(tensor)
    return tensor.reshape(-1)[_shuffle(tensor.numel(), SAMPLE).to(tensor.device)]


def _pooled(kind: str, samples: Iterable[tuple[str, Tensor]]) -> Results:
    """One table for each module. Alone, the gradient of a bias before a norm is all rounding."""
    groups = defaultdict(list)
    for name, sample in samples:
        groups[f"{kind} of '{name.rpartition('.')[0]}' in {sample.dtype}"].append(sample)
    joined = {key: torch.cat(parts) for key, parts in groups.items()}
    return {key: x[_shuffle(len(x), len(x))].view(-1, 32) for key, x in joined.items()}


def _gradients(model: nn.Module, inputs: list[Tensor], outputs: list[Tensor]) -> Results:
    outputs = [y for y in outputs if y.requires_grad and not y.is_nested]
    named = {
        name: x
        for name, x in model.named_parameters()
        if x.requires_grad and x.numel() and x.layout is torch.strided
    }
    # Made beforehand: small blocks that outlive the gradients would keep their memory from reuse.
    samples = {name: _sample(x).zero_() for name, x in named.items()}
    zeros = {name: x.new_zeros(()).expand_as(x) for name, x in named.items()}

    def keep_sample(name: str, gradient: Tensor | None) -> Tensor | None:
        if gradient is None or gradient.layout is not torch.strided:
            return None
        samples[name].copy_(_sample(gradient))
        return zeros[name]

    if not outputs or not (inputs or named):
        return {}
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(y.shape, generator=generator, device="cpu").to(y) for y in outputs]
    with ExitStack() as hooks:
        for name, parameter in named.items():
            hooks.enter_context(parameter.register_hook(partial(keep_sample, name)))
        found = torch.autograd.grad(outputs, [*inputs, *named.values()], weights, allow_unused=True)
    of_inputs = enumerate(found[: len(inputs)])
    return {f"gradient of input {k}": x for k, x in of_inputs if x is not None} | _pooled(
        "gradients", samples.items()
    )


def _most_controls(name: str) -> int:
    return len(CONTROLS_OF_GRADIENTS if name.startswith("gradient") else CONTROLS)


@dataclass
class _Trial:
    mode: Mode
    factor: float
    extreme: bool
    differentiates: bool
    reference: Results = field(default_factory=dict)
    controls: list[Results] = field(default_factory=list)


class Check:
    """The model has to be in its original state, except inside `agrees`."""

    def __init__(self, model: nn.Module, example: Any, epsilons: dict[Mode, float]) -> None:
        """`epsilons` has each mode that the model runs in, and that of its coarsest dtype."""
        self._model, self._example, self._epsilons = model, example, epsilons
        has_floats = any(x.is_floating_point() for x in tensors_in(arguments_of(example)))
        plans = [(mode, 1.0, False) for mode in epsilons]
        plans += [plan for plan in VARIANTS if has_floats and plan[0] in epsilons]
        if torch.is_inference_mode_enabled():
            plans = [plan for plan in plans if not plan[0].gradients]
        self._trials = [trial for plan in plans for trial in self._prepare(*plan)]

    def _prepare(self, mode: Mode, factor: float, extreme: bool) -> Iterator[_Trial]:
        """The model may refuse such input, or give no gradients, as with a reentrant checkpoint."""
        for differentiates in (True, False) if mode.gradients else (False,):
            trial = _Trial(mode, factor, extreme, differentiates)
            if (reference := self._run(trial)) is not None:
                trial.reference = reference
                yield trial
                return

    def _run(
        self, trial: _Trial, manner: AbstractContextManager[Any] | None = None
    ) -> Results | None:
        inputs: list[Tensor] = []

        def vary(x: Tensor) -> Tensor:
            if not x.is_floating_point() or x.layout is not torch.strided or x.is_nested:
                return x
            x = x.mul_(trial.factor) if trial.factor else x.zero_()
            if not trial.differentiates:
                return x
            inputs.append(x.requires_grad_())
            return x.clone()  # The model may write to it.

        with undisturbed(self._model, trial.mode):
            args, kwargs = tree_map_only(Tensor, vary, tuple(arguments_of(self._example)))
            try:
                with manner or nullcontext():
                    outputs = tensors_in(self._model(*args, **kwargs))
                results = {f"output {k}": _dense(y).clone() for k, y in enumerate(outputs)}
                if trial.differentiates:
                    results |= _gradients(self._model, inputs, outputs)
            except Exception:  # A model can refuse in any way at all.
                return None
            buffers = self._model.named_buffers()
            return results | _pooled("buffers", ((k, _sample(x)) for k, x in buffers if x.numel()))

    def _differs(self, trial: _Trial, name: str, got: Tensor) -> bool:
        wanted = trial.reference[name]
        if (wanted.dtype, wanted.device) != (got.dtype, got.device):
            return True
        if wanted.is_meta:
            return wanted.shape != got.shape
        if torch.equal(wanted, got):
            return False
        # Large input saturates the gates, and one that lands near 0 by chance takes every gradient.
        if trial.factor == LARGE and name.startswith("gradient"):
            return bool((wanted.isfinite() & ~got.isfinite()).any())
        own = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
        fidelity = Fidelity(own and max(own, self._epsilons[trial.mode]))
        controls = (each[name] for each in trial.controls[: _most_controls(name)] if name in each)
        first, second, *rest = (
            np.asarray(x.to("cpu", torch.float64).contiguous().numpy() + UNDERFLOW)
            for x in (wanted, got, *controls)
        )
        fidelity.add(first, second, rest, trial.extreme, trial.factor == LARGE)
        return fidelity.verdict is Verdict.DIFFERENT

    def agrees(self, changed: Callable[[], AbstractContextManager[Any]]) -> bool:
        """`changed` makes the changes for as long as its context lasts."""
        for trial in self._trials:
            with changed():
                results = self._run(trial)
            if results is None or results.keys() != trial.reference.keys():
                return False
            while results := {k: x for k, x in results.items() if self._differs(trial, k, x)}:
                if len(trial.controls) >= min(map(_most_controls, results)):
                    return False
                trial.controls.append(self._run(trial, _Nudged(len(trial.controls))) or {})
        return True
