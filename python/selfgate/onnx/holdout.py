"""Splits data into a part to fit on and a part to judge on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from selfgate._core.adapters import Fidelity, Split, require_samples
from selfgate.onnx.comparison import measure
from selfgate.onnx.data import Feed, Images, Samples, Shapes, inputs_of
from selfgate.onnx.feeds import facts_of
from selfgate.onnx.files import Model
from selfgate.onnx.runtime import ALL_THREADS, Session
from selfgate.onnx.standins import repeatable
from selfgate.onnx.trial import Trial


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
        split, self.facts = Split(len(samples)), facts_of(samples)
        self.held_back: Sequence[Feed] = samples.subset(split.held_back)
        self.fitting = samples.subset(split.fitting)
        self.reference = repeatable(Session(original, threads=ALL_THREADS))

    def measure(self, model: Model, part: slice = slice(None)) -> dict[str, Fidelity]:
        candidate = repeatable(Session(model, threads=ALL_THREADS))
        return measure(self.reference, candidate, Trial(self.held_back[part]))
