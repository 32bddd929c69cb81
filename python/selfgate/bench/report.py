"""The benchmark as a table."""

from typing import Any

from selfgate.terminal import say, show_table

SHORT = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int8": "int8"}


def _entry(cell: dict[str, Any], name: str) -> str:
    if name not in cell["ns_per_element"]:
        return ""
    error = cell["largest_error"][name]
    shown = "NaN" if error is None else f"{error:.1f}" if error < 100 else f"{error:.0e}"
    return f"{cell['ns_per_element'][name]:.2f} ({shown.replace('e+0', 'e').replace('e+', 'e')})"


def show(result: dict[str, Any]) -> None:
    names = list(result["versions"])
    say(f"{result['elements']:,} elements, one thread, {result['target']}.")
    say("Nanoseconds per element (largest error in ulps).")
    show_table(
        ["", *names, "Speed-up"],
        (
            [
                f"{cell['function']} {SHORT[cell['dtype']]} {cell['pass']}",
                *(_entry(cell, name) for name in names),
                f"{cell['speedup']:.2f}×" if cell["speedup"] else "",
            ]
            for cell in result["cells"]
        ),
    )
    say(", ".join(f"{name} {version}" for name, version in result["versions"].items()))
    if result["geometric_mean"]:
        say(
            f"Geometric mean over {result['cells_in_mean']} smooth cells: "
            f"{result['geometric_mean']:.2f}× the fastest peer of each."
        )
    if len(names) == 1:
        say("No peer is installed. pip install 'selfgate[bench]' adds them.")
