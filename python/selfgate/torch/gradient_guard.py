"""Finds a NaN or an infinity in a model's gradients before anything applies it to the weights."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook


def _stored_values(gradient: Tensor) -> Tensor:
    """Of a sparse gradient, or of this rank's shard of a distributed one."""
    local = getattr(gradient, "_local_tensor", gradient).detach()
    return local._values() if local.is_sparse else local


def _first_non_finite(weights: Iterable[Tensor]) -> Tensor | None:
    """It waits for each device once."""
    by_device = defaultdict(list)
    for weight in weights:
        if weight.grad is not None:
            by_device[weight.grad.device].append((weight, _stored_values(weight.grad)))
    for pairs in by_device.values():
        if torch.stack([values.sum() for _, values in pairs]).isfinite().all():
            continue
        for weight, values in pairs:  # A sum of finite values may overflow too.
            if not values.isfinite().all():
                return weight
    return None


class GradientGuard(ExitStack):
    """Calls `fail` with the weight whose gradient is not finite, in words.

    It looks after each backward pass, for loops that update the weights themselves. It looks again
    as an optimizer starts: other ranks, clipping and the loss's own weights come in between.
    """

    def __init__(self, model: nn.Module, fail: Callable[[str], None]) -> None:
        super().__init__()
        self._model, self._fail = model, fail
        self._weights = set(model.parameters())
        self._checked_pass = -1
        for weight in self._weights:
            if weight.requires_grad and not nn.parameter.is_lazy(weight):
                hook = weight.register_post_accumulate_grad_hook(lambda _: self.check_this_pass())
                self.enter_context(hook)
        self.enter_context(register_optimizer_step_pre_hook(self._before_step))

    def check_this_pass(self) -> None:
        """Called during a backward pass, it has the gradients checked once at its end."""
        current = torch._C._current_graph_task_id()
        if current != self._checked_pass:
            self._checked_pass = current
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(lambda: self._check(self._model.parameters()))

    def _check(self, weights: Iterable[Tensor]) -> None:
        if (spoilt := _first_non_finite(weights)) is not None:
            names = (f"'{name}'" for name, x in self._model.named_parameters() if x is spoilt)
            self._fail(next(names, "a weight that the optimizer holds beside the model's"))

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if self._weights.isdisjoint(weights):
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._check(weights)
            return None

        # Under Lightning and LBFGS, the gradients are only made inside the step.
        def checked() -> Any:
            loss = closure()
            self._check(weights)
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": checked}
        return (args[0], checked, *args[2:]), kwargs
