"""Self-contained HTML pages with charts. They are built as trees, so every name stays text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from selfgate.terminal import printable

STYLE = """
:root { color-scheme: light dark; --soft: #8883; --faint: #888 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.6em; border-bottom: 1px solid var(--soft) }
details { border-left: 4px solid #d1495b; padding: .1em 1em; margin: 1em 0 }
details.note { border-color: var(--faint) }
summary { font-weight: 600; cursor: pointer }
details p, li { margin: .3em 0; overflow-wrap: anywhere }
a { color: inherit; font-family: ui-monospace, monospace; font-size: 90% }
table { border-collapse: collapse }
th, td { padding: .2em 1em .2em 0; text-align: left }
.grid { display: grid; gap: .8em; grid-template-columns: repeat(auto-fill, minmax(12.5em, 1fr)) }
figure { margin: 0; padding: .4em; border: 1px solid var(--soft); border-radius: 4px }
figure.flagged { border: 2px solid #d1495b }
figcaption { font-size: 80%; overflow-wrap: anywhere }
figcaption b { display: block }
svg { width: 100%; display: block }
svg text { font-size: 11px; fill: var(--faint) }
polyline, line { fill: none; stroke-width: 1.5 }
line { stroke: var(--soft); stroke-width: 1 }
.key { margin-right: 1.5em; white-space: nowrap }
"""
COLOURS = ("#2a7ab9", "#e08214", "#3a9b5c", "#d1495b", "#8e63ce", "#8c6d46", "#17a2b8", "#999")
Points = Sequence[tuple[float, float | None]]


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    element = Element(
        name, {key.strip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def page(title: str, *body: Element) -> bytes:
    style = Element("style")
    style.text = STYLE
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        style,
    )
    root = tag("html", head, tag("body", tag("h1", title), *body), lang="en")
    return b"<!DOCTYPE html>" + tostring(root, method="html")


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", header) for header in headers)), *body)


class Scale(NamedTuple):
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low) if self.high != self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def polyline(
    points: Iterable[tuple[float, float]], shape: str = "polyline", **style: str
) -> Element:
    return tag(shape, points=" ".join(f"{x:g},{y:g}" for x, y in points), **style)


def log_chart(series: Mapping[str, Points], x_name: str) -> Element:
    """Lines on a logarithmic axis. Points that it cannot show are left out."""
    lines = {
        name: [(x, math.log10(y)) for x, y in points if y and 0 < y < math.inf]
        for name, points in series.items()
    }
    lines = {name: points for name, points in lines.items() if points}
    if not lines:
        return tag("p", "Nothing was measured.")
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    low, high = math.floor(min(ys)), max(math.ceil(max(ys)), math.floor(min(ys)) + 1)
    across, up = Scale(min(xs), max(xs), 50, 990), Scale(low, high, 205, 10)
    svg = tag("svg", viewBox="0 0 1000 225", role="img")
    for power in range(low, high + 1, math.ceil((high - low) / 6)):
        svg.append(tag("line", x1=50, x2=990, y1=up(power), y2=up(power)))
        svg.append(tag("text", f"{10.0**power:g}", x=44, y=up(power) + 4, text_anchor="end"))
    for x, text, anchor in ((50, f"{min(xs):g}", "start"), (520, x_name, "middle")):
        svg.append(tag("text", text, x=x, y=221, text_anchor=anchor))
    svg.append(tag("text", f"{max(xs):g}", x=990, y=221, text_anchor="end"))
    keys = tag("p")
    for index, (name, points) in enumerate(lines.items()):
        colour = COLOURS[index % len(COLOURS)]
        pixels = [(across(x), up(y)) for x, y in points]
        dashes = "none" if index < len(COLOURS) else "5 3"
        svg.append(polyline(pixels, stroke=colour, stroke_dasharray=dashes))
        svg.append(tag("circle", cx=pixels[-1][0], cy=pixels[-1][1], r=2.5, fill=colour))
        mark = "━━" if index < len(COLOURS) else "╍╍"
        keys.append(tag("span", tag("b", mark, style=f"color: {colour}"), f" {name}", class_="key"))
        keys[-1].tail = " "
    return tag("div", svg, keys)
