"""`watch`: statistics from a real training loop.

The loop's own steps run as they would without it. A sampled step is replayed once its backward pass
is over, from the same input, random state and gradient of the output.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import get_device_states, set_device_states

from selfgate.diagnosis import Patient, Report
from selfgate.torch.gradient_guard import GradientGuard
from selfgate.torch.probing import Probe, unwrapped
from selfgate.torch.running import Arguments, arguments_of, kept_random_state, tensors_in
from selfgate.watching import EVERY, History, check_every, non_finite_in, write_to_tensorboard


class _Hook:
    """A copy or a pickle of the model gets one that does nothing."""

    def __init__(self, call: Callable[..., None] | None = None) -> None:
        self._call = call

    def __call__(self, *arguments: Any) -> None:
        if self._call:
            self._call(*arguments)

    def __reduce__(self) -> Any:
        return _Hook, ()


class _Step:
    def __init__(self, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.number = number
        self.example = Arguments(*arguments_of(Arguments(args, kwargs)))
        self.gradients: dict[int, Tensor] = {}
        self._random = torch.get_rng_state(), get_device_states(*tensors_in(self.example))
        self._autocast = [
            (device, torch.get_autocast_dtype(device))
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        ]

    def replay(self, model: nn.Module, probe: Probe | None) -> Probe:
        with ExitStack() as stack:
            stack.enter_context(kept_random_state(model))
            torch.set_rng_state(self._random[0])
            if self._random[1][0]:
                set_device_states(*self._random[1])
            for device, dtype in self._autocast:
                stack.enter_context(torch.autocast(device, dtype))
            probe = probe or Probe(model, self.example)
            probe.patient.examination.clear()
            probe.measure(self.example, self._backward if self.gradients else None)
        return probe

    def _backward(self, output: Any) -> None:
        outputs = tensors_in(output)
        torch.autograd.backward([outputs[k] for k in self.gradients], [*self.gradients.values()])


def _parts(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The networks that a training loop might call in place of the model itself."""
    for name, child in model.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from ((f"{name}.{inner}", part) for inner, part in _parts(child))
            continue
        takes_hooks = not (isinstance(child, torch.jit.ScriptModule) or child._compiled_call_impl)
        if takes_hooks and any(True for each in child.children() for _ in each.parameters()):
            yield name, child


