"""Decay alerts, from a real ledger of payments whose true outcomes are known."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics

import skewlight
from harness.ledger_rows import LedgerWriter
from harness.pipeline import pipeline
from harness.web import serving
from skewlight.alerts import records
from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.monitors.decay.cusum import Cusums
from skewlight.monitors.findings import Finding, Policy, Rank
from skewlight.schema.times import format_time, parse_time
from skewlight.service.decay_role import quality_role
from skewlight.store import catalog
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from tests.quality import payments
from tests.quality.payments import DAY, outcomes, traffic
from tests.support import models

SWAP = {"north": "south", "south": "north"}


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    return payments.register(tmp_path_factory.mktemp("decay") / "one", segment=["channel"])


@pytest.fixture(scope="module")
def unvalidated(tmp_path_factory):
    return payments.register(tmp_path_factory.mktemp("decay") / "two", validation=None, version="2")


@pytest.fixture
def store(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/decay.db")) as opened:
        yield opened


def judge(database, **policy):
    quality_role(database, Catalog(database, []), Policy(**policy)).finish()
    return list(records.read_alerts(database))


def brief(alerts):
    return [(alert["kind"], alert["severity"], alert["state"]) for alert in alerts]


def shuffled(labels, rows):
    """The labels, of which these rows' no longer have to do with their predictions."""
    labels = labels.copy()
    labels[rows] = np.random.default_rng(0).permutation(labels[rows])
    return labels


def start_row(alert, times):
    return np.searchsorted(times, parse_time(alert["since"]))


def test_repeated_looks_at_harmless_swings_raise_nothing():
    random = np.random.default_rng(0)
    weights = np.full(200, 15.0)
    tests = Cusums.start(len(weights))
    swings = np.linspace(0, 0.5, len(weights))
    for block in range(2_000):
        values = random.normal(0, np.sqrt(1 / weights + swings**2))
        if block < 16:
            tests.learn(values, weights)
        else:
            tests.look(values, weights, 0.6, block)
        assert not tests.is_alarmed.any()


def test_a_steady_stream_and_one_storm_raise_nothing(store, validated):
    rows, times, scores, labels = traffic(30_000, 30)
    labels[20_000:20_400] = 1
    LedgerWriter(store, validated).predict(rows, times, scores, outcomes=labels)
    assert judge(store) == []


def test_a_fall_in_the_middle_is_found_dated_and_resolved(database, validated):
    rows, times, scores, labels = traffic(16_000, 16)
    labels = shuffled(labels, slice(5_100, 9_000))
    LedgerWriter(database, validated).predict(rows, times, scores, outcomes=labels)
    (alert,) = judge(database)
    assert (alert["cause"], *brief([alert])[0]) == ("decay", "decay", "page", "resolved")
    assert 5_100 < alert["events_seen"] <= 6_500
    assert abs(start_row(alert, times) - 5_100) < 100
    assert times[9_000] < parse_time(alert["resolved"]) < times[13_000]
    reported = slice(start_row(alert, times), alert["events_seen"])
    auc = metrics.roc_auc_score(labels[reported], scores[reported])
    assert alert["details"]["metrics"]["auc"]["value"] == pytest.approx(auc, abs=0.002)
    assert judge(database) == [alert]


def test_the_alerts_do_not_depend_on_how_the_rows_arrive(store, tmp_path, validated):
    rows, times, scores, labels = traffic(7_000, 7)
    labels = shuffled(labels, slice(3_000, None))
    LedgerWriter(store, validated).predict(rows, times, scores, outcomes=labels)
    with closing(Database(f"sqlite:///{tmp_path}/live.db")) as live:
        writer = LedgerWriter(live, validated)
        for part in np.array_split(np.arange(len(rows)), 6):
            writer.predict(rows.iloc[part], times[part], scores[part], outcomes=labels[part])
            alerts = judge(live)
    keys = ("summary", "since", "events_seen", "state")
    (expected,) = judge(store)
    assert [[alert[key] for key in keys] for alert in alerts] == [[expected[key] for key in keys]]
    assert alerts[0]["details"]["examples"] == expected["details"]["examples"] != []


