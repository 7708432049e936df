"""The correlator by itself: which findings share an alert, and when an alert ends."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from skewlight.alerts.correlation import AlertCorrelator, Moment
from skewlight.monitors.findings import Finding, Rank

PATIENCE = 8


def at(block):
    return Moment(block, events=250 * block, time=float(block))


def skew(track, onset, severity="page", effect=0.1):
    return Finding(
        "skew",
        severity,
        Rank.CAUSE,
        summary="",
        feature=f"feature {track}",
        effect=effect,
        onset=onset,
        patience=PATIENCE,
        track=track,
    )


def output_shift(onset):
    return Finding("output", "page", Rank.SYMPTOM, "", onset=onset, patience=PATIENCE, track=9)


def correlate(findings_by_block, **options):
    correlator = AlertCorrelator([], **options)
    for block, findings in findings_by_block.items():
        correlator.update(findings, at(block))
    return correlator


def test_one_cause_gives_one_alert_with_the_same_head_in_any_order_of_arrival():
    cause = skew(0, onset=10, effect=0.5)
    for order in permutations([cause, skew(1, onset=11), output_shift(onset=9)]):
        (alert,) = correlate({12 + n: [finding] for n, finding in enumerate(order)}).alerts
        assert alert.head == cause
        assert alert.tracks() == {0, 1, 9}


@pytest.mark.parametrize(("second_onset", "alerts"), [(13, 1), (14, 2)])
def test_features_share_an_alert_only_if_they_began_together(second_onset, alerts):
    correlator = correlate({12: [skew(0, onset=10)], 16: [skew(1, second_onset)]})
    assert len(correlator.active) == alerts


def test_a_late_symptom_joins_the_page_that_explains_it():
    cause = skew(0, onset=10)
    (alert,) = correlate({12: [cause], 60: [cause, output_shift(onset=55)]}).alerts
    assert alert.head == cause


@pytest.mark.parametrize("seed", range(5))
def test_an_alert_is_open_exactly_while_its_finding_was_seen_within_its_patience(seed):
    is_seen = np.random.default_rng(seed).random(200) < 0.12
    correlator = AlertCorrelator([])
    for block in range(200):
        correlator.update([skew(0, onset=0)] if is_seen[block] else [], at(block))
        assert len(correlator.active) == is_seen[max(block - PATIENCE + 1, 0) : block + 1].any()
    assert len(correlator.alerts) > 1


def test_a_finding_that_has_become_too_small_does_not_keep_a_page_open():
    faded = replace(skew(0, onset=10, severity="notice"), holds=False)
    correlator = correlate({12: [skew(0, onset=10)], 19: [faded], 20: [faded]})
    assert [(alert.state, alert.resolved_time) for alert in correlator.alerts] == [("resolved", 20)]


def test_an_acknowledged_notice_opens_again_when_it_becomes_a_page():
    correlator = correlate({12: [skew(0, onset=10, severity="notice")]})
    (alert,) = correlator.alerts
    alert.state = "acknowledged"
    correlator.update([skew(0, onset=10)], at(14))
    assert (alert.severity, alert.state, alert.events_seen) == ("page", "open", 3_500)


def test_a_model_that_may_not_page_gets_notices():
    (alert,) = correlate({12: [skew(0, onset=10)]}, may_page=False).alerts
    assert alert.severity == "notice"


def test_a_standing_finding_has_an_alert_of_its_own_until_its_check_omits_it():
    silent = Finding("silent", "page", Rank.OPERATION, "")
    correlator = correlate({12: [silent, skew(0, onset=10)], 100: []})
    assert [alert.head for alert in correlator.active] == [silent]
    (resolved,) = correlator.update([], at(100), standing=["silent"])
    assert resolved.head == silent


def test_a_settled_page_keeps_its_words_when_its_feature_breaks_anew():
    first = skew(0, onset=10)
    findings = {block: [first] for block in range(12, 30)} | {30: [skew(0, onset=29, effect=5)]}
    (alert,) = correlate(findings).alerts
    assert alert.head == first
