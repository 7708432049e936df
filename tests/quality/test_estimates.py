"""Estimates before the labels, and with a few that were requested."""

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.ledger_rows import LedgerWriter
from skewlight.quality.label_choice import draw_systematically, rate_for
from skewlight.quality.label_requests import request_labels
from skewlight.schema.errors import SkewlightError
from tests.quality import payments
from tests.quality.payments import ask, refresh, traffic, truth
from tests.support import models


def is_covered(line, value):
    return line["low"] <= value <= line["high"]


def test_intervals_cover_on_a_steady_stream(store, validated):
    rows, times, scores, labels = traffic(60_000, days=10)
    LedgerWriter(store, validated).predict(rows, times)

    lines = ask(store, every=1_000)

    periods = zip(np.split(scores, 60), np.split(labels, 60), strict=True)
    truths = [truth(*period)["f1"] for period in periods]
    assert {line["basis"] for line in lines} == {"estimate"}
    assert np.mean(list(map(is_covered, lines, truths))) >= 0.85
    assert np.mean([line["high"] - line["low"] for line in lines]) < 5 * np.std(truths)


def test_the_estimate_follows_a_shift_that_the_score_does_not_show(store, validated):
    rows = models.payments(20_000, 3).assign(shop="west")
    LedgerWriter(store, validated).predict(rows, payments.START + np.arange(20_000.0))

    [line] = ask(store, "precision")

    precision = truth(models.payment_risk(rows), payments.outcomes(rows, 3))["precision"]
    assert precision - line["validation"] > 0.2
    assert line["value"] == pytest.approx(precision, abs=0.06)


def test_without_validation_the_first_live_labels_calibrate(store, tmp_path):
    bundle = payments.register(tmp_path / "bundle", validation=None)
    rows, times, scores, labels = traffic(8_000, days=8)
    writer = LedgerWriter(store, bundle).predict(rows, times)
    refresh(store)
    [line] = ask(store)
    assert line["value"] is None
    assert "training rows flatter the model" in line["note"]

    writer.label(np.arange(4_000), labels[:4_000])
    before_refresh = ask(store)
    refresh(store)

    measured, estimated = ask(store)
    assert [measured, estimated] == before_refresh
    assert [measured["basis"], estimated["basis"]] == ["labels", "estimate"]
    assert "first live labels" in estimated["note"]
    assert is_covered(estimated, truth(scores[4_000:], labels[4_000:])["f1"])


@pytest.mark.parametrize("has_scores", [True, False])
def test_the_estimate_carries_on_from_the_latest_mature_labels(store, validated, has_scores):
    rows, times, scores, labels = traffic(12_000, days=12, shift=1.5)
    served = scores if has_scores else scores * np.nan
    writer = LedgerWriter(store, validated)
    writer.predict(rows, times, served, (scores >= payments.THRESHOLD).astype(int))
    writer.label(np.arange(8_000), labels[:8_000])

    measured, estimated = ask(store, "precision")

    precision = truth(scores[8_000:], labels[8_000:])["precision"]
    assert measured["value"] - measured["validation"] > 0.2
    assert estimated["basis"] == "estimate"
    assert estimated["value"] == pytest.approx(precision, abs=0.05)
    assert not is_covered(ask(store, "precision", basis="estimate")[-1], precision)


def test_the_estimate_is_withheld_under_a_break(validated):
    from harness.pipeline import pipeline

    rows = models.payments(6_000, 4)
    rows.loc[3_000:, "amount"] *= 100
    with pipeline(validated) as run:
        run.feed(rows)
        [page] = run.pages()
        lines = ask(run.database, every=1_000)

    assert [line["value"] is None for line in lines] == [False] * 3 + [True] * 3
    assert f"under a break (alert {page['id']})" in lines[-1]["note"]


def test_the_estimate_returns_with_the_first_sound_rows_after_a_break(validated):
    from harness.pipeline import pipeline

    rows = models.payments(9_000, 4)
    rows.loc[2_000:2_999, "amount"] *= 100
    with pipeline(validated) as run:
        run.feed(rows)
        run.rescore()
        [page] = run.pages()
        lines = ask(run.database, every=1_000)

    assert page["state"] == "resolved"
    assert [line["value"] is None for line in lines] == [False] * 2 + [True] + [False] * 6


