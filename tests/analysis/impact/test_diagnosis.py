"""Each common fault is named, dated and counted. The truth comes from the model's function."""

import numpy as np
import pytest

from harness.incidents import START
from skewlight.schema.times import format_time
from tests.analysis.impact.breaks import (
    assessed,
    break_payments,
    changed_ids,
    rows_between,
    with_fault,
)
from tests.support.models import payments

FAULTS = {
    "amount arrives about 100 times too large": {"amount": lambda rows: rows.amount * 100},
    "amount arrives about 1.37 times too large": {"amount": lambda rows: rows.amount * 1.37},
    "amount arrives about 120 too high": {"amount": lambda rows: rows.amount + 120.005},
    "age arrives about 100 too high": {"age": lambda rows: rows.age + 100},
    "age arrives as if in Celsius instead of Fahrenheit": {
        "age": lambda rows: ((rows.age - 32) / 1.8).round(2)
    },
    "speed arrives about 10 times too large": {"speed": lambda rows: rows.speed * 10},
    "amount is stuck at 99": {"amount": 99.0},
    "amount is missing": {"amount": np.nan},
    "shop is stuck at 'n/a'": {"shop": "n/a"},
    "shop arrives under other codes ('SOUTH' for 'south')": {
        "shop": lambda rows: rows.shop.replace("south", "SOUTH")
    },
    "age and amount arrive in each other's place": {
        "age": lambda rows: payments(len(rows), 1).amount,
        "amount": lambda rows: payments(len(rows), 1).age,
    },
}


@pytest.mark.parametrize("share", [1.0, 0.3])
@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_and_its_changed_decisions_are_counted(stored, words, share):
    hit = rows_between(7_000, 3_000, share=share)
    alert, clean, faulty = break_payments(stored, words.split()[0], hit, **FAULTS[words])
    assessment = assessed(stored, alert)
    assert f" UTC, {words} in " in assessment.summary
    assert assessment.details["diagnosis"][0]["share"] == pytest.approx(share, abs=0.04)
    truth = len(changed_ids(clean, faulty))
    tolerance = 0 if assessment.details["count_is_exact"] else 0.25 * truth
    assert assessment.details["changed"] == pytest.approx(truth, abs=tolerance)


def test_the_headline_and_the_estimate_without_the_model(stored):
    hit = rows_between(5_000, 3_000)
    alert, clean, faulty = break_payments(stored, "amount", hit, amount=lambda r: r.amount * 100)
    truth = len(changed_ids(clean, faulty))
    assert assessed(stored, alert).summary == (
        "Since 2026-01-01 08:20 UTC, amount arrives about 100 times too large in every event. "
        f"So far {truth:,} of 2,000 decisions have changed: {truth:,} went from class 0 to class 1."
    )
    estimate = assessed(stored, alert, with_model=False)
    assert "So far about " in estimate.summary
    assert estimate.details["changed_decisions"] == pytest.approx(truth / 2_000, rel=0.05)


def test_a_factor_with_an_offset_is_found(stored):
    hit = rows_between(6_000, 3_000)
    alert, *_ = break_payments(stored, "speed", hit, speed=lambda rows: rows.speed * 3 + 20)
    [diagnosis] = assessed(stored, alert).details["diagnosis"]
    assert (diagnosis["factor"], diagnosis["offset"]) == pytest.approx((3, 20), rel=0.05)


def test_codes_with_new_names_are_matched_by_their_shares(stored):
    codes = {"east": "7", "west": "9"}
    hit = rows_between(6_000, 3_000)
    alert, *_ = break_payments(stored, "shop", hit, shop=lambda rows: rows.shop.replace(codes))
    [diagnosis] = assessed(stored, alert).details["diagnosis"]
    assert {code["should_be"]: code["arrives"] for code in diagnosis["codes"]} == codes


