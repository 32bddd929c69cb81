"""Writes a model or a report whole or not at all, and leaves what the path is as it is."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A failure names this path. A full disk names none, and a staged file means nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _behind_links(path: Path) -> Path:
    return Path(os.path.realpath(path))


def check_writable(path: Path) -> None:
    if is_stream(path):
        return
    real = _behind_links(path)
    if real.is_dir() or not real.parent.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder, or its folder does not exist")
    if os.path.lexists(real) and not real.is_file():
        raise ValueError(f"cannot write {path}: it is a disk, a socket or a loop of links")


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A folder for the new content, from which one rename puts it in place."""
    check_writable(path)
    with writing(path):
        beside = None if is_stream(path) else _behind_links(path).parent
        temporary = tempfile.TemporaryDirectory(prefix=".selfgate-", dir=beside)
    with temporary as folder:
        yield Path(folder)


def _pour(staged: Path, path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)  # Else it may wait for ever.
    except OSError as error:
        if error.errno == errno.ENXIO:
            raise ValueError(f"cannot write {path}: nothing reads from it") from None
        raise
    os.set_blocking(descriptor, True)
    with os.fdopen(descriptor, "wb") as stream, staged.open("rb") as source:
        shutil.copyfileobj(source, stream)


def take_permissions(staged: Path, path: Path) -> None:
    if path.exists():
        old = path.stat()
        with suppress(PermissionError):  # Only root can give a file away.
            os.chown(staged, old.st_uid, old.st_gid)
        staged.chmod(stat.S_IMODE(old.st_mode))


def put_in_place(staged: Path, path: Path) -> None:
    """Writes through a link, a device or a pipe."""
    with writing(path):
        if is_stream(path):
            _pour(staged, path)
        else:
            take_permissions(staged, path)
            staged.replace(_behind_links(path))


def save(target: str | os.PathLike[str], content: bytes) -> None:
    path = Path(target)
    with staging(path) as folder, writing(path):
        (folder / path.name).write_bytes(content)
        put_in_place(folder / path.name, path)
