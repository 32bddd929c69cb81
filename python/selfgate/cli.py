"""The selfgate command. Each subcommand imports what it needs, so that --help is quick."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

DONE, CHECK_FAILED, BAD_INPUT = 0, 1, 2

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")


def emit(as_json: bool, result: dict[str, Any], show: Callable[[Any], None]) -> None:
    if as_json:
        click.echo(json.dumps(result, indent=2, allow_nan=False))
    else:
        show(result)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="selfgate")
def commands() -> None:
    """Fast, right and deployable activation functions."""


@commands.command()
@click.option("--input", "tensor", type=FILE, help="A .npy tensor to time on.")
@click.option(
    "--size", type=click.IntRange(1, 2**28), default=2**20, help="Elements of made-up input."
)
@click.option("--only", multiple=True, help="An activation, swiglu, or a dtype. Repeatable.")
@json_option
def bench(tensor: Path | None, size: int, only: tuple[str, ...], as_json: bool) -> None:
    """Time the kernels on one thread, beside the peers that are installed."""
    from selfgate.bench import report, runner

    emit(as_json, runner.run(tensor, size, only), report.show)


def main() -> None:
    try:
        commands()
    except (ValueError, OSError, ModuleNotFoundError, MemoryError) as error:
        click.echo(f"selfgate: {' '.join(str(error).split()) or type(error).__name__}", err=True)
        sys.exit(BAD_INPUT)
