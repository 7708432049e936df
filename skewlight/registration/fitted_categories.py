"""Spelling and typing a table's categories as the model was fitted on them.

A CSV does not say whether 7 is a number, whether NA is a country, or whether a space belongs to
its cell. Many models list the categories that they were fitted on, and that list settles it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.models.untouched.base import FittedColumn
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import category_key
from skewlight.tables.columns import is_untyped, to_exact_numbers
from skewlight.tables.csv_tables import NA_WORDS


def distinct_values(table: pa.Table, column: str) -> list[Any]:
    """A pandas category's own categories in their order, or else the sorted values."""
    cells = table[column].combine_chunks()
    if pa.types.is_dictionary(cells.type):
        return list(cells.dictionary.to_pylist())
    if pa.types.is_nested(cells.type):
        return []
    return sorted(value for value in pc.unique(cells).drop_null().to_pylist() if value == value)


def respelled(table: pa.Table, written: pa.Table, fitted: Mapping[str, FittedColumn]) -> pa.Table:
    """The table with these columns as dictionaries of values in the model's own spelling.

    `written` is the same table with the spaces that its file has around cells.
    """
    for column, fitted_column in fitted.items():
        cells = _respelled_column(written, column, fitted_column)
        position = table.column_names.index(column)
        table = table.set_column(position, table.field(column).with_type(cells.type), cells)
    return table


def unknown_categories(table: pa.Table, column: str, fitted: FittedColumn) -> list[Any]:
    """The values of a respelled column that the model was not fitted on.

    If no value is known to the model, the table is the wrong one, and an error is raised.
    """
    values = distinct_values(table, column)
    known = set(fitted.categories)
    unknown = [value for value in values if value not in known]
    if values and len(unknown) == len(values):
        raise SkewlightError(
            f"Column {column!r} holds {quoted(values, 5)}, but the model was fitted on other "
            f"categories there: {quoted(fitted.categories, 5)}. Give the table as the model saw it."
        )
    return unknown


def _respelled_column(table: pa.Table, column: str, fitted: FittedColumn) -> pa.Array:
    is_text = any(isinstance(category, str) for category in fitted.categories)
    cells = table[column].combine_chunks() if is_text else to_exact_numbers(table, column)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    encoded = cells.dictionary_encode(null_encoding="encode")
    from_csv = is_untyped(table, column)
    spellings = _spellings(fitted, from_csv)
    values = [
        _as_fitted(cell, spellings, from_csv, is_text) for cell in encoded.dictionary.to_pylist()
    ]
    if all(isinstance(category, bool) for category in fitted.categories):
        values = [None if value is None else bool(value) for value in values]
    fits_signed = is_text or all(value is None or value < 2**63 for value in values)
    typed = pa.array(values, None if fits_signed else pa.uint64())
    if pa.types.is_null(typed.type):
        typed = typed.cast(pa.string() if is_text else pa.float64())
    return typed.take(encoded.indices).dictionary_encode()


def _spellings(fitted: FittedColumn, from_csv: bool) -> dict[str, Any]:
    """The model's categories by each way of writing them. An exact spelling wins."""
    spellings = {category_key(category): category for category in fitted.categories}
    if from_csv:
        spellings = {key.strip(): category for key, category in spellings.items()} | spellings
    return spellings | {str(category): category for category in fitted.categories}


def _as_fitted(cell: Any, spellings: Mapping[str, Any], from_csv: bool, is_text: bool) -> Any:
    """The model's category for a cell. An unknown cell is kept, and a missing one is None."""
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        # A CSV writes the empty string and a missing value alike.
        return spellings.get("") if from_csv else None
    text = str(cell)
    trimmed = text.strip() if from_csv else text
    for spelling in (text, trimmed, category_key(trimmed)):
        if spelling in spellings:
            return spellings[spelling]
    if from_csv and (trimmed in NA_WORDS or not trimmed):
        return None
    if not is_text:
        return cell
    return trimmed if isinstance(cell, str) else category_key(cell)
