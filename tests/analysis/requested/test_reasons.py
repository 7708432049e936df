"""Reasons name only what argues for the decision that was made, in plain words."""

import pytest

from skewlight.analysis.requested.reasons import reasons_for

DESCRIPTION = {
    "groups": {"home": ["city", "rooms"]},
    "features": {
        "amount": {"kind": "numeric"},
        "shop_name": {"kind": "categorical"},
        "age": {"kind": "numeric"},
        "opened": {"kind": "numeric", "time": True},
        "city": {"kind": "categorical"},
        "rooms": {"kind": "numeric"},
        "note": {"kind": "text"},
    },
}
RECORD = {
    "features": {
        "amount": 9683.75,
        "shop_name": "south",
        "age": None,
        "opened": "1970-01-03",
        "city": "Oslo",
        "rooms": 3,
    },
    "baseline": {
        "amount": 144.81,
        "shop_name": "north",
        "age": 40,
        "opened": 86_400.0,
        "city": "Bergen",
        "rooms": 3,
    },
    "attributions": {"amount": 2, "shop_name": 3, "age": 0.5, "opened": -1, "home": -4, "note": -2},
    "tokens": {
        "note": [{"token": "late", "attribution": 1}, {"token": "thanks", "attribution": -3}]
    },
    "class": "fraud",
    "output": -2.5,
    "baseline_output": -1,
}
FOR_FRAUD = [
    "The shop name is south, and not the typical north.",
    "The amount, 9,683.75, is far above the typical 144.81.",
    "The age is missing.",
]
AGAINST_FRAUD = [
    "The home is not typical: city is Oslo.",
    "The note contains \u201cthanks\u201d.",
    "The opened, 1970-01-03, is later than the typical 1970-01-02.",
]


@pytest.mark.parametrize(
    ("decision", "texts"), [("fraud", FOR_FRAUD), ("ok", AGAINST_FRAUD), (None, AGAINST_FRAUD)]
)
def test_the_decision_chooses_the_side(decision, texts):
    reasons = reasons_for(RECORD | {"decision": decision}, DESCRIPTION)
    assert [reason["text"] for reason in reasons] == texts
    assert all(set(reason) == {"feature", "code", "text"} for reason in reasons)


def test_there_is_no_reason_if_all_features_argue_against_the_decision():
    record = RECORD | {"decision": "ok", "attributions": {"amount": 2, "age": 0}}
    assert reasons_for(record, DESCRIPTION) == []
