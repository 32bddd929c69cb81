"""The page of a diagnosis: findings, the signal by depth and over time, and each site's input."""

from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

from selfgate._core.adapters import Picture
from selfgate.pages import COLOURS, Scale, log_chart, page, polyline, tag

if TYPE_CHECKING:
    from selfgate.diagnosis import Report

MOST_UNFOLDED = 4
MOST_OVER_TIME = 6


def _findings(report: "Report", key: str) -> list[Element]:
    anchors = {site["name"]: index for index, site in enumerate(report["sites"])}
    sections = []
    for (rule, advice), group in report.groups(key).items():
        items = [
            tag(
                "li",
                "At ",
                tag(
                    "a",
                    each.site,
                    **{"href": f"#s{anchors[each.site]}"} if each.site in anchors else {},
                ),
                f": {each.evidence}",
            )
            for each in group
        ]
        shown, folded = items[:MOST_UNFOLDED], items[MOST_UNFOLDED:]
        section = tag("details", tag("summary", f"{rule} ({len(group)})"), tag("ul", *shown))
        if folded:
            more = tag("summary", f"{len(folded)} more")
            section.append(tag("details", more, tag("ul", *folded), class_="note"))
        section.append(tag("p", tag("b", "What to do: "), advice))
        section.attrib |= {"open": ""} if key == "findings" else {"class": "note"}
        sections.append(section)
    return sections


def _by_depth(sites: list[dict[str, Any]]) -> Element:
    def size(site: dict[str, Any]) -> float | None:
        return None if site["low"] is None else max(-site["low"], site["high"])

    series = {
        "deviation of the input": [site["deviation"] for site in sites],
        "largest input": [size(site) for site in sites],
        "size of the mean": [site["mean"] and abs(site["mean"]) for site in sites],
        "RMS gradient": [site["gradient_rms"] for site in sites],
    }
    return log_chart({name: list(enumerate(each, 1)) for name, each in series.items()}, "site")


def _over_time(report: "Report") -> list[Element]:
    history, last = report["history"], len(report["sites"]) - 1
    chosen = sorted({round(k * last / (MOST_OVER_TIME - 1)) for k in range(MOST_OVER_TIME)})
    sections = []
    for key, title in (("deviation", "Deviation of the input"), ("gradient_rms", "RMS gradient")):
        series = {
            report["sites"][k]["name"]: [(row["step"], row["sites"][k][key]) for row in history]
            for k in chosen
        }
        sections += [tag("h2", f"{title} over time"), log_chart(series, "step")]
    return sections


def _figure(index: int, site: dict[str, Any], picture: Picture, flagged: bool) -> Element:
    curve, shares = picture.curve, picture.shares
    across, up = Scale(0, len(curve) - 1, 0, 192), Scale(min(curve), max(curve), 70, 4)
    tall = Scale(0, max(shares, default=0) or 1, 84, 20)
    outline = [(across(k + side), tall(share)) for k, share in enumerate(shares) for side in (0, 1)]
    zero = Scale(picture.low, picture.high, 0, 192)(0)
    svg = tag(
        "svg",
        polyline([(0, 84), *outline, (192, 84)], "polygon", fill=COLOURS[0], opacity="0.45"),
        tag("line", x1=zero, x2=zero, y1=0, y2=84),
        polyline([(across(k), up(y)) for k, y in enumerate(curve)], stroke=COLOURS[1]),
        tag("text", f"{picture.low:.3g}", x=0, y=97),
        tag("text", f"{picture.high:.3g}", x=192, y=97, text_anchor="end"),
        viewBox="0 0 192 100",
        role="img",
    )
    facts = [site["activation"]]
    if site["mean"] is not None:
        facts.append(f"{site['mean']:.3g} ± {site['deviation']:.3g}")
    facts += [
        f"{site[f'{kind}_share']:.0%} {kind}"
        for kind in ("dead", "linear")
        if site[f"{kind}_share"] >= 0.005
    ]
    caption = tag("figcaption", tag("b", f"{index + 1}. {site['name']}"), ", ".join(facts))
    return tag("figure", svg, caption, id=f"s{index}", class_="flagged" if flagged else "")


def render(report: "Report") -> bytes:
    sites, flagged = report["sites"], {finding.site for finding in report.findings}
    figures = (
        _figure(index, site, picture, site["name"] in flagged)
        for index, (site, picture) in enumerate(zip(sites, report.pictures, strict=True))
    )
    return page(
        f"Activations of {report.title}",
        tag("h2", "Findings"),
        tag("p", report.verdict()),
        *_findings(report, "findings"),
        *([tag("h2", "Notes"), *_findings(report, "notes")] if report["notes"] else []),
        tag("h2", "Signal by depth"),
        _by_depth(sites),
        *(_over_time(report) if report.get("history") and sites else []),
        tag("h2", "Each site's input, under its activation"),
        tag("div", *figures, class_="grid"),
    )