def test_the_segment_that_carries_the_loss_is_named(store, validated):
    rows, times, scores, labels = traffic(12_000, 12)
    channels = np.random.default_rng(0).choice(["app", "web", "till"], len(rows))
    labels = shuffled(labels, np.flatnonzero(channels == "app")[1_500:])
    LedgerWriter(store, validated).predict(rows, times, scores, outcomes=labels, channel=channels)
    (alert,) = judge(store)
    assert alert["severity"] == "page"
    assert "Where channel is app" in alert["summary"]
    assert set(channels[list(map(int, alert["details"]["examples"]))]) == {"app"}


def test_doubled_outcomes_page_without_validation_rows(store, unvalidated):
    rows, times, scores, labels = traffic(9_000, 9)
    labels[6_000:] = outcomes(rows[6_000:], 3, shift=1.1)
    assert 1.7 < labels[6_000:].mean() / labels[:6_000].mean() < 2.1
    LedgerWriter(store, unvalidated).predict(rows, times, scores, outcomes=labels)
    (alert,) = judge(store)
    assert brief([alert]) == [("decay", "page", "open")]
    assert "was expected" in alert["summary"]


def test_a_swap_shows_its_outcomes_start_and_examples(store, validated):
    rows, times, _, labels = traffic(9_000, 9)
    rows.loc[4_100:, "shop"] = rows["shop"][4_100:].replace(SWAP)
    LedgerWriter(store, validated).predict(rows, times, outcomes=labels)
    (alert,) = judge(store)
    assert (alert["kind"], alert["feature"], alert["severity"]) == ("meaning", "shop", "page")
    assert abs(start_row(alert, times) - 4_100) < 250
    reported = slice(start_row(alert, times), alert["events_seen"])
    rates = rows[reported].assign(label=labels[reported]).groupby("shop")["label"].mean()
    shown = {one["group"]: one["actual"] for one in alert["details"]["outcomes"]["groups"]}
    assert shown == pytest.approx({repr(shop): rate for shop, rate in rates.items()})
    examples = list(map(int, alert["details"]["examples"]))
    assert set(rows["shop"][examples]) <= set(SWAP)
    assert min(examples) >= reported.start
    with serving(store) as web:
        page = web.get("/alerts/1").text
    assert f"{rates['north']:.1%}".replace(".0%", "%") in page
    assert all(f"/decisions?q={example}" in page for example in examples)


def test_immature_labels_and_the_default_label(store, validated):
    rows, times, scores, labels = traffic(12_000, 12)
    writer = LedgerWriter(store, validated).predict(rows, times, scores)
    reported = np.flatnonzero(labels[:8_000])
    writer.label(reported, labels[reported], times[reported] + 3.5 * DAY)
    assert judge(store) == []
    assert judge(store, maturity=4 * DAY, default_label="0") == []
    # With too short a maturity, the reports that have yet to come look like an end of all fraud.
    assert brief(judge(store, maturity=1, default_label="0")) == [("decay", "page", "open")]