@pytest.mark.parametrize(
    "changes",
    [
        {"amount": lambda rows: rows.amount**2},
        {"amount": lambda rows: np.log(rows.amount)},
        {"speed": lambda rows: np.exp(rows.speed)},
        {"speed": lambda rows: rows.speed.abs()},
        # North and south are equally common, so nothing says which is which.
        {"shop": lambda rows: rows.shop.replace({"north": "1", "south": "2"})},
    ],
)
def test_any_other_fault_is_not_guessed_at(stored, changes):
    alert, *_ = break_payments(stored, *changes, rows_between(6_000, 3_000), **changes)
    assessment = assessed(stored, alert)
    assert assessment.details["diagnosis"][0]["kind"] == "cannot tell"
    assert "cannot tell what went wrong" in assessment.summary


def test_a_fault_from_the_first_event_is_compared_with_training(stored):
    hit = rows_between(1_000, 0)
    alert, *_ = break_payments(stored, "age", hit, age=lambda rows: rows.age * 12)
    summary = assessed(stored, alert).summary
    assert summary.startswith("Since 2026-01-01 00:00 UTC, age arrives about 12 times too large")


def test_a_fault_that_has_ended_is_counted_over_its_own_time(stored):
    hit = rows_between(6_000, 3_000, 3_600)
    alert, *_ = break_payments(stored, "amount", hit, amount=np.nan)
    assessment = assessed(stored, alert)
    assert assessment.summary.startswith(
        "From 2026-01-01 08:20 to 2026-01-01 09:59 UTC, amount was missing in every event. In all"
    )
    assert assessment.details["decisions"] == 600


@pytest.mark.parametrize("seconds_apart", [10, 0], ids=["stream", "batches"])
def test_since_is_the_first_affected_event_after_a_pause(stored, seconds_apart):
    numbers = np.arange(5_000)
    times = START + seconds_apart * numbers + 4 * 86_400 * (numbers >= 3_000)
    stored.serve(with_fault(payments(5_000, 1), numbers >= 3_000, age=-1.0), times=times)
    assessment = assessed(stored, stored.alert("age", 2_900, 3_400))
    assert assessment.since == format_time(times[3_000])
    assert assessment.details["decisions"] == 2_000


def test_a_fault_in_a_known_segment_is_counted_there(stored):
    on_web = np.arange(6_000) % 4 == 0
    alert, clean, faulty = break_payments(
        stored,
        "amount",
        rows_between(6_000, 3_000) & on_web,
        fields={"channel": np.where(on_web, "web", "till")},
        details={"segment": {"field": "channel", "values": ["web"]}},
        amount=lambda rows: rows.amount * 2,
    )
    assessment = assessed(stored, alert)
    assert "2 times too large in every event where channel is 'web'." in assessment.summary
    truth = len(changed_ids(clean, faulty)) / 750
    assert assessment.details["changed_decisions"] == pytest.approx(truth, rel=0.01)


def test_a_category_that_holds_the_fault_is_found(stored):
    hit = rows_between(6_000, 3_000) & (payments(6_000, 1).shop == "east").to_numpy()
    alert, *_ = break_payments(stored, "age", hit, age=np.nan)
    assert "missing in every event where shop is 'east'." in assessed(stored, alert).summary


@pytest.mark.parametrize(
    ("is_accepted", "words"), [(True, "10 times too small"), (False, "10 times too large")]
)
def test_an_earlier_break_is_normal_only_if_it_was_accepted(stored, is_accepted, words):
    factors = np.repeat([1, 100, 10], 3_000)
    stored.serve(payments(9_000, 1).assign(amount=lambda rows: rows.amount * factors))
    earlier = stored.alert("amount", 3_000, 3_250)
    earlier.accepted = is_accepted
    earlier.resolve(float(stored.times[4_000 if is_accepted else 6_100]))
    stored.save(earlier)
    assessment = assessed(stored, stored.alert("amount", 6_000, 6_250))
    assert words in assessment.summary
    assert assessment.details["decisions"] == 3_000
