"""Writing the ledger's labels into the audit log, for the predictions that have a record."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.audit import entries
from skewlight.store import record_labels
from skewlight.store.database import Database, lock, save_setting, setting
from skewlight.store.ledger import context, current_labels, parts
from skewlight.store.ledger.columns import to_seconds
from skewlight.store.ledger.parts import Part
from skewlight.store.ledger.reading import Ledger
from skewlight.store.record_labels import NO_LABEL, RecordIdentity

#: The most entries in one transaction, so that other writers do not wait long.
_PAGE_ENTRIES = 2_000
#: The records of about this many labels are looked up together.
_PAGE_LABELS = 1_000_000
#: The ledger rounds times to microseconds, and a record does not.
_ROUNDING_SECONDS = 2e-6


def log_new_labels(database: Database) -> None:
    """Bring the log up to date with the labels that have been matched since the last call."""
    with database.read() as transaction:
        heads = parts.heads(transaction, "labels")
        logged = {model_id: int(setting(transaction, _cursor(model_id)) or 0) for model_id in heads}
    ledger = Ledger(database)
    for model_id, head in heads.items():
        if logged[model_id] < head:
            new_labels = ledger.each_row_once(
                model_id,
                "labels",
                lambda part: ledger.read(part, ["serial", "id", "index", "time"]),
                after_serial=logged[model_id],
            )
            for page in context.stacked(new_labels, _PAGE_LABELS):
                log_labels_of(database, model_id, _records_of(database, model_id, page))
            with database.write() as transaction:
                save_setting(transaction, _cursor(model_id), str(head))


def log_labels_of(database: Database, model_id: int, records: Sequence[RecordIdentity]) -> None:
    """Append an entry for each of a version's records whose label the log does not have yet."""
    labels = list(_labels_of(Ledger(database), model_id, records).items()) if records else []
    for start in range(0, len(labels), _PAGE_ENTRIES):
        page = dict(labels[start : start + _PAGE_ENTRIES])
        with database.write() as transaction:
            lock(transaction, "erasure", shared=True)
            # Two processes take turns here, so that they do not both append the same label.
            parts.lock_head(transaction, parts.NO_MODEL, "waiting")
            changes: list[tuple[dict[str, Any], str, int | None]] = [
                ({}, page[record_id], record_id)
                for record_id, logged in record_labels.logged_labels(transaction, [*page]).items()
                if page[record_id] != (logged or NO_LABEL)
            ]
            entries.append_all(transaction, "label", entries.SYSTEM, changes)


def _cursor(model_id: int) -> str:
    return f"labels logged {model_id}"


def _records_of(database: Database, model_id: int, labels: pa.Table) -> list[RecordIdentity]:
    """The records that these labels are for. Either the period or the ids lead to fewer rows."""
    times = to_seconds(labels["time"])
    since = times.min() - _ROUNDING_SECONDS
    until = times.max() + _ROUNDING_SECONDS
    with database.read() as transaction:
        records = record_labels.in_period(transaction, model_id, since, until, len(labels))
        if records is None:
            event_ids = pc.unique(labels["id"]).to_pylist()
            of_all_versions = record_labels.with_event_ids(transaction, event_ids)
            records = [record for record in of_all_versions if record.model_id == model_id]
    rows = _joined(labels, records)["record_row"].unique()
    return [records[row] for row in rows.to_pylist()]


def _labels_of(ledger: Ledger, model_id: int, records: Sequence[RecordIdentity]) -> dict[int, str]:
    """The JSON of each record's current label, by the record's number."""
    event_ids = pa.array([record.event_id for record in records])
    times = [record.time for record in records]
    columns = [*current_labels.COLUMNS, "id", "index", "time", "label_json"]

    def read(part: Part) -> pa.Table:
        return ledger.read_where(part, "id", lambda ids: pc.is_in(ids, event_ids), columns)

    since = min(times) - _ROUNDING_SECONDS
    until = max(times) + _ROUNDING_SECONDS
    tables = list(ledger.each_row_once(model_id, "labels", read, since=since, until=until))
    labels = {record.id: NO_LABEL for record in records}
    if tables:
        # The rows come in order of `label_time`, so each record's latest label is written last.
        standing = current_labels.standing(_joined(pa.concat_tables(tables), records))
        record_ids = (records[row].id for row in standing["record_row"].to_pylist())
        labels.update(zip(record_ids, standing["label_json"].to_pylist(), strict=True))
    return labels


def _joined(labels: pa.Table, records: Sequence[RecordIdentity]) -> pa.Table:
    """The labels that are for these records, with the record's place as `record_row`."""
    identities = {
        "id": pa.array([record.event_id for record in records], pa.string()),
        "index": pa.array([record.item for record in records], pa.int32()),
        "record_time": pa.array([record.time for record in records], pa.float64()),
        "record_row": np.arange(len(records)),
    }
    joined = labels.join(pa.table(identities), ["id", "index"], join_type="inner")
    gaps = np.abs(to_seconds(joined["time"]) - joined["record_time"].to_numpy())
    return joined.filter(gaps <= _ROUNDING_SECONDS)
