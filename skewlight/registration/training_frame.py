"""The training table as a pandas frame, in the types that it came in.

The untouched model is checked on this frame. It is built without `Rows`, so that a mistake in
Skewlight's own conversion cannot appear on both sides of the check.
"""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.models.untouched.base import FittedColumn
from skewlight.registration.fitted_categories import distinct_values
from skewlight.schema.arrays import Array
from skewlight.schema.column_types import ColumnType
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature, class_name
from skewlight.tables.columns import is_untyped, to_exact_numbers
from skewlight.tables.reading import MISSING_IS_NONE, MIXED_TYPES


def typed_column(
    original: pa.Table, table: pa.Table, column: str, feature: Feature, fitted: FittedColumn | None
) -> tuple[Any, ColumnType]:
    """A feature's column as a pandas series, and its type.

    `table` has its categories respelled, and `original` is as the user gave it.
    """
    import pandas as pd

    source = original if column in original.column_names else table
    marks = source.field(column).metadata or {}
    if MIXED_TYPES in marks and not fitted:
        raise SkewlightError(
            f"Column {column!r} mixes text and numbers. Give it the one type that the model takes."
        )
    if feature.is_time:
        assert feature.column_type
        return table[column].to_pandas(), feature.column_type
    description = _pandas_description(source, column)
    series = _values(table, column, feature).to_pandas(integer_object_nulls=True)
    is_blank = feature.storage != "text" and series.isna().all()
    dtype = "float64" if is_blank else _dtype(table, column, series, description)
    if fitted and fitted.dtype:
        dtype = fitted.dtype
    elif dtype == "bool" and feature.categorical and series.isna().any():
        dtype = "object"
    missing_is_none = MISSING_IS_NONE in marks or bool(fitted and fitted.missing_is_none)
    if missing_is_none and dtype == "str":
        dtype = "object"
    column_type = ColumnType(dtype, missing_is_none=missing_is_none)
    was_category = description.get("pandas_type") == "categorical"
    was_category |= pa.types.is_dictionary(source[column].type)
    # XGBoost and LightGBM take pandas categories natively, and rely on their codes.
    is_native = bool(fitted and fitted.native)
    if not (feature.categorical and (was_category or is_native)):
        return _as_plain_series(series, column_type), column_type
    if fitted and is_native:
        categories = list(fitted.categories)
    else:
        categories = _category_order(source, table, column)
    ordered = getattr(source[column].type, "ordered", False)
    ordered = bool(ordered or (description.get("metadata") or {}).get("ordered"))
    index = pd.Index(categories, dtype=dtype)
    series = pd.Series(pd.Categorical.from_codes(index.get_indexer(series), index, ordered))
    names = tuple(map(class_name, categories))
    return series, replace(column_type, categories=names, ordered=ordered, closed=is_native)


def _as_plain_series(series: Any, column_type: ColumnType) -> Any:
    """The series in the column's dtype, or as floats if that dtype cannot hold its gaps."""
    if column_type.dtype == "object":
        missing = None if column_type.missing_is_none else np.nan
        return series.astype(object).where(series.notna(), missing)
    has_missing_integers = column_type.is_whole and series.isna().any()
    if has_missing_integers and not column_type.fits(np.array([np.nan])).all():
        return series.astype(float)
    return series.astype(column_type.dtype)


def _values(table: pa.Table, column: str, feature: Feature) -> pa.Array:
    """A column's cells as text, booleans or numbers, whichever the feature stores."""
    cells = table[column].combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    if feature.storage == "text":
        return cells if is_text else pa.array(_as_text(cells.to_pylist()), pa.string())
    if is_untyped(table, column) and cells.null_count < len(cells):
        words = pc.utf8_lower(cells)
        if set(pc.unique(words).drop_null().to_pylist()) <= {"true", "false"}:
            return pc.equal(words, "true")
    if pa.types.is_floating(cells.type) or pa.types.is_boolean(cells.type):
        return cells
    return to_exact_numbers(table, column)


def _as_text(values: list[Any]) -> list[str | None]:
    return [None if value is None or value != value else class_name(value) for value in values]


def _pandas_description(table: pa.Table, column: str) -> dict[str, Any]:
    """What pandas noted about a column when it wrote the table."""
    return _descriptions((table.schema.metadata or {}).get(b"pandas", b"{}")).get(column, {})


@lru_cache(maxsize=1)
def _descriptions(pandas_metadata: bytes) -> dict[str, dict[str, Any]]:
    entries = json.loads(pandas_metadata).get("columns", [])
    return {entry.get("field_name"): entry for entry in entries}


def _dtype(table: pa.Table, column: str, series: Any, description: dict[str, Any]) -> str:
    """The dtype that pandas noted in the table if it fits the values, or else the inferred one."""
    from pandas.api.types import infer_dtype

    inferred = infer_dtype(series)
    noted = (
        "" if description.get("pandas_type") == "categorical" else description.get("numpy_type", "")
    )
    if inferred in ("string", "empty"):
        return noted if noted in ("object", "string") else "str"
    if inferred == "boolean":
        return noted if noted in ("boolean", "object") else "bool"
    if inferred == "floating":
        return noted if noted in ("float16", "float32", "Float32", "Float64") else str(series.dtype)
    if noted.lower().removeprefix("u") in ("int8", "int16", "int32", "int64"):
        return str(noted)
    if series.isna().any() and is_untyped(table, column):
        # This is what pandas makes of a CSV's integers when one is missing.
        return "float64"
    if series.dtype != object:
        return str(series.dtype)
    return "uint64" if series.dropna().max() >= 2**63 else "int64"


def _category_order(source: pa.Table, table: pa.Table, column: str) -> list[Any]:
    """A pandas category's own categories, unless respelling has changed its values."""
    original_categories = distinct_values(source, column)
    current_categories = distinct_values(table, column)
    return (
        original_categories
        if set(current_categories) <= set(original_categories)
        else sorted(current_categories)
    )


def frame_of(columns: dict[str, Any], positions: Array) -> Any:
    """A data frame of these rows of each series, indexed from zero."""
    import pandas as pd

    selected = {
        name: series.iloc[positions].reset_index(drop=True) for name, series in columns.items()
    }
    return pd.DataFrame(selected)