class Watch:
    """It follows the model's calls, or where training makes none, those of its first part."""

    def __init__(self, model: nn.Module, every: int, writer: Any, stop: bool) -> None:
        self._outer = model
        self._every, self._writer, self._stop = every, writer, stop
        self._hooks, self._part_hooks = ExitStack(), ExitStack()
        self._parts = dict(_parts(model)) if unwrapped(model) is model else {}
        self._guard: GradientGuard | None = None
        self._steps = 0
        self._follow(model)

    def _follow(self, module: nn.Module) -> None:
        self._followed, self._model = module, unwrapped(module)
        self._history = History()
        self._probe: Probe | None = None
        self._current: _Step | None = None
        self._latest: _Step | None = None  # The last that a backward pass reached.
        self._unsampled: _Step | None = None  # Stands in for a sample if no backward pass comes.
        self._replaying = False
        self._broken = False  # Later samples would only show where NaN has spread.

    def __enter__(self) -> "Watch":
        self._hook(self._outer, self._hooks)
        self._hooks.callback(self._part_hooks.close)
        for part in self._parts.values():
            self._hook(part, self._part_hooks)
        if self._stop:
            self._guard = self._hooks.enter_context(GradientGuard(self._outer, self._fail_at))
        return self

    def _hook(self, module: nn.Module, hooks: ExitStack) -> None:
        before, after = (
            _Hook(torch.compiler.disable(each)) for each in (self._before, self._after)
        )
        hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        hooks.enter_context(module.register_forward_hook(after))

    def _settle_on(self, module: nn.Module) -> None:
        """The model itself takes over from a part, and nothing takes over from the model."""
        if self._steps and module is not self._outer:
            return
        self._part_hooks.close()
        if module is not self._followed:
            self._follow(module)
            self._steps = 0
        if module is not self._outer:
            self._hook(module, self._part_hooks)

    def __exit__(self, error: object, *_: object) -> None:
        self._hooks.close()
        for module in self._outer.modules() if error is None else ():
            if isinstance(module, nn.parallel.DistributedDataParallel):
                return self._merge_ranks(module.process_group)
        return None

    def report(self) -> Report:
        """Findings from the latest sample, and the signal over time."""
        if self._probe is None and self._unsampled:
            self._sample(self._unsampled)
        report = self._history.report(type(self._model).__name__, self._patient)
        report["limits"] += [
            f"Only '{name}' was measured, as training did not call the model itself."
            for name, part in self._parts.items()
            if part is self._followed
        ]
        return report

    @property
    def _patient(self) -> Patient | None:
        return self._probe.patient if self._probe else None

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._replaying:
            return
        trains = torch.is_grad_enabled()
        if trains:
            self._settle_on(module)
        if module is not self._followed:
            return
        due = trains and self._steps % self._every == 0
        first = self._probe is None and self._unsampled is None
        self._current = _Step(self._steps, args, kwargs) if due or first or self._stop else None
        self._unsampled = self._current if first else self._unsampled
        self._steps += trains

    def _after(self, module: nn.Module, _args: Any, output: Any) -> None:
        if self._replaying or self._current is None or module is not self._followed:
            return
        step, self._current = self._current, None
        for index, tensor in enumerate(tensors_in(output)):
            # The largest value is NaN if any is, and is not a mask's minus infinity.
            checked = self._stop and tensor.is_floating_point() and tensor.numel()
            if checked and not tensor.detach().max() < torch.inf:
                self._fail(step, "in the output.")
            if tensor.requires_grad:
                tensor.register_hook(partial(self._note_gradient, step, index))

    def _note_gradient(self, step: _Step, index: int, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        if self._guard:
            self._latest = step
            self._guard.check_this_pass()
        if not step.gradients:
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(partial(self._after_backward, step))
        step.gradients[index] = gradient.detach()

    def _after_backward(self, step: _Step) -> None:
        if step.number % self._every == 0 and not self._broken:
            self._sample(step)

    def _sample(self, step: _Step) -> str | None:
        self._replaying = True
        try:
            self._probe = step.replay(self._model, self._probe)
        finally:
            self._replaying = False
        self._unsampled, patient = None, self._probe.patient
        self._history.add(step.number, patient)
        if self._writer is not None:
            write_to_tensorboard(self._writer, step.number, patient)
        cause = non_finite_in(patient)
        # A loss scaler overflows now and then on purpose, and skips those steps.
        self._broken = bool(cause) and not all(x.isfinite().all() for x in self._model.parameters())
        return cause

    def _fail_at(self, weight: str) -> None:
        place = f"in the gradient of {weight}."
        if self._latest is None:
            raise FloatingPointError(f"a step is not finite, {place}")
        self._fail(self._latest, place)

    def _fail(self, step: _Step, place: str) -> None:
        raise FloatingPointError(f"step {step.number} is not finite, {self._sample(step) or place}")

    def _merge_ranks(self, group: Any) -> None:
        patient = self._patient
        own = patient and (patient.sites, patient.examination.records(), self._history.samples)
        ranks: list[Any] = [None] * dist.get_world_size(group)
        dist.all_gather_object(ranks, own, group)
        del ranks[dist.get_rank(group)]
        if patient:
            names = [site.name for site in patient.sites]
            alike = [each for each in ranks if each and [site.name for site in each[0]] == names]
            for _, records, _ in alike:
                patient.examination.merge(*records)
            self._history.merge(samples for *_, samples in alike)


def watch(
    model: nn.Module, every: int = EVERY, writer: Any = None, stop_on_non_finite: bool = False
) -> Watch:
    """A context manager that samples one step in `every`, for its `report()`.

    `writer` is a TensorBoard SummaryWriter. `stop_on_non_finite` checks every step, and raises
    FloatingPointError with the site, before the optimizer can spoil the weights.
    """
    check_every(every)
    return Watch(model, every, writer, stop_on_non_finite)
