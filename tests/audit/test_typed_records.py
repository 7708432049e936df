"""A Parquet export has real types, loses no value, and shows any change when it is verified."""

import json
from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewlight
from harness.running import event
from skewlight.analysis.report.cases import read_cases
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.store.database import Database
from skewlight.store.listings import Selection
from tests.support.logs import Log, write_export


@pytest.fixture
def log(bundle, tmp_path):
    log = Log(Database(f"sqlite:///{tmp_path}/db"), bundle, tmp_path, rate=1)
    features = {"amount": "12.5", "age": 30, "shop": "east", "speed": None, "extra": [1, 2]}
    pair = {"id": "a", "time": "2026-03-01T10:00:00.25+01:00", "prediction": [0.25, 0.75]}
    yield log.add(
        json.dumps(pair | {"features": features}).encode(), event("b", 0.125, label="True")
    )
    log.database.close()


def export(log, path):
    return write_export(path, SealedExport(log.database, log.keys, Selection(), "auditor"))


def test_columns_have_real_types_and_keep_every_value(log, bundle, tmp_path):
    path = export(log, tmp_path / "out.parquet")
    first, second = pq.read_table(path).to_pylist()
    assert second["label"] == "1"
    assert first["time"] == datetime(2026, 3, 1, 9, 0, 0, 250_000, UTC)
    assert first["prediction"] == 0.75
    assert first["features"] == {
        "amount": 12.5,
        "age": 30.0,
        "shop": "east",
        "speed": None,
        "noise": None,
    }
    assert json.loads(first["other_features"]) == {"extra": [1, 2]}
    line = json.loads(export(log, tmp_path / "out.jsonl").read_bytes().splitlines()[0])
    query = f"SELECT attributions.shop FROM '{path}' WHERE features.amount = 12.5"
    assert duckdb.sql(query).fetchall() == [(line["attributions"]["shop"],)]
    assert verify_file(path, log.trusted).problems == []


def test_a_change_to_any_typed_column_is_caught(log, tmp_path):
    path = export(log, tmp_path / "out.parquet")
    table = pq.read_table(path)
    first, second = table.to_pylist()
    changes = {
        "time": second["time"],
        "prediction": 0.76,
        "label": "1",
        "features": first["features"] | {"speed": 0.0},
        "attributions": first["attributions"] | {"age": 0.0},
        "other_features": None,
        "other_attributions": "{}",
        "substituted": ["age"],
    }
    changed_tables = [
        pa.Table.from_pylist([first | {name: value}, second], table.schema)
        for name, value in changes.items()
    ]
    changed_tables += [table.drop_columns(name) for name in changes]
    narrower = table["features"].cast(pa.struct({"age": pa.float64()}))
    place = table.column_names.index("features")
    changed_tables.append(table.set_column(place, "features", narrower))
    for changed in changed_tables:
        pq.write_table(changed, path)
        assert verify_file(path, log.trusted).problems


def days_late(rows):
    return (rows["due"] - pd.Timestamp("2026-01-01")).dt.days.to_numpy(float) + rows["amount"]


def test_times_as_features_are_typed_and_a_report_reads_the_export(tmp_path):
    random = np.random.default_rng(0)
    due = pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(0, 90, 300), "D")
    table = pd.DataFrame({"due": due, "amount": random.normal(size=300)})
    bundle = skewlight.register(f"{__name__}:days_late", table, tmp_path / "bundle")
    log = Log(Database(f"sqlite:///{tmp_path}/db"), bundle, tmp_path, rate=1)
    rows = table[:40].assign(due=due[:40].astype(str)).to_dict("records")
    events = [{"id": f"e{n}", "features": row, "prediction": 1} for n, row in enumerate(rows)]
    log.add(*(json.dumps(one).encode() for one in events))
    path = export(log, tmp_path / "out.parquet")
    exported = pq.read_table(path).flatten()["features.due"].to_pandas()
    assert list(exported) == list(due[:40].tz_localize("UTC"))
    assert verify_file(path, log.trusted).problems == []
    cases = read_cases(bundle, path)
    assert cases.table.num_rows == 40
    log.database.close()
