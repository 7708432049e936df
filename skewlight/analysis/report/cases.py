"""Reads the rows that a report is about, with their weights, labels and times.

The source can be a table, a file of events, or records of the audit log. All become `Cases`.
"""

import io
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.bundle.bundle import Bundle
from skewlight.registration.output_inference import label_values
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.json_text import parse_json
from skewlight.schema.times import parse_time
from skewlight.store.listings import REQUESTED
from skewlight.tables.columns import infer_feature, to_numbers, to_rows
from skewlight.tables.reading import find_column, read_table, read_text
from skewlight.tables.time_columns import to_times

Json = dict[str, Any]

#: Senders choose the names of context fields, and each name makes a column, so there is a limit.
_MAX_CONTEXT_COLUMNS = 64
#: This much of a file's start is searched to tell events from a plain table.
_SNIFFED_BYTES = 1 << 16
_PARQUET_MAGIC = b"PAR1"


@dataclass(frozen=True)
class Cases:
    """Rows to report on. Each array has one entry for each row of the table."""

    #: The features, and any other columns by which rows can be sliced.
    table: pa.Table
    #: How many rows or events each case stands for.
    weights: Array
    #: Class indexes or values, with NaN for a row that has no label.
    labels: Array | None = None
    times: Array | None = None
    time_column: str | None = None
    #: The attributions that the audit log has stored, shape (rows, players).
    attributions: Array | None = None
    source: str = "table"
    #: The indexes of the classes that were served, if every case has one.
    served_decisions: Array | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, indexes: Array) -> "Cases":
        """The cases at these indexes."""
        return replace(
            self,
            table=self.table.take(indexes),
            weights=self.weights[indexes],
            labels=None if self.labels is None else self.labels[indexes],
            times=None if self.times is None else self.times[indexes],
            attributions=None if self.attributions is None else self.attributions[indexes],
            served_decisions=None
            if self.served_decisions is None
            else self.served_decisions[indexes],
        )


def read_cases(
    bundle: Bundle,
    data: Any,
    label: str | None = None,
    time: str | None = None,
    weight: str | None = None,
) -> Cases:
    """Read events, exported records, or anything that `read_table` takes.

    `label`, `time` and `weight` name columns. Events and exported records bring their labels,
    times and weights with them.
    """
    cases = _read_source(bundle, data)
    table = cases.table
    if cases.labels is None and bundle.manifest.label in table.column_names:
        label = label or bundle.manifest.label
    # The fields `label` and `time` of events have already been read, and are not in the table.
    if label and (cases.labels is None or label != "label"):
        label = find_column(table, label, "--label")
        label_column = to_rows(table, (infer_feature(table, label, label, "any"),))
        cases = replace(cases, labels=label_values(label_column, bundle.output))
    if time and (cases.times is None or time != "time"):
        time = find_column(table, time, "--time")
        cases = replace(cases, times=to_times(table, time), time_column=time)
    if weight:
        cases = _apply_weights(cases, find_column(table, weight, "--weight"))
    return cases


def cases_from_records(bundle: Bundle, records: Iterable[Json]) -> Cases:
    """Cases from those events or audit records that belong to the bundle's model and version.

    Each is weighted by the inverse of its inclusion probability (Horvitz and Thompson, 1952).
    """
    matching = [
        record
        for record in records
        if (record.get("model") or bundle.name) == bundle.name
        and str(record.get("version") or bundle.version) == bundle.version
        and isinstance(record.get("features"), dict)
        and record.get("reason") != REQUESTED
    ]
    if not matching:
        raise SkewlightError(f"There is no event of {bundle.name} version {bundle.version}.")
    labels = np.array([_numeric_label(bundle, record.get("label")) for record in matching])
    return Cases(
        table=feature_table(bundle, [_table_row(record) for record in matching]),
        weights=np.array([_record_weight(record) for record in matching]),
        labels=None if np.isnan(labels).all() else labels,
        times=_record_times(matching),
        time_column="time",
        attributions=_stored_attributions(bundle, matching),
        source="events",
        served_decisions=_served_decisions(bundle, matching),
    )


def feature_table(bundle: Bundle, rows: list[Json]) -> pa.Table:
    """A table of the rows' features, and of the most frequent of their other fields.

    As in an event, a list of one value is that value, and a feature that is left out is missing.
    """
    name_counts = Counter(name for row in rows for name in row)
    # Rows without any of the model's features get no empty columns, so that they are refused.
    has_features = bool(name_counts.keys() & bundle.schema.names)
    feature_names = bundle.schema.names if has_features else ()
    frequent = name_counts.most_common(len(feature_names) + _MAX_CONTEXT_COLUMNS)
    names = dict.fromkeys([*feature_names, *(name for name, _ in frequent)])
    flat_rows = []
    for row in rows:
        flat_row = {}
        for name in names:
            value = row.get(name)
            flat_row[name] = _unwrap(value) if type(value) in (list, dict) else value
        flat_rows.append(flat_row)
    return read_table(flat_rows)


def _unwrap(nested: object) -> Any:
    """The plain value in a list of one. Anything else that is nested counts as missing."""
    if isinstance(nested, list) and len(nested) == 1 and not isinstance(nested[0], list | dict):
        return nested[0]
    return None


