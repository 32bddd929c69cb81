"""Repairs a model after a swap, for any framework, without labels.

The data comes in chunks that fit in memory. For each, the adapter first shows the original's layer
outputs, of which a sample is kept. It then runs the swapped model one layer at a time, and installs
the weights that `refit` gives before it goes on. The least-squares sums carry over between chunks.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from selfgate import Activation
from selfgate._core import adapters
from selfgate.npy import Array
from selfgate.weights import Weights

CHUNK_BYTES = 1 << 28  # Of a chunk's largest tensor. A few such are alive at once.
KEPT_VALUES = 40_000_000  # Of the original's outputs, over all layers.
FIT_SAMPLES = 2048
MOST_FEATURES = 8192  # A wider layer is not refitted, as its sums would take gigabytes.
# The ridge, relative to the inputs' variance: a floor, and a part that fades with more data.
LEAST_RIDGE, RIDGE_PER_SHORTAGE = 1e-4, 0.3
Line = tuple[Array, Array]


@dataclass
class Layer:
    """A convolution, or with no `kernel` a product along the last axis."""

    weights: Weights
    has_bias: bool
    kernel: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    padding: (
        Sequence[int] | str
    ) = ()  # Before each axis, or "upper" or "lower" for a same-size output.
    norm: Line | None = None  # Between this layer and its site.

    def columns(self, x: Array, positions: Array, output: Sequence[int] | None = None) -> Array:
        """[features, positions] of its input, given the `output` size, or else of its output."""
        if not self.kernel:
            return np.asarray(x.reshape(-1, x.shape[-1])[positions].T, np.float32)
        size, ones = x.shape[2:], [1] * len(self.kernel)
        window = [size, size, ones, ones, ones, [0] * len(ones)]
        if output is not None:
            window[1:] = (
                output,
                self.kernel,
                self.strides,
                self.dilations,
                self._padding(size, output),
            )
        patches = np.empty((x.shape[1] * math.prod(window[2]), len(positions)), np.float32)
        adapters.gather_patches(np.ascontiguousarray(x, np.float32), *window, positions, patches)
        return patches

    def _padding(self, size: Sequence[int], output: Sequence[int]) -> Sequence[int]:
        if not isinstance(self.padding, str):
            return self.padding
        axes = zip(size, output, self.kernel, self.strides, self.dilations, strict=True)
        totals = [max(0, (o - 1) * s + (k - 1) * d + 1 - i) for i, o, k, s, d in axes]
        return [(total + (self.padding == "lower")) // 2 for total in totals]


class LeastSquares:
    """Running sums for the change of weights that best removes a layer's error."""

    def __init__(self, x: Array, has_bias: bool) -> None:
        self._has_bias = has_bias
        self._pivot = x.mean(-1, keepdims=True) * has_bias  # Keeps f32 sums of squares accurate.
        self._count = 0.0
        self._sums: list[Array] = []

    def add(self, x: Array, error: Array) -> None:
        """Earlier chunks count for less, as the layers before this one have improved since."""
        x -= self._pivot
        sums = [
            x.sum(-1, keepdims=True),
            error.sum(-1, keepdims=True),
            x @ x.swapaxes(1, 2),
            x @ error.swapaxes(1, 2),
        ]
        kept = 0.85
        for new, old in zip(sums, self._sums, strict=False):
            new += kept * old
        self._sums, self._count = sums, kept * self._count + x.shape[-1]

    def solve(self) -> tuple[Array, Array]:
        x, error, covariance, cross = (each.astype(np.float64) / self._count for each in self._sums)
        if self._has_bias:
            covariance -= x @ x.swapaxes(1, 2)
            cross -= x @ error.swapaxes(1, 2)
        variances = np.einsum("gii->gi", covariance)
        share = LEAST_RIDGE + RIDGE_PER_SHORTAGE * variances.shape[1] / self._count
        variances += share * (variances + variances.mean(1, keepdims=True)) / 2 + 1e-12
        change = np.linalg.solve(covariance, cross).swapaxes(1, 2)
        return change, (error - change @ (x + self._pivot))[..., 0] * self._has_bias


