"""Lists the files of a data folder."""

import os
from collections.abc import Iterator
from pathlib import Path


def files_in(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each entry below it in order of name, with the reason if it is to be skipped."""
    root = folder.resolve()
    return _walk(folder, {root, *root.parents})


def _walk(folder: Path, entered: set[Path]) -> Iterator[tuple[Path, str | None]]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            yield path, "it is hidden"
        elif not os.access(path, os.R_OK):
            yield path, "it is a broken link, or may not be read"
        elif not path.is_dir():
            yield path, None if path.is_file() else "it is not a regular file"
        elif path.resolve() in entered:
            yield path, "it leads back to a folder that was already entered"
        else:
            entered.add(path.resolve())
            yield from _walk(path, entered)
