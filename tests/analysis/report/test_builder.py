"""Building a report from long, tiny and event-shaped inputs, and from bad options."""

import numpy as np
import pytest

import skewlight
from harness.running import event_lines
from skewlight import SkewlightError
from tests.support import formulas, models


def test_a_sample_of_a_long_table_stands_for_it(curved_from_zero):
    table = formulas.uniform(20_000, 1).assign(w=lambda frame: frame.b)
    report = skewlight.report(curved_from_zero, table, weight="w", max_rows=2_000, feature=["b"])
    influence = next(summary.influence for summary in report.features if summary.feature == "b")
    assert influence.value == pytest.approx(np.average(table.b**2, weights=table.w), abs=0.02)
    assert 0.02 < influence.high - influence.low < 0.03
    assert report.scope.explained == pytest.approx(2_000, rel=0.1)


@pytest.mark.parametrize("layout", [("", "\n", ""), ("", "\r", "\r"), ("[", ",", "]")])
def test_labels_among_events_are_not_rows(bundle, tmp_path, layout):
    start, between, end = layout
    lines = [
        *map(bytes.decode, event_lines(bundle, models.payments(9, 1))),
        '{"id":"e1","label":1}',
    ]
    (tmp_path / "events.json").write_text(start + between.join(lines) + end, newline="")
    scope = skewlight.report(bundle, tmp_path / "events.json", feature=["age"]).scope
    assert scope.rows == 9
    assert scope.labelled == 1
    assert scope.since == "2026-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": ["a>2"]}, "No row is in the slice a>2"),
        ({"compare": ["a<2"]}, "no rest"),
        ({"compare": ["a=high"]}, "Cannot read the slice"),
        ({"where": ["e=1"]}, "no column 'e'"),
        ({"where": ["a"]}, "neither a slice nor a period"),
        ({"since": "2020-01-01"}, "give --time"),
        ({"group": ["g=x*"]}, "no attributed feature matches"),
        ({"target": "1"}, "it has none"),
    ],
)
def test_bad_options_name_their_fault(curved_from_zero, options, message):
    with pytest.raises(SkewlightError, match=message):
        skewlight.report(curved_from_zero, formulas.uniform(50), **options)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_few_rows_make_a_report(bundle, count):
    table = models.payments(count, 1).assign(y=1, amount=np.nan, shop="<i>new</i>")
    report = skewlight.report(bundle, table, label="y")
    assert (report.to_dict()["features"][0]["influence"]["low"] is None) == (count == 1)
    assert "&lt;i&gt;new" in report.to_html()


def test_decisions_are_those_that_were_served(bundle):
    rows = models.payments(400, 1)
    computed = bundle.predict(rows) >= 0.55
    served = np.arange(len(rows)) % 2
    events = [
        {"features": features, "decision": int(decision), "label": 1}
        for features, decision in zip(rows.to_dict("records"), served, strict=True)
    ]
    report = skewlight.report(bundle, events, feature=["age"])
    assert report.outcomes["decision"].value == pytest.approx(0.5)
    assert report.outcomes["error"].value == pytest.approx(0.5)
    assert report.scope.served_differently == pytest.approx(np.mean(computed != served))
    assert "Decisions are those that were served" in report.to_html()

    without_decisions = [{"features": event["features"]} for event in events]
    report = skewlight.report(bundle, without_decisions, feature=["age"])
    assert report.outcomes["decision"].value == pytest.approx(computed.mean())
    assert "may differ from those served" in report.to_html()
