"""Traffic as it comes: with slow workers, with old events, thin, in batches and with pauses."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from harness.pipeline import START, Pipeline, pipeline
from skewlight.monitors.findings import Policy
from skewlight.monitors.traffic.rhythm import Rhythm
from skewlight.service.monitor import Monitor
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.support import models
from tests.support.clock import ShiftedClock
from tests.support.models import payments

HOUR = 3_600
DAY = 24 * HOUR


class WithoutWorker(Pipeline):
    def explain_pending(self):
        pass

    def start_worker(self):
        super().explain_pending()
        return self.settle()


def in_cents(count, seed):
    return payments(count, seed).assign(amount=lambda rows: rows.amount * 100)


def times(first_second, count, step=10):
    return START + (first_second + step * np.arange(count)).astype("timedelta64[s]")


def pages(run):
    return [(page["kind"], page["feature"], page["state"]) for page in run.pages()]


def a_broken_feature(run):
    run.feed(payments(2_000, 1)).feed(in_cents(1_500, 2)).feed(payments(4_000, 3))


def another_model(run):
    rows = payments(2_500, 2)
    run.feed(payments(2_000, 1)).feed(rows, served=models.payment_risk(rows) ** 0.5)
    run.feed(payments(3_000, 3))


def a_feature_broken_only_in_the_log(run):
    rows = payments(1_500, 2)
    run.feed(payments(2_000, 1)).feed(rows.assign(speed=np.nan), served=models.payment_risk(rows))
    run.feed(payments(5_000, 3))


def without_side_effects(alerts):
    return [alert | {"related": None} for alert in alerts]


def test_the_counts_page_while_no_worker_runs(database, bundle):
    run = WithoutWorker(database, bundle).feed(payments(2_000, 1)).feed(in_cents(1_000, 2))
    assert pages(run) == [("skew", "amount", "open")]
    assert run.pages()[0]["details"]["examples"]
    assert read_status(database)[0]["explained"] == 0
    assert pages(run.start_worker()) == [("skew", "amount", "open")]


@pytest.mark.parametrize(
    "story", [a_broken_feature, another_model, a_feature_broken_only_in_the_log]
)
def test_the_alerts_do_not_depend_on_the_pace_of_the_workers(bundle, tmp_path, story):
    with (
        pipeline(bundle, rate=0.03) as prompt,
        closing(Database(f"sqlite:///{tmp_path}/db")) as database,
    ):
        late = WithoutWorker(database, bundle, rate=0.03)
        story(prompt)
        story(late)
        late.monitor = Monitor(database, late.catalog, Policy(silent_after=0))
        late.start_worker()
        assert len(prompt.pages()) == 1
        assert without_side_effects(late.pages()) == without_side_effects(prompt.pages())
        assert read_status(database)[0]["window"] == read_status(prompt.database)[0]["window"]


def test_last_month_does_not_resolve_a_page(database, bundle):
    run = Pipeline(database, bundle).feed(payments(2_000, 1)).feed(in_cents(500, 2))
    run.feed(payments(5_000, 3), times(-30 * DAY, 5_000))
    assert pages(run) == [("skew", "amount", "open")]
    assert read_status(database)[0]["old"] == 5_000


def test_old_events_among_new_ones_open_nothing(database, bundle):
    run = Pipeline(database, bundle).feed(payments(2_000, 1))
    order = np.random.default_rng(0).permutation(4_000)
    is_old = order < 2_000
    rows = pd.concat([in_cents(2_000, 2), payments(2_000, 3)]).iloc[order]
    run.feed(rows, np.where(is_old, times(-2 * DAY, 4_000), times(20_000, 4_000)))
    assert run.alerts() == []
    assert pages(run.feed(in_cents(100, 4), times(60_000, 100))) == [("skew", "amount", "open")]


def test_a_few_new_events_among_old_ones_do_not_make_the_monitor_look_late(bundle, tmp_path):
    clock = ShiftedClock()
    with closing(Database(f"sqlite:///{tmp_path}/db", clock=clock)) as database:
        run = Pipeline(database, bundle).feed(payments(1_000, 1))
        run.feed(payments(250, 2), np.r_[times(10_000, 20), times(-30 * DAY, 230)])
        clock.advance(HOUR)
        (status,) = read_status(run.settle().database)
        assert "stale" not in [problem["kind"] for problem in status["problems"]]
        assert status["old"] == 230


@pytest.mark.parametrize(("count", "years"), [(5, 500), (250, 0.5), (1_000, 500)])
def test_times_in_the_future_do_not_make_the_present_old(run, count, years):
    run.feed(payments(1_000, 1)).feed(payments(count, 2), times(int(years * 365 * DAY), count))
    run.feed(in_cents(500, 3))
    assert pages(run) == [("skew", "amount", "open")]
    assert read_status(run.database)[0]["old"] == 0


@pytest.mark.parametrize(
    "fault",
    [
        {"amount": np.nan},
        {"amount": 21.0},
        {"amount": lambda rows: rows.amount * 100},
        {"shop": lambda rows: rows.shop.str.upper()},
    ],
)
def test_a_total_fault_at_300_events_a_day_pages_within_about_30(run, fault):
    run.feed(payments(1_113, 1), times(0, 1_113, step=288))
    assert run.alerts() == []
    run.feed(payments(37, 2).assign(**fault), times(1_113 * 288, 37, step=288))
    assert pages(run) == [("skew", *fault, "open")]


def test_a_short_run_is_found_at_the_same_event_however_it_is_delivered(run, bundle):
    rows = pd.concat([payments(762, 1), in_cents(38, 2)])
    for start in range(700, 800, 7):
        part = slice(0 if start == 700 else start, start + 7)
        run.feed(rows[part], times(0, 800, step=288)[part])
    with pipeline(bundle) as replay:
        replay.feed(rows, times(0, 800, step=288))
        assert [page["events_seen"] for page in replay.pages()] == [790]
    assert [page["events_seen"] for page in run.pages()] == [790]


def test_a_batch_is_judged_to_its_last_event(run):
    for night in range(3):
        run.feed(payments(640, night), times(night * DAY, 640, step=0))
    assert run.alerts() == []
    run.feed(pd.concat([payments(330, 4), in_cents(60, 5)]), times(3 * DAY, 390, step=0))
    assert pages(run) == [("skew", "amount", "open")]


def test_small_files_add_up_to_blocks(database, bundle):
    run = Pipeline(database, bundle)
    for night in range(7):
        run.feed(payments(100, night), times(night * DAY, 100, step=0))
    assert read_status(run.database)[0]["window"]["events_seen"] == 600


def usual_hours(seconds):
    return Rhythm().after(np.asarray(seconds, float)).longest_usual_pause() / HOUR


def office_hours(until):
    """An event each minute from 9 to 17 o'clock, on five days of seven."""
    seconds = np.arange(0, until, 60)
    hours = seconds % DAY / HOUR
    return seconds[(hours >= 9) & (hours < 17) & (seconds // DAY % 7 < 5)]


def test_nights_and_weekends_are_usual_but_a_stop_in_the_busy_hours_is_not():
    assert usual_hours(office_hours(16 * DAY + 11 * HOUR)) == 0
    assert 16 < usual_hours(office_hours(17 * DAY)) < 20
    assert 64 < usual_hours(office_hours(19 * DAY)) < 75


def test_an_outage_is_no_precedent():
    seconds = np.arange(0, 10 * DAY, 60)
    assert usual_hours(seconds[(seconds < 8 * DAY) | (seconds > 8.5 * DAY)]) == 0


@pytest.mark.parametrize(
    ("period", "jitter"), [(HOUR, 60), (5 * HOUR, 600), (DAY, HOUR), (7 * DAY, 2 * HOUR)]
)
def test_a_batch_is_late_only_once_it_has_clearly_been_missed(period, jitter):
    starts = np.arange(60) * period + np.random.default_rng(0).uniform(0, jitter, 60)
    for count in range(4, 60):
        allowed = usual_hours(starts[:count]) * HOUR
        assert starts[count] - starts[count - 1] < allowed < max(1.5 * period, period + 4 * HOUR)


@pytest.mark.parametrize("events_a_day", [20, 300])
def test_thin_random_traffic_is_hardly_ever_late(events_a_day):
    gaps = np.random.default_rng(0).exponential(DAY / events_a_day, 60 * events_a_day)
    seconds = np.cumsum(gaps)
    long_gaps = np.flatnonzero((gaps > 4 * gaps.mean()) & (seconds > 3 * DAY))
    late = [gaps[index] > usual_hours(seconds[:index]) * HOUR for index in long_gaps]
    assert len(late) > 10
    assert not any(late)


def test_a_nightly_model_pages_only_when_its_batch_is_missed(bundle, tmp_path):
    clock = ShiftedClock()
    with closing(Database(f"sqlite:///{tmp_path}/db", clock=clock)) as database:
        run = Pipeline(database, bundle, policy=Policy())

        def silent_states():
            return [alert["state"] for alert in run.settle().alerts() if alert["kind"] == "silent"]

        for night in range(3):
            run.feed(payments(100, night), times(night * DAY, 100, step=0))
        assert silent_states() == []
        for night in range(3, 6):
            clock.advance(DAY)
            assert silent_states() == []
            run.feed(payments(100, night), times(night * DAY, 100, step=0))
        clock.advance(DAY + 4 * HOUR)
        assert silent_states() == ["open"]
        run.feed(payments(300, 8), times(-30 * DAY, 300))
        assert silent_states() == ["open"]
        run.feed(payments(100, 9), times(7 * DAY, 100, step=0))
        assert silent_states() == ["resolved"]