@pytest.mark.parametrize("is_decayed", [False, True])
def test_labels_for_approved_rows_only(store, validated, is_decayed):
    rows, times, scores, labels = traffic(24_000, 24)
    approved = np.flatnonzero(scores < payments.THRESHOLD)
    labels = shuffled(labels, approved[len(approved) // 3 :]) if is_decayed else labels
    writer = LedgerWriter(store, validated).predict(rows, times, scores)
    writer.label(approved, labels[approved], times[approved] + 60)
    pages = [alert for alert in judge(store) if alert["severity"] == "page"]
    assert ["have a label" in page["summary"] for page in pages] == [True] * is_decayed


def test_labels_that_come_for_passed_rows_are_judged(store, validated):
    rows, times, scores, labels = traffic(8_000, 8)
    labels = shuffled(labels, slice(2_000, 5_000))
    writer = LedgerWriter(store, validated).predict(rows, times, scores)
    writer.label(np.arange(6_000, 8_000), labels[6_000:])
    assert judge(store) == []
    writer.label(np.arange(6_000), labels[:6_000])
    assert [alert["severity"] for alert in judge(store)] == ["page"]


def test_harder_traffic_pages_as_an_estimate(store, validated):
    rows = models.payments(40_000, 2)
    is_hard = np.abs(special.logit(models.payment_risk(rows)) + 1.5) < 0.5
    rows = rows[is_hard | (rows.index < 3_000)][:9_000]
    times = payments.START + 60.0 * np.arange(len(rows))
    LedgerWriter(store, validated).predict(rows, times)
    (alert,) = judge(store)
    assert (alert["severity"], alert["details"]["basis"]) == ("page", "estimate")
    auc = metrics.roc_auc_score(outcomes(rows, 2)[3_000:], models.payment_risk(rows)[3_000:])
    assert alert["details"]["metrics"]["auc"]["value"] == pytest.approx(auc, abs=0.04)


def test_the_harm_of_a_break_does_not_page_again(store, validated):
    rows, times, scores, labels = traffic(6_000, 6)
    writer = LedgerWriter(store, validated)
    writer.predict(rows, times, scores, outcomes=shuffled(labels, slice(3_000, None)))
    finding = Finding("skew", "page", Rank.CAUSE, "Broken.", since=format_time(times[3_000]))
    alert = TrackedAlert(finding, "page", 0, 3_100, float(times[3_100]), 0)
    with store.write() as transaction:
        records.save(transaction, writer.model_id, alert)
    _, decay = judge(store)
    assert (decay["cause"], decay["severity"], decay["details"]["break"]) == ("decay", "notice", 1)

    # The fall goes on long after the break has been mended.
    alert.resolve(float(times[-1]))
    with store.write() as transaction:
        records.save(transaction, writer.model_id, alert)
    writer.predict(rows, times + 6 * DAY, scores, outcomes=shuffled(labels, slice(None)))
    assert brief(judge(store)[1:]) == [("decay", "page", "open")]


def test_a_retired_version_pages_until_its_successor_is_judged(store, validated, unvalidated):
    rows, times, scores, labels = traffic(7_000, 7)
    old = LedgerWriter(store, validated).predict(rows, times, scores)
    new = LedgerWriter(store, unvalidated, "shadow", "n").predict(rows, times + 7 * DAY, scores)
    with store.write() as transaction:
        catalog.set_stage(transaction, "payments", "2", "live")
    old.label(np.arange(7_000), shuffled(labels, slice(3_000, None)))
    (alert,) = judge(store)
    assert brief([alert]) == [("decay", "page", "open")]
    assert "version 2, which is live" in alert["summary"]
    new.label(np.arange(7_000), labels)
    judge(store)
    assert brief(judge(store)) == [("decay", "page", "resolved")]


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_other_tasks(store, tmp_path, task):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(9_000, 3)), columns=["a", "b", "c"])
    if task == "regression":
        model = "tests.quality.payments:area"
        labels = payments.area(rows).ravel() + random.normal(size=len(rows))
    else:
        model = "tests.quality.payments:three_way"
        labels = (payments.three_way(rows).cumsum(axis=1) < random.random((len(rows), 1))).sum(1)
    bundle = skewlight.register(model, rows[:500], tmp_path / "bundle", task=task)
    times = payments.START + 60.0 * np.arange(len(rows))
    labels = shuffled(labels, slice(6_000, None))
    LedgerWriter(store, bundle).predict(rows, times, outcomes=labels)
    (page,) = [alert for alert in judge(store) if alert["severity"] == "page"]
    assert 6_000 < page["events_seen"] < 8_000


def test_a_shift_says_what_it_does_to_quality(validated):
    rows = models.payments(8_000, 2)
    # Little by little, the payments with a low value of a feature that the model ignores go away.
    is_gone = np.random.default_rng(0).random(len(rows)) < np.linspace(-0.3, 0.7, len(rows))
    rows = rows[~(is_gone & (rows["noise"] < 0))]
    with pipeline(validated) as run:
        run.feed(rows).quality.finish()
        (alert,) = run.alerts()
    assert alert["cause"] == "shift"
    assert "Since the shift, the AUC is estimated at 0.7" in alert["summary"]
