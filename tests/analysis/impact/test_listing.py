"""The list of changed decisions, in Python, on the command line and over HTTP."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import xgboost

import skewlight
from harness.incidents import StoredTraffic
from harness.running import cli_json
from harness.web import Client, serving
from skewlight.analysis.impact import traffic
from skewlight.audit import accounts, entries
from skewlight.schema.errors import SkewlightError
from tests.analysis.impact.breaks import (
    assessed,
    break_payments,
    changed_ids,
    rows_between,
    with_fault,
)
from tests.support import models


@pytest.fixture
def in_cents(stored):
    """An alert, the clean rows, and the ids of the changed decisions."""
    fields = {"customer": [f"=c{number}" for number in range(7_000)], "debt": [-5] * 7_000}
    hit = rows_between(7_000, 3_000, 6_000, share=0.5)
    alert, clean, faulty = break_payments(
        stored, "amount", hit, fields, amount=lambda r: r.amount * 100
    )
    return alert, clean, changed_ids(clean, faulty)


def exports(database):
    with database.read() as transaction:
        return [entries.in_words(entry) for entry in entries.read(transaction, ["export"], 10)]


def test_a_diagnosed_repair_lists_exactly_the_changed_decisions(database, bundle, monkeypatch):
    # The period has far more rows than a sample, or than are scored at once.
    monkeypatch.setattr(traffic, "_ROWS_AT_ONCE", 1_000)
    stored = StoredTraffic(database, bundle)
    hit = rows_between(12_000, 3_000, 9_001)
    alert, clean, faulty = break_payments(stored, "amount", hit, amount=lambda r: r.amount * 100)
    frame = skewlight.impact(alert.id, database)
    assert set(frame.id) == changed_ids(clean, faulty)
    assert frame.corrected_feature_amount.tolist() == clean.amount[frame.id.astype(int)].tolist()
    assert frame.attrs["decisions"] == 6_001
    assert exports(database) == [f"Began an export of the changed decisions of alert {alert.id}"]
    assert assessed(stored, alert).details["changed"] == pytest.approx(len(frame), rel=0.05)


def test_the_command_prints_a_line_for_each_changed_decision(in_cents, tmp_path):
    alert, _, changed = in_cents
    lines = cli_json("impact", str(alert.id), cwd=tmp_path)
    assert {line["id"] for line in lines} == changed
    assert (lines[0]["decision"], lines[0]["corrected_decision"]) == (1, 0)
    assert lines[0]["context"] == {"customer": f"=c{lines[0]['id']}", "debt": -5}


def test_the_download_is_for_reviewers_and_safe_in_a_spreadsheet(in_cents, sqlite, tmp_path):
    alert, _, changed = in_cents
    path = f"/api/alerts/{alert.id}/impact"
    with serving(sqlite, keys=tmp_path / "keys") as web:
        rows = list(csv.DictReader(io.StringIO(web.post(f"{path}?format=csv").text)))
        assert sorted(row["id"] for row in rows) == sorted(changed)
        assert (rows[0]["context_customer"][:3], rows[0]["context_debt"]) == ("'=c", "-5")
        body = {"corrected": [{"id": rows[0]["id"], "amount": 1}]}
        content = web.post(f"{path}?format=parquet", json=body).content
        assert pd.read_parquet(io.BytesIO(content)).id.tolist() == [rows[0]["id"]]
        viewer = Client(web.url, accounts.add(sqlite, "viewer", "viewer", "owner"))
        assert viewer.post(path).status_code == 403
    assert len(exports(sqlite)) == 2


def test_a_corrected_table_takes_the_place_of_the_diagnosis(stored, tmp_path):
    alert, clean, faulty = break_payments(stored, "amount", rows_between(5_000, 3_000), amount=0.0)
    table = clean[["amount", "shop"]][3_000:].rename_axis("ID")
    table.loc[123_456] = 1.0, "north"
    table.to_csv(tmp_path / "right.csv", sep=";")
    frame = skewlight.impact(alert.id, stored.database, corrected=tmp_path / "right.csv")
    assert set(frame.id) == changed_ids(clean, faulty)
    assert (frame.chance == 1).all()
    assert frame.attrs["unmatched"] == 1


@pytest.mark.parametrize(
    ("corrected", "message"),
    [
        ([{"amount": 1}], "no column 'id'"),
        ([{"id": 1, "price": 1}], "none of the model's features"),
        ([{"id": "x", "amount": 1}], "None of the corrected table's ids"),
        ([{"id": 1, "amount": 1}, {"id": 1, "amount": 2}], "the id '1' twice"),
    ],
)
def test_a_wrong_corrected_table_is_refused(stored, corrected, message):
    alert, *_ = break_payments(stored, "amount", rows_between(1_000, 500), amount=0.0)
    with pytest.raises(SkewlightError, match=message):
        skewlight.impact(alert.id, stored.database, corrected=corrected)


def related_payments(count, seed):
    """Older customers pay more, so a lost amount can be guessed from the age."""
    rows = models.payments(count, seed)
    return rows.assign(amount=(rows.amount * (rows.age / 40) ** 2).round(2)).drop(columns="noise")


def test_the_chances_for_lost_values_are_calibrated(sqlite, tmp_path):
    training = related_payments(3_000, 0).astype({"shop": "category"})
    labels = models.payment_risk(training) > 0.2
    model = xgboost.XGBClassifier(n_estimators=20, max_depth=4, enable_categorical=True)
    bundle = skewlight.register(model.fit(training, labels), training, tmp_path / "trees")
    clean = related_payments(14_000, 1).astype({"shop": "category"})
    faulty = with_fault(clean, rows_between(14_000, 4_000), amount=10.0)
    stored = StoredTraffic(sqlite, bundle).serve(faulty)
    frame = skewlight.impact(stored.alert("amount", 4_000, 4_250).id, sqlite)
    has_changed = model.predict(clean) != model.predict(faulty)
    assert frame.attrs["changed"] == pytest.approx(has_changed.sum(), rel=0.05)
    frame["has_changed"] = has_changed[frame.id.astype(int)]
    bands = frame.groupby(pd.cut(frame.chance, [0, 0.2, 0.5, 0.8, 1]), observed=False)
    assert bands.size().min() > 300
    assert bands.has_changed.mean().to_numpy() == pytest.approx(bands.chance.mean(), abs=0.05)
    assert frame.corrected_feature_amount.isna().all()


@pytest.mark.parametrize("function", ["three_way", "product"])
def test_other_tasks_than_two_classes(sqlite, tmp_path, function):
    predict = getattr(models, function)
    clean = pd.DataFrame(
        np.random.default_rng(0).normal(size=(6_000, 3)).round(2), columns=[*"abc"]
    )
    bundle = skewlight.register(f"tests.support.models:{function}", clean[:2_000], tmp_path / "b")
    faulty = with_fault(clean, rows_between(6_000, 3_000), b=clean.b * 10)
    stored = StoredTraffic(sqlite, bundle).serve(faulty)
    alert = stored.alert("b", 3_000, 3_250)
    frame = skewlight.impact(alert.id, sqlite)
    right, served = predict(clean.to_numpy()), predict(faulty.to_numpy())
    if function == "product":
        tolerance = float(f"{0.1 * right[:2_000].std():.2g}")
        assert f"predictions were off by more than {tolerance}" in frame.attrs["summary"]
        assert len(frame) == pytest.approx((np.abs(served - right) > tolerance).sum(), abs=3)
    else:
        assert len(frame) == (served.argmax(axis=1) != right.argmax(axis=1)).sum()
        right = right.argmax(axis=1)
    assert frame.corrected_decision.to_numpy() == pytest.approx(right[frame.id.astype(int)])
    estimate = assessed(stored, alert, with_model=False)
    assert estimate.details["changed"] == pytest.approx(len(frame), rel=0.25)
