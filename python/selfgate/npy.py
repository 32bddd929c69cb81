"""Reads NumPy files without unpickling anything."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def load_arrays(path: Path) -> Array | dict[str, Array]:
    """One mapped array from a .npy, or the named arrays of a .npz."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = "it holds text or Python objects" if "pickle" in str(error) else error
        raise ValueError(f"{path} is not a complete NumPy file of numbers: {cause}") from error
