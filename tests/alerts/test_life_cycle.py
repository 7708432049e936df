"""Whole runs in which faults overlap and people answer. No fault may stay hidden."""

import numpy as np
import pytest

from skewlight.alerts.records import act
from tests.support.models import payments

FAULTS = {
    "missing": lambda rows: rows.assign(age=np.nan),
    "in months": lambda rows: rows.assign(age=rows.age * 12),
    "stuck": lambda rows: rows.assign(age=25.0),
    "some missing": lambda rows: rows.assign(age=rows.age.mask(np.arange(len(rows)) % 3 == 0)),
}


def unresolved(run):
    return [
        (alert["feature"], alert["severity"], alert["state"])
        for alert in run.alerts()
        if alert["state"] != "resolved"
    ]


def broken(run, fault, events=2_000):
    return run.feed(FAULTS[fault](payments(events, run.events)))


def healthy(run, events):
    return run.feed(payments(events, run.events + 1))


@pytest.mark.parametrize(
    ("first", "second", "answer"),
    [
        ("in months", "missing", "acknowledge"),
        ("missing", "stuck", "silence"),
        ("stuck", "in months", "acknowledge"),
    ],
)
def test_a_second_fault_of_an_answered_feature_pages_with_new_text(run, first, second, answer):
    broken(healthy(run, 2_000), first, 3_000)
    (old,) = run.pages()
    act(run.database, old["id"], answer, "ana", seconds=3_600)
    broken(run, second, 1_250)
    assert unresolved(run) == [("age", "page", "open")]
    new = run.pages()[-1]
    assert new["since"] > old["raised"]
    assert ("missing" in new["summary"]) == (second == "missing")


def test_more_of_the_same_fault_does_not_page_again(run):
    broken(healthy(run, 2_000), "some missing")
    act(run.database, 1, "acknowledge", "ana")
    healthy(broken(run, "missing"), 1_000)
    broken(run, "missing")
    assert len(run.alerts()) == 1
    assert unresolved(run) == [("age", "page", "acknowledged")]


def test_an_alert_ends_with_its_own_fault_and_swallows_no_later_one(run):
    def with_faults(events, **columns):
        run.feed(payments(events, run.events).assign(**columns))

    healthy(run, 2_000)
    with_faults(3_000, age=np.nan)
    act(run.database, 1, "acknowledge", "ana")
    with_faults(2_000, age=np.nan, speed=900.0)
    with_faults(4_000, speed=900.0)
    assert unresolved(run) == [("speed", "page", "open")]
    with_faults(1_000, age=np.nan, speed=900.0)
    assert unresolved(run) == [("speed", "page", "open"), ("age", "page", "open")]
    healthy(run, 12_000)
    assert [(alert["feature"], alert["state"]) for alert in run.alerts()] == [
        ("age", "resolved"),
        ("speed", "resolved"),
        ("age", "resolved"),
    ]


def test_a_silence_ends_with_its_alert(run):
    broken(healthy(run, 1_000), "missing", 1_000)
    act(run.database, 1, "silence", "ana", seconds=3_600)
    broken(healthy(run, 5_000), "missing", 1_000)
    assert unresolved(run) == [("age", "page", "open")]


def test_answers_take_effect_without_a_monitor(run):
    broken(healthy(run, 1_000), "missing", 1_000)
    states = []
    for answer in "acknowledge", "silence", "unsilence", "accept", "unaccept":
        act(run.database, 1, answer, "ana", seconds=60)
        states.append(run.alerts()[0]["state"])
    assert states == ["acknowledged", "silenced", "acknowledged", "resolved", "acknowledged"]


def test_undoing_an_accept_leaves_the_other_accepts_in_force(run):
    def both_broken(events):
        return run.feed(FAULTS["in months"](payments(events, run.events)).assign(speed=np.nan))

    broken(healthy(run, 2_000), "in months", 3_000)
    (first,) = run.pages()
    act(run.database, first["id"], "accept", "ana")
    second = both_broken(3_000).pages()[-1]
    act(run.database, second["id"], "accept", "ana")
    assert unresolved(both_broken(2_000)) == []
    act(run.database, first["id"], "unaccept", "ben")
    assert unresolved(both_broken(1_000)) == [("age", "page", "open")]
    assert not run.alerts()[0]["accepted"]


def test_a_population_that_moves_under_a_fault_does_not_page_again(run):
    broken(healthy(run, 2_000), "some missing", 3_000)
    act(run.database, 1, "acknowledge", "ana")
    rows = payments(3_000, 7)
    run.feed(FAULTS["some missing"](rows.assign(age=rows.age + rows.age.std() / 2)))
    assert [(page["feature"], page["state"]) for page in run.pages()] == [("age", "acknowledged")]
