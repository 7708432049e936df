"""The rows that a report is about, from a table, a file of events, or the audit log."""

import io
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.bundle.bundle import Bundle
from skewlight.registration.output_inference import label_values
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.json_text import parse_json
from skewlight.schema.times import parse_time
from skewlight.tables.columns import infer_feature, to_numbers, to_rows
from skewlight.tables.reading import find_column, read_table, read_text
from skewlight.tables.time_columns import to_times

_MOST_OTHER_COLUMNS = 64


@dataclass(frozen=True)
class Cases:
    #: The features, and any other columns, by which rows can be sliced.
    table: pa.Table
    #: How many rows or events each one stands for.
    weights: Array
    #: Class indexes or values, with NaN for none.
    labels: Array | None = None
    times: Array | None = None
    time_column: str | None = None
    #: Those of the audit log, shape (rows, players).
    attributions: Array | None = None
    source: str = "table"

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, chosen: Array) -> "Cases":
        arrays: dict[str, Any] = {
            name: own[chosen] for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, table=self.table.take(chosen), **arrays)


def read_cases(
    bundle: Bundle,
    data: Any,
    label: str | None = None,
    time: str | None = None,
    weight: str | None = None,
) -> Cases:
    """From what `read_table` takes. Events and exported records keep their weights and labels."""
    if isinstance(data, np.ndarray):
        data = to_rows(data, bundle.schema.features).to_pandas()
    if events := _events(data):
        cases = from_records(bundle, events)
    elif not (table := read_table(data)).num_rows:
        raise SkewlightError("The table has no rows.")
    elif {"features", "inclusion_probability"} <= set(table.column_names):
        cases = from_records(bundle, map(_unflattened, table.to_pylist()))
    else:
        cases = Cases(table, np.ones(table.num_rows))
    table = cases.table
    if cases.labels is None and bundle.manifest.label in table.column_names:
        label = label or bundle.manifest.label
    if label and (cases.labels is None or label != "label"):
        label = find_column(table, label, "--label")
        column = to_rows(table, (infer_feature(table, label, label, "any"),))
        cases = replace(cases, labels=label_values(column, bundle.output))
    if time and (cases.times is None or time != "time"):
        time = find_column(table, time, "--time")
        cases = replace(cases, times=to_times(table, time), time_column=time)
    if not weight:
        return cases
    weights = to_numbers(table, weight := find_column(table, weight, "--weight"))
    if not (weights >= 0).all() or not weights.any():
        raise SkewlightError(f"Column {weight!r} must hold weights of zero or more, not all 0.")
    return replace(cases, weights=cases.weights * weights).take(np.flatnonzero(weights))


def _events(data: Any) -> list[Any]:
    """The predictions in a list or a JSON file of events; nothing for any other data."""
    found = data if isinstance(data, list) else _lines_of_events(data)
    if not all(isinstance(own, dict) for own in found):
        return []
    events = [own for own in found if isinstance(own.get("features"), dict)]
    labels = {str(own.get("id")): own["label"] for own in found if own.get("label") is not None}
    return [{"label": labels.get(str(own["id"])) if "id" in own else None} | own for own in events]


def _lines_of_events(data: Any) -> list[Any]:
    if not isinstance(data, str | PathLike) or not Path(data).is_file():
        return []
    with open(data, "rb") as file:
        start = file.read(1 << 16).replace(b"\0", b"")
    if b'"features":' not in start.replace(b" ", b"") or start.startswith(b"PAR1"):
        return []
    try:
        if (text := read_text(Path(data))).lstrip().startswith("["):
            return parse_json(text)
        return [parse_json(line) for line in io.StringIO(text, newline=None) if line.strip()]
    except msgspec.DecodeError:
        # The table reader names the line.
        return []


def _unflattened(record: dict[str, Any]) -> dict[str, Any]:
    """A row of `audit export` as CSV or Parquet, where objects are JSON text."""
    nested = [key for key in ("features", "attributions", "context") if record.get(key)]
    try:
        return record | {key: parse_json(record[key]) for key in nested}
    except (msgspec.DecodeError, TypeError) as error:
        raise SkewlightError(f"An exported record is damaged: {error}") from error


def from_records(bundle: Bundle, records: Iterable[dict[str, Any]]) -> Cases:
    """From events or audit records, each weighted by the inverse of its inclusion probability."""
    kept = [
        own
        for own in records
        if (own.get("model") or bundle.name) == bundle.name
        and str(own.get("version") or bundle.version) == bundle.version
        and isinstance(own.get("features"), dict)
    ]
    if not kept:
        raise SkewlightError(f"There is no event of {bundle.name} version {bundle.version}.")
    times = attributions = None
    with suppress(KeyError, TypeError, ValueError):
        times = np.array([parse_time(own["time"]) for own in kept])
    if all(own.get("bundle_digest") == bundle.digest for own in kept):
        players = bundle.schema.players
        with suppress(KeyError, TypeError, ValueError):
            attributions = np.array([[float(r["attributions"][p]) for p in players] for r in kept])
    labels = np.array([_label(bundle, own.get("label")) for own in kept])
    return Cases(
        feature_table(bundle, [_columns(own) for own in kept]),
        np.array([_weight(own) for own in kept]),
        None if np.isnan(labels).all() else labels,
        times,
        "time",
        attributions,
        "events",
    )


def feature_table(bundle: Bundle, rows: list[dict[str, Any]]) -> pa.Table:
    """As in an event, a list of one value is that value, and a feature left out is missing."""
    counts = Counter(name for row in rows for name in row)
    own = bundle.schema.names if counts.keys() & bundle.schema.names else ()
    # Senders choose the other names, and each would make a column.
    names = dict.fromkeys([*own, *dict(counts.most_common(len(own) + _MOST_OTHER_COLUMNS))])

    def cell(value: Any) -> Any:
        value = value[0] if len(value) == 1 and isinstance(value, list) else value
        return None if isinstance(value, list | dict) else value

    plain = [
        {key: cell(v) if type(v := row.get(key)) in (list, dict) else v for key in names}
        for row in rows
    ]
    return read_table(plain)


def _columns(record: dict[str, Any]) -> dict[str, Any]:
    context = record.get("context")
    about = {key: record[key] for key in ("reason", "decision") if record.get(key) is not None}
    return about | (context if isinstance(context, dict) else {}) | record["features"]


def _weight(record: dict[str, Any]) -> float:
    given = record.get("inclusion_probability", 1)
    with suppress(TypeError, ValueError):
        if 0 < float(given) <= 1:
            return 1 / float(given)
    raise SkewlightError(f"Record {record.get('id')!r} has the inclusion probability {given!r}.")


def _label(bundle: Bundle, label: Any) -> float:
    """One that the model could not predict counts as none, as it does for the monitor."""
    try:
        if label is None:
            return np.nan
        return bundle.output.class_index(label) if bundle.output.classes else float(label)
    except (SkewlightError, TypeError, ValueError):
        return np.nan
