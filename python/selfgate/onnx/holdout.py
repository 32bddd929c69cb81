"""Splits data into a part to fit on and a part to judge on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from selfgate._core.adapters import Fidelity, is_held_back, require_samples
from selfgate.onnx.comparison import compare
from selfgate.onnx.data import Feed, Images, Samples, Shapes, inputs_of
from selfgate.onnx.files import Model
from selfgate.onnx.runtime import ALL_THREADS, Session


class Holdout:
    def __init__(
        self, original: Model, data: Any, shapes: Shapes | None, images: Images | None
    ) -> None:
        samples = Samples(inputs_of(original, shapes), data, images)
        first = samples[0]
        varies = any(
            not np.array_equal(first[name], feed[name]) for feed in samples for name in feed
        )
        require_samples(len(samples), varies)
        held = [k for k in range(len(samples)) if is_held_back(k, len(samples))]
        self.held_back: Sequence[Feed] = samples.subset(held)
        # Shuffled, as a folder is often sorted by class, and each chunk should be like the whole.
        order = np.random.default_rng(0).permutation(len(samples)).tolist()
        self.fitting = samples.subset([k for k in order if not is_held_back(k, len(samples))])
        self.reference = Session(original, threads=ALL_THREADS)

    def measure(self, model: Model, part: slice = slice(None)) -> dict[str, Fidelity]:
        agreements = compare(
            self.reference, Session(model, threads=ALL_THREADS), self.held_back[part]
        )
        return {name: agreement.fidelity for name, agreement in agreements.items()}
