"""A statement about one variable, such as `humid >= 87` or `carrier = EV`."""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.variables import Variable
from skewlight.drawing.formats import shown
from skewlight.schema.base import Array, Value
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class Condition:
    """A number from `low` to `high`, ends included. With neither end, the value is `equals`."""

    feature: str
    text: str
    low: float | None = None
    high: float | None = None
    equals: Value = None


def within(levels: Array, low: float, high: float) -> Array:
    """A range with NaN for its ends holds the missing values."""
    return np.isnan(levels) if np.isnan(low) else (low <= levels) & (levels <= high)


def condition(variable: Variable, low: float, high: float, row: Rows) -> Condition:
    name = variable.name
    if not low < high:
        value = variable.value(low, row.unseen)
        text = f"{name} is missing" if value is None else f"{name} = {shown(value)}"
        return Condition(name, text, equals=value)
    least, most = (float(end) if np.isfinite(end) else None for end in (low, high))
    if least is None:
        text = f"{name} \u2264 {shown(most)}"
    elif most is None:
        text = f"{name} \u2265 {shown(least)}"
    else:
        text = f"{shown(least)} \u2264 {name} \u2264 {shown(most)}"
    return Condition(name, text, least, most)


def range_name(variable: Variable, code: int, parts: int) -> str:
    """What a number's `coarse` code stands for."""
    name, edges = variable.name, list(map(shown, variable.edges(parts).tolist()))
    if code < 0 or not edges:
        return f"{name} is {'missing' if code < 0 else 'present'}"
    if code == 0:
        return f"{name} \u2264 {edges[0]}"
    if code == len(edges):
        return f"{name} > {edges[-1]}"
    return f"{edges[code - 1]} < {name} \u2264 {edges[code]}"


def coarse_name(variable: Variable, code: int, parts: int, rows: Rows) -> str:
    if variable.categorical and code >= 0:
        return condition(variable, code, code, rows).text
    return range_name(variable, code, parts)
