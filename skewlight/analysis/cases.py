"""The rows that a report is about, from a table, a file of events, or the audit log."""

import heapq
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.bundle.answers import label_values
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.columns import infer_feature, to_numbers, to_rows
from skewlight.schema.json_text import parse_json
from skewlight.schema.tables import find_column, read_table, read_text
from skewlight.schema.time_columns import to_times
from skewlight.schema.times import parse_time

#: Of more records than this, a weighted sample is held.
MOST_RECORDS = 200_000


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
    if isinstance(data, Cases):
        return data
    if isinstance(data, np.ndarray):
        data = to_rows(data, bundle.schema.features).to_pandas()
    if not weight and (events := _events(data)):
        return from_records(bundle, events, "events")
    table = read_table(data)
    if {"features", "inclusion_probability"} <= set(table.column_names):
        return from_records(bundle, map(_unflattened, table.to_pylist()), "events")
    if not table.num_rows:
        raise SkewlightError("The table has no rows.")
    weights, labels, times = np.ones(table.num_rows), None, None
    if weight:
        weights = to_numbers(table, weight := find_column(table, weight, "--weight"))
        if not (weights >= 0).all() or not weights.any():
            raise SkewlightError(f"Column {weight!r} must hold weights of zero or more, not all 0.")
    if label:
        label = find_column(table, label, "--label")
        column = to_rows(table, (infer_feature(table, label, label, "any"),))
        labels = label_values(column, bundle.output)
    if time:
        times = to_times(table, time := find_column(table, time, "--time"))
    cases = Cases(table, weights, labels, times, time)
    return cases if weights.all() else cases.take(np.flatnonzero(weights))


def _events(data: Any) -> list[Any]:
    """The predictions in a list or a JSON Lines file of events; nothing for any other data."""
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
        return [parse_json(line) for line in read_text(Path(data)).split("\n") if line.strip()]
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


def from_records(bundle: Bundle, records: Iterable[dict[str, Any]], source: str) -> Cases:
    """From events or audit records, each weighted by the inverse of its inclusion probability."""
    kept, weights = _priority_sample(_of_model(bundle, records))
    if not kept:
        raise SkewlightError(f"There is no record of {bundle.name} version {bundle.version}.")
    blank = dict.fromkeys(bundle.schema.names)
    table = read_table([{"features": _columns(own)} for own in kept])
    # An event leaves out what is missing, so a feature may be in none of them.
    for name in blank.keys() - table.column_names if blank.keys() & table.column_names else ():
        table = table.append_column(name, pa.nulls(len(kept)))
    times = None
    with suppress(KeyError, TypeError, ValueError):
        times = np.array([parse_time(own["time"]) for own in kept])
    labels = np.array([_label(bundle, own.get("label")) for own in kept])
    attributions = None
    if all(own.get("bundle_digest") == bundle.digest for own in kept):
        names = bundle.schema.players
        attributions = np.array([[own["attributions"][name] for name in names] for own in kept])
    known = None if np.isnan(labels).all() else labels
    return Cases(table, weights, known, times, "time", attributions, source)


def _columns(record: dict[str, Any]) -> dict[str, Any]:
    context = record.get("context")
    about = {key: record[key] for key in ("reason", "decision") if record.get(key) is not None}
    return about | (context if isinstance(context, dict) else {}) | record["features"]


def _of_model(bundle: Bundle, records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for own in records:
        name, version = own.get("model") or bundle.name, own.get("version") or bundle.version
        if (name, str(version)) == (bundle.name, bundle.version) and own.get("features"):
            yield own


def _weight(record: dict[str, Any]) -> float:
    given = record.get("inclusion_probability", 1)
    with suppress(TypeError, ValueError):
        if 0 < float(given) <= 1:
            return 1 / float(given)
    raise SkewlightError(f"Record {record.get('id')!r} has the inclusion probability {given!r}.")


def _priority_sample(records: Iterable[dict[str, Any]]) -> tuple[list[dict[str, Any]], Array]:
    """Unbiased weights in bounded memory (Duffield, Lund and Thorup, 2007)."""
    chance = random.Random(0).random
    ranked = heapq.nlargest(
        MOST_RECORDS + 1,
        ((_weight(own) / (1 - chance()), place, own) for place, own in enumerate(records)),
    )
    least = ranked.pop()[0] if len(ranked) > MOST_RECORDS else 0
    kept = [own for _, _, own in sorted(ranked, key=lambda entry: entry[1])]
    return kept, np.maximum([_weight(own) for own in kept], least)


def _label(bundle: Bundle, label: Any) -> float:
    """One that the model could not predict counts as none, as it does for the monitor."""
    try:
        if label is None:
            return np.nan
        return bundle.output.class_index(label) if bundle.output.classes else float(label)
    except (SkewlightError, TypeError, ValueError):
        return np.nan
