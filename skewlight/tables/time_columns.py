"""Reading a table's column of times.

One value alone may be ambiguous, such as 01/02/2013 or the number 41313. The other values in its
column decide how it is read.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import compact_time, epoch_seconds, parse_time
from skewlight.schema.written_times import UnreadableTime, has_day_first
from skewlight.tables.columns import to_numbers
from skewlight.tables.number_text import without_null_words

#: Spreadsheets write a date as a serial number of days. This is that of 1 January 1970.
_SERIAL_DAY_1970 = 25_569
#: Numbers between the two are taken as such days. As seconds, all would be on 1 January 1970.
_SERIAL_DAY_2100 = 73_051
_SECONDS_PER_DAY = 86_400
#: With a larger result, the column is left to `parse_time`, which names the value that is no time.
_PLAUSIBLE_SECONDS = 1e10


def to_times(table: pa.Table, name: str) -> Array:
    """Seconds since 1970, from a column in any spelling that `parse_time` reads."""
    import pandas as pd

    cells = table[name].to_pandas()
    if cells.isna().any():
        raise SkewlightError(f"Column {name!r} has no time in row {cells.isna().argmax() + 1}.")
    if pa.types.is_temporal(table[name].type):
        return np.asarray(pd.to_datetime(cells, utc=True), "datetime64[us]").astype(float) / 1e6
    if (seconds := _numeric_times(table, name)) is not None:
        return seconds
    codes, distinct = pd.factorize(cells)
    return _from_texts([str(value) for value in distinct], name)[codes]


def readable_times(
    table: pa.Table, name: str, find_day_first: Callable[[], bool | None]
) -> tuple[Array, Array]:
    """Seconds since 1970 for one chunk of a file, and a mask of the cells that hold no time.

    Such a cell and an empty one are NaN. `find_day_first` is called if a date could have the day
    or the month first, and looks through the whole file.
    """
    cells = without_null_words(table[name].combine_chunks().cast(pa.string()))
    no_faults = np.zeros(len(cells), bool)
    # Arrow reads ISO 8601 quickly, if all cells have a zone or none has.
    for time_type in pa.timestamp("ns", "UTC"), pa.timestamp("ns"):
        with suppress(pa.ArrowInvalid):
            microseconds = cells.cast(time_type).cast(pa.timestamp("us"), safe=False)
            return microseconds.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6, no_faults
    encoded = cells.dictionary_encode()
    distinct = pa.table({name: encoded.dictionary}, metadata=table.schema.metadata)
    seconds = _numeric_times(distinct, name)
    if seconds is None:
        texts = encoded.dictionary.to_pylist()
        seconds = np.array([_time_or_nan(text, name, find_day_first) for text in texts], float)
    seconds = np.append(seconds, np.nan)[encoded.indices.fill_null(-1).to_numpy()]
    return seconds, np.isnan(seconds) & cells.is_valid().to_numpy(zero_copy_only=False)


def _time_or_nan(text: str, name: str, find_day_first: Callable[[], bool | None]) -> float:
    try:
        return parse_time(text)
    except UnreadableTime as error:
        try:
            parse_time(text, day_first=True)
        except UnreadableTime:
            return np.nan
        day_first = find_day_first()
        if day_first is None:
            raise _unreadable(name, error) from None
        return parse_time(text, day_first)


def _unreadable(name: str, error: UnreadableTime) -> SkewlightError:
    return SkewlightError(f"Column {name!r} holds {error.value!r}, which {error.cause}.")


def _numeric_times(table: pa.Table, name: str) -> Array | None:
    """None unless the whole column holds numbers that are times."""
    with suppress(SkewlightError):
        seconds = _from_numbers(to_numbers(table, name))
        if (np.abs(seconds) < _PLAUSIBLE_SECONDS).all():
            return seconds
    return None


def _from_numbers(numbers: Array) -> Array:
    """Read a spreadsheet's serial days, compact dates such as 20130208, or times since 1970."""
    if ((numbers >= _SERIAL_DAY_1970) & (numbers < _SERIAL_DAY_2100)).all():
        return np.asarray(np.round((numbers - _SERIAL_DAY_1970) * _SECONDS_PER_DAY))
    if len(numbers) and compact_time(float(numbers[0])) is not None:
        distinct, codes = np.unique(numbers, return_inverse=True)
        compact_seconds = [compact_time(value) for value in distinct.tolist()]
        if None not in compact_seconds:
            return np.array(compact_seconds, float)[codes]
    # If both ends of the column are in one unit, then so is every value between them.
    ends = [numbers.min(initial=np.inf), numbers.max(initial=1)]
    units = {round(end / seconds) for end in ends if 0 < (seconds := epoch_seconds(end)) < np.inf}
    if len(units) == 1 and ends[0] > 0:
        return np.asarray(numbers / units.pop())
    return np.array([epoch_seconds(value) for value in numbers.tolist()], float)


def _from_texts(texts: list[str], name: str) -> Array:
    try:
        # Most columns are unambiguous, and need no search for the order of day and month.
        with suppress(UnreadableTime):
            return np.array([parse_time(text) for text in texts])
        day_first = day_comes_first(texts, name)
        return np.array([parse_time(text, day_first) for text in texts])
    except UnreadableTime as error:
        raise _unreadable(name, error) from None


def day_comes_first(texts: Iterable[str], name: str) -> bool | None:
    """Whether the day comes before the month, as a day past the 12th shows. None if none does."""
    examples = {has_day_first(text): text for text in texts}
    if True in examples and False in examples:
        raise SkewlightError(
            f"Column {name!r} holds both {examples[True]!r} and {examples[False]!r}, so its dates "
            "could have the day or the month first. Write them as 2013-02-08."
        )
    if True in examples:
        return True
    return False if False in examples else None
