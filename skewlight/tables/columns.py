"""From a table's columns to features and rows."""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.column_types import ColumnType
from skewlight.schema.features import (
    MAX_CATEGORIES,
    MAX_MAGNITUDE,
    Feature,
    Storage,
    category_key,
    encode_categories,
)
from skewlight.schema.kinds import media_kinds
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
from skewlight.tables.reading import find_column, read_table, with_padding

#: What a model takes in a column. A code is a category that it takes as a number.
Wants = Literal["number", "code", "text", "any"]

_NULL_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?"]
_GROUPED_BY_COMMAS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_DECIMAL_COMMA = r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[-+]?\d+)?$"
#: With many values like these, a column is numbers with a flaw, not categories.
_NUMBER_LIKE, _FEW = r"^[-+(\p{Sc}]*[\d.,]+[-)%\p{Sc}]*$", 20
_LARGEST_EXACT = 2**53
_INTEGER = r"^[-+]?\d+$"
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


class NotNumeric(SkewlightError):
    """A column holds text that is no number in any spelling."""


def to_rows(
    source: Any, features: tuple[Feature, ...], stored: Mapping[str, bytes] | None = None
) -> Rows:
    """The features' values from anything that `read_sheet` takes, or from a numeric array.

    `stored` holds the images that cells name by their digest.
    """
    if isinstance(source, Rows):
        return source
    media_names = [feature.name for feature in features if feature.is_media]
    wired = media_names or (
        any(f.tensor or f.vector for f in features) and not isinstance(source, np.ndarray)
    )
    if wired or isinstance(source, Sheet):
        return _sheet_to_rows(
            read_sheet(as_batch(source, features), media_names),
            features,
            stored,
        )
    if isinstance(source, np.ndarray):
        matrix = np.atleast_2d(source)
        if matrix.ndim != 2 or matrix.shape[1] != len(features):
            raise SkewlightError(f"Expected {len(features)} columns, not shape {source.shape}.")
        plain = matrix.dtype.kind in "fiu" and not any(f.categorical for f in features)
        if plain and not (np.abs(matrix) > MAX_MAGNITUDE).any():
            return Rows(features, matrix.astype(float, copy=False))
        source = {f.name: pa.array(matrix[:, j], from_pandas=True) for j, f in enumerate(features)}
    return _table_to_rows(read_table(source), features)


def _sheet_to_rows(
    sheet: Sheet, features: tuple[Feature, ...], stored: Mapping[str, bytes] | None
) -> Rows:
    media = {
        column: to_items(*_locate(sheet, kind.feature, len(features) == 1), kind.feature, stored)
        for column, kind in media_kinds(features).items()
    }
    return replace(_table_to_rows(spread_vectors(sheet, features).table, features), media=media)


def _locate(sheet: Sheet, feature: Feature, alone: bool) -> tuple[Sheet, str]:
    """The column of a media feature. A model's only input takes a table's only candidate."""
    names = sheet.table.column_names
    try:
        given = feature.tensor if feature.name not in names and feature.tensor in names else None
        return sheet, given or find_column(sheet.table, feature.name, "a feature of the model")
    except SkewlightError:
        if alone and (len(names) == 1 or IMAGE in sheet.beside):
            return sheet, IMAGE if IMAGE in sheet.beside else names[0]
        if feature.image and set(feature.image.columns or [""]) <= set(names):
            return join_pixel_columns(sheet, feature.name, feature.image.columns), feature.name
        if alone and feature.image and len(names) == feature.image.size:
            return join_pixel_columns(sheet, feature.name, names), feature.name
        raise


def join_pixel_columns(sheet: Sheet, name: str, columns: Sequence[str]) -> Sheet:
    """The sheet with one column of images in place of a column for each pixel."""
    pixels = [to_numbers(sheet.table, column).astype(np.float32) for column in columns]
    return sheet.with_column(name, list(np.column_stack(pixels)), columns)


