"""Keras's kinds of data, as batches of inputs and labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from keras import ops, tree

from selfgate.eager_swap import BATCH


def as_array(value: Any) -> Any:
    """A tensor may also be another framework's, as tf.data's are on any back end."""
    return ops.convert_to_numpy(value) if ops.is_tensor(value) else np.asarray(value)


def is_one_array(data: Any) -> bool:
    return isinstance(data, np.ndarray | Mapping) or ops.is_tensor(data)


def batches_in(data: Any) -> Iterable[Any]:
    """An array of samples, a dict of such, or anything that yields batches."""
    if not is_one_array(data):
        return data  # type: ignore[no-any-return]
    starts = range(0, len(tree.flatten(data)[0]), BATCH)
    return [tree.map_structure(lambda x, k=k: x[k : k + BATCH], data) for k in starts]


def split(batch: Any, inputs: int) -> tuple[Any, tuple[Any, ...]]:
    """Keras's (x, y), unless those are just the model's inputs."""
    batch = tree.map_structure(as_array, batch)
    if isinstance(batch, tuple | list) and len(tree.flatten(batch)) > inputs:
        return batch[0], tuple(batch[1:2])
    return (batch[0] if isinstance(batch, tuple | list) and len(batch) == 1 else batch), ()
