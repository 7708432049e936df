"""Events that get no record, and ways to look at a ledger that share no code with its readers."""

import json
from pathlib import Path

from harness.running import event
from tests.support.logs import raw_ledger

DAY = 86_400


def common(event_id, **more):
    """An event that is not rare. At a tiny sample rate it is only in the ledger."""
    return event(event_id, prediction=0.01, **more)


def label(event_id, value=1, **more):
    return json.dumps({"id": event_id, "label": value} | more).encode()


def stored_ids(log, column="prediction"):
    """The ids in the batches and files that have this column, with repeats."""
    tables = [table for table in raw_ledger(log.database) if column in table.column_names]
    return sorted(event_id for table in tables for event_id in table["id"].to_pylist())


def folder_of(log):
    return Path(f"{log.database.url.database}.ledger")


def files_of(log, kind="predictions"):
    return sorted((folder_of(log) / kind).rglob("*.parquet"))