def _table_to_rows(table: pa.Table, features: tuple[Feature, ...]) -> Rows:
    if all(feature.sparse for feature in features) and not {f.name for f in features} & set(
        table.column_names
    ):
        find_column(table, features[0].name, "a feature of the model")
    values, unseen = np.empty((table.num_rows, len(features))), {}
    padded = {f.name for f in features if any(name != name.strip() for name in f.categories)}
    written = with_padding(table) if padded else table
    for j, feature in enumerate(features):
        if feature.is_media:
            values[:, j] = np.arange(len(values))
            continue
        if feature.sparse and feature.name not in table.column_names:
            values[:, j] = 0
            continue
        name = find_column(table, feature.name, "a feature of the model")
        if feature.categorical:
            values[:, j], new = _to_codes(
                written if feature.name in padded else table, name, feature
            )
            if new:
                unseen[j] = new
        elif feature.is_time:
            values[:, j] = _to_seconds(table, name)
        else:
            values[:, j] = to_numbers(table, name)
        if feature.sparse:
            values[:, j] = np.nan_to_num(values[:, j])
    return Rows(features, values, unseen)


def infer_feature(
    table: pa.Table, column: str, name: str, wants: Wants, keep_empty: bool = False
) -> Feature:
    """The feature that a training column makes, given what the model takes there.

    The empty string is a category only with `keep_empty`, and otherwise a missing value.
    """
    if wants == "any" and _is_time(table[column].type):
        return Feature(name, column_type=ColumnType(_time_dtype(table[column].type)))
    storage = "text" if wants == "text" else _storage(table, column, must_be_number=wants != "any")
    if storage == "integer" and wants == "any" and _holds_long_ids(table, column):
        wants = "code"
    if storage != "text" and wants != "code" and not pa.types.is_dictionary(table[column].type):
        return Feature(name, "numeric", storage)
    if storage != "text" and wants == "number":
        return Feature(name, "numeric", storage)
    distinct = pc.unique(_plain(table, column)).drop_null().to_pylist()
    if len(distinct) > MAX_CATEGORIES:
        raise SkewlightError(
            f"Column {column!r} has {len(distinct):,} categories; the limit is {MAX_CATEGORIES:,}."
        )
    if storage == "text":
        names = sorted({v if isinstance(v, str) else category_key(v) for v in distinct if v == v})
    else:
        numbers = pc.unique(to_exact_numbers(table, column)).drop_null().to_pylist()
        names = [category_key(number) for number in sorted(numbers)]
    return Feature(
        name, "categorical", storage, tuple(name for name in names if name or keep_empty)
    )


def is_untyped(table: pa.Table, name: str) -> bool:
    """Whether a column is a CSV's text, which may yet turn out to be numbers."""
    return SEPARATOR in (table.schema.metadata or {}) and _is_text(table[name])


def to_exact_numbers(table: pa.Table, name: str) -> pa.Array:
    """A column as integers if it holds or spells them, since floats round 64-bit ids."""
    cells = _plain(table, name)
    if pa.types.is_integer(cells.type):
        return cells
    numbers = to_numbers(table, name)
    if _is_text(cells):
        digits = pc.if_else(np.isnan(numbers), None, pc.utf8_trim(cells, " +"))
        for integer_type in (pa.int64(), pa.uint64()) if _all_match(digits, _INTEGER) else ():
            with suppress(pa.ArrowInvalid):
                return digits.cast(integer_type)
    return pa.array(numbers, from_pandas=True)


def _holds_long_ids(table: pa.Table, name: str) -> bool:
    """Whether a column repeats integers that floats cannot tell apart, as hashes of names do."""
    if not (np.abs(to_numbers(table, name)) > _LARGEST_EXACT).any():
        return False
    return bool(pc.count_distinct(_plain(table, name)).as_py() <= table.num_rows / 2)


def _is_time(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type))


def _time_dtype(arrow_type: pa.DataType) -> str:
    if pa.types.is_date(arrow_type):
        return "date"
    return f"datetime64[{arrow_type.unit}{f', {arrow_type.tz}' if arrow_type.tz else ''}]"


def _to_seconds(table: pa.Table, name: str) -> Array:
    cells = _plain(table, name)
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
    cells = _plain(table, name)
    if _is_text(cells):
        separator = (table.schema.metadata or {}).get(SEPARATOR)
        cells = _as_number_text(cells, name, comma_is_decimal=separator == b";")
    try:
        numbers = pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise NotNumeric(f"Column {name!r} must hold numbers, but holds {cells.type}.") from error
    huge = np.flatnonzero(np.abs(numbers) > MAX_MAGNITUDE)
    if len(huge):
        raise SkewlightError(
            f"Column {name!r} holds {numbers[huge[0]]} in row {huge[0] + 1}, "
            "which is too large for a model."
        )
    return np.asarray(numbers)


