"""Tables and progress. Names from users' files are shown as text, never as markup."""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

T = TypeVar("T")


def _console() -> Console:
    console = Console(force_jupyter=False, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def printable(value: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(printable(header), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


def captured(show: Callable[[], None]) -> str:
    with redirect_stdout(io.StringIO()) as text:
        show()
    return text.getvalue().strip("\n")


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(
        items,
        description,
        console=console,
        transient=True,
        auto_refresh=False,  # A refreshing thread would disturb timings.
        disable=not console.is_terminal,
    )
