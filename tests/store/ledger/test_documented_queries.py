"""The manual's SQL, run by DuckDB on a ledger that the real consumer wrote."""

import json
import re
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from harness.pipeline import Pipeline
from harness.running import event
from skewlight.audit.export import Selection, read_records
from skewlight.store.database import Database
from tests.store.ledger.stored_rows import fold

MANUAL = Path(__file__).parents[3] / "docs" / "ledger.md"


def label(event_id, value, day):
    return json.dumps({"id": event_id, "label": value, "time": f"2026-01-0{day}T06:00Z"}).encode()


@pytest.fixture
def run(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Database("sqlite:///skewlight.db")) as database:
        yield Pipeline(database, bundle)


def test_the_queries_of_the_manual_and_the_labels_of_records(run):
    first_day = [
        event("a", 0.9, {"amount": 10}),
        event("b", 0.1, {"amount": 20}),
        event("c", 0.1, {"amount": 40}, label=1),
        label("a", 0, day=1),
        label("b", 1, day=1),
        label("b", 0, day=3),
        # Its prediction is still to come, so at first it goes to the first day's.
        label("a", 1, day=2),
    ]
    run.feed_bytes(b"\n".join(first_day))
    run.feed_bytes(event("a", 0.9, {"amount": 30}, time="2026-01-02T00:00:00Z"))
    fold(run.database)

    totals, labels = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert [row[1:] for row in duckdb.sql(totals).fetchall()] == [("0", 2, 30), ("1", 2, 20)]
    assert [row[2:] for row in duckdb.sql(labels).fetchall()] == list(enumerate("0011", 1))
    records = [record for record in read_records(run.database, Selection()) if record["id"] == "a"]
    assert [(record["features"]["amount"], record["label"]) for record in records] == [
        (10, 0),
        (30, 1),
    ]
