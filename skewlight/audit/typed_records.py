"""Records as rows of an Arrow table with real types, for Parquet exports and data frames.

`features` and `attributions` are structs with a field for each name. A value that has no field of
its type, such as an image's map or a name that the model does not know, stays JSON text in
`other_features` or `other_attributions`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import pyarrow as pa

from skewlight.audit.export import KnownModel
from skewlight.schema.features import category_key, class_name
from skewlight.schema.times import parse_time

Record = dict[str, Any]

TIME = pa.timestamp("us", "UTC")
#: For each struct, the column that holds what does not fit into it.
OVERFLOW_COLUMNS = {"features": "other_features", "attributions": "other_attributions"}


def _as_number(value: Any) -> float | None:
    number = float(value)
    return None if math.isnan(number) else number


def _as_time(value: Any) -> datetime:
    return datetime.fromtimestamp(parse_time(value), UTC)


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TypeError("A list or an object is not a text.")
    return class_name(value)


_CONVERTERS: dict[pa.DataType, Callable[[Any], Any]] = {
    pa.float64(): _as_number,
    pa.string(): _as_text,
    TIME: _as_time,
}
_UNCONVERTIBLE = (TypeError, ValueError, OverflowError)


def column_types(models: Iterable[KnownModel]) -> dict[str, pa.DataType]:
    """The types of those columns that are not text, numbers or JSON in every format.

    A feature that is of different types in two models becomes text.
    """
    descriptions = [model.description for model in models]
    feature_types: dict[str, pa.DataType] = {}
    for description in descriptions:
        for name, feature_type in _feature_types(description).items():
            agrees = feature_types.get(name, feature_type) == feature_type
            feature_types[name] = feature_type if agrees else pa.string()
    players = [name for description in descriptions for name in description["players"]]
    tasks = {description["task"] for description in descriptions}
    return {
        "time": TIME,
        "prediction": pa.list_(pa.float64()) if "multiclass" in tasks else pa.float64(),
        "label": pa.float64() if tasks == {"regression"} else pa.string(),
        "features": _struct(feature_types),
        "attributions": _struct(dict.fromkeys(players, pa.float64())),
        "substituted": pa.list_(pa.string()),
    } | dict.fromkeys(OVERFLOW_COLUMNS.values(), pa.string())


def _struct(types: Mapping[str, pa.DataType]) -> pa.DataType:
    """Parquet cannot hold a struct without fields."""
    return pa.struct(types) if types else pa.null()


def _feature_types(description: dict[str, Any]) -> dict[str, pa.DataType]:
    types = {}
    for name, feature in description["features"].items():
        if feature["kind"] == "numeric":
            types[name] = TIME if feature.get("time") else pa.float64()
        elif feature["kind"] != "image":
            types[name] = pa.string()
    return types


class TypedCells:
    """Converts records to the types of one table. An unknown type raises a LookupError."""

    def __init__(self, types: Mapping[str, pa.DataType]):
        self._has_prediction_lists = pa.types.is_list(types["prediction"])
        self._convert_label = _CONVERTERS[types["label"]]
        self._converters = {
            column: {field.name: _CONVERTERS[field.type] for field in types[column].fields}
            if pa.types.is_struct(types[column])
            else {}
            for column in OVERFLOW_COLUMNS
        }

    def of(self, record: Mapping[str, Any], description: Mapping[str, Any]) -> Record:
        """A record's cells in the columns of `column_types`. `description` is its model's."""
        features, other_features = self._split("features", record["features"])
        attributions, other_attributions = self._split("attributions", record["attributions"])
        if record["totals"]:
            attributions, _ = self._split("attributions", record["totals"])
        return {
            "time": _as_time(record["time"]),
            "prediction": self._prediction(record["prediction"], description),
            "label": self._label(record["label"], description.get("classes", ())),
            "features": features,
            "attributions": attributions,
            "substituted": record["substituted"],
            "other_features": other_features,
            "other_attributions": other_attributions,
        }

    def _split(self, column: str, values: Record) -> tuple[Record | None, str | None]:
        """The values that fit the column's struct, and the others as JSON."""
        converters = self._converters[column]
        fitting = dict.fromkeys(converters)
        others = {}
        for name, value in values.items():
            try:
                convert = converters[name]
                fitting[name] = None if value is None else convert(value)
            except (KeyError, *_UNCONVERTIBLE):
                others[name] = value
        return fitting or None, msgspec.json.encode(others).decode() if others else None

    def _label(self, label: Any, classes: Sequence[Any]) -> Any:
        """A class has one spelling, whether its label came as 1, 1.0 or true."""
        if label is not None and label not in classes:
            key = category_key(label)
            label = next((name for name in classes if category_key(name) == key), label)
        with suppress(*_UNCONVERTIBLE):
            return None if label is None else self._convert_label(label)
        return None

    def _prediction(self, served: Any, description: Mapping[str, Any]) -> Any:
        if served is None:
            return None
        numbers = [float(value) for value in (served if isinstance(served, list) else [served])]
        if description.get("task") == "binary":
            # A server may answer with both classes' probabilities, in the model's own order.
            numbers = [numbers[0 if description.get("positive_first") else -1]]
        if self._has_prediction_lists:
            return numbers
        (number,) = numbers
        return number
