"""Turning a table's columns into features and rows.

`infer_feature` describes a training column as a feature. `to_rows` reads any later table as rows
of those features, in which every value is a float: a number, a category's code, or NaN if missing.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.arrays import Array
from skewlight.schema.column_types import ColumnType
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import (
    MAX_CATEGORIES,
    MAX_MAGNITUDE,
    Feature,
    Storage,
    category_key,
    encode_categories,
)
from skewlight.schema.kinds import media_kind, media_kinds
from skewlight.schema.rows import Rows
from skewlight.schema.times import parse_time
from skewlight.tables.csv_tables import SEPARATOR
from skewlight.tables.media_columns import (
    IMAGE,
    Sheet,
    as_batch,
    read_sheet,
    spread_vectors,
    to_items,
)
from skewlight.tables.number_text import (
    NULL_WORDS,
    NotNumericError,
    all_match,
    as_number_text,
    looks_numeric,
    without_null_words,
)
from skewlight.tables.reading import find_column, read_table, with_padding

#: What a model takes in a column. A code is a category that it takes as a number.
Wants = Literal["number", "code", "text", "any"]

#: Digits with a currency sign, a percent sign or brackets.
_NUMBER_LIKE = r"^[-+(\p{Sc}]*[\d.,]+[-)%\p{Sc}]*$"
#: A column with more distinct values, most of them number-like, is numbers with a flaw.
_MOST_NUMBER_LIKE_CATEGORIES = 20
#: Floats hold every integer up to this one exactly.
_LARGEST_EXACT_INTEGER = 2**53
_INTEGER = r"^[-+]?\d+$"


def to_rows(
    source: Any, features: tuple[Feature, ...], stored: Mapping[str, bytes] | None = None
) -> Rows:
    """The features' values from anything that `read_sheet` takes, or from a numeric array.

    `stored` holds the images that cells name by their digest.
    """
    if isinstance(source, Rows):
        return source
    media_names = [feature.name for feature in features if feature.is_media]
    is_array = isinstance(source, np.ndarray)
    # A row may give several features as one list, under the name of their tensor or vector.
    may_hold_lists = not is_array and any(feature.tensor or feature.vector for feature in features)
    if media_names or may_hold_lists or isinstance(source, Sheet):
        sheet = read_sheet(as_batch(source, features), media_names)
        return _sheet_to_rows(sheet, features, stored)
    if is_array:
        return _array_to_rows(source, features)
    return _table_to_rows(read_table(source), features)


def _array_to_rows(array: Array, features: tuple[Feature, ...]) -> Rows:
    matrix = np.atleast_2d(array)
    if matrix.ndim != 2 or matrix.shape[1] != len(features):
        raise SkewlightError(f"Expected {len(features)} columns, not shape {array.shape}.")
    is_numeric = matrix.dtype.kind in "fiu" and not any(feature.categorical for feature in features)
    if is_numeric and not (np.abs(matrix) > MAX_MAGNITUDE).any():
        return Rows(features, matrix.astype(float, copy=False))
    columns = {
        feature.name: pa.array(matrix[:, column], from_pandas=True)
        for column, feature in enumerate(features)
    }
    return _table_to_rows(read_table(columns), features)


def _sheet_to_rows(
    sheet: Sheet, features: tuple[Feature, ...], stored: Mapping[str, bytes] | None
) -> Rows:
    media = {}
    for column, kind in media_kinds(features).items():
        media_sheet, name = _find_media_column(sheet, kind.feature, len(features) == 1)
        media[column] = to_items(media_sheet, name, kind.feature, stored)
    return replace(_table_to_rows(spread_vectors(sheet, features).table, features), media=media)


def _find_media_column(sheet: Sheet, feature: Feature, is_only_feature: bool) -> tuple[Sheet, str]:
    """The column of an image or a text, and a sheet that has this column.

    For a model with a single feature, the column need not have the feature's name.
    """
    names = sheet.table.column_names
    if feature.tensor and feature.tensor in names and feature.name not in names:
        return sheet, feature.tensor
    try:
        return sheet, find_column(sheet.table, feature.name, "a feature of the model")
    except SkewlightError:
        if is_only_feature and IMAGE in sheet.object_columns:
            return sheet, IMAGE
        if is_only_feature and len(names) == 1:
            return sheet, names[0]
        if pixel_columns := media_kind(feature).spread_columns(names, is_only_feature):
            return join_pixel_columns(sheet, feature.name, pixel_columns), feature.name
        raise


def join_pixel_columns(sheet: Sheet, name: str, columns: Sequence[str]) -> Sheet:
    """The sheet with one column of images in place of a column for each pixel."""
    pixels = [to_numbers(sheet.table, column).astype(np.float32) for column in columns]
    return sheet.with_column(name, list(np.column_stack(pixels)), columns)


def _table_to_rows(table: pa.Table, features: tuple[Feature, ...]) -> Rows:
    is_all_sparse = all(feature.sparse for feature in features)
    if is_all_sparse and set(table.column_names).isdisjoint(feature.name for feature in features):
        # A sparse feature may be absent, but a table without any feature is the wrong table.
        # `find_column` raises the error that lists its columns.
        find_column(table, features[0].name, "a feature of the model")
    values = np.empty((table.num_rows, len(features)))
    unseen = {}
    padded_features = {
        feature.name
        for feature in features
        if any(category != category.strip() for category in feature.categories)
    }
    padded_table = with_padding(table) if padded_features else table
    for column, feature in enumerate(features):
        if feature.is_media:
            # The value of an image or a text is its index in `Rows.media`.
            values[:, column] = np.arange(len(values))
            continue
        if feature.sparse and feature.name not in table.column_names:
            values[:, column] = 0
            continue
        name = find_column(table, feature.name, "a feature of the model")
        if feature.categorical:
            source = padded_table if feature.name in padded_features else table
            values[:, column], new_categories = _to_codes(source, name, feature)
            if new_categories:
                unseen[column] = new_categories
        elif feature.is_time:
            values[:, column] = _to_seconds(table, name)
        else:
            values[:, column] = to_numbers(table, name)
        if feature.sparse:
            values[:, column] = np.nan_to_num(values[:, column])
    return Rows(features, values, unseen)


def infer_feature(
    table: pa.Table, column: str, name: str, wants: Wants, keep_empty: bool = False
) -> Feature:
    """The feature that a training column makes, given what the model takes there.

    The empty string is a category only with `keep_empty`, and otherwise a missing value.
    """
    if wants == "any" and _is_time(table[column].type):
        return Feature(name, column_type=ColumnType(_time_dtype(table[column].type)))
    storage = (
        "text" if wants == "text" else _infer_storage(table, column, must_be_number=wants != "any")
    )
    if storage == "integer" and wants == "any" and _holds_long_ids(table, column):
        wants = "code"
    is_coded = wants == "code" or pa.types.is_dictionary(table[column].type)
    if storage != "text" and (wants == "number" or not is_coded):
        return Feature(name, "numeric", storage)
    distinct = pc.unique(_plain_cells(table, column)).drop_null().to_pylist()
    if len(distinct) > MAX_CATEGORIES:
        raise SkewlightError(
            f"Column {column!r} has {len(distinct):,} categories; the limit is {MAX_CATEGORIES:,}."
        )
    if storage == "text":
        # Only NaN is not equal to itself.
        values = [value for value in distinct if value == value]
        keys = sorted(
            {value if isinstance(value, str) else category_key(value) for value in values}
        )
    else:
        numbers = pc.unique(to_exact_numbers(table, column)).drop_null().to_pylist()
        keys = [category_key(number) for number in sorted(numbers)]
    return Feature(name, "categorical", storage, tuple(key for key in keys if key or keep_empty))


def is_untyped(table: pa.Table, name: str) -> bool:
    """Whether a column is a CSV's text, which may yet turn out to be numbers."""
    return SEPARATOR in (table.schema.metadata or {}) and _is_text(table[name])


