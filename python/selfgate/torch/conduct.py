"""What a site does beyond the curve that it was recognised by.

Two spellings of one curve can differ in their derivative at a kink, in what they write to, and in
what they save for backward, which must not be written to later. All three show on a few values.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from selfgate._core.adapters import Fidelity, Verdict
from selfgate.torch.native import Function

Formula = Callable[[Tensor], Tensor]
_USUAL_KINKS = (0.0, 1.0, 3.0, 6.0)


class Conduct(NamedTuple):
    values: Tensor
    derivatives: Tensor | None  # None if autograd refuses it.
    writes_input: bool
    returns_input: bool
    saves_input: bool
    saves_output: bool


def kinks_of(f: Function, constants: Iterable[float]) -> list[float]:
    """Wherever it or its spelling could have one."""
    points = {*_USUAL_KINKS, *(abs(each) for each in constants if abs(each) <= 30)}
    if f.name == "hardsigmoid" and f.parameters[0]:
        slope, offset = f.parameters
        points |= {offset / slope, (1 - offset) / slope}
    return [*sorted({sign * point for point in points for sign in (-1.0, 1.0)}), math.nan]


def conduct_of(formula: Formula, points: list[float]) -> Conduct:
    saved = []

    def pack(tensor: Tensor) -> tuple[Tensor, int]:
        saved.append(tensor.detach())
        return saved[-1], tensor._version

    def unpack(packed: tuple[Tensor, int]) -> Tensor:
        if packed[0]._version != packed[1]:  # With hooks, autograd leaves this test to them.
            raise RuntimeError("a saved tensor was written to")
        return packed[0]

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autograd.graph.saved_tensors_hooks(pack, unpack),
    ):
        leaf = torch.tensor(points, dtype=torch.float32, device="cpu", requires_grad=True)
        x = leaf.clone()
        y = formula(x)
        try:
            (derivatives,) = torch.autograd.grad(y, leaf, torch.ones_like(y))
        except RuntimeError:
            derivatives = None
    memory = {tensor.data_ptr() for tensor in saved}
    return Conduct(
        y.detach(),
        derivatives,
        writes_input=x._version > 0,
        returns_input=y.data_ptr() == x.data_ptr(),
        saves_input=x.data_ptr() in memory,
        saves_output=y.data_ptr() in memory,
    )


def _agree(reference: Tensor, candidate: Tensor) -> bool:
    fidelity = Fidelity()
    # Shifted, so that rounding in a tail near 0 does not count. A step at a kink still does.
    wanted, got = ((x.double() + 64).numpy() for x in (reference, candidate))
    fidelity.add(wanted, got)
    return fidelity.verdict is not Verdict.DIFFERENT


def same_values(a: Conduct, b: Conduct) -> bool:
    return a.values.dtype == b.values.dtype and _agree(a.values, b.values)


def same_derivatives(a: Conduct, b: Conduct) -> bool:
    """At NaN, which is the last point, PyTorch's own kernels differ from one another."""
    if a.derivatives is None or b.derivatives is None:
        return False
    return _agree(a.derivatives[:-1], b.derivatives[:-1])
