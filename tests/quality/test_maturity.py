"""A period whose labels are still coming must never look like a fall."""

import numpy as np
import pytest

from harness.ledger_rows import LedgerWriter
from skewlight.quality.label_policy import LabelPolicy
from tests.quality import payments
from tests.quality.payments import DAY, ask, refresh, traffic, truth

#: The days that a negative and a positive label take.
DELAYS = {"positives first": (20, 1), "negatives first": (0.5, 20)}


@pytest.mark.parametrize("coverage", [1, 0.5])
@pytest.mark.parametrize("are_timed", [True, False], ids=["timed", "in one table"])
@pytest.mark.parametrize("order", DELAYS)
def test_labels_that_come_early_are_not_taken_for_all(store, validated, order, are_timed, coverage):
    rows, times, _, labels = traffic(21_000, days=70)
    random = np.random.default_rng(0)
    label_times = times + np.take(DELAYS[order], labels) * DAY * random.uniform(0.8, 1, len(times))
    sent = np.flatnonzero((label_times <= times[-1]) & (random.random(len(times)) < coverage))
    writer = LedgerWriter(store, validated).predict(rows, times)
    writer.label(sent, labels[sent], label_times[sent] if are_timed else None)

    weeks = ask(store, "precision", every="1w")

    assert [week["basis"] for week in weeks[:6]] == ["labels"] * 6
    assert [week["basis"] for week in weeks[-2:]] == ["estimate"] * 2
    assert all(abs(week["value"] - week["validation"]) < 0.1 for week in weeks)
    assert [line["basis"] for line in ask(store)] == ["labels", "estimate"]


def test_a_random_share_of_labels_in_one_table_is_measured_to_the_end(store, validated):
    rows, times, scores, labels = traffic(10_000, days=20)
    sent = np.flatnonzero(np.random.default_rng(0).random(10_000) < 0.3)
    LedgerWriter(store, validated).predict(rows, times).label(sent, labels[sent])

    [line] = ask(store)

    assert line["value"] == pytest.approx(truth(scores[sent], labels[sent])["f1"])
    assert line["covers"].startswith(f"the {len(sent):,} labelled predictions")
    assert "may differ" in line["note"]


def test_a_share_of_labels_that_comes_on_the_same_day_is_measured(store, validated):
    rows, _, _, labels = traffic(2_000, days=1)
    times = store.clock.now() - np.linspace(20, 10, 2_000)
    sent = np.arange(0, 2_000, 2)
    LedgerWriter(store, validated).predict(rows, times).label(sent, labels[sent])

    assert [(line["basis"], line["labelled"]) for line in ask(store)] == [("labels", 1_000)]


def test_rows_after_the_last_label_are_estimated_though_labels_come_at_once(store, validated):
    rows, times, _, labels = traffic(5_000, days=2)
    writer = LedgerWriter(store, validated)
    writer.predict(rows[:3_210], times[:3_210], outcomes=labels[:3_210])
    writer.predict(rows[3_210:], times[3_210:])

    lines = ask(store)

    assert [(line["basis"], line["events"]) for line in lines] == [
        ("labels", 3_210),
        ("estimate", 1_790),
    ]


def test_only_positives_need_a_default_label(store, validated):
    rows, times, scores, labels = traffic(12_000, days=40)
    sent = np.flatnonzero((labels == 1) & (times + 5 * DAY < times[-1]))
    writer = LedgerWriter(store, validated).predict(rows, times)
    writer.label(sent, labels[sent], times[sent] + 5 * DAY)
    assert {line["basis"] for line in ask(store, every="1w")} == {"estimate"}
    assert "--default-label" in ask(store, basis="labels")[0]["note"]

    refresh(store, LabelPolicy(7.3 * DAY, "0"))
    mature, recent = ask(store)

    is_old = times <= times[-1] - 7.3 * DAY
    assert mature["events"] == is_old.sum()
    assert mature["value"] == pytest.approx(truth(scores[is_old], labels[is_old])["f1"])
    assert "default label" in mature["covers"]
    assert [recent["basis"], recent["mature"]] == ["estimate", False]


def test_a_new_version_knows_how_long_its_models_labels_take(store, validated, tmp_path):
    rows, times, _, labels = traffic(12_000, days=60)
    label_times = times + np.where(labels, 0.1, 15) * DAY
    has_come = label_times <= times[-1]
    newer = payments.register(tmp_path / "newer", version="2")
    for bundle, span in ((validated, slice(0, 10_000)), (newer, slice(10_000, None))):
        writer = LedgerWriter(store, bundle, prefix=f"{bundle.version}-")
        writer.predict(rows[span], times[span])
        # A few negatives come early too, so the new version's labels are of both classes.
        sent = np.flatnonzero(has_come[span] | (np.arange(writer.events) == 5))
        arrivals = np.where(has_come[span], label_times[span], times[span])
        writer.label(sent, labels[span][sent], arrivals[sent])
    refresh(store)

    assert {line["basis"] for line in ask(store, version="2", every="1d")} == {"estimate"}
