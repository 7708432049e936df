"""What pages and what does not, through the real path."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from scipy.special import logit
from scipy.stats import wasserstein_distance
from sklearn import metrics

import skewlight
from harness.pipeline import START, Pipeline, pipeline
from harness.running import audit_log, event_lines
from skewlight.alerts.records import act
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources.http import PostSource
from skewlight.monitors.findings import Policy, parse_overrides
from skewlight.service.monitor import Monitor
from skewlight.store import tables
from skewlight.store.catalog import Catalog, set_stage
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.support import models
from tests.support.clock import ShiftedClock
from tests.support.models import payments


def broken(count, seed, **changes):
    return payments(count, seed).assign(**changes)


def brief(run):
    return [
        (alert["kind"], alert["feature"], alert["severity"], alert["state"])
        for alert in run.alerts()
    ]


def test_heavy_oversampling_of_the_rare_class_is_no_skew(bundle):
    with pipeline(bundle, rate=0.002) as run:
        run.feed(payments(40_000, 1))
        log = audit_log(run.database).values()
        status = read_status(run.database)[0]
        assert run.alerts() == []
    assert np.mean([record["reason"] == "rare" for record in log]) > 0.9
    unweighted = (
        np.mean([record["attributions"]["amount"] for record in log])
        / bundle.reference.distributions.output_spread[0]
    )
    assert unweighted > 1, "without weights, this sample would look wildly skewed"
    assert (status["health"], max(status["window"]["skew"].values()) < 0.04) == ("healthy", True)


def test_too_little_data_is_not_healthy(run):
    assert read_status(run.feed(payments(300, 1)).database)[0]["health"] == "too-little-data"


def test_a_fault_pages_once_says_why_and_resolves(database, bundle):
    run = Pipeline(database, bundle)
    faulty = broken(4_000, 2, amount=lambda rows: rows.amount / 100)
    run.feed(payments(3_000, 1)).feed(faulty, prefix="bad")
    (alert,) = run.alerts()
    assert (alert["feature"], alert["severity"], alert["events_seen"]) == ("amount", "page", 3_020)
    assert alert["since"] == "2026-01-01T08:20:00Z"
    assert "amount arrives about 100 times too small" in alert["summary"]
    assert "from class 1 to class 0" in alert["summary"]
    assert alert["details"]["rare_lost"] > 0.02
    assert {id[:3] for id in alert["details"]["examples"]} == {"bad"}
    assert "output" in [related["kind"] for related in alert["related"]]
    trained = payments(20_000, 0)
    assert alert["skew"] == pytest.approx(
        wasserstein_distance(faulty.amount / 25, trained.amount / 25)
        / logit(models.payment_risk(trained)).std(),
        rel=0.08,
    )
    run.feed(payments(40_000, 3))
    assert brief(run) == [("skew", "amount", "page", "resolved")]


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        (
            {"noise": lambda rows: rows.noise + 50},
            ("noise", "notice"),
            "noise arrives about 50 too high",
        ),
        ({"speed": np.nan}, ("speed", "page"), "missing in every event"),
        ({"shop": "South"}, ("shop", "page"), "stuck at 'South'"),
        ({"shop": "east"}, ("shop", "page"), "stuck at 'east' in every event"),
        (
            {"age": lambda rows: rows.speed, "speed": lambda rows: rows.age * 0 + 45},
            ("speed", "page"),
            "speed and age arrive in each other's place",
        ),
    ],
)
def test_kinds_of_change(run, change, expected, words):
    (alert,) = run.feed(payments(3_000, 1)).feed(broken(3_000, 2, **change)).alerts()
    assert (alert["feature"], alert["severity"]) == expected
    assert words in alert["summary"]


def test_a_fault_that_comes_and_goes_does_not_flap(run):
    for seed in range(6):
        run.feed(payments(1_000, seed)).feed(broken(750, seed + 10, speed=np.nan))
    assert brief(run) == [("skew", "speed", "page", "open")]


def test_a_long_fault_keeps_its_beginning(run):
    (alert,) = run.feed(payments(3_000, 1)).feed(broken(60_000, 2, speed=np.nan)).alerts()
    assert alert["since"] == "2026-01-01T08:20:00Z"
    assert alert["summary"].startswith("Since 2026-01-01 08:20 UTC")


def test_a_second_cause_is_a_second_alert(run):
    run.feed(broken(5_000, 1, speed=np.nan)).feed(broken(2_000, 2, speed=np.nan, age=80.0))
    assert [page["feature"] for page in run.pages()] == ["speed", "age"]


def test_a_fault_inside_a_slice(run):
    faulty = payments(12_000, 2)
    faulty.loc[faulty.shop == "west", "speed"] += 0.35
    (page,) = run.feed(payments(3_000, 1)).feed(faulty).pages()
    assert (page["feature"], page["scope"]) == ("speed", "shop=west")


def test_a_wrong_model_is_live(run):
    rows = payments(3_000, 2)
    run.feed(payments(3_000, 1), served=run.bundle.predict(payments(3_000, 1)).round(2))
    assert run.alerts() == []
    run.feed(rows, served=run.bundle.predict(rows.assign(speed=-rows.speed)))
    assert brief(run) == [("mismatch", None, "page", "open")]


def test_a_downsampled_table_is_noticed(tmp_path):
    table = payments(30_000, 0)
    flagged = models.payment_risk(table) >= 0.7
    bundle = skewlight.register(
        models.PAYMENTS,
        table[flagged | (np.arange(30_000) % 3 == 0)],
        tmp_path / "b",
        threshold=0.7,
        rare=[1],
    )
    with pipeline(bundle) as run:
        assert "--weight" in json.dumps(run.feed(payments(10_000, 1)).alerts())


def test_features_that_come_apart_are_seen_by_the_sample(tmp_path):
    def table(count, seed, sign):
        one, other = np.random.default_rng(seed).normal(size=(2, count))
        return pd.DataFrame({"one": one, "other": sign * 0.9 * one + 0.436 * other})

    with pipeline(
        skewlight.register("tests.support.models:product", table(10_000, 0, 1), tmp_path / "b"),
        rate=0.05,
    ) as run:
        assert run.feed(table(8_000, 1, 1)).alerts() == []
        (page,) = run.feed(table(12_000, 2, -1)).pages()
    assert "interaction" in [finding["kind"] for finding in (page, *page["related"])]


def test_multi_class(tmp_path):
    def table(count, seed):
        return pd.DataFrame(
            np.random.default_rng(seed).normal(size=(count, 4)), columns=list("abcd")
        )

    with pipeline(
        skewlight.register("tests.support.models:three_way", table(8_000, 0), tmp_path / "b")
    ) as run:
        run.feed(table(4_000, 1)).feed(table(2_000, 2).assign(c=3.0))
        assert [page["feature"] for page in run.pages()] == ["c"]
        assert {
            record["class"]
            for record in audit_log(run.database).values()
            if record["reason"] == "rare"
        } == {2}


def test_restarts_and_rival_monitors_change_nothing(database, bundle, run):
    rival = Pipeline(database, bundle)
    monitors = [rival.monitor, Monitor(database, rival.catalog, Policy(silent_after=0))]
    for seed in range(14):
        rows = broken(900, seed, speed=np.nan) if 4 <= seed < 8 else payments(900, seed)
        rival.monitor = monitors[seed % 2]
        run.feed(rows), rival.feed(rows)
    assert rival.alerts() == run.alerts()
    assert brief(run) == [("skew", "speed", "page", "resolved")]


def test_stray_times_neither_stall_nor_wipe_a_window(run):
    times = START + np.random.default_rng(0).permutation(4_000) * np.timedelta64(1, "s")
    times[100] = np.datetime64("2999-01-01")
    times[200] = np.datetime64("1970-01-01")
    run.feed(pd.concat([payments(3_000, 1), broken(1_000, 2, speed=np.nan)]), times)
    assert [(page["events_seen"], page["since"][:10]) for page in run.pages()] == [
        (3_020, "2026-01-01")
    ]


def test_old_counts_are_rolled_up(run):
    run.feed(payments(100_000, 1))
    with run.database.read() as connection:
        rows = [
            connection.scalar(sa.select(sa.func.count()).select_from(table))
            for table in (tables.cells, tables.totals)
        ]
    assert rows[0] <= 130
    assert rows[1] <= 60


def test_a_tolerance_can_be_overridden(bundle):
    with pipeline(
        bundle, policy=Policy(parse_overrides(["speed.floor=5", "flips=50"]), silent_after=0)
    ) as run:
        assert brief(run.feed(broken(2_000, 1, speed=np.nan)))[0][:3] == ("skew", "speed", "notice")


def test_acknowledge_and_accept(database, bundle):
    run = (
        Pipeline(database, bundle)
        .feed(payments(2_000, 1))
        .feed(broken(8_000, 2, age=lambda rows: rows.age + 30))
    )
    act(database, 1, "acknowledge", "on-call")
    assert brief(run.feed(broken(1_000, 3, age=lambda rows: rows.age + 30))) == [
        ("skew", "age", "page", "acknowledged")
    ]
    act(database, 1, "accept", "owner")
    assert brief(run.feed(broken(20_000, 4, age=lambda rows: rows.age + 30))) == [
        ("skew", "age", "page", "resolved")
    ]
    assert brief(run.feed(payments(1_000, 5)))[1:] == [("skew", "age", "page", "open")]


def test_a_shadow_never_pages_and_a_retired_version_is_quiet(run):
    for stage, state in ("shadow", "open"), ("retired", "resolved"):
        with run.database.write() as connection:
            set_stage(connection, "payments", "1", stage)
        run.catalog.deployed(max_age=0)
        assert brief(run.feed(broken(1_500, 1, speed=np.nan))) == [
            ("skew", "speed", "notice", state)
        ]


def test_silence_and_rejects_come_and_go(bundle, tmp_path):
    clock = ShiftedClock()
    with closing(Database(f"sqlite:///{tmp_path}/db", clock=clock)) as database:
        run = Pipeline(database, bundle, policy=Policy(silent_after=30))
        run.feed(payments(10, 1))
        clock.advance(31)
        assert brief(run.feed_bytes(b"junk\n" * 200)) == [
            ("silent", None, "page", "open"),
            ("rejected", None, "page", "open"),
        ]
        assert [alert["state"] for alert in run.feed(payments(1_100, 2)).alerts()] == [
            "resolved"
        ] * 2


def test_a_backlog_pages_and_intake_goes_on(database, bundle):
    run = Pipeline(database, bundle, policy=Policy(silent_after=0, max_backlog=50))
    source = PostSource(database)
    consumer = Consumer(database, source, Intake(run.catalog), Sampling(1, 50), LogFormat())
    posts = []
    for prefix in "ab":
        posts.append(source.post(event_lines(bundle, payments(60, 1), prefix), []))
        consumer.step()
    assert [post.done() for post in posts] == [True, True]
    assert brief(run.settle()) == [("backlog", None, "page", "open")]
    run.explain_pending()
    assert brief(run.settle()) == [("backlog", None, "page", "resolved")]


def outcomes(rows, seed):
    return (np.random.default_rng(seed).random(len(rows)) < models.payment_risk(rows)).astype(int)


def label_lines(prefix, labels, **more):
    return "\n".join(
        json.dumps({"id": f"{prefix}{row}", "label": int(label)} | more) for row, label in labels
    ).encode()


def test_swapped_categories_are_named_by_the_labels_alone(bundle):
    with pipeline(bundle, rate=0.1) as run:
        healthy = payments(15_000, 1)
        rows = payments(15_000, 2)
        run.feed(healthy, prefix="h").feed_bytes(label_lines("h", enumerate(outcomes(healthy, 1))))
        assert (
            run.feed(rows.replace({"north": "south", "south": "north"}), prefix="s").alerts() == []
        )
        (page,) = run.feed_bytes(label_lines("s", enumerate(outcomes(rows, 2)))).alerts()
        cohorts = read_status(run.database)[0]["performance"]["cohorts"]
    assert (page["kind"], page["feature"], page["severity"]) == ("meaning", "shop", "page")
    assert "higher than predicted where it is 'north'" in page["summary"]
    parts = [cohort["loss_attributions"]["shop"]["value"] for cohort in cohorts]
    assert np.mean(parts[:5]) < 0 < np.mean(parts[-5:])


def test_chargebacks_count_only_once_mature_and_can_be_corrected(database, bundle):
    rows = payments(3_000, 1)
    policy = Policy(silent_after=0, maturity=10_000, default_label="0")
    labels = outcomes(rows, 1)
    reported = [(row, 1) for row in range(3_000) if labels[row] or row % 7 == 0]
    withdrawn = [(row, 0) for row in range(0, 3_000, 7) if not labels[row]]
    run = Pipeline(database, bundle, rate=0.1, policy=policy)
    run.feed_bytes(label_lines("e", reported, time="2026-01-02T00:00:00Z"))
    run.feed(rows, prefix="e").feed_bytes(label_lines("e", withdrawn, time="2026-01-03T00:00:00Z"))
    (cohort,) = read_status(database)[0]["performance"]["cohorts"]
    mature = [record for record in audit_log(database).values() if record["time"] <= cohort["to"]]
    assert 1_900 < max(int(record["id"][1:]) for record in mature) < 2_000
    truth = labels[[int(record["id"][1:]) for record in mature]]
    served = np.array([record["prediction"] for record in mature])
    weights = {"sample_weight": [1 / record["inclusion_probability"] for record in mature]}
    assert cohort["loss"]["value"] == pytest.approx(
        metrics.log_loss(truth, served, **weights), rel=1e-4
    )
    for name, score in ("precision", metrics.precision_score), ("recall", metrics.recall_score):
        assert (
            cohort[name]["low"]
            < cohort[name]["value"]
            == pytest.approx(score(truth, served >= 0.55, **weights))
        )


def test_events_for_no_known_model_page_among_several(run, tmp_path):
    other = skewlight.register(models.PAYMENTS, payments(300, 0), tmp_path / "other", name="other")
    run.catalog = Catalog(run.database, [run.bundle, other])
    run.settle().feed(payments(200, 1))
    assert [status["rejected_without_model"] for status in read_status(run.database)] == [200, 200]
    assert brief(run) == [("rejected", None, "page", "open")]
