"""Writes a report whole or not at all."""

import os
import tempfile
from pathlib import Path


def save(target: str | os.PathLike[str], content: bytes) -> None:
    path = Path(target)
    check_writable(path)
    with tempfile.TemporaryDirectory(prefix=".selfgate-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        staged.write_bytes(content)
        staged.replace(path)


def check_writable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder, or its folder does not exist")
