"""Reading the --slice options, which name parts of the traffic to monitor separately."""

from collections.abc import Sequence

import numpy as np

from skewlight.bundle.manifest import Slice
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows

#: Every slice adds a whole set of counts to the reference and to each of the monitor's windows.
MAX_SLICES = 32
#: The open end of a range. A manifest is JSON, which has no infinity.
_OPEN_END = 1e308


def read_slices(rows: Rows, slice_options: Sequence[str]) -> tuple[Slice, ...]:
    """Read FEATURE=VALUE, FEATURE=LOW..HIGH, or FEATURE for one slice for each of its values."""
    names = [feature.name for feature in rows.features]
    slices = []
    for option in slice_options:
        name, _, wanted = (part.strip() for part in option.partition("="))
        if name not in names:
            raise SkewlightError(f"--slice {option}: the model has no feature {name!r}.")
        column = names.index(name)
        feature = rows.features[column]
        if feature.is_media:
            raise SkewlightError(f"--slice {option}: an image or a text has no values to slice by.")
        values = [wanted] if wanted else _value_names(feature, rows.values[:, column])
        slices += [_slice(rows, column, value, option) for value in values[: MAX_SLICES + 1]]
    if len(slices) > MAX_SLICES:
        raise SkewlightError(
            f"That makes over {MAX_SLICES} slices. Name some: --slice FEATURE=VALUE."
        )
    return tuple(slices)


def _value_names(feature: Feature, values: Array) -> Sequence[str]:
    return feature.categories or [f"{value:g}" for value in np.unique(values[~np.isnan(values)])]


def _slice(rows: Rows, column: int, value: str, option: str) -> Slice:
    """The slice of one value or range. `option` is quoted in errors."""
    feature = rows.features[column]
    if ".." in value and feature.categorical and feature.storage != "text":
        return _slice_of_numeric_categories(feature, column, value)
    try:
        start, end = _bounds(feature, value)
    except ValueError:
        raise SkewlightError(
            f"--slice {option}: {feature.name!r} has no value {value!r}."
        ) from None
    values = rows.values[:, column]
    if not ((start <= values) & (values < end)).any():
        raise SkewlightError(f"--slice {option}: no training row is in this slice.")
    return Slice(f"{feature.name}={value}", column, start, end)


def _bounds(feature: Feature, value: str) -> tuple[float, float]:
    """The half-open interval of a range, a number, or a category's code."""
    if feature.categorical:
        code = feature.code(value)
        if code is None:
            raise ValueError(f"{value!r} is not a category")
        start = float(code)
    else:
        low, dots, high = value.partition("..")
        start = float(low or -_OPEN_END)
        if dots:
            return start, float(high or _OPEN_END)
    return start, float(np.nextafter(start, np.inf))


def _slice_of_numeric_categories(feature: Feature, column: int, span: str) -> Slice:
    """Such categories are sorted by number, so a range of numbers is a range of codes."""
    low, _, high = span.partition("..")
    try:
        ends = [float(low or "-inf"), float(high or "inf")]
    except ValueError:
        raise SkewlightError(f"--slice: {feature.name!r} has no value {span!r}.") from None
    start, end = np.searchsorted(np.array(feature.categories, float), ends).tolist()
    if start >= end:
        raise SkewlightError(f"--slice {feature.name}={span}: no training row is in this slice.")
    return Slice(f"{feature.name}={span}", column, start, end)
