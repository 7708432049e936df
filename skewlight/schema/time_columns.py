"""A table's column of times, in the spellings that people save."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.columns import to_numbers
from skewlight.schema.times import parse_time

#: Spreadsheets count days. As epoch seconds these would all be within 1 January 1970.
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051


def to_times(table: pa.Table, name: str) -> Array:
    """A column of times in any one spelling."""
    import pandas as pd

    cells = table[name].to_pandas()
    if cells.isna().any():
        raise SkewlightError(f"Column {name!r} has no time in row {cells.isna().argmax() + 1}.")
    if pa.types.is_temporal(table[name].type):
        return _seconds(pd.to_datetime(cells, utc=True))
    with suppress(SkewlightError):
        numbers = to_numbers(table, name)
        if ((numbers >= _SERIAL_1970) & (numbers < _SERIAL_2100)).all():
            return np.round((numbers - _SERIAL_1970) * 86_400)
        if ((numbers > 1900_00_00) & (numbers < 2100_00_00) & (numbers % 1 == 0)).all():
            cells = pd.Series(numbers.astype(int).astype(str))
    codes, distinct = pd.factorize(cells)
    try:
        return np.array([parse_time(value) for value in distinct.tolist()])[codes]
    except (ValueError, TypeError):
        return _spelled_times([str(value) for value in distinct], name)[codes]


def _seconds(moments: object) -> Array:
    return np.asarray(moments, dtype="datetime64[us]").astype(float) / 1e6


def _spelled_times(texts: list[str], name: str) -> Array:
    """Dates such as 8/2/2013 or 8 Feb 2013. A day past the 12th tells which number is the month."""
    import pandas as pd

    pairs = [re.match(r"\s*(\d\d?)[./-](\d\d?)[./-]\d", text) for text in texts]
    numbers = [(int(pair[1]), int(pair[2])) for pair in pairs if pair]
    day_first = any(first > 12 for first, _ in numbers)
    if day_first == any(second > 12 for _, second in numbers) and any(a != b for a, b in numbers):
        example = next(pair.string for pair in pairs if pair and pair[1] != pair[2])
        raise SkewlightError(
            f"Column {name!r} holds {example!r}, which could have the day or the month first. "
            "Write its dates as 2013-02-08."
        )
    moments = pd.to_datetime(texts, utc=True, format="mixed", dayfirst=day_first, errors="coerce")
    if moments.isna().any():
        raise SkewlightError(
            f"Column {name!r} holds {texts[moments.isna().argmax()]!r}, which is not a time."
        )
    return _seconds(moments.tz_localize(None))
