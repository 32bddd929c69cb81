"""The input that two models are compared on, and what it becomes at other scales and sizes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from selfgate.npy import Array
from selfgate.onnx.data import Feed, Input
from selfgate.onnx.feeds import runnable
from selfgate.onnx.purposes import size_setters
from selfgate.onnx.runtime import Session
from selfgate.terminal import progress

Variation = Callable[[Array], Array]
ORDINARY: tuple[Variation, ...] = (lambda x: np.abs(np.tanh(x)), lambda x: 3 * x)
EXTREME: tuple[Variation, ...] = (
    np.zeros_like,
    lambda x: 1e-10 * x,
    lambda x: -np.abs(x),
    lambda x: 30 * x,
    lambda x: 255 * np.abs(np.tanh(x)),
    lambda x: 3000 * x,
)
NARROWER_BY = 32  # Convolutional nets often need a multiple of it.


def _varied(feed: Feed, variations: Sequence[Variation], bounded: Collection[str]) -> list[Feed]:
    """Integers stay, as most other values are no valid index or count."""

    def vary(value: Any, variation: Variation, may_grow: bool) -> Any:
        if isinstance(value, list):
            return [vary(each, variation, may_grow) for each in value]
        if value.dtype.kind in "biu":
            return value
        values = variation(value.astype(np.float64))
        if not may_grow and np.abs(values).max(initial=0) > np.abs(value).max(initial=0):
            return value
        with np.errstate(over="ignore"):
            return np.asarray(values, value.dtype)

    if all(not isinstance(x, list) and x.dtype.kind in "biu" for x in feed.values()):
        return []
    return [
        {name: vary(value, variation, name not in bounded) for name, value in feed.items()}
        for variation in variations
    ]


def _resized(feeds: Sequence[Feed], inputs: Sequence[Input], made_up: bool) -> Iterator[Feed]:
    """A batch of two, and an image that is not square."""
    first, dynamic = feeds[0], {each.name: each.shape or [1] for each in inputs}
    if any(each.is_sequence for each in inputs):
        return
    if len(feeds) > 1 and all(first[name].shape == x.shape for name, x in feeds[1].items()):
        yield {
            name: np.concatenate([x, feeds[1][name]]) if dynamic[name][0] is None else x
            for name, x in first.items()
        }
    if made_up:
        yield {
            name: x[..., :-NARROWER_BY].copy() if dynamic[name][1:][-2:] == [None, None] else x
            for name, x in first.items()
        }


@dataclass(frozen=True)
class Trial:
    feeds: Sequence[Feed]
    extremes: Sequence[Feed] = ()

    def with_scales(self, session: Session, made_up: bool) -> "Trial":
        first, bounded = self.feeds[0], size_setters(session.model)
        feeds = self.feeds
        if made_up:
            feeds = [*feeds, *runnable(session, _varied(first, ORDINARY, bounded))]
        return Trial(feeds, [*self.extremes, *runnable(session, _varied(first, EXTREME, bounded))])

    def with_sizes(self, session: Session, inputs: Sequence[Input], made_up: bool) -> "Trial":
        """`inputs` are those of both models, as only what both declare can be asked of them."""
        others = [
            feed
            for feed in _resized(self.feeds, inputs, made_up)
            if all(feed[each.name].size and each.fits(feed[each.name].shape) for each in inputs)
            and any(x.shape != self.feeds[0][name].shape for name, x in feed.items())
        ]
        return replace(self, extremes=[*self.extremes, *runnable(session, others)])

    def within(self, session: Session) -> "Trial":
        """A few feeds, of those that this model accepts."""
        return Trial(*(runnable(session, each) for each in (self.feeds[:8], self.extremes)))

    def __iter__(self) -> Iterator[tuple[Feed, bool]]:
        feeds = ((feed, False) for feed in progress(self.feeds, "Comparing"))
        return chain(feeds, ((feed, True) for feed in self.extremes))