def _read_source(bundle: Bundle, data: Any) -> Cases:
    if isinstance(data, np.ndarray):
        data = to_rows(data, bundle.schema.features).to_pandas()
    if events := _prediction_events(data):
        return cases_from_records(bundle, events)
    table = read_table(data)
    if not table.num_rows:
        raise SkewlightError("The table has no rows.")
    is_audit_export = {"features", "inclusion_probability"} <= set(table.column_names)
    if is_audit_export:
        return cases_from_records(bundle, map(_parse_exported_record, table.to_pylist()))
    return Cases(table, np.ones(table.num_rows))


def _apply_weights(cases: Cases, column: str) -> Cases:
    """Multiply the weights by a column, and drop the rows whose weight is zero."""
    weights = to_numbers(cases.table, column)
    if not (weights >= 0).all() or not weights.any():
        raise SkewlightError(f"Column {column!r} must hold weights of zero or more, not all 0.")
    return replace(cases, weights=cases.weights * weights).take(np.flatnonzero(weights))


def _prediction_events(data: Any) -> list[Json]:
    """The predictions in a list or a JSON file of events. Empty for any other data.

    A label may come as a separate event, and is then joined to its prediction by their id.
    """
    events = data if isinstance(data, list) else _read_event_file(data)
    if not all(isinstance(event, dict) for event in events):
        return []
    label_by_id = {
        str(event.get("id")): event["label"] for event in events if event.get("label") is not None
    }
    predictions = []
    for event in events:
        if isinstance(event.get("features"), dict):
            label = label_by_id.get(str(event["id"])) if "id" in event else None
            predictions.append({"label": label} | event)
    return predictions


def _read_event_file(data: Any) -> list[Any]:
    """The items of a JSON or JSON Lines file that seems to hold events. Empty for other data."""
    if not isinstance(data, str | PathLike) or not Path(data).is_file():
        return []
    with open(data, "rb") as file:
        # Without its zero bytes, UTF-16 text can be searched like ASCII.
        start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")
    if b'"features":' not in start.replace(b" ", b"") or start.startswith(_PARQUET_MAGIC):
        return []
    try:
        text = read_text(Path(data))
        if text.lstrip().startswith("["):
            return parse_json(text)
        return [parse_json(line) for line in io.StringIO(text, newline=None) if line.strip()]
    except msgspec.DecodeError:
        # The table reader is tried next, and its error names the line.
        return []


def _parse_exported_record(record: Json) -> Json:
    """A row of `audit export` in CSV or Parquet, where nested objects may be JSON text."""
    keys = ("features", "other_features", "attributions", "context")
    try:
        parsed = {key: parse_json(record[key]) for key in keys if isinstance(record.get(key), str)}
        record = record | parsed
        features = (record["features"] or {}) | (record.get("other_features") or {})
        return record | {
            "time": _time_as_text(record.get("time")),
            "features": {name: _time_as_text(value) for name, value in features.items()},
        }
    except (msgspec.DecodeError, TypeError) as error:
        raise SkewlightError(f"An exported record is damaged: {error}") from error


def _time_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


def _table_row(record: Json) -> Json:
    """The fields by which a record can be sliced. Where names clash, a feature wins."""
    row = {key: record[key] for key in ("reason", "decision") if record.get(key) is not None}
    if isinstance(record.get("context"), dict):
        row |= record["context"]
    return row | record["features"]


def _record_times(records: list[Json]) -> Array | None:
    """The records' times, or None if any record lacks a valid one."""
    try:
        return np.array([parse_time(record["time"]) for record in records])
    except (KeyError, TypeError, ValueError):
        return None


def _stored_attributions(bundle: Bundle, records: list[Json]) -> Array | None:
    """Shape (records, players), or None unless this very bundle has explained every record."""
    if any(record.get("bundle_digest") != bundle.digest for record in records):
        return None
    players = bundle.schema.players
    try:
        return np.array(
            [[float(record["attributions"][name]) for name in players] for record in records]
        )
    except (KeyError, TypeError, ValueError):
        return None


def _served_decisions(bundle: Bundle, records: list[Json]) -> Array | None:
    """None for a regression, or if any record lacks a decision that is one of the classes."""
    if not bundle.output.classes:
        return None
    decisions = np.array([_numeric_label(bundle, record.get("decision")) for record in records])
    return None if np.isnan(decisions).any() else decisions.astype(int)


def _record_weight(record: Json) -> float:
    probability = record.get("inclusion_probability", 1)
    with suppress(TypeError, ValueError):
        if 0 < float(probability) <= 1:
            return 1 / float(probability)
    raise SkewlightError(
        f"Record {record.get('id')!r} has the inclusion probability {probability!r}."
    )


def _numeric_label(bundle: Bundle, label: Any) -> float:
    """A label as a class index or a value.

    A label that the model could never predict counts as missing, as it does for the monitor.
    """
    if label is None:
        return np.nan
    try:
        return bundle.output.class_index(label) if bundle.output.classes else float(label)
    except (SkewlightError, TypeError, ValueError):
        return np.nan
