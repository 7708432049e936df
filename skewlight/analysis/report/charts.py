"""The charts that only the report has."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from skewlight.drawing.axes import Axis
from skewlight.drawing.charts import Line, bar, line_chart, tag
from skewlight.drawing.formats import number, shown

Json = dict[str, Any]
_SHADES = 6


def span(figures: Iterable[Any]) -> tuple[float, float]:
    """A scale with room for zero and for these numbers or intervals."""
    ends = [0.0]
    for own in figures:
        # An interval from very few rows must not flatten every other bar.
        value = own["value"] if isinstance(own, dict) else own
        ends += [] if value is None else [value]
    room = (max(ends) - min(ends)) / 8
    return min(ends) - room * (min(ends) < 0), max(ends) + room * (max(ends) > 0)


def interval_bar(interval: Json, scale: tuple[float, float], tone: str = "") -> Markup:
    """A bar from zero, with a whisker for its interval."""
    if interval["value"] is None:
        return Markup()
    drawn = bar(0, interval["value"], *scale, tone)
    if interval["low"] is not None and scale[1] > scale[0]:
        left, right = (
            f"{min(max(Axis(*scale, []).place(interval[end]), 0), 100)}%" for end in ("low", "high")
        )
        drawn += tag("line", "whisker", x1=left, x2=right, y1="50%", y2="50%")
    return tag("svg", "bar", drawn, aria_hidden="true")


def _with_rows(title: str, effect: Json, rows: Sequence[Any], *lines: Line) -> Markup:
    faint = [Line("", effect["grid"], own, "faint") for own in rows]
    title = f"{title} of {effect['feature']}"
    return line_chart(title, [*lines, *faint], x_label=effect["feature"], from_zero=False)


def dependence_chart(effect: Json) -> Markup:
    """ALE is drawn at the height of the partial dependence, so that their shapes compare."""
    grid, dependence = effect["grid"], np.array(effect["partial_dependence"])
    local = np.array(effect["ale"])
    lines = (
        Line("Partial dependence", grid, dependence.tolist(), "s0"),
        Line("ALE", grid, (local + np.median(dependence - local)).tolist(), "s1"),
    )
    return _with_rows("Partial dependence, ALE and ICE", effect, effect["ice"], *lines)


def centred_chart(effect: Json) -> Markup:
    mean = np.subtract(effect["partial_dependence"], effect["partial_dependence"][0]).tolist()
    line = Line("Centred ICE, mean", effect["grid"], mean, "s0")
    return _with_rows("Centred ICE", effect, effect["centred_ice"], line)


def derivative_chart(effect: Json) -> Markup:
    line = Line("Derivative ICE, mean", effect["grid"], effect["mean_derivative"], "s0")
    return _with_rows("Derivative ICE", effect, effect["derivative_ice"], line)


def category_effects(effect: Json) -> list[Json]:
    """The highest first, each with the range of its rows' ICE about their own means."""
    curves = np.array(effect["ice"])
    curves -= curves.mean(axis=1, keepdims=True)
    dependence = np.array(effect["partial_dependence"])
    columns = (dependence - dependence.mean(), *np.quantile(curves, [0.05, 0.95], axis=0))
    found = [
        {"category": name, "value": value, "low": low, "high": high, "dependence": own, "ale": ale}
        for name, own, ale, value, low, high in zip(
            effect["grid"], dependence, effect["ale"], *columns, strict=True
        )
    ]
    return sorted(found, key=lambda own: -own["value"])


def heat_map(pair: Json) -> Markup:
    """What two features do together beyond the sum of what each does alone."""
    surface = np.array(pair["partial_dependence"])
    surface += surface.mean() - surface.mean(axis=0) - surface.mean(axis=1, keepdims=True)
    largest = float(np.abs(surface).max()) or 1
    decimals = int(np.clip(1 - np.floor(np.log10(largest)), 0, 9))

    def label(value: Any) -> str:
        return number(value, 4) if isinstance(value, float) else shown(value)

    def cell(value: float) -> Markup:
        shade = f"{'up' if value > 0 else 'down'} shade{int(abs(value) / largest * (_SHADES - 1))}"
        return tag("td", shade, number(round(value, decimals), 2))

    down, across = pair["grids"]
    head = tag("tr", "", tag("td"), *(tag("th", "", label(own), scope="col") for own in across))
    rows = [
        tag("tr", "", tag("th", "", label(own), scope="row"), *map(cell, row))
        for own, row in zip(down, surface.tolist(), strict=True)
    ]
    return tag("table", "heat", tag("thead", "", head), tag("tbody", "", *rows))