def to_exact_numbers(table: pa.Table, name: str) -> pa.Array:
    """A column as integers if it holds or spells them, since floats round 64-bit ids."""
    cells = _plain_cells(table, name)
    if pa.types.is_integer(cells.type):
        return cells
    numbers = to_numbers(table, name)
    if _is_text(cells):
        digits = pc.if_else(np.isnan(numbers), None, pc.utf8_trim(cells, " +"))
        if all_match(digits, _INTEGER):
            for integer_type in (pa.int64(), pa.uint64()):
                with suppress(pa.ArrowInvalid):
                    return digits.cast(integer_type)
    return pa.array(numbers, from_pandas=True)


def _holds_long_ids(table: pa.Table, name: str) -> bool:
    """Whether a column repeats integers that floats cannot tell apart, as hashes of names do."""
    if not (np.abs(to_numbers(table, name)) > _LARGEST_EXACT_INTEGER).any():
        return False
    return bool(pc.count_distinct(_plain_cells(table, name)).as_py() <= table.num_rows / 2)


def _is_time(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type))


def _time_dtype(arrow_type: pa.DataType) -> str:
    if pa.types.is_date(arrow_type):
        return "date"
    if arrow_type.tz:
        return f"datetime64[{arrow_type.unit}, {arrow_type.tz}]"
    return f"datetime64[{arrow_type.unit}]"


def _to_seconds(table: pa.Table, name: str) -> Array:
    """A feature's times as seconds since 1970, with NaN for missing."""
    cells = _plain_cells(table, name)
    if _is_time(cells.type):
        moments = cells.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
    values = cells.to_pylist()
    try:
        seconds = {value: parse_time(value) for value in set(values) - {None, ""}}
    except ValueError as error:
        raise SkewlightError(f"Column {name!r} must hold times: {error}") from error
    return np.array([seconds.get(value, np.nan) for value in values], float)