@pytest.mark.parametrize("shift", [0, 2], ids=["steady", "the outcome has changed"])
def test_a_hundred_requested_labels_beat_as_many_random_ones(store, validated, shift):
    rows, times, scores, labels = traffic(40_000, days=20, shift=shift)
    writer = LedgerWriter(store, validated).predict(rows, times)
    refresh(store)
    numbers = []
    for day in range(20):
        period = {"since": times[2_000 * day], "until": times[2_000 * day] + payments.DAY}
        numbers += [int(line["id"]) for line in request_labels(store, 100, seed=day, **period)]
    assert len(set(numbers)) == 2_000
    writer.label(np.array(numbers), labels[numbers])

    lines = ask(store, every="1d")

    days = np.arange(40_000).reshape(20, -1)
    truths = np.array([truth(scores[day], labels[day])["f1"] for day in days])
    samples = np.random.default_rng(0).permuted(days, axis=1)[:, :100]
    random_error = np.abs(
        [truth(scores[one], labels[one])["f1"] for one in samples] - truths
    ).mean()
    assert {line["basis"] for line in lines} == {"mixed"}
    assert np.abs([line["value"] for line in lines] - truths).mean() < random_error
    assert np.mean(list(map(is_covered, lines, truths))) >= 0.8


def test_answers_that_were_picked_from_the_queue_do_not_count(database, validated):
    rows, times, _, labels = traffic(3_000, days=2)
    writer = LedgerWriter(database, validated).predict(rows, times)
    numbers = np.array([int(line["id"]) for line in request_labels(database, 100, seed=0)])
    positives = numbers[labels[numbers] == 1]

    writer.label(positives, labels[positives])
    assert [line["basis"] for line in ask(database)] == ["estimate"]

    writer.label(numbers[:50], labels[numbers[:50]])
    assert [line["basis"] for line in ask(database)] == ["mixed"]


def test_a_request_stands_for_all_rows_though_some_have_labels_already(store, tmp_path):
    bundle = payments.register(tmp_path / "bundle", validation=None)
    rows, times, scores, labels = traffic(20_000, days=2)
    early = np.flatnonzero((labels == 1) & (np.arange(20_000) % 4 > 0))
    writer = LedgerWriter(store, bundle).predict(rows, times).label(early, labels[early])

    numbers = np.array([int(line["id"]) for line in request_labels(store, 400, seed=0)])
    writer.label(numbers, labels[numbers])

    assert len(np.setdiff1d(numbers, early)) == 400
    [line] = ask(store, "precision")
    assert line["basis"] == "mixed"
    assert line["value"] == pytest.approx(truth(scores, labels)["precision"], abs=0.08)


def test_a_model_of_texts_is_estimated_from_its_scores(store, tmp_path):
    random = np.random.default_rng(0)
    words = ["good", "bad", "the", "film", "was", "so"]
    rows = pd.DataFrame({"note": [" ".join(random.choice(words, 6)) for _ in range(3_100)]})
    scores = payments.tone(rows)
    labels = (random.random(len(rows)) < scores**2).astype(int)
    bundle = skewlight.register(
        "tests.quality.payments:tone",
        rows[:100],
        tmp_path / "bundle",
        text=["note"],
        validation=rows.assign(label=labels)[100:1_100],
    )
    times = np.full(2_000, float(payments.START))
    LedgerWriter(store, bundle).predict(rows[1_100:], times, scores[1_100:])

    [line] = ask(store)

    assert line["basis"] == "estimate"
    assert line["value"] == pytest.approx(truth(scores, labels, 0.5)["f1"], abs=0.05)


def test_each_row_is_drawn_with_its_stated_probability():
    worths = np.array([30, 1, 2, 3, 4, 5, 1, 2.0])
    probabilities = np.minimum(worths * rate_for(3, worths.sum(), np.sort(worths)[-3:]), 1)
    counts = np.zeros(len(worths))
    for position in (np.arange(1_000) + 0.5) / 1_000:
        first, position = draw_systematically(probabilities[:3], position)
        second, _ = draw_systematically(probabilities[3:], position)
        counts[[*first, *(second + 3)]] += 1
        assert len(first) + len(second) == 3

    assert counts / 1_000 == pytest.approx(probabilities, abs=0.002)


def test_a_request_for_more_than_there_are_gives_all(store, validated):
    rows, times, _, labels = traffic(30, days=1)
    writer = LedgerWriter(store, validated).predict(rows, times)

    assert [line["probability"] for line in request_labels(store, 100)] == [1] * 30

    writer.label(np.arange(30), labels)
    with pytest.raises(SkewlightError, match="has a label already"):
        request_labels(store, 100)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (lambda: models.payments(500, 1), "label"),
        (lambda: models.payments(20, 1).assign(label=[0, 1] * 10), "needs 50 or more"),
        (lambda: models.payments(500, 1).assign(label=1), "of one class"),
        (lambda: models.payments(2_000, 0).assign(label=[0, 1] * 1_000), "flatter the model"),
    ],
)
def test_unfit_validation_rows_are_refused(tmp_path, table, message):
    with pytest.raises(SkewlightError, match=f"--validation: .*{message}"):
        payments.register(tmp_path / "bundle", validation=table())