def _plain(table: pa.Table, name: str) -> pa.Array:
    cells = table[name].combine_chunks()
    if pa.types.is_nested(cells.type):
        raise SkewlightError(f"Column {name!r} holds lists or objects, not single values.")
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def _as_number_text(cells: pa.Array, name: str, comma_is_decimal: bool) -> pa.Array:
    """Respell a text column so that it casts to floats."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    text = pc.if_else(pc.is_in(text, pa.array(_NULL_WORDS, text.type)), None, text)
    if _all_match(text, _PLAIN):
        return text
    text = pc.utf8_normalize(text, "NFKC")
    for old, new in [("^true$", "1"), ("^false$", "0"), ("^\u2212", "-")]:
        text = pc.replace_substring_regex(text, old, new)
    text = pc.replace_substring_regex(text, "(\\d)[ '\u00a0\u202f](\\d{3})", r"\1\2")
    grouped = _all_match(text, f"{_PLAIN}|{_GROUPED_BY_COMMAS}")
    decimal = _all_match(text, _DECIMAL_COMMA)
    with_comma = text.filter(pc.match_substring(text, ","))
    if grouped and decimal and len(with_comma) and not comma_is_decimal:
        raise SkewlightError(
            f"Column {name!r} holds {with_comma[0].as_py()!r}, where the comma could mark "
            "decimals or thousands. Save it without thousands separators, or with a decimal point."
        )
    if decimal:
        return pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    if grouped:
        return pc.replace_substring(text, ",", "")
    odd = pc.invert(pc.match_substring_regex(text, _PLAIN))
    row = pc.index(odd, True).as_py()
    raise NotNumeric(
        f"Column {name!r} must hold numbers, but row {row + 1} holds {cells[row].as_py()!r}."
    )


def _storage(table: pa.Table, name: str, must_be_number: bool) -> Storage:
    cells = _plain(table, name)
    if pa.types.is_boolean(cells.type):
        return "boolean"
    if _is_text(cells) and not must_be_number:
        typed_file = not is_untyped(table, name)
        if typed_file or pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py():
            return "text"
    try:
        numbers = to_numbers(table, name)
    except NotNumeric as error:
        if must_be_number or not _is_text(cells):
            raise
        distinct = pc.unique(cells)
        if (
            len(distinct) > _FEW
            and pc.mean(pc.match_substring_regex(distinct, _NUMBER_LIKE)).as_py() > 0.5
        ):
            raise NotNumeric(
                f"{error} If these are categories, say so with --categorical."
            ) from None
        return "text"
    whole = not pa.types.is_floating(cells.type) and not np.nansum(numbers % 1)
    return "integer" if whole else "float"


def _to_codes(table: pa.Table, name: str, feature: Feature) -> tuple[Array, tuple[str, ...]]:
    cells = _plain(table, name) if feature.storage == "text" else to_exact_numbers(table, name)
    if pa.types.is_null(cells.type):
        return np.full(len(cells), np.nan), ()
    encoded = cells.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary.to_pylist()
    if feature.storage == "text" and is_untyped(table, name):
        padded = {_as_typed(category): category for category in feature.categories}
        distinct = [_csv_category(feature, cell or "", padded) for cell in distinct]
    codes, unseen = encode_categories(feature, distinct)
    return codes[encoded.indices.to_numpy()], unseen


def _csv_category(feature: Feature, cell: str, padded: Mapping[str, str]) -> str | None:
    """What a CSV's cell stands for. `padded` has the categories by `_as_typed`."""
    if feature.code(cell) is not None:
        return cell
    trimmed = cell.strip()
    return padded.get(_as_typed(cell), None if trimmed.lower() in _NULL_WORDS else trimmed)


def _as_typed(text: str) -> str:
    """Without what editors change unseen: padding, no-break spaces and how accents are stored."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()
