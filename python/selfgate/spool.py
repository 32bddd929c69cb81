"""Keeps what a data source gave once, as a second pass over it may give something else."""

import pickle
import tempfile
import weakref
from typing import IO, Any

MOST_BYTES_IN_MEMORY = 1 << 28


class Spool:
    """A list whose later items lie in a nameless temporary file."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._bytes = 0
        self._offsets: list[int] = []
        self._file: IO[bytes] | None = None

    def append(self, item: Any, size: int) -> None:
        self._bytes += size
        if self._bytes <= MOST_BYTES_IN_MEMORY:
            self._items.append(item)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._offsets.append(self._file.seek(0, 2))
        pickle.dump(item, self._file)

    def __getitem__(self, index: int) -> Any:
        if self._file is None or index < len(self._items):
            return self._items[index]
        self._file.seek(self._offsets[index - len(self._items)])
        return pickle.load(self._file)