@dataclass
class _State:
    layer: Layer
    prior: Weights
    refits: bool = False
    site: int | None = None
    line: Line | None = None
    sums: LeastSquares | None = None
    # For each batch of the chunk: the positions, the original's output there, and its size.
    seen: list[tuple[Array, Array, Sequence[int]]] = field(default_factory=list)


class Repair:
    """Layers go by their numbers in the plan. `swaps` is each site's old and new function."""

    def __init__(
        self,
        plan: adapters.RepairPlan,
        layers: Mapping[int, Layer],
        swaps: Sequence[tuple[Activation, Activation]],
    ) -> None:
        self._plan, self._swaps = plan.sites, swaps
        self._states = {
            number: _State(layer, copy.copy(layer.weights)) for number, layer in layers.items()
        }
        for number in plan.refits:
            self._states[number].refits = layers[number].weights.kernel[0, 0].size <= MOST_FEATURES
        for index, site in enumerate(self._plan):
            if site.producer >= 0:
                self._states[site.producer].site = index
        channels = sum(layer.weights.bias.size for layer in layers.values())
        self._rows = np.clip(KEPT_VALUES // max(channels, 1), 2048, 65536)
        self._random = np.random.default_rng(0)
        # By site, the SQNR of its new function alone: plain, and with its fitted line.
        self.site_sqnr_db: dict[int, tuple[float, float]] = {}

    @staticmethod
    def layers_in(plan: adapters.RepairPlan) -> list[int]:
        return sorted({*plan.refits, *(site.producer for site in plan.sites if site.producer >= 0)})

    def observe(self, number: int, output: Array, batches: int) -> None:
        """The original's output for one of the chunk's `batches`."""
        state = self._states[number]
        available = output.size // state.prior.bias.size
        wanted = math.ceil(max(self._rows, 6 * state.prior.kernel[0, 0].size) / batches)
        positions = np.sort(self._random.choice(available, min(wanted, available), replace=False))
        state.seen.append((positions, state.layer.columns(output, positions), output.shape[2:]))

    def refit(self, number: int, inputs: Sequence[Array]) -> tuple[Weights, Line | None]:
        """From the swapped model's inputs: new weights, and a line to put before its site."""
        state = self._states[number]
        seen, state.seen = state.seen, []
        wanted = np.concatenate([columns for _, columns, _ in seen], 1)
        if not np.isfinite(wanted).all():
            raise ValueError("the model gives NaN or infinity on this data")
        if state.site is not None and state.line is None:
            state.line = self._fit_site(state.site, state.layer, wanted)
        weights = copy.copy(state.prior)
        if state.refits:
            groups, outputs = weights.bias.shape
            pairs = zip(inputs, seen, strict=True)
            x = np.concatenate(
                [
                    state.layer.columns(each, positions, size)
                    for each, (positions, _, size) in pairs
                ],
                1,
            )
            x = x.reshape(groups, -1, x.shape[1])
            error = wanted.reshape(groups, outputs, -1) - weights.bias[..., None].astype(np.float32)
            error -= weights.kernel.reshape(groups, outputs, -1).astype(np.float32) @ x
            state.sums = state.sums or LeastSquares(x, state.layer.has_bias)
            state.sums.add(x, error)
            kernel, bias = state.sums.solve()
            weights = Weights(
                weights.kernel + kernel.reshape(weights.kernel.shape), weights.bias + bias
            )
        return weights, state.line

    def _fit_site(self, index: int, producer: Layer, outputs: Array) -> Line:
        site = self._plan[index]
        samples = outputs[:, :: math.ceil(outputs.shape[1] / FIT_SAMPLES)]
        if producer.norm:
            samples = samples * producer.norm[0][:, None] + producer.norm[1][:, None]
        fit = adapters.fit_channels(
            *self._swaps[index],
            np.ascontiguousarray(samples, np.float32),
            site.can_shift_input,
            bool(site.consumers),
            site.shift_penalty,
        )
        for consumer in site.consumers:
            self._states[consumer].prior.take_input_line(np.array(fit.c), np.array(fit.d))
        self.site_sqnr_db[index] = fit.plain_sqnr_db, fit.fitted_sqnr_db
        return np.array(fit.a), np.array(fit.b)
