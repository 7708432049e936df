"""A table gives the same counts, records and ledger rows as the same data in JSON events."""

import json
import shutil
from contextlib import closing
from datetime import date
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import skewlight
from skewlight.audit.labels import LabelMatcher
from skewlight.store.database import Database
from skewlight.store.status import read_rejects
from tests.consumer.feeding import (
    Feeder,
    counters,
    ledger_rows,
    reasons_by_position,
    stored_counts,
    stored_records,
)
from tests.support import models

FIELDS = {"id", "index", "time", "prediction", "decision", "label", "model", "version"}


@pytest.fixture
def databases(tmp_path, clock):
    with (
        closing(Database(f"sqlite:///{tmp_path}/first", clock=clock)) as first,
        closing(Database(f"sqlite:///{tmp_path}/second", clock=clock)) as second,
    ):
        yield first, second


def payments_table(count=400):
    frame = models.payments(count, 1)
    frame.loc[::17, "amount"] = np.nan
    frame.loc[::19, "shop"] = "mars"
    return frame.assign(
        prediction=models.payment_risk(frame),
        id=np.arange(count),
        time=pd.date_range("2026-01-01", periods=count, freq="500ms", tz="Europe/Oslo"),
        customer=[f"c{number % 7}" for number in range(count)],
        basket=np.arange(count) % 3,
    )


def as_events(table, bundle):
    lines = []
    for row in table.to_pylist():
        event = {name: row.pop(name) for name in FIELDS & set(row)}
        event["features"] = {name: row.pop(name) for name in bundle.schema.names}
        event = {name: value for name, value in event.items() if value is not None}
        lines.append(json.dumps(event | {"context": row or None}, default=str).encode())
    return lines


def outcome(database):
    LabelMatcher(database).step()
    return {
        "counters": counters(database, "events", "sampled", "rejected"),
        "counts": stored_counts(database),
        "records": stored_records(database),
        "ledger": ledger_rows(database, with_labels=True),
        "rejected": list(reasons_by_position(database)),
    }


def assert_same_as_events(databases, bundle, table, events=None):
    Feeder(databases[0], [bundle]).feed(table)
    feeder = Feeder(databases[1], [bundle]).feed(events or as_events(table, bundle))
    expected = outcome(databases[1])
    assert outcome(databases[0]) == expected
    feeder.feed(table)
    assert counters(databases[1], "events", "repeated") == [expected["counters"][0]] * 2
    return expected


