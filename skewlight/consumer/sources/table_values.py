"""Reads the text of a table's cells as the numbers, times and categories that the models take.

How one cell is meant, such as 1,250 or 03/04/2026, follows from the rest of its column. A column
with a cell that cannot be read stays text, so that the consumer sets aside only that row.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.formats.mapping import FIELDS
from skewlight.consumer.sources.table_columns import CONTEXT_PREFIX, FEATURE_PREFIX, Columns
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.store.ledger.columns import distinct_values, from_seconds
from skewlight.tables.columns import csv_categories, readable_numbers, to_exact_numbers
from skewlight.tables.csv_tables import SEPARATOR
from skewlight.tables.time_columns import readable_times


class CellReader:
    """Makes a batch's table from the named columns of one file's chunks."""

    def __init__(self, bundles: Sequence[Bundle], find_day_first: Callable[[str], bool | None]):
        """`find_day_first` searches a column of the whole file for the order of day and month."""
        self._find_day_first = find_day_first
        features_by_column = defaultdict(list)
        for bundle in bundles:
            for feature in bundle.schema.features:
                features_by_column[FEATURE_PREFIX + feature.name].append(feature)
        self._features = {
            column: _merged(features)
            for column, features in features_by_column.items()
            if len({(feature.kind, feature.is_time) for feature in features}) == 1
        }
        classes = dict.fromkeys(name for bundle in bundles for name in bundle.output.classes)
        self._classes = Feature("class", "categorical", "text", tuple(classes))

    def table(self, named: Columns, metadata: dict[bytes, bytes] | None) -> pa.Table:
        """`metadata` is that of the chunk's table, and says whether the file is a CSV."""
        table = pa.table(named, metadata=metadata)
        table = pa.table({name: self._read(table, name) for name in named})
        columns = dict(zip(named, table.columns, strict=True))
        if "prediction.0" in columns:
            names = [name for name in named if name.startswith("prediction.")]
            columns["prediction"] = _as_lists([columns.pop(name) for name in names])
        return pa.table({_plain_name(name, columns): column for name, column in columns.items()})

    def _read(self, table: pa.Table, name: str) -> pa.ChunkedArray | pa.Array:
        cells = table[name]
        feature = self._features.get(name)
        is_time = name == "time" or (feature is not None and feature.is_time)
        is_csv = SEPARATOR in (table.schema.metadata or {})
        if is_time and _is_text(cells.type):
            seconds, is_faulty = readable_times(table, name, partial(self._find_day_first, name))
            return _with_faulty_cells(from_seconds(seconds), cells, is_faulty)
        if not is_csv:
            return cells
        if name.startswith("prediction"):
            return _predictions(table, name)
        if name in ("label", "decision"):
            has_classes = bool(self._classes.categories)
            return _categories(table, name, self._classes) if has_classes else _numbers(table, name)
        if feature and feature.categorical:
            return _categories(table, name, feature)
        return _numbers(table, name) if feature and feature.kind == "numeric" else cells


def _is_text(cell_type: pa.DataType) -> bool:
    plain_type = cell_type.value_type if pa.types.is_dictionary(cell_type) else cell_type
    return plain_type in (pa.string(), pa.large_string())


def _merged(features: list[Feature]) -> Feature:
    """One feature with the categories of all versions."""
    first = features[0]
    if all(feature == first for feature in features) or not first.categorical:
        return first
    categories = dict.fromkeys(name for feature in features for name in feature.categories)
    return Feature(first.name, first.kind, first.storage, tuple(categories))


def _plain_name(name: str, names: Columns) -> str:
    """A prefix stays only where the name would otherwise mean something else."""
    plain = name.partition(".")[2] or name
    is_taken = plain in FIELDS or (
        name.startswith(CONTEXT_PREFIX) and FEATURE_PREFIX + plain in names
    )
    return name if is_taken else plain


def _with_faulty_cells(values: pa.Array, cells: pa.ChunkedArray, is_faulty: Array) -> pa.Array:
    if not is_faulty.any():
        return values
    return pc.if_else(is_faulty, cells.cast(pa.string()), values.cast(pa.string()))


def _numbers(table: pa.Table, name: str) -> pa.Array:
    numbers, is_faulty = readable_numbers(table, name)
    return _with_faulty_cells(pa.array(numbers, from_pandas=True), table[name], is_faulty)


def _predictions(table: pa.Table, name: str) -> pa.Array:
    """Whole numbers stay whole, since they may be classes. A cell such as [0.2, 0.8] is a list."""
    cells = table[name]
    if pc.all(pc.starts_with(cells[:1], "[")).as_py():
        with suppress(pa.ArrowInvalid):
            texts = pc.split_pattern_regex(pc.utf8_trim(cells, "[] "), r"[,\s]+")
            return texts.cast(pa.list_(pa.float64()))
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64())
    return _numbers(table, name)


def _categories(table: pa.Table, name: str, feature: Feature) -> pa.Array:
    texts, text_of_row = distinct_values(table[name])
    if feature.storage != "text":
        with suppress(SkewlightError):
            distinct = pa.table(
                {name: pa.array(texts, pa.string())}, metadata=table.schema.metadata
            )
            return to_exact_numbers(distinct, name).take(text_of_row)
    return pa.array(csv_categories(feature, texts), pa.string()).take(text_of_row)


def _as_lists(columns: list[pa.ChunkedArray]) -> pa.Array:
    """One list for each row, with an item from each column."""
    is_numeric = all(
        pa.types.is_floating(column.type) or pa.types.is_integer(column.type) for column in columns
    )
    item_type = pa.float64() if is_numeric else pa.string()
    stacked = pa.concat_arrays([column.cast(item_type).combine_chunks() for column in columns])
    rows = len(columns[0])
    by_row = np.arange(len(stacked)).reshape(len(columns), rows).T.ravel()
    return pa.ListArray.from_arrays(np.arange(rows + 1) * len(columns), stacked.take(by_row))
