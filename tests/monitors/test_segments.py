"""A break in one segment pages and names it. A population of its own does not."""

import json

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.pipeline import pipeline
from skewlight.alerts.records import act
from skewlight.schema.errors import SkewlightError
from tests.support import models
from tests.support.models import payments


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles") / "segmented"
    options = {"name": "payments", "threshold": 0.55, "segment": ["app", "shop"]}
    return skewlight.register(models.PAYMENTS, payments(20_000, 0), folder, **options)


@pytest.fixture
def run(segmented):
    with pipeline(segmented, rate=0.001) as running:
        yield running


def traffic(count, seed, **share_of_app):
    """Payments with the column `app`. The traffic that is left over has the app "old"."""
    apps = [*share_of_app, "old"]
    shares = [*share_of_app.values(), 1 - sum(share_of_app.values())]
    rows = payments(count, seed)
    return rows.assign(app=np.random.default_rng(seed + 100).choice(apps, count, p=shares))


def changed(rows, app, **changes):
    return rows.mask(rows.app == app, rows.assign(**changes), axis=0)


def send(run, rows):
    features = rows.drop(columns="app")
    values = features.astype(object).where(features.notna(), None).to_dict("records")
    events = [
        {"id": f"e{number}", "time": 1.77e9 + number, "features": row, "prediction": risk}
        | {"context": {"app": app}}
        for number, (row, risk, app) in enumerate(
            zip(values, models.payment_risk(features), rows.app, strict=True), run.events
        )
    ]
    run.events += len(rows)
    return run.feed_bytes("\n".join(map(json.dumps, events)).encode())


def pages(run):
    return [(page["feature"], page["scope"], page["state"]) for page in run.pages()]


FAULTS = {
    "nulls": {"amount": np.nan},
    "cents": {"amount": lambda rows: rows.amount * 100},
    "stuck": {"amount": 21.0},
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("share", [0.01, 0.3])
def test_a_new_version_that_is_broken_from_its_first_event_is_named(run, fault, share):
    send(run, traffic(4_000, 1, web=0.3))
    send(run, changed(traffic(6_000, 2, web=0.3, new=share), "new", **FAULTS[fault]))
    assert pages(run) == [("amount", "app=new", "open")]
    assert "new" in run.pages()[0]["summary"]


def test_a_step_within_a_small_segment_pages_and_resolves(run):
    send(run, traffic(8_000, 1, kiosk=0.03))
    send(run, changed(traffic(4_000, 2, kiosk=0.03), "kiosk", amount=lambda rows: rows.amount * 3))
    assert pages(run) == [("amount", "app=kiosk", "open")]
    send(run, traffic(8_000, 3, kiosk=0.03))
    assert pages(run) == [("amount", "app=kiosk", "resolved")]


def test_a_feature_can_be_the_field(run):
    rows = traffic(4_000, 2)
    send(run, traffic(4_000, 1))
    send(run, rows.assign(speed=rows.speed.mask(rows.shop == "west")))
    assert pages(run) == [("speed", "shop=west", "open")]


@pytest.mark.parametrize("share", [0.02, 0.4])
def test_a_new_segment_with_another_population_does_not_page(run, share):
    people = payments(60_000, 3).query("age > 55 and amount > 25")[:6_000]
    rows = traffic(6_000, 2, seniors=share)
    send(run, traffic(4_000, 1))
    send(run, changed(rows, "seniors", age=people.age.to_numpy(), amount=people.amount.to_numpy()))
    assert pages(run) == []


def test_a_break_in_all_traffic_is_one_alert_that_names_no_segment(run):
    shares = {"web": 0.3, "kiosk": 0.02}
    send(run, traffic(6_000, 1, **shares))
    send(run, traffic(4_000, 2, **shares).assign(**FAULTS["cents"]))
    assert pages(run) == [("amount", None, "open")]
    assert "segment" not in run.pages()[0]["details"]


def test_a_break_that_spreads_stops_naming_its_segment(run):
    send(run, traffic(3_000, 1, web=0.2))
    send(run, changed(traffic(4_000, 2, web=0.2), "web", **FAULTS["cents"]))
    send(run, traffic(9_000, 3, web=0.2).assign(**FAULTS["cents"]))
    assert pages(run) == [("amount", None, "open")]


def test_a_broken_value_is_found_among_thousands(run):
    rows = pd.concat([traffic(3_000, 1), traffic(5_000, 2, bad=0.02)], ignore_index=True)
    rows["app"] = rows.app.where(rows.app == "bad", "build-" + rows.index.astype(str))
    send(run, changed(rows, "bad", **FAULTS["nulls"]))
    assert pages(run) == [("amount", "app=bad", "open")]


def test_an_accepted_break_in_a_segment_stays_accepted(run):
    send(run, traffic(2_000, 1))
    send(run, changed(traffic(4_000, 2, new=0.03), "new", **FAULTS["nulls"]))
    act(run.database, run.pages()[0]["id"], "accept", "owner")
    send(run, changed(traffic(4_000, 3, new=0.03), "new", **FAULTS["nulls"]))
    assert pages(run) == [("amount", "app=new", "resolved")]


@pytest.mark.parametrize(
    ("fields", "message"), [(["app=5"], "use --slice"), (list("abcdefghi"), "up to 8")]
)
def test_wrong_fields_are_refused(tmp_path, fields, message):
    with pytest.raises(SkewlightError, match=message):
        skewlight.register(models.PAYMENTS, payments(300, 0), tmp_path / "b", segment=fields)
