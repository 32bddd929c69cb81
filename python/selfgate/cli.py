"""The selfgate command. Each subcommand imports what it needs, so that --help is quick."""

import io
import json
import signal
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from selfgate.errors import CheckFailed
from selfgate.refusals import is_refusal
from selfgate.saving import writing

DONE, CHECK_FAILED, BAD_INPUT, INTERNAL_ERROR = 0, 1, 2, 3

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
model_argument = click.argument("model", type=FILE)
output_option = click.option("-o", "--output", required=True, type=Path, help="The model to write.")
target_option = click.option(
    "--target",
    default="onnxruntime",
    help="onnxruntime (default), portable, tensorrt, openvino, litert, ncnn, coreml, qnn, rknn, "
    "or a JSON file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")


def _numbers(_context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        quotients = (part.partition("/") for part in text.split(","))
        return [float(top) / float(bottom or 1) for top, _, bottom in quotients]
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(
            f"'{text}' is not numbers such as 0.5 or 1/255,1/255,1/255"
        ) from None


def _extents(text: str) -> list[int]:
    parts = text.replace("x", ",").split(",")
    if not all(part.strip().isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"'{text}' is not positive whole numbers such as 1,3,48,320")
    return list(map(int, parts))


def _shapes(texts: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {name: _extents(text) for name, _, text in (each.rpartition("=") for each in texts)}
    if len(shapes) < len(texts):
        raise ValueError("--shape is given twice for one input")
    return shapes


def _size(text: str) -> list[int]:
    extents = _extents(text)
    return 2 * extents if len(extents) == 1 else extents


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that describe input data, passed on as `data`, `shapes`, `images`."""

    @click.option(
        "--data",
        type=click.Path(exists=True, path_type=Path),
        help="A .npy, a .npz, or a folder of those or of images.",
    )
    @click.option(
        "--shape",
        multiple=True,
        metavar="x=1,3,48,320",
        help="An input's shape. The only input needs no name.",
    )
    @click.option("--size", metavar="HEIGHT,WIDTH", help="Resize images to this.")
    @click.option(
        "--mean",
        callback=_numbers,
        default="0",
        help="Pixels, from 0 to 255, become (pixel - mean) * scale.",
    )
    @click.option("--scale", callback=_numbers, help="One number or three, such as 1/255.")
    @click.option(
        "--channel-order", type=click.Choice(["rgb", "bgr"], case_sensitive=False), default="rgb"
    )
    @json_option
    @wraps(command)
    def with_data(
        shape: tuple[str, ...],
        size: str | None,
        mean: Any,
        scale: Any,
        channel_order: str,
        **rest: Any,
    ) -> None:
        from selfgate.onnx import Images

        images = Images(scale, mean, channel_order, None if size is None else _size(size))
        command(shapes=_shapes(shape), images=images, **rest)

    return with_data


def emit(as_json: bool, result: dict[str, Any], show: Callable[[Any], None]) -> None:
    with writing(Path("standard output")):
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


@commands.command()
@model_argument
@target_option
@click.option("--run/--no-run", default=True, help="Run the model for sizes and times.")
@data_options
def inspect(as_json: bool, **arguments: Any) -> None:
    """List every activation in an ONNX model."""
    from selfgate.onnx import inspect, reports

    emit(as_json, inspect(**arguments), reports.show_inspect)


@commands.command()
@model_argument
@output_option
@target_option
@data_options
def optimize(as_json: bool, **arguments: Any) -> None:
    """Rewrite an ONNX model for a target, keeping its function."""
    from selfgate.onnx import optimize, reports

    result = optimize(**arguments)
    emit(as_json, result, reports.show_optimize)
    sys.exit(DONE if result["written"] else CHECK_FAILED)


@commands.command()
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@data_options
def diff(as_json: bool, **arguments: Any) -> None:
    """Compare two ONNX models, and find where they part."""
    from selfgate.onnx import diff, reports

    result = diff(**arguments)
    emit(as_json, result, reports.show_diff)
    sys.exit(DONE if result["same"] else CHECK_FAILED)


@commands.command()
@model_argument
@output_option
@click.option("--to", required=True, help="The new activation.")
@click.option("--where", multiple=True, help="A site's name or pattern, a kind, or `late`.")
@click.option("--budget", type=float, help="Swap only as much as keeps this relative RMS error.")
@click.option("--plain", is_flag=True, help="Swap without a repair.")
@target_option
@data_options
def swap(as_json: bool, where: tuple[str, ...], **arguments: Any) -> None:
    """Change an ONNX model's activations, and repair it from unlabelled data."""
    from selfgate.onnx import reports, swap

    emit(as_json, swap(where=list(where) or None, **arguments), reports.show_swap)


@commands.command()
@model_argument
@output_option
@click.option("--budget", default=0.1, show_default=True, help="The relative RMS error allowed.")
@target_option
@data_options
def quantize(as_json: bool, **arguments: Any) -> None:
    """Quantize an ONNX model to INT8."""
    from selfgate.onnx import quantize, reports

    emit(as_json, quantize(**arguments), reports.show_quantize)


@commands.command()
@model_argument
@click.option("-o", "--output", type=Path, help="An HTML report to write.")
@click.option("--target", help="Also check for ops that this target lacks.")
@data_options
def doctor(as_json: bool, **arguments: Any) -> None:
    """Say what is wrong with an ONNX model's activations."""
    from selfgate.onnx import doctor

    report = doctor(**arguments)
    emit(as_json, report, type(report).show)
    sys.exit(CHECK_FAILED if report.findings else DONE)


def _explain(error: Exception) -> int:
    """Prints the cause, with any escape codes from a file as text, and returns the status."""
    from selfgate.terminal import printable, printable_lines

    if isinstance(error, click.ClickException):
        with io.StringIO() as usage:
            error.show(usage)
            click.echo(printable_lines(usage.getvalue()), err=True, nl=False)
        return BAD_INPUT
    if is_refusal(error) or isinstance(
        error, CheckFailed | OSError | ModuleNotFoundError | MemoryError
    ):
        cause = (
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        click.echo(
            f"selfgate: {printable(' '.join(cause.split())) or type(error).__name__}", err=True
        )
        return CHECK_FAILED if isinstance(error, CheckFailed) else BAD_INPUT
    click.echo(printable_lines("".join(traceback.format_exception(error))), err=True, nl=False)
    click.echo("selfgate: an internal error; please report it with this traceback", err=True)
    return INTERNAL_ERROR


def main() -> None:
    # Unwinding removes a half-written output. Under nohup, a hang-up stays ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        commands(standalone_mode=False)
    except Exception as error:
        # Click takes an EOFError for an interruption, but no command asks a question.
        cause = error.__cause__ if isinstance(error, click.Abort) else None
        sys.exit(_explain(cause if isinstance(cause, Exception) else error))
