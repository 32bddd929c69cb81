"""Keeps data out of memory."""

import pickle
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from selfgate.npy import Array
from selfgate.saving import writing


class Spool:
    """A nameless temporary file that can be read in any order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as this does.
        weakref.finalize(self, self._file.close)

    def keep(self, array: Array) -> Callable[[], Array]:
        """Returns what maps it again."""
        with (
            writing(Path(tempfile.gettempdir())),
            open(self._file.fileno(), "ab", closefd=False) as end,
        ):
            offset = end.tell()
            end.write(array.tobytes())
        return partial(self._map, array.dtype, offset, array.shape)

    def keep_object(self, item: Any) -> Callable[[], Any]:
        mapped = self.keep(np.frombuffer(pickle.dumps(item), np.uint8))
        return lambda: pickle.loads(mapped().data)

    def _map(self, dtype: np.dtype[Any], offset: int, shape: tuple[int, ...]) -> Array:
        return np.memmap(self._file, dtype, "r", offset, shape)
