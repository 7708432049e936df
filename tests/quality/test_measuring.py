"""Quality from the ledger's labels: periods, segments, versions, and the stored days."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import skewlight
from harness.ledger_rows import LedgerWriter
from skewlight.quality import cohorts
from skewlight.quality.label_requests import request_labels
from skewlight.quality.reading import Question, read_quality
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store import quality
from skewlight.store.ledger.reading import Ledger
from skewlight.store.status import read_status
from tests.quality import payments
from tests.quality.payments import DAY, START, ask, refresh, traffic, truth
from tests.store.ledger.stored_rows import fold
from tests.support import models

KEYS = {"model", "version", "from", "until", "events", "labelled", "metric", "value", "low", "high"}


@pytest.mark.parametrize(
    ("question", "group"),
    [
        ({}, lambda frame: np.zeros(len(frame))),
        ({"every": "1w"}, lambda frame: (frame.time - START) // (7 * DAY)),
        ({"every": "1mo"}, lambda frame: frame.time >= START + 27 * DAY),
        ({"every": "108h"}, lambda frame: frame.time // (108 * 3600)),
        ({"every": 2_500}, lambda frame: frame.index // 2_500),
        ({"by": "shop"}, lambda frame: frame.shop),
        ({"by": "app", "every": "4000"}, lambda frame: [frame.index // 4_000, frame.app]),
    ],
)
def test_periods_and_segments_equal_scikit_learn(store, validated, question, group, monkeypatch):
    monkeypatch.setattr(cohorts, "_PERIODS_PER_PASS", 3)
    rows, times, scores, labels = traffic(12_000, days=30)
    apps = np.random.default_rng(0).choice([9, 10], len(rows))
    LedgerWriter(store, validated).predict(rows, times, outcomes=labels, app=apps)
    frame = rows.assign(time=times, score=scores, label=labels, app=apps)

    lines = list(read_quality(store, Question(**question)))

    groups = [part for _, part in frame.groupby(group(frame))]
    for metric in ("auc", "f1", "log_loss"):
        of_metric = [line for line in lines if line["metric"] == metric]
        assert [line["events"] for line in of_metric] == list(map(len, groups))
        expected = [truth(part.score, part.label)[metric] for part in groups]
        assert [line["value"] for line in of_metric] == pytest.approx(expected, abs=0.001)
    for line in lines:
        assert set(line) > KEYS
        assert line["basis"] == "labels"
        assert line["low"] <= line["value"] <= line["high"]


def test_the_validation_figure_stands_beside_each_metric(store, validated):
    rows, times, _, labels = traffic(500, days=1)
    LedgerWriter(store, validated).predict(rows, times, outcomes=labels)
    validation = models.payments(6_000, 1)

    expected = truth(models.payment_risk(validation), payments.outcomes(validation, 1))

    assert ask(store, "auc")[0]["validation"] == pytest.approx(expected["auc"], abs=0.001)


def test_stored_days_are_used_until_their_labels_change(database, validated, monkeypatch):
    rows, times, scores, labels = traffic(6_000, days=6)
    writer = LedgerWriter(database, validated).predict(rows, times, outcomes=labels)
    fold(database)
    refresh(database)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "scan", None)
        assert ask(database)[0]["value"] == pytest.approx(truth(scores, labels)["f1"])

    labels[:1_500] = 1 - labels[:1_500]
    writer.label(np.arange(1_500), labels[:1_500])

    assert ask(database)[0]["value"] == pytest.approx(truth(scores, labels)["f1"])
    refresh(database)
    [latest] = [line for line in read_status(database)[0]["quality"] if line["metric"] == "f1"]
    assert latest["value"] == pytest.approx(truth(scores[-2_000:], labels[-2_000:])["f1"])


def test_quiet_days_share_a_stored_tally(store, validated):
    rows, times, scores, labels = traffic(3_000, days=3_000)
    LedgerWriter(store, validated).predict(rows, times - 40_000 * DAY, outcomes=labels)
    refresh(store)
    years = (times - 40_000 * DAY).astype("datetime64[s]").astype("datetime64[Y]")

    lines = ask(store, every="1y")

    expected = [truth(scores[years == y], labels[years == y])["f1"] for y in np.unique(years)]
    assert [line["value"] for line in lines] == pytest.approx(expected)
    with store.read() as transaction:
        assert len(quality.read_stamps(transaction, 1)) <= 40


def test_since_and_until_cut_within_a_day(store, validated):
    rows, times, scores, labels = traffic(6_000, days=3)
    LedgerWriter(store, validated).predict(rows, times, outcomes=labels)
    refresh(store)

    [line] = ask(store, since=times[700], until=times[4_900])

    assert line["from"] == format_time(times[700])
    assert line["events"] == 4_200
    assert line["value"] == pytest.approx(truth(scores[700:4_900], labels[700:4_900])["f1"])


@pytest.mark.parametrize("was_refreshed", [True, False])
def test_a_retired_version_is_judged_after_its_bundle_is_gone(store, tmp_path, was_refreshed):
    old = payments.register(tmp_path / "old", version="old")
    rows, times, scores, labels = traffic(1_000, days=2)
    writer = LedgerWriter(store, old, "retired").predict(rows, times)
    if was_refreshed:
        refresh(store)
    shutil.rmtree(tmp_path / "old")

    writer.label(np.arange(1_000), labels, times + 60 * DAY)

    [line] = ask(store, version="old")
    assert line["value"] == pytest.approx(truth(scores, labels)["f1"])
    assert (line["validation"] is not None) == was_refreshed


def test_numbers_are_cut_into_ranges_and_rare_values_are_pooled(store, validated):
    rows, times, _, labels = traffic(3_000, days=1)
    rows.loc[:9, "amount"] = np.nan
    customers = [f"c{number % 300}" if number % 2 else "guest" for number in range(3_000)]
    LedgerWriter(store, validated).predict(rows, times, outcomes=labels, customer=customers)

    by_amount = ask(store, by="amount")
    by_customer = {line["segment"]: line["events"] for line in ask(store, by="customer")}

    limit = float(by_amount[0]["segment"].removeprefix("below "))
    assert by_amount[0]["events"] == (rows.amount < limit).sum()
    assert [by_amount[-1]["segment"], by_amount[-1]["events"]] == ["(missing)", 10]
    assert [len(by_customer), by_customer["guest"], by_customer["(other)"]] == [101, 1_500, 510]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"by": "colour"}, "neither a feature nor a context field"),
        ({"every": "0"}, "--every takes"),
        ({"every": "1s"}, "the limit is 100,000"),
        ({"model": "other"}, "no such model"),
    ],
)
def test_a_bad_question_names_its_cause(store, validated, question, message):
    rows, times, _, _ = traffic(100, days=3)
    LedgerWriter(store, validated).predict(rows, times)

    with pytest.raises(SkewlightError, match=message):
        ask(store, **question)


def test_three_classes_are_measured_and_estimated(store, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(12_000, 3)) * 1.5, columns=list("abc"))
    chances = models.three_way(rows.to_numpy() * 0.8)
    labels = (chances.cumsum(axis=1) < random.random((len(rows), 1))).sum(axis=1)
    bundle = skewlight.register(
        "tests.quality.payments:three_way",
        rows[:1_000],
        tmp_path / "bundle",
        validation=rows.assign(label=labels)[1_000:6_000],
    )
    times = START + np.arange(6_000.0)
    LedgerWriter(store, bundle).predict(rows[6_000:], times, outcomes=labels[6_000:])
    served = payments.three_way(rows[6_000:])
    expected = {
        "f1": metrics.f1_score(labels[6_000:], served.argmax(axis=1), average="macro"),
        "recall:2": metrics.recall_score(labels[6_000:] == 2, served.argmax(axis=1) == 2),
        "auc": metrics.roc_auc_score(labels[6_000:], served, multi_class="ovr"),
        "accuracy": np.mean(labels[6_000:] == served.argmax(axis=1)),
        "log_loss": metrics.log_loss(labels[6_000:], served),
    }

    for basis, tolerance in (("labels", 0.001), ("estimate", 0.04)):
        lines = read_quality(store, Question(basis=basis))
        figures = {line["metric"]: line["value"] for line in lines if line["metric"] in expected}
        assert figures == pytest.approx(expected, abs=tolerance)


def test_a_regression_is_measured_and_estimated(store, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": random.uniform(1, 5, 9_000), "b": random.uniform(1, 5, 9_000)})
    # The model errs more where a is large, and the live rows have a large a.
    rows.loc[6_000:, "a"] = random.uniform(3.5, 5, 3_000)
    labels = (rows.a * rows.b + random.normal(0.2 * rows.a, rows.a)).to_numpy()
    bundle = skewlight.register(
        "tests.quality.payments:area",
        rows[:1_000],
        tmp_path / "bundle",
        validation=rows.assign(label=labels)[1_000:6_000],
    )
    times = START + np.arange(3_000.0)
    LedgerWriter(store, bundle).predict(rows[6_000:], times, outcomes=labels[6_000:])
    errors = payments.area(rows[6_000:]) - labels[6_000:]
    expected = {"mae": np.abs(errors).mean(), "rmse": np.hypot(errors.mean(), errors.std())}

    for basis, tolerance in (("labels", 1e-9), ("estimate", 0.06)):
        lines = {line["metric"]: line for line in read_quality(store, Question(basis=basis))}
        assert {name: lines[name]["value"] for name in expected} == pytest.approx(
            expected, rel=tolerance
        )
        assert lines["bias"]["low"] < errors.mean() < lines["bias"]["high"]
    assert lines["mae"]["validation"] < 0.8 * expected["mae"]


@pytest.mark.parametrize("is_validated", [True, False])
def test_labels_correct_the_estimate_of_a_regression(store, tmp_path, is_validated):
    random = np.random.default_rng(1)
    rows = pd.DataFrame(random.uniform(100, 500, (9_000, 2)), columns=["a", "b"])
    errors = random.normal(0, 3_000, 9_000)
    errors[3_000:] = 3 * errors[3_000:] + 5_000
    labels = payments.area(rows) - errors
    validation = rows.assign(label=labels)[1_000:3_000] if is_validated else None
    bundle = skewlight.register(
        "tests.quality.payments:area", rows[:1_000], tmp_path / "bundle", validation=validation
    )
    times = START + np.arange(6_000) * DAY / 3_000
    writer = LedgerWriter(store, bundle).predict(rows[3_000:], times)
    numbers = np.array(
        [int(line["id"]) for line in request_labels(store, 300, until=times[3_000], seed=0)]
    )

    # First a sample of the first day corrects that day. Then all its labels correct the next day.
    for sent, day, basis in ((numbers, 0, "mixed"), (np.arange(3_000), 1, "estimate")):
        writer.label(sent, labels[3_000:][sent])
        question = Question(since=START + day * DAY, until=START + (day + 1) * DAY)
        lines = {line["metric"]: line for line in read_quality(store, question)}
        assert lines["mae"]["basis"] == basis
        assert lines["mae"]["value"] == pytest.approx(np.abs(errors[3_000:]).mean(), rel=0.15)
        assert lines["bias"]["value"] == pytest.approx(5_000, abs=1_200)


def test_a_server_that_gives_only_classes_gets_the_metrics_of_decisions(store, validated):
    rows, times, scores, labels = traffic(5_000, days=1)
    decisions = (scores >= payments.THRESHOLD).astype(int)
    LedgerWriter(store, validated).predict(rows, times, scores * np.nan, decisions, labels)

    for basis, tolerance in (("labels", 1e-9), ("estimate", 0.04)):
        lines = {line["metric"]: line for line in read_quality(store, Question(basis=basis))}
        assert set(lines) == {"precision", "recall", "f1", "accuracy"}
        assert lines["f1"]["value"] == pytest.approx(truth(scores, labels)["f1"], abs=tolerance)
