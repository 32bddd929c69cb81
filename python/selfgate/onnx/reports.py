"""The commands' results as text."""

from collections import Counter
from typing import Any

from selfgate.terminal import say, show_table


def number(value: float | None, style: str = ".3g", absent: str = "") -> str:
    return absent if value is None else format(value, style)


def _values(value: Any) -> str:
    return f"{min(value):.4g}…{max(value):.4g}" if isinstance(value, list) else f"{value:.6g}"


def _function(site: dict[str, Any]) -> str:
    parameters = ", ".join(f"{key}={_values(value)}" for key, value in site["parameters"].items())
    text = f"{site['activation']}({parameters})" if parameters else str(site["activation"])
    if site["wrapper"]:
        a, b, c, d = map(_values, site["wrapper"].values())
        text = f"{c}·{text}({a}·x + {b}) + {d}"
    return text + (", quantized" if site["quantized"] else "")


def show_inspect(result: dict[str, Any]) -> None:
    show_remarks(result)
    sites = result["sites"]
    if not sites:
        return say("No activation was found.")
    show_table(
        ["Site", "Activation", "Spelling", "Elements", "Time", result["target"]],
        (
            [
                site["name"],
                _function(site),
                " ".join(site["spelling"]),
                number(site["elements"], ","),
                number(site["time_share"], ".1%"),
                "yes" if site["target_takes"] else "NO",
            ]
            for site in sites
        ),
    )
    say(
        ", ".join(
            f"{count} {name}"
            for name, count in Counter(site["activation"] for site in sites).most_common()
        )
    )
    if result["not_run"]:
        return say(f"The model was not run: {result['not_run']}")
    share = sum(site["time_share"] or 0 for site in sites)
    return say(f"They take {share:.0%} of the time on ONNX Runtime, before its own fusions.")


def show_outputs(outputs: list[dict[str, Any]]) -> None:
    show_table(
        ["Output", "Largest error", "Largest value", "SQNR dB", "Same"],
        (
            [
                row["name"],
                row.get("mismatch") or number(row["largest_error"], absent="not finite"),
                number(row["largest_value"]),
                number(row["sqnr_db"], ".1f"),
                "yes" if row["same"] else "NO",
            ]
            for row in outputs
        ),
    )


def show_check(result: dict[str, Any]) -> None:
    show_outputs(result["outputs"])
    for difference in result["differences"]:
        say(f"Differs: {difference}.")
    for gap in result["not_compared"]:
        say(f"Not compared: {gap}.")


def skipped_data(facts: dict[str, Any]) -> list[str]:
    return [
        f"Samples read: {facts['samples']}. Skipped: {len(facts['skipped'])}, first "
        f"{first.get('path') or first['what']}, as {first['why']}."
        for first in facts.get("skipped", [])[:1]
    ]


def show_remarks(result: dict[str, Any]) -> None:
    for sentence in skipped_data(result):
        say(sentence)
    for warning in result.get("warnings", ()):
        say(f"Warning: {warning}.")


def show_time(times: dict[str, float]) -> None:
    before, after = times["before"], times["after"]
    say(
        f"One thread of ONNX Runtime: {before:.3g} ms before, {after:.3g} ms after "
        f"({before / after:.2f}×)."
    )


def show_optimize(result: dict[str, Any]) -> None:
    if result["changes"]:
        show_table(["Change", "Count"], (row.values() for row in result["changes"]))
    show_check(result)
    show_remarks(result)
    if not result["written"]:
        say("The outputs differ, so nothing was written.")
    elif result["changes"]:
        show_time(result["milliseconds"])
        say(f"Wrote {result['written']}.")
    elif result["not_compared"]:
        say(f"Wrote the model unchanged to {result['written']}.")
    else:
        say(
            f"Nothing can be gained for {result['target']}. Wrote the model unchanged to "
            f"{result['written']}."
        )


def show_diff(result: dict[str, Any]) -> None:
    show_check(result)
    show_remarks(result)
    if parting := result["first_difference"]:
        how = (
            parting.get("mismatch")
            or f"largest error {number(parting['largest_error'], absent='not finite')}"
        )
        say(
            f"They part at '{parting['name']}', from the {parting['op']} node "
            f"'{parting['node']}': {how}."
        )
    elif result["differences"]:
        say("The models differ.")
    elif result["same"]:
        say("The models agree.")
    else:
        say("No difference was found, but part of the models was not compared. Try --data.")


def _show_fidelity(rows: list[dict[str, Any]], key: str) -> None:
    show_table(
        ["On held-back data", "Output", "SQNR dB", "Worst channel", "Cosine", "Top-1 agreement"],
        (
            [
                row[key],
                row["name"],
                number(row["sqnr_db"], ".1f"),
                number(row["worst_channel_sqnr_db"], ".1f"),
                number(row["cosine"], ".4f"),
                number(row["top1_agreement"], ".1%"),
            ]
            for row in rows
        ),
    )


def show_swap(result: dict[str, Any]) -> None:
    sites = result["sites"]
    for (old, new), count in Counter((site["activation"], site["to"]) for site in sites).items():
        say(f"{count} sites: {old} → {new}")
    measured = sorted(
        (site for site in sites if site["fitted_sqnr_db"] is not None),
        key=lambda site: site["fitted_sqnr_db"],
    )
    if measured:
        rows = (
            [
                site["name"],
                number(site["plain_sqnr_db"], ".1f"),
                number(site["fitted_sqnr_db"], ".1f"),
            ]
            for site in measured[:5]
        )
        show_table(["Sites that hurt most", "Own SQNR dB, plain", "Fitted"], rows)
    if result["outputs"]:
        _show_fidelity(result["outputs"], "swap")
    if result["kept"] == "plain" and any(row["swap"] == "repaired" for row in result["outputs"]):
        say("The repair did no better, so it was dropped.")
    show_remarks(result)
    show_time(result["milliseconds"])
    say(f"Wrote the {result['kept']} swap to {result['written']}.")


def show_quantize(result: dict[str, Any]) -> None:
    kept = result["float_layers"]
    say(
        f"{result['quantized_layers']} layers are INT8, and {len(kept)} stay in float to meet "
        "the budget."
    )
    _show_fidelity(result["outputs"], "model")
    show_table(
        ["One thread of ONNX Runtime", "ms"],
        ((name, f"{time:.3g}") for name, time in result["milliseconds"].items()),
    )
    show_remarks(result)
    if not result["faster"]:
        say("INT8 is no faster than float on this CPU.")
    say(f"Wrote {result['written']}.")