def to_numbers(table: pa.Table, name: str) -> Array:
    """A column as floats, with NaN for missing."""
    numbers = _as_floats(table, name, _plain_cells(table, name))
    too_large = np.flatnonzero(np.abs(numbers) > MAX_MAGNITUDE)
    if len(too_large):
        raise SkewlightError(
            f"Column {name!r} holds {numbers[too_large[0]]} in row {too_large[0] + 1}, "
            "which is too large for a model."
        )
    return np.asarray(numbers)


def readable_numbers(table: pa.Table, name: str) -> tuple[Array, Array]:
    """A column of text as floats, and a mask of the cells that hold no number and so are NaN."""
    cells = _plain_cells(table, name)
    with suppress(NotNumericError):
        return _as_floats(table, name, cells), np.zeros(len(cells), bool)
    is_numeric = looks_numeric(cells)
    is_faulty = pc.and_not(without_null_words(cells).is_valid(), is_numeric)
    numbers = _as_floats(table, name, pc.if_else(is_numeric, cells, None))
    return numbers, is_faulty.to_numpy(zero_copy_only=False)


def _as_floats(table: pa.Table, name: str, cells: pa.Array) -> Array:
    if _is_text(cells):
        # Most text is plain numbers, and needs no search for another spelling.
        with suppress(pa.ArrowInvalid):
            return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
        separator = (table.schema.metadata or {}).get(SEPARATOR)
        # Spreadsheets separate cells by semicolons in the countries that write a decimal comma.
        cells = as_number_text(cells, name, comma_is_decimal=separator == b";")
    try:
        return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pa.ArrowException as error:
        raise NotNumericError(
            f"Column {name!r} must hold numbers, but holds {cells.type}."
        ) from error


def _plain_cells(table: pa.Table, name: str) -> pa.Array:
    """A column as one array of single values, without dictionary encoding."""
    cells = table[name].combine_chunks()
    if pa.types.is_nested(cells.type):
        raise SkewlightError(f"Column {name!r} holds lists or objects, not single values.")
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _infer_storage(table: pa.Table, name: str, must_be_number: bool) -> Storage:
    cells = _plain_cells(table, name)
    if pa.types.is_boolean(cells.type):
        return "boolean"
    may_be_text = _is_text(cells) and not must_be_number
    if may_be_text and (not is_untyped(table, name) or _has_leading_zero(cells)):
        return "text"
    try:
        numbers = to_numbers(table, name)
    except NotNumericError as error:
        if must_be_number or not _is_text(cells):
            raise
        distinct = pc.unique(cells)
        if (
            len(distinct) > _MOST_NUMBER_LIKE_CATEGORIES
            and pc.mean(pc.match_substring_regex(distinct, _NUMBER_LIKE)).as_py() > 0.5
        ):
            raise NotNumericError(
                f"{error} If these are categories, say so with --categorical."
            ) from None
        return "text"
    whole = not pa.types.is_floating(cells.type) and not np.nansum(numbers % 1)
    return "integer" if whole else "float"


def _has_leading_zero(cells: pa.Array) -> bool:
    """In a CSV, a leading zero marks a code such as a postcode, which must stay text."""
    return bool(pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py())


def _to_codes(table: pa.Table, name: str, feature: Feature) -> tuple[Array, tuple[str, ...]]:
    """Each row's category code, and the categories that the feature does not have."""
    cells = (
        _plain_cells(table, name) if feature.storage == "text" else to_exact_numbers(table, name)
    )
    if pa.types.is_null(cells.type):
        return np.full(len(cells), np.nan), ()
    encoded = cells.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary.to_pylist()
    if feature.storage == "text" and is_untyped(table, name):
        distinct = csv_categories(feature, distinct)
    codes, unseen = encode_categories(feature, distinct)
    return codes[encoded.indices.to_numpy()], unseen


def csv_categories(feature: Feature, cells: Sequence[str | None]) -> list[str | None]:
    """The category that each of a CSV's distinct cells stands for, or None for a missing value."""
    texts = [cell or "" for cell in cells]
    are_all_known = all(feature.code(text) is not None for text in texts)
    categories = () if are_all_known else feature.categories
    by_normalized = {_normalized(category): category for category in categories}
    return [_csv_category(feature, text, by_normalized) for text in texts]


def _csv_category(feature: Feature, cell: str, by_normalized: Mapping[str, str]) -> str | None:
    """The category that a CSV's cell stands for, or None for a missing value."""
    if feature.code(cell) is not None:
        return cell
    trimmed = cell.strip()
    return by_normalized.get(_normalized(cell), None if trimmed.lower() in NULL_WORDS else trimmed)


def _normalized(text: str) -> str:
    """Remove the invisible differences: padding, no-break spaces and how accents are stored."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()
