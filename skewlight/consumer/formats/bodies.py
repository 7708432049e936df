"""Reads the features in the body of a prediction request.

It knows the layouts of TF Serving, KServe, the Open Inference Protocol, Seldon, SageMaker and
MLflow. A body is first split into rows, one for each instance. Each row's values then get names.
"""

import base64
from functools import cached_property
from typing import Any

from skewlight.consumer.formats.payloads import LIBSVM
from skewlight.consumer.formats.tensors import (
    check_row_count,
    is_seldon_data,
    is_tensor_list,
    rows_of_columns,
    seldon_rows,
    tensor_columns,
)
from skewlight.consumer.refusals import Refused
from skewlight.schema.features import Schema

#: Keys under which a body holds its rows, or another body.
_WRAPPER_KEYS = ("jsonData", "dataframe_records", "dataframe_split", "input_data", "data")
_CONTAINER_TYPES = frozenset((list, dict))


class RequestReader:
    """Reads one model's requests. Values without names are in the order of its features."""

    def __init__(self, schema: Schema, first_index: int | None = None):
        self._schema = schema
        self._names = schema.names
        self._name_set = frozenset(schema.names)
        self._first_index = first_index

    @cached_property
    def _media_names(self) -> set[str]:
        """The inputs that are images and texts, which are passed on as they are."""
        media = [self._schema.features[column] for column in self._schema.media]
        return {name for feature in media for name in (feature.name, feature.tensor)}

    @cached_property
    def _is_one_image_or_text(self) -> bool:
        return len(self._names) == 1 and bool(self._media_names)

    def instances(self, body: Any) -> list[dict[str, Any]]:
        """Each prediction's features by name."""
        rows = self._rows(body)
        check_row_count(len(rows))
        return [self._features_by_name(row) for row in rows]

    def _rows(self, body: Any) -> list[Any]:
        """Recognise the body's layout, and split it into rows. A row is a list or an object."""
        if not isinstance(body, dict):
            return self._listed_rows(body if isinstance(body, list) else [body])
        if "instances" in body:
            return self._rows(body["instances"])
        if "inputs" in body:
            return self._input_rows(body["inputs"])
        if is_seldon_data(body.get("data")):
            return self._table_rows(seldon_rows(body["data"]), body["data"].get("names"))
        if not self._name_set.isdisjoint(body):
            # The body's own keys are features, so none of the keys below is a wrapper here.
            return self._frame_rows(body)
        if "examples" in body:
            # TF Serving's classify and regress APIs. The context holds features common to all.
            return [(body.get("context") or {}) | example for example in body["examples"]]
        if "columns" in body and "data" in body:
            return self._table_rows(body["data"], body["columns"])
        if LIBSVM in body:
            return self._libsvm_rows(body[LIBSVM])
        for key in _WRAPPER_KEYS:
            if key in body and not self._is_one_image_or_text:
                return self._rows(body[key])
        if len(body) == 1 and not self._is_one_image_or_text:
            (values,) = body.values()
            if isinstance(values, list) and values and isinstance(values[0], list | dict):
                return self._listed_rows(values)
        return [body]

    def _listed_rows(self, entries: list[Any]) -> list[Any]:
        """The rows in a list, which may be one flat row or may begin with a header."""
        if self._is_one_image_or_text:
            return entries
        if len(self._names) > 1 and not any(isinstance(entry, list | dict) for entry in entries):
            return [entries]
        if len(entries) > 1 and self._is_header(entries[0]):
            return self._table_rows(entries[1:], entries[0])
        rows = []
        for entry in entries:
            if isinstance(entry, list) and len(entry) == 1 and isinstance(entry[0], dict):
                (entry,) = entry
            rows += self._frame_rows(entry) if isinstance(entry, dict) else [entry]
        return rows

    def _is_header(self, row: Any) -> bool:
        is_text = isinstance(row, list) and all(isinstance(cell, str) for cell in row)
        return is_text and self._name_set.issubset(row)

    def _input_rows(self, inputs: Any) -> list[Any]:
        """The rows under "inputs": Open Inference tensors, TF Serving's columns, or a body."""
        if is_tensor_list(inputs):
            name = inputs[0]["name"]
            columns = tensor_columns(inputs)
            is_dense = len(inputs) == 1 and name not in self._name_set and not self._media_names
            if is_dense and len(self._names) > 1 and len(inputs[0]["shape"]) == 1:
                # A model that does not batch takes one row, without a batch dimension.
                return [[value for (value,) in columns[name]]]
            return rows_of_columns(columns)
        if isinstance(inputs, dict) and all(isinstance(value, list) for value in inputs.values()):
            return rows_of_columns(inputs)
        return self._rows(inputs)

    def _table_rows(self, rows: list[Any], names: list[str] | None) -> list[Any]:
        """The rows of a table whose column names, if it has any, are given apart."""
        if not names:
            return self._listed_rows(rows)
        if not isinstance(rows[0], list) and len(names) != 1:
            # The table is one flat row.
            rows = [rows]
        return [_with_names(row, names) for row in rows]

    def _frame_rows(self, entry: dict[str, Any]) -> list[Any]:
        """An object is one row, unless each feature has a column as from pandas' `to_dict`."""
        columns = {name: value for name, value in entry.items() if name in self._name_set}
        if not columns or self._media_names:
            return [entry]
        if all(isinstance(column, list) for column in columns.values()):
            is_several = any(len(column) > 1 for column in columns.values())
            return rows_of_columns(columns) if is_several else [entry]
        if all(isinstance(column, dict) and "b64" not in column for column in columns.values()):
            index = dict.fromkeys(key for column in columns.values() for key in column)
            check_row_count(len(index))
            return [{name: column.get(key) for name, column in columns.items()} for key in index]
        return [entry]

    def _libsvm_rows(self, lines: list[str]) -> list[Any]:
        """Parse lines of INDEX:VALUE pairs. As in XGBoost, an absent index is a missing value."""
        rows = []
        for line in lines:
            pairs = (item.split(":") for item in line.split() if ":" in item)
            rows.append({int(index): float(value) for index, value in pairs})
        indexes = {index for row in rows for index in row}
        first_index = self._first_index
        # The index 0 shows a start at 0. An index equal to the feature count shows a start at 1.
        if first_index is None and (0 in indexes) == (len(self._names) in indexes):
            raise Refused(
                "Cannot tell whether the LIBSVM indexes start at 0 or at 1. Pass --first-index 0 "
                "or --first-index 1."
            )
        if first_index is None:
            first_index = 0 if 0 in indexes else 1
        expected = range(first_index, first_index + len(self._names))
        if not indexes.issubset(expected):
            raise Refused(f"A LIBSVM index is outside {expected[0]} to {expected[-1]}.")
        return [[row.get(index) for index in expected] for row in rows]

    def _features_by_name(self, row: Any) -> dict[str, Any]:
        if self._is_one_image_or_text:
            return row if isinstance(row, dict) and "b64" not in row else {self._names[0]: row}
        if isinstance(row, dict):
            row = self._dense_values(row)
        if not isinstance(row, dict):
            row = _with_names(row, self._names)
        if _CONTAINER_TYPES.isdisjoint(map(type, row.values())):
            return row
        media_names = self._media_names
        return {
            name: _plain_value(value)
            if type(value) in _CONTAINER_TYPES and name not in media_names
            else value
            for name, value in row.items()
        }

    def _dense_values(self, row: Any) -> Any:
        """Unwrap a row such as {"x": [...]} or SageMaker's {"data": {"features": ...}}."""
        inner = row
        while isinstance(inner, dict) and len(inner) == 1 and self._name_set.isdisjoint(inner):
            (inner,) = inner.values()
        if isinstance(inner, dict) and inner.keys() == {"keys", "shape", "values"}:
            # SageMaker's sparse vector, in which the positions that are left out are zero.
            by_position = dict(zip(inner["keys"], inner["values"], strict=True))
            if inner["shape"] == [len(self._names)]:
                return [by_position.get(position, 0) for position in range(len(self._names))]
        holds_features = isinstance(inner, dict) and not self._name_set.isdisjoint(inner)
        return inner if isinstance(inner, list) or holds_features else row


def _with_names(row: Any, names: Any) -> dict[str, Any]:
    values = row if isinstance(row, list) else [row]
    if len(values) != len(names):
        raise Refused(f"An instance has {len(values)} values, but the model takes {len(names)}.")
    return dict(zip(names, values, strict=True))


def _plain_value(value: Any) -> Any:
    """Unwrap a list of one value, and decode TF Serving's {"b64": ...} to a text."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict) and list(value) == ["b64"]:
        return base64.b64decode(value["b64"], validate=True).decode()
    return value
