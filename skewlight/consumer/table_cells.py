"""Reading a table's columns of any type, with a reason for each cell that cannot be used.

A column of the usual type is converted as a whole. Any other is converted one distinct value at a
time, by the code that reads that value in an event. A problem is given by the index of its row.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.consumer.class_labels import as_number
from skewlight.consumer.envelopes import MAX_ID_LENGTH, MAX_INDEX, UNUSABLE_ID
from skewlight.consumer.events import event_problem
from skewlight.consumer.refusals import Refused
from skewlight.schema.arrays import Array
from skewlight.schema.times import parse_time
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import TIME, distinct_values, to_numpy, to_seconds
from skewlight.tables.number_text import NULL_WORDS

Problems = dict[int, str]

_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
#: Times from 2001 to 2286, in seconds. Epochs in any unit, and timestamps, are plain within them.
_PLAIN_SECONDS = 1e9, 1e10
_JSON_NUMBER = r"^-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?$"


def plain(column: context.Column) -> pa.Array:
    """A column as one array, in the simplest type that holds its values."""
    cells = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        cells = cells.cast(pa.string())
    if cells.type == pa.string():
        return _valid_text(cells)
    if pa.types.is_decimal(cells.type):
        # A warehouse's whole numbers, such as ids, often have this type.
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
        # Parsing the digits gives the nearest float, which a direct cast does not.
        digits = cells.cast(pa.string())
        return digits.cast(pa.float64()) if cells.type.scale else digits
    return cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells


def is_numeric(cells: pa.Array) -> bool:
    return bool(pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type))


def as_floats(cells: pa.Array) -> Array | None:
    """The cells as floats with NaN for null, or None unless every one is plainly a number."""
    if is_numeric(cells) or cells.type in (pa.string(), pa.bool_(), pa.null()):
        with suppress(*_CAST_ERRORS):
            return to_numpy(cells.cast(pa.float64(), safe=False))
    return None


def json_values(cells: pa.Array) -> list[Any]:
    """The cells as values that JSON can hold, as an event would give them."""
    if pa.types.is_temporal(cells.type):
        return list(context.from_any_type(cells).to_pylist())
    values: list[Any] = cells.to_pylist()
    if pa.types.is_floating(cells.type) and not pc.all(pc.is_finite(cells)).as_py():
        return [_json_float(value) for value in values]
    return [{"b64": value} if type(value) is bytes else value for value in values]


def encode_json(value: Any) -> bytes:
    return _ENCODER.encode(value)


def distinct_cells(cells: pa.Array) -> tuple[list[Any], Array]:
    """The distinct values, and each row's index among them. NaN counts as null."""
    if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
        return json_values(cells), np.arange(len(cells))
    if pa.types.is_null(cells.type):
        return [None], np.zeros(len(cells), int)
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return json_values(encoded.dictionary), to_numpy(encoded.indices)


def convert_each(
    cells: pa.Array, convert: Callable[[Any], Any]
) -> tuple[list[Any], Array, Problems]:
    """Convert each distinct value. Where that raises an error, the result is None.

    Returns the results, each row's index among them, and the problems.
    """
    values, value_of_row = distinct_cells(cells)
    results = []
    reasons = {}
    for index, value in enumerate(values):
        try:
            results.append(convert(value))
        except Exception as error:
            results.append(None)
            reasons[index] = event_problem(error)
    return results, value_of_row, problems_of_rows(reasons, value_of_row)


def problems_of_rows(reasons: dict[int, str], value_of_row: Array) -> Problems:
    """Spread the reasons against some distinct values over the rows that have those values."""
    rows = np.flatnonzero(np.isin(value_of_row, list(reasons))).tolist() if reasons else []
    return {row: reasons[value_of_row[row]] for row in rows}


def unless_null_word(value: Any) -> Any:
    """None for a text such as NA, where a number or a time is expected."""
    return None if type(value) is str and value.strip().lower() in NULL_WORDS else value


def read_ids(cells: pa.Array) -> tuple[pa.Array, Problems]:
    ids = context.as_text(context.from_any_type(cells)).fill_null("")
    lengths = to_numpy(pc.utf8_length(ids))
    is_unusable = (lengths > MAX_ID_LENGTH) | to_numpy(pc.match_substring(ids, "\0"))
    problems = dict.fromkeys(np.flatnonzero(is_unusable).tolist(), UNUSABLE_ID)
    problems |= dict.fromkeys(np.flatnonzero(lengths == 0).tolist(), "The row has no id.")
    return ids, problems


