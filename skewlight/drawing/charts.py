"""Charts as inline SVG, for the review pages and the model report.

A chart stretches to fill its container, so positions are percentages. SVG measures y from the top,
which is why heights are subtracted from 100. Colours come from CSS classes in `static/base.css`,
because the pages' content security policy forbids style attributes. All text is escaped.

A "tone" is the CSS class that gives a colour: "s0" to "s5" for series, "plain" or "faint" for
something to compare with, and "up" or "down" for a sign.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from skewlight.drawing.axes import Axis, Tick, number_axis, time_axis
from skewlight.drawing.formats import percent

#: The stylesheet defines this many series, each with its own colour and dash pattern.
_SERIES_COUNT = 6
#: With these attributes an SVG element's coordinates run from 0 to 100, whatever its shape.
_STRETCHED = {"viewBox": "0 0 100 100", "preserveAspectRatio": "none"}
#: These limits keep the labels under a bar chart from overlapping.
_MAX_LABELS = 24
_MAX_LABEL_CHARACTERS = 14
_MAX_UNSLANTED_CHARACTERS = 64
#: Even a bar of no length is drawn this wide, so that it can be seen.
_MIN_BAR_PERCENT = 0.25


def tag(name: str, kind: str = "", *children: Any, **attributes: Any) -> Markup:
    """Return an element with the CSS class `kind`. Underscores in attribute names become hyphens.

    >>> print(tag("text", "named", "a < b", text_anchor="end"))
    <text class="named" text-anchor="end">a &lt; b</text>
    """
    if kind:
        attributes = {"class": kind} | attributes
    attribute_text = Markup().join(
        Markup(' {}="{}"').format(key.replace("_", "-"), value) for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, attribute_text, Markup().join(children))


@dataclass(frozen=True)
class Line:
    """One series of a line chart."""

    #: A line with an empty name is left out of the legend.
    name: str
    x: Sequence[float]
    y: Sequence[float]
    #: If this is empty, the line's position among the chart's lines chooses its colour.
    tone: str = ""
    #: The lower and the upper y values of a shaded band around the line.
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
    """Draw lines on shared axes. Only screen readers present the `title`.

    `level` is the y value and the label of a horizontal rule. Each of `marks` is the x value and
    the label of a vertical rule. With `over_time`, x values are seconds since 1970.
    """
    x_values = [x for line in lines for x in line.x]
    x_axis = time_axis(x_values) if over_time else number_axis(x_values, widen=False)
    y_axis = _y_axis(lines, from_zero, level)
    toned_lines = [
        (line, line.tone or f"s{index % _SERIES_COUNT}") for index, line in enumerate(lines)
    ]
    paths = []
    # The first line is drawn last, so that it lies on top.
    for line, tone in reversed(toned_lines):
        paths += _line_with_band(line, tone, x_axis, y_axis)

    elements = _grid(y_axis, y_axis.ticks)
    elements.append(tag("svg", "", *paths, **_STRETCHED))
    elements += [_x_tick_label(x_axis.place(x), label) for x, label in x_axis.ticks]
    if level:
        elements += _horizontal_rule(y_axis, level)
    elements += _vertical_rules(x_axis, marks)
    legend = [_legend_entry(line.name, f"line {tone}") for line, tone in toned_lines if line.name]
    return _figure(title, elements, x_label, legend)


def share_chart(
    title: str, labels: Sequence[str], series: dict[str, Sequence[float]], x_label: str = ""
) -> Markup:
    """Draw a grouped bar chart of shares: one group for each label, one bar for each series.

    The first series is the one to compare with, and is drawn in a neutral colour.
    """
    y_axis = number_axis([0, *(share for shares in series.values() for share in shares)])
    elements = _grid(y_axis, [(share, percent(share)) for share, _ in y_axis.ticks])
    tones = ["plain", *(f"s{index}" for index in range(_SERIES_COUNT))]
    group_width = 100 / max(len(labels), 1)
    # A tenth of a group's width stays empty on each side.
    bar_width = 0.8 * group_width / len(series)
    for series_index, (name, shares) in enumerate(series.items()):
        for group_index, (label, share) in enumerate(zip(labels, shares, strict=True)):
            left = group_width * (group_index + 0.1) + series_index * bar_width
            height = y_axis.place(share)
            rectangle = tag(
                "rect",
                f"fill {tones[series_index]}",
                tag("title", "", f"{label}: {percent(share)} ({name})"),
                x=f"{left:.2f}%",
                y=f"{100 - height:.2f}%",
                width=f"{bar_width:.2f}%",
                height=f"{height:.2f}%",
            )
            elements.append(rectangle)

    label_characters = sum(min(len(label), _MAX_LABEL_CHARACTERS) + 2 for label in labels)
    slanted = label_characters > _MAX_UNSLANTED_CHARACTERS
    elements += _group_labels(labels, group_width, slanted)
    legend = [
        _legend_entry(name, f"swatch {tone}") for name, tone in zip(series, tones, strict=False)
    ]
    return _figure(title, elements, x_label, legend, slanted)


def bar(start: float, end: float, low: float, high: float, tone: str = "") -> Markup:
    """Draw one horizontal bar for a table cell, on a scale from `low` to `high`.

    Without a `tone`, the colour shows whether `end` is above or below `start`.
    """
    scale = Axis(low, high if high > low else low + 1, [])
    left, right = sorted((scale.place(start), scale.place(end)))
    width = max(right - left, _MIN_BAR_PERCENT)
    if not tone:
        tone = "up" if end > start else "down"
    rectangle = tag(
        "rect", f"fill {tone}", rx=2, x=f"{left}%", width=f"{width:.2f}%", y="18%", height="64%"
    )
    return tag("svg", "bar", rectangle, aria_hidden="true")


def sparkline(values: Sequence[float], top: float, tone: str = "s0") -> Markup:
    """Draw a small line without axes, on a vertical scale from 0 to `top`."""
    x_axis = Axis(0, max(len(values) - 1, 1), [])
    y_axis = Axis(0, top or 1, [])
    path_data = _path_data(x_axis, y_axis, range(len(values)), values)
    path = tag("path", f"line solid {tone}", d=path_data)
    return tag("svg", "spark", path, aria_hidden="true", **_STRETCHED)


def _y_axis(lines: Sequence[Line], from_zero: bool, level: tuple[float, str] | None) -> Axis:
    """Return an axis that covers the lines, their bands and the horizontal rule."""
    y_values: list[float] = []
    for line in lines:
        y_values.extend(line.y)
        for band_edge in line.band or ():
            y_values.extend(band_edge)
    if from_zero:
        y_values.append(0)
    if level:
        y_values.append(level[0])
    return number_axis(y_values)


def _line_with_band(line: Line, tone: str, x_axis: Axis, y_axis: Axis) -> list[Markup]:
    paths = []
    if line.band:
        # The outline runs along the lower edge and comes back along the upper edge.
        lower, upper = line.band
        outline = _path_data(x_axis, y_axis, [*line.x, *line.x[::-1]], [*lower, *upper[::-1]])
        paths.append(tag("path", f"band {tone}", d=outline))
    path_data = _path_data(x_axis, y_axis, line.x, line.y)
    paths.append(tag("path", f"line {tone}", tag("title", "", line.name), d=path_data))
    return paths


def _path_data(
    x_axis: Axis, y_axis: Axis, x_values: Iterable[float], y_values: Iterable[float]
) -> str:
    """Return the `d` attribute of an SVG path through the points whose y is finite."""
    points = [
        f"{x_axis.place(x):g} {100 - y_axis.place(y):.4g}"
        for x, y in zip(x_values, y_values, strict=True)
        if math.isfinite(y)
    ]
    if not points:
        return ""
    # The first point is repeated, so that a path of a single point shows as a dot.
    return "M" + "L".join([points[0], *points])


def _horizontal_rule(y_axis: Axis, level: tuple[float, str]) -> list[Markup]:
    value, label = level
    y = f"{100 - y_axis.place(value)}%"
    return [
        tag("line", "level", x1=0, x2="100%", y1=y, y2=y),
        tag("text", "named", label, x=4, y=y, dy=-5),
    ]


def _vertical_rules(x_axis: Axis, marks: Sequence[tuple[float, str]]) -> list[Markup]:
    elements = []
    for index, (value, label) in enumerate(marks):
        position = min(max(x_axis.place(value), 0), 100)
        x = f"{position}%"
        # A label is on the side that has more room, and lower than the label before it.
        alignment = {"dx": -5, "text_anchor": "end"} if position > 50 else {"dx": 5}
        elements.append(tag("line", "level", x1=x, x2=x, y1=0, y2="100%"))
        elements.append(tag("text", "named", label, x=x, y="50%", dy=14 * (index % 4), **alignment))
    return elements


def _grid(y_axis: Axis, ticks: Sequence[Tick]) -> list[Markup]:
    """Draw a horizontal grid line and a label for each tick."""
    elements = []
    for value, label in ticks:
        y = f"{100 - y_axis.place(value):.2f}%"
        elements.append(tag("line", "grid", x1=0, x2="100%", y1=y, y2=y))
        elements.append(tag("text", "", label, x=-8, y=y, dy=4, text_anchor="end"))
    return elements


def _group_labels(labels: Sequence[str], group_width: float, slanted: bool) -> list[Markup]:
    """Label the groups of a bar chart. Long labels are cut, and of very many some are skipped."""
    stride = max(math.ceil(len(labels) / _MAX_LABELS), 1)
    elements = []
    for index in range(0, len(labels), stride):
        label = labels[index]
        if len(label) > _MAX_LABEL_CHARACTERS:
            label = label[: _MAX_LABEL_CHARACTERS - 1] + "\N{HORIZONTAL ELLIPSIS}"
        elements.append(_x_tick_label(group_width * (index + 0.5), label, slanted))
    return elements


def _x_tick_label(position: float, label: str, slanted: bool = False) -> Markup:
    if slanted:
        text = tag("text", "", label, transform="translate(4 12) rotate(-40)", text_anchor="end")
    else:
        text = tag("text", "", label, y=18, text_anchor="middle")
    # A transform cannot use percentages, so an inner SVG element puts the text in position.
    return tag("svg", "", text, x=f"{position:.2f}%", y="100%")


def _legend_entry(name: str, css_class: str) -> Markup:
    sample = tag("svg", "", tag("path", css_class, d="M2 5H22"), aria_hidden="true")
    return tag("li", "", sample, name)


def _figure(
    title: str,
    elements: Sequence[Markup],
    x_label: str,
    legend: Sequence[Markup],
    slanted_labels: bool = False,
) -> Markup:
    return tag(
        "figure",
        "chart slanted" if slanted_labels else "chart",
        tag("ul", "legend", *legend) if legend else "",
        tag("div", "plot", tag("svg", "", *elements, role="img", aria_label=title)),
        tag("figcaption", "", x_label) if x_label else "",
    )