CHANGES = {
    "plain": lambda frame: frame,
    "labels": lambda frame: frame.assign(label=pd.array([0, 1, None, 1] * 100, "Int64")),
    "classes": lambda frame: frame.assign(prediction=(frame["prediction"] > 0.5).astype(int)),
    "rounded": lambda frame: frame.assign(prediction=frame["prediction"].round(1)),
    "pairs": lambda frame: frame.assign(prediction=[[1 - p, p] for p in frame["prediction"]]),
    "decisions": lambda frame: frame.assign(
        decision=["1", None] * 200, prediction=frame["prediction"].mask(frame.index % 4 == 0)
    ),
    "epochs": lambda frame: frame.assign(
        time=1_767_225_600_000 + frame.index * 7, index=[0, 3] * 200
    ),
    "addressed": lambda frame: frame.assign(model="payments", version=[1, None] * 200),
    "categories": lambda frame: frame.astype({"shop": "category", "age": "int16"}),
    "nested": lambda frame: frame.assign(basket=[{"items": [n]} for n in range(400)]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_table_is_the_same_as_its_events(databases, bundle, change):
    table = pa.Table.from_pandas(CHANGES[change](payments_table()), preserve_index=False)
    expected = assert_same_as_events(databases, bundle, table)
    assert expected["counters"][0] == 400
    assert expected["records"]


def test_a_table_of_text_is_parsed(databases, bundle):
    table = pa.Table.from_pandas(payments_table().drop(columns="basket"))
    texts = pa.table({name: table[name].cast(pa.string()) for name in table.column_names})
    assert_same_as_events(databases, bundle, texts, as_events(table, bundle))


def test_each_class_may_have_its_probability(databases, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=list("abc"))
    bundle = skewlight.register("tests.support.models:three_way", frame, tmp_path / "bundle")
    answers = models.three_way(frame.to_numpy()).tolist()
    answers[3] = [0.5, 0.5]
    frame = frame.assign(id=range(400), time="2026/03/25 14:05", prediction=answers)
    assert assert_same_as_events(databases, bundle, pa.table(frame))["rejected"] == [3]


def age_in_days(rows):
    return (pd.Timestamp("2026-01-01") - rows["born"]).dt.days.to_numpy(float)


def word_count(rows):
    return np.array([len(text.split()) for text in rows], float)


def test_a_feature_may_be_a_time(databases, tmp_path):
    frame = pd.DataFrame({"born": pd.date_range("1960-01-01", periods=300, freq="70D")})
    bundle = skewlight.register(f"{__name__}:age_in_days", frame, tmp_path / "bundle")
    frame = frame.assign(id=range(300), time=1_767_225_600, prediction=age_in_days(frame))
    events = [
        line.replace(b" 00:00:00", b"T00:00:00") for line in as_events(pa.table(frame), bundle)
    ]
    stored = assert_same_as_events(databases, bundle, pa.table(frame), events)
    assert stored["ledger"][0]["feature_born"].date() == date(1960, 1, 1)


def test_a_feature_may_be_a_text(databases, tmp_path):
    frame = pd.DataFrame({"review": ["good film " * (1 + number % 9) for number in range(60)]})
    model = f"{__name__}:word_count"
    bundle = skewlight.register(model, frame, tmp_path / "bundle", text=["review"])
    frame = frame.assign(id=range(60), time=1_767_225_600, prediction=word_count(frame["review"]))
    stored = assert_same_as_events(databases, bundle, pa.table(frame))
    assert stored["ledger"][0]["feature_review"] == "good film "


BAD_CELLS = [
    ("id", None, "no id"),
    ("id", "x" * 300, "too long"),
    ("time", "yesterday", "neither ISO 8601 nor an epoch"),
    ("amount", "lots", "'amount' must be a number"),
    ("amount", "1e300", "'amount' must be a number"),
    ("prediction", None, "no prediction"),
    ("prediction", "7", "not a probability"),
    ("decision", "maybe", "not a class"),
    ("index", "-1", "whole number"),
    ("model", "other", "for model 'other'"),
]


def test_a_bad_row_is_set_aside_alone_and_again_when_fed_again(databases, bundle):
    frame = payments_table(2 * len(BAD_CELLS)).assign(decision=None, index="0", model=None)
    frame = frame.astype("string")
    for number, (column, cell, _) in enumerate(BAD_CELLS):
        frame.loc[2 * number, column] = cell
    Feeder(databases[0], [bundle]).feed(pa.table(frame))
    reasons = reasons_by_position(databases[0])
    assert list(reasons) == list(range(0, len(frame), 2))
    for reason, (_, _, expected) in zip(reasons.values(), BAD_CELLS, strict=True):
        assert expected in reason
    assert counters(databases[0], "events") == [len(BAD_CELLS)]
    payloads = [reject["payload"] for reject in read_rejects(databases[0])]
    Feeder(databases[1], [bundle]).feed(payloads)
    assert counters(databases[1], "events", "rejected") == [0, len(BAD_CELLS)]


def test_a_warehouses_types_keep_their_values(databases, bundle):
    long_id = 10**30 + 1
    columns = {
        "id": pa.array([Decimal(long_id)], pa.decimal128(38, 0)),
        "amount": pa.array([Decimal("19.99")]),
        "time": pa.array([date(1999, 12, 31)]),
        "customer": pa.array([b"caf\xe9"]).view(pa.string()),
        "prediction": [0.9],
    }
    Feeder(databases[0], [bundle]).feed(pa.table(columns))
    [row] = ledger_rows(databases[0])
    assert (row["id"], row["feature_amount"]) == (str(long_id), 19.99)
    assert (row["time"].date(), row["context_customer"]) == (date(1999, 12, 31), "caf\ufffd")


def test_a_table_without_predictions_is_scored(databases, bundle):
    frame = payments_table()
    feeder = Feeder(databases[0], [bundle]).feed(pa.table(frame.drop(columns="prediction")))
    scores = [row["prediction"] for row in ledger_rows(databases[0])]
    assert scores == pytest.approx(frame["prediction"].tolist(), abs=1e-6)
    feeder.feed(pa.table(frame[:1].drop(columns=["prediction", "age"])))
    assert "cannot be scored without 'age'" in reasons_by_position(databases[0])[400]


def test_a_row_that_the_model_cannot_score_spoils_no_other(databases, tmp_path):
    frame = models.payments(500, 0)[["speed", "noise"]]
    bundle = skewlight.register("tests.support.models:picky", frame, tmp_path / "bundle")
    frame.loc[5, "speed"] = 13.25
    Feeder(databases[0], [bundle]).feed(pa.table(frame.assign(id=range(500))))
    assert list(reasons_by_position(databases[0])) == [5]
    assert counters(databases[0], "events") == [499]


def test_a_model_that_cannot_score_holds_up_no_other(databases, clock, bundle, tmp_path):
    features = models.payments(500, 2)
    other = skewlight.register(
        "tests.support.models:picky", features[["speed", "noise"]], tmp_path / "b", name="b"
    )
    table = payments_table().drop(columns="prediction").assign(model=["payments", "b"] * 200)
    feeder = Feeder(databases[0], [bundle, other])
    explainer = feeder.catalog.deployed()[0].bundle.explainer
    with mock.patch.object(explainer, "scores", side_effect=OSError("The device is gone.")):
        feeder.feed(pa.table(table[:200])).feed(pa.table(table[200:]))
        [failure] = feeder.consumer.scoring_failures.values()
    assert "The device is gone." in failure.cause
    assert len(ledger_rows(databases[0], 2)) == 200
    clock.advance(60)
    feeder.feed(pa.table(table[:1]))
    assert sorted(int(row["id"]) for row in ledger_rows(databases[0])) == list(range(0, 400, 2))
    assert not feeder.consumer.scoring_failures


def test_a_table_of_labels_may_have_other_columns(databases, bundle):
    labels = pa.table({"id": [2, 0, 1], "label": ["1", "0", None], "amount": [1.0, 2.0, 3.0]})
    Feeder(databases[0], [bundle]).feed(pa.table(payments_table(3))).feed(labels)
    stored = outcome(databases[0])
    assert [row.get("label") for row in stored["ledger"]] == ["0", None, "1"]
    assert stored["rejected"] == []


def test_rows_wait_for_a_missing_bundle(databases, clock, bundle, tmp_path):
    table = pa.table(payments_table().drop(columns="prediction"))
    shutil.copytree(bundle.folder, tmp_path / "bundle")
    other = skewlight.register(models.PAYMENTS, models.payments(500, 2), tmp_path / "b", name="b")
    Feeder(databases[0], [skewlight.load(tmp_path / "bundle"), other])
    (tmp_path / "bundle").rename(tmp_path / "away")
    table = table.append_column("model", pa.repeat("payments", len(table)))
    feeder = Feeder(databases[0]).feed(table)
    assert counters(databases[0], "events", "deferred") == [0, 400]
    (tmp_path / "away").rename(tmp_path / "bundle")
    clock.advance(3)
    feeder.feed()
    Feeder(databases[1], [bundle]).feed(table)
    assert outcome(databases[0]) == outcome(databases[1])
