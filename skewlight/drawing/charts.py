"""Charts as inline SVG. They stretch to their box, take their colours from the stylesheet, and
need neither a script nor a style attribute. All text is escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from skewlight.drawing.axes import Axis, number_axis, time_axis
from skewlight.drawing.formats import percent

#: The stylesheet has this many series, each with its own colour and dashes.
SERIES = 6
_STRETCHED = {"viewBox": "0 0 100 100", "preserveAspectRatio": "none"}
_MOST_LABELS, _LONGEST_LABEL = 12, 14


def tag(name: str, kind: str = "", *inside: Any, **attributes: Any) -> Markup:
    """An element of class `kind`. Underscores in attribute names become hyphens."""
    given = ({"class": kind} if kind else {}) | attributes
    pairs = (Markup(' {}="{}"').format(key.replace("_", "-"), own) for key, own in given.items())
    return Markup("<{0}{1}>{2}</{0}>").format(name, Markup().join(pairs), Markup().join(inside))


@dataclass(frozen=True)
class Line:
    """A line with no name stays out of the legend. `tone` is "s0" to "s5", "plain" or "faint"."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    tone: str = ""
    #: The lower and upper ends of a band around it.
    band: tuple[Sequence[float], Sequence[float]] | None = None


def line_chart(
    title: str,
    lines: Sequence[Line],
    *,
    over_time: bool = False,
    x_label: str = "",
    from_zero: bool = True,
    level: tuple[float, str] | None = None,
    marks: Sequence[tuple[float, str]] = (),
) -> Markup:
    """`title` is for screen readers. `level` is a named height, and `marks` are named places."""
    xs = [x for line in lines for x in line.x]
    across = time_axis(xs) if over_time else number_axis(xs, widen=False)
    heights = [y for line in lines for own in (line.y, *(line.band or ())) for y in own]
    up = number_axis([*heights, *[0] * from_zero, *(level[:1] if level else ())])
    tones = [line.tone or f"s{index % SERIES}" for index, line in enumerate(lines)]
    drawn = []
    for line, tone in reversed(list(zip(lines, tones, strict=True))):
        if line.band:
            around = [*line.x, *line.x[::-1]], [*line.band[0], *line.band[1][::-1]]
            drawn.append(tag("path", f"band {tone}", d=_path(across, up, *around)))
        path = _path(across, up, line.x, line.y)
        drawn.append(tag("path", f"line {tone}", tag("title", "", line.name), d=path))
    parts = [*_grid(up, up.ticks), tag("svg", "", *drawn, **_STRETCHED)]
    parts += [_below(across.place(x), text) for x, text in across.ticks]
    if level:
        y = f"{100 - up.place(level[0])}%"
        parts.append(tag("line", "level", x1=0, x2="100%", y1=y, y2=y))
        parts.append(tag("text", "named", level[1], x=4, y=y, dy=-5))
    for row, (at, text) in enumerate(marks):
        place = min(max(across.place(at), 0), 100)
        x, side = f"{place}%", {"dx": -5, "text_anchor": "end"} if place > 50 else {"dx": 5}
        parts.append(tag("line", "level", x1=x, x2=x, y1=0, y2="100%"))
        parts.append(tag("text", "named", text, x=x, y="50%", dy=14 * (row % 4), **side))
    named = [(line.name, tone) for line, tone in zip(lines, tones, strict=True) if line.name]
    return _figure(title, parts, x_label, [_key(name, f"line {tone}") for name, tone in named])


def share_chart(
    title: str, labels: Sequence[str], series: dict[str, Sequence[float]], x_label: str = ""
) -> Markup:
    """Shares side by side for each label. The first series is the plain one to compare with."""
    up = number_axis([0, *(share for own in series.values() for share in own)])
    parts = _grid(up, [(share, percent(share)) for share, _ in up.ticks])
    slot, tones = 100 / max(len(labels), 1), ["plain", *(f"s{n}" for n in range(SERIES))]
    width = 0.8 * slot / len(series)
    for order, (name, shares) in enumerate(series.items()):
        for index, (label, share) in enumerate(zip(labels, shares, strict=True)):
            box = {"x": slot * (index + 0.1) + order * width, "y": 100 - up.place(share)}
            box |= {"width": width, "height": up.place(share)}
            hint = tag("title", "", f"{label}: {percent(share)} ({name})")
            sizes = {key: f"{size:.2f}%" for key, size in box.items()}
            parts.append(tag("rect", f"fill {tones[order]}", hint, **sizes))
    crowded = sum(min(len(label), _LONGEST_LABEL) + 2 for label in labels) > 64
    for index in range(0, len(labels), math.ceil(len(labels) / (2 * _MOST_LABELS)) or 1):
        label = labels[index]
        short = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "\u2026"
        parts.append(_below(slot * (index + 0.5), short, slanted=crowded))
    keys = [_key(name, f"swatch {tone}") for name, tone in zip(series, tones, strict=False)]
    return _figure(title, parts, x_label, keys, "slanted" * crowded)


def bar(start: float, end: float, low: float, high: float, tone: str = "") -> Markup:
    """One bar for a table's cell, on a scale from `low` to `high`. Its sign sets its colour."""
    scale = Axis(low, high if high > low else low + 1, [])
    left, right = sorted((scale.place(start), scale.place(end)))
    tone = tone or ("up" if end > start else "down")
    box = {"x": f"{left}%", "width": f"{max(right - left, 0.25):.2f}%", "y": "18%", "height": "64%"}
    return tag("svg", "bar", tag("rect", f"fill {tone}", rx=2, **box), aria_hidden="true")


def sparkline(values: Sequence[float], top: float, tone: str = "s0") -> Markup:
    across, up = Axis(0, max(len(values) - 1, 1), []), Axis(0, top or 1, [])
    path = tag("path", f"line solid {tone}", d=_path(across, up, range(len(values)), values))
    return tag("svg", "spark", path, aria_hidden="true", **_STRETCHED)


def _path(across: Axis, up: Axis, xs: Iterable[float], ys: Iterable[float]) -> str:
    points = [
        f"{across.place(x):g} {100 - up.place(y):.4g}"
        for x, y in zip(xs, ys, strict=True)
        if math.isfinite(y)
    ]
    # The first point comes twice, so that a lone one shows as a dot.
    return "M" + "L".join(points[:1] + points) if points else ""


def _grid(up: Axis, ticks: Sequence[tuple[float, str]]) -> list[Markup]:
    parts = []
    for value, text in ticks:
        y = f"{100 - up.place(value):.2f}%"
        parts.append(tag("line", "grid", x1=0, x2="100%", y1=y, y2=y))
        parts.append(tag("text", "", text, x=-8, y=y, dy=4, text_anchor="end"))
    return parts


def _below(place: float, text: str, slanted: bool = False) -> Markup:
    turned = {"transform": "translate(4 12) rotate(-40)", "text_anchor": "end"}
    label = tag("text", "", text, **(turned if slanted else {"y": 18, "text_anchor": "middle"}))
    return tag("svg", "", label, x=f"{place:.2f}%", y="100%")


def _key(name: str, kind: str) -> Markup:
    return tag("li", "", tag("svg", "", tag("path", kind, d="M2 5H22"), aria_hidden="true"), name)


def _figure(
    title: str, parts: Sequence[Markup], x_label: str, keys: Sequence[Markup], kind: str = ""
) -> Markup:
    return tag(
        "figure",
        f"chart {kind}".strip(),
        tag("ul", "legend", *keys) if keys else "",
        tag("div", "plot", tag("svg", "", *parts, role="img", aria_label=title)),
        tag("figcaption", "", x_label) if x_label else "",
    )
