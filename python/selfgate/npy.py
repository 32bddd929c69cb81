"""Reads NumPy files without unpickling anything."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SUFFIXES = (".npy", ".npz")
SIGNATURES = (np.lib.format.MAGIC_PREFIX, b"PK")
# RuntimeError is an archive that is encrypted, or compressed in an unknown way.
DAMAGE = (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in SUFFIXES or file.read(8).startswith(SIGNATURES)


def _members(archive: Any, keys: Collection[str]) -> dict[str, Array]:
    if keys and all(key in archive for key in keys):
        return {key: archive[key] for key in keys}
    arrays = {}
    for key in archive:
        try:
            arrays[key] = archive[key]
        except ValueError as error:
            if key in keys or len(archive) == 1 or "pickle" not in str(error):
                raise
    return {key: each for key, each in arrays.items() if isinstance(each, np.ndarray)}


def load_arrays(path: Path, keys: Collection[str] = ()) -> Array | dict[str, Array]:
    """One mapped array from a .npy. From a .npz, its `keys`, or all its arrays if it lacks one."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return _members(loaded, keys)
    except DAMAGE as error:
        cause = "it holds text or Python objects" if "pickle" in str(error) else error
        raise ValueError(f"{path} is not a complete NumPy file of numbers: {cause}") from error
