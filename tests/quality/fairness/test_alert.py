"""The alert on a ratio of decision rates: no false alarm under repeated looks, and its life."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from harness.ledger_rows import LedgerWriter
from harness.pipeline import Pipeline
from skewlight.monitors.fairness.evidence import log_evidence
from skewlight.monitors.fairness.ratio_test import RatioState, RatioTest
from skewlight.monitors.fairness.watch import FairnessWatch
from skewlight.monitors.findings import Policy
from tests.quality.fairness import loans


def first_alarm(random, rates_by_look):
    """The number of the look that raises an alarm, or None. Groups 0 and 1 are the leftovers."""
    test = RatioTest(RatioState(), 0.8)
    for look, rates in enumerate(rates_by_look):
        groups = random.integers(len(rates), size=250)
        test.look(groups + 2, random.random(250) < np.take(rates, groups), look)
        if test.violation:
            return look
    return None


def test_the_evidence_uses_the_likeliest_rates_that_meet_the_limit():
    first, second = (900, 120), (300, 110)

    def misfit(rate):
        return -sum(
            stats.bernoulli.logpmf([0, 1], p) @ [n - k, k]
            for (n, k), p in ((first, 0.8 * rate), (second, rate))
        )

    least_misfit = optimize.minimize_scalar(misfit, bounds=(0.01, 0.99)).fun
    mixture = sum(special.betaln(k + 0.5, n - k + 0.5) - np.log(np.pi) for n, k in (first, second))
    assert log_evidence(np.array(first), np.array(second), 0.8) == pytest.approx(
        mixture + least_misfit
    )


def test_a_ratio_just_at_the_limit_raises_no_alarm_however_often_it_is_looked_at():
    random = np.random.default_rng(0)
    assert [first_alarm(random, [(0.4, 0.5, 0.4)] * 150) for _ in range(40)] == [None] * 40


def test_a_disparity_is_found_soon_even_after_a_long_fair_time():
    random = np.random.default_rng(0)
    assert first_alarm(random, [(0.2, 0.4)] * 100) < 16
    assert 2_000 <= first_alarm(random, [(0.4, 0.4)] * 2_000 + [(0.2, 0.4)] * 100) < 2_030


def test_it_pages_once_ignores_a_backfill_and_resolves(database, register):
    bundle = register("approve", "creed")
    policy = Policy(silent_after=0, fairness_limits={"creed": 0.8})
    run = Pipeline(database, bundle, policy=policy)
    backfill = LedgerWriter(database, bundle, prefix="old-")

    def alerts_after(count, proxy, is_old=False):
        rows = loans.applicants(count, run.events + backfill.events, proxy)
        if is_old:
            times = loans.START - 1e7 + backfill.events + np.arange(count)
            backfill.predict(rows[loans.FEATURES], times, creed=rows["creed"].tolist())
        else:
            run.feed_bytes(loans.event_lines(rows, loans.approve(rows), first=run.events))
            run.events += count
        # A new watch each time shows that its state is stored.
        while FairnessWatch(database, run.catalog, policy.fairness_limits).step(final=True):
            run.settle()
        return [alert for alert in run.alerts() if alert["kind"] == "fairness"]

    assert alerts_after(1_000, proxy=0) == alerts_after(5_000, proxy=3, is_old=True) == []
    [alert] = alerts_after(2_000, proxy=3)
    assert (alert["severity"], alert["cause"], alert["state"]) == ("page", "decay", "open")
    assert alert["details"]["groups"] == ["Vorlon", "Xeelee"]
    assert alert["details"]["ratio"] < 0.4
    assert 6_000 < alert["events_seen"] < 7_500
    assert [alert["state"] for alert in alerts_after(5_000, proxy=0, is_old=True)] == ["open"]
    assert [alert["state"] for alert in alerts_after(3_000, proxy=0)] == ["resolved"]