def read_indexes(cells: pa.Array) -> tuple[Array, Problems]:
    numbers, problems = read_numbers(cells, _index_number)
    numbers = np.nan_to_num(numbers)
    is_valid = (numbers >= 0) & (numbers <= MAX_INDEX) & (numbers % 1 == 0)
    invalid_rows = [*problems, *np.flatnonzero(~is_valid).tolist()]
    reason = f"The index must be a whole number from 0 to {MAX_INDEX:,}."
    return np.where(is_valid, numbers, 0).astype(np.int32), dict.fromkeys(invalid_rows, reason)


def read_numbers(cells: pa.Array, convert: Callable[[Any], Any]) -> tuple[Array, Problems]:
    """Floats, with NaN for missing. `convert` reads a cell that is not plainly a number."""
    numbers = as_floats(cells)
    return (numbers, {}) if numbers is not None else _converted_numbers(cells, convert)


def read_seconds(cells: pa.Array, convert: Callable[[Any], Any]) -> tuple[Array, Problems]:
    """Seconds since 1970, with NaN for missing. `convert` reads a cell that is not plain."""
    seconds = _plain_seconds(cells)
    is_plain = (seconds >= _PLAIN_SECONDS[0]) & (seconds < _PLAIN_SECONDS[1])
    if is_plain.all():
        return seconds, {}
    other_rows = np.flatnonzero(~is_plain)
    seconds[other_rows], problems = _converted_numbers(cells.take(other_rows), convert)
    return seconds, {int(other_rows[index]): reason for index, reason in problems.items()}


def event_seconds(value: Any) -> float | None:
    """Read one cell of the column `time`."""
    try:
        return None if value is None else parse_time(value)
    except ValueError as error:
        raise Refused(str(error)) from None


def read_labels(cells: pa.Array) -> pa.Array:
    """Each label as JSON, or null where a row has none. Text that spells a number is a number."""
    cells = context.from_any_type(cells)
    texts = context.as_text(cells)
    if is_numeric(cells) or cells.type == pa.bool_():
        return texts
    is_number = pc.match_substring_regex(texts, _JSON_NUMBER).fill_null(False)
    words, word_of_row = distinct_values(pc.if_else(is_number, None, texts))
    quoted_words = pa.array([encode_json(word) if word else None for word in words], pa.string())
    return pc.if_else(is_number, texts, quoted_words.take(word_of_row))


def _valid_text(cells: pa.Array) -> pa.Array:
    """Parquet's readers do not check that text is UTF-8. Other bytes become U+FFFD."""
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        contents = cells.view(pa.binary()).to_pylist()
        texts = [None if text is None else text.decode(errors="replace") for text in contents]
        return pa.array(texts, pa.string())
    return cells


def _plain_seconds(cells: pa.Array) -> Array:
    """A first reading of times. Only a result within `_PLAIN_SECONDS` can be trusted."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return to_seconds(cells.cast(TIME, safe=False))
    if cells.type == pa.string():
        for time_type in TIME, pa.timestamp("us"):
            with suppress(*_CAST_ERRORS):
                return to_seconds(cells.cast(time_type))
    numbers = as_floats(cells)
    if numbers is None:
        return np.full(len(cells), np.nan)
    for _ in "ms", "us", "ns":
        numbers = np.where(numbers >= 1000 * _PLAIN_SECONDS[0], numbers / 1000, numbers)
    return numbers


def _converted_numbers(cells: pa.Array, convert: Callable[[Any], Any]) -> tuple[Array, Problems]:
    numbers, number_of_row, problems = convert_each(
        cells, lambda value: convert(unless_null_word(value))
    )
    return np.array(numbers, float)[number_of_row], problems


def _index_number(value: Any) -> float:
    return float(as_number(value) or 0)


def _json_float(number: float | None) -> float | str | None:
    """JSON would turn infinity into null, and so a bad value into a missing one."""
    if number is None or math.isnan(number):
        return None
    return str(number) if math.isinf(number) else number


_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
