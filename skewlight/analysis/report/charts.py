"""The charts that only the report has. Its templates call them with parts of the report's JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from skewlight.drawing.axes import Axis
from skewlight.drawing.charts import Line, bar, line_chart, tag
from skewlight.drawing.formats import number, shown
from skewlight.schema.arrays import Value

Json = dict[str, Any]

#: The stylesheet has the classes `shade0` to `shade5`.
_DARKEST_SHADE = 5


def bar_scale(figures: Iterable[Json | float | None]) -> tuple[float, float]:
    """The ends of a scale that has room for zero, and for these numbers or intervals."""
    values = [0.0]
    for figure in figures:
        # An interval's ends are ignored, so that one from very few rows cannot flatten all bars.
        value = figure["value"] if isinstance(figure, dict) else figure
        if value is not None:
            values.append(value)
    low = min(values)
    high = max(values)
    padding = (high - low) / 8
    if low < 0:
        low -= padding
    if high > 0:
        high += padding
    return low, high


def interval_bar(interval: Json, scale: tuple[float, float], tone: str = "") -> Markup:
    """A bar from zero to the interval's value, with a whisker between its ends."""
    if interval["value"] is None:
        return Markup()
    low, high = scale
    shapes = bar(0, interval["value"], low, high, tone)
    if interval["low"] is not None and high > low:
        axis = Axis(low, high, [])
        left, right = (min(max(axis.place(interval[end]), 0), 100) for end in ("low", "high"))
        shapes += tag("line", "whisker", x1=f"{left}%", x2=f"{right}%", y1="50%", y2="50%")
    return tag("svg", "bar", shapes, aria_hidden="true")


def dependence_chart(effect: Json) -> Markup:
    """A numeric feature's partial dependence, ALE and ICE curves."""
    dependence = np.array(effect["partial_dependence"])
    ale = np.array(effect["ale"])
    # ALE is moved to the height of the partial dependence, so that their shapes can be compared.
    aligned_ale = ale + np.median(dependence - ale)
    lines = [
        Line("Partial dependence", effect["grid"], dependence.tolist(), "s0"),
        Line("ALE", effect["grid"], aligned_ale.tolist(), "s1"),
    ]
    return _curve_chart("Partial dependence, ALE and ICE", effect, lines, effect["ice"])


def centred_chart(effect: Json) -> Markup:
    """A numeric feature's centred ICE curves, and their mean."""
    mean = np.subtract(effect["partial_dependence"], effect["partial_dependence"][0]).tolist()
    line = Line("Centred ICE, mean", effect["grid"], mean, "s0")
    return _curve_chart("Centred ICE", effect, [line], effect["centred_ice"])


def derivative_chart(effect: Json) -> Markup:
    """The slopes of a numeric feature's ICE curves, and their mean."""
    line = Line("Derivative ICE, mean", effect["grid"], effect["mean_derivative"], "s0")
    return _curve_chart("Derivative ICE", effect, [line], effect["derivative_ice"])


def category_effects(effect: Json) -> list[Json]:
    """A table row for each category of a feature, the highest partial dependence first.

    Each row is also an interval for `interval_bar`. Its value is the centred partial dependence,
    and its ends hold 90% of the ICE curves, each centred on its mean.
    """
    curves = np.array(effect["ice"])
    curves -= curves.mean(axis=1, keepdims=True)
    lows, highs = np.quantile(curves, [0.05, 0.95], axis=0)
    dependence = np.array(effect["partial_dependence"])
    centred_dependence = dependence - dependence.mean()
    rows = [
        {
            "category": category,
            "value": centred_dependence[n],
            "low": lows[n],
            "high": highs[n],
            "dependence": dependence[n],
            "ale": effect["ale"][n],
        }
        for n, category in enumerate(effect["grid"])
    ]
    return sorted(rows, key=lambda row: -row["value"])


def heat_map(pair: Json) -> Markup:
    """What two features do together, beyond the sum of what each does alone."""
    surface = np.array(pair["partial_dependence"])
    surface += surface.mean() - surface.mean(axis=0) - surface.mean(axis=1, keepdims=True)
    largest = float(np.abs(surface).max()) or 1
    # The largest cell gets two significant digits, and no cell gets more decimals than that one.
    decimals = int(np.clip(1 - np.floor(np.log10(largest)), 0, 9))

    def heading(value: Value, scope: str) -> Markup:
        text = number(value, 4) if isinstance(value, float) else shown(value)
        return tag("th", "", text, scope=scope)

    def cell(value: float) -> Markup:
        direction = "up" if value > 0 else "down"
        shade = int(abs(value) / largest * _DARKEST_SHADE)
        return tag("td", f"{direction} shade{shade}", number(round(value, decimals), 2))

    row_grid, column_grid = pair["grids"]
    header = tag("tr", "", tag("td"), *(heading(value, "col") for value in column_grid))
    rows = [
        tag("tr", "", heading(value, "row"), *map(cell, cells))
        for value, cells in zip(row_grid, surface.tolist(), strict=True)
    ]
    return tag("table", "heat", tag("thead", "", header), tag("tbody", "", *rows))


def _curve_chart(
    title: str, effect: Json, lines: list[Line], row_curves: Sequence[list[float]]
) -> Markup:
    """A chart of the main lines, with the curves of single rows drawn faintly."""
    feature = effect["feature"]
    faint_lines = [Line("", effect["grid"], curve, "faint") for curve in row_curves]
    return line_chart(
        f"{title} of {feature}", lines + faint_lines, x_label=feature, from_zero=False
    )
