"""Conditions on one variable, such as `humid >= 87` or `carrier = EV`, and their text.

An anchor's rule is a list of conditions. LIME's terms and a report's slices use the same wording.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.inputs.variables import Variable
from skewlight.drawing.formats import rounded
from skewlight.schema.arrays import Array, Value
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class Condition:
    """The feature is from `low` to `high`, ends included. With neither end, it is `equals`."""

    feature: str
    text: str
    low: float | None = None
    high: float | None = None
    equals: Value = None


def in_range(levels: Array, low: float, high: float) -> Array:
    """Which levels are from `low` to `high`. A range whose ends are NaN holds missing values."""
    if np.isnan(low):
        return np.isnan(levels)
    return (low <= levels) & (levels <= high)


def range_condition(variable: Variable, low: float, high: float, rows: Rows) -> Condition:
    """The condition for a range of levels. `rows` supplies the names of unseen categories."""
    name = variable.name
    # This is also true where the ends are NaN.
    if not low < high:
        value = variable.value(low, rows.unseen)
        text = f"{name} is missing" if value is None else f"{name} = {rounded(value)}"
        return Condition(name, text, equals=value)
    lowest = float(low) if np.isfinite(low) else None
    highest = float(high) if np.isfinite(high) else None
    if lowest is None:
        text = f"{name} \u2264 {rounded(highest)}"
    elif highest is None:
        text = f"{name} \u2265 {rounded(lowest)}"
    else:
        text = f"{rounded(lowest)} \u2264 {name} \u2264 {rounded(highest)}"
    return Condition(name, text, lowest, highest)


def describe_bin(variable: Variable, code: int, bin_count: int, rows: Rows) -> str:
    """The condition that one of `Variable.bin_codes` stands for, as text."""
    name = variable.name
    if code < 0:
        return f"{name} is missing"
    if variable.categorical:
        return range_condition(variable, code, code, rows).text
    edges = [rounded(edge) for edge in variable.edges(bin_count).tolist()]
    if not edges:
        return f"{name} is present"
    if code == 0:
        return f"{name} \u2264 {edges[0]}"
    if code == len(edges):
        return f"{name} > {edges[-1]}"
    return f"{edges[code - 1]} < {name} \u2264 {edges[code]}"
