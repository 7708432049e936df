"""The analyses on the audit log: from the command line, the API and a browser."""

import json
from contextlib import chdir, closing

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import skewlight
from harness.running import audit_log, event
from harness.web import serving, tab
from skewlight.analysis import log_reading as analysis_log
from skewlight.audit.protection import Protection
from skewlight.audit.reviews import give_verdict
from skewlight.cli.main import main
from skewlight.store.catalog import enrol
from skewlight.store.database import Database
from tests.support.logs import Log
from tests.support.models import PAYMENTS, payments

HOSTILE = '"><img src=x onerror=alert(1)>{{7*7}}'
TRAFFIC = payments(20_000, 1)


def cli(*arguments, cwd, fails=False):
    with chdir(cwd):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (done.exit_code != 0) == fails, done.output
    return done.output


@pytest.fixture(scope="module")
def filled(bundle, tmp_path_factory):
    """Traffic, a record to ask about, and its near twin with a verdict and a label."""
    folder = tmp_path_factory.mktemp("analysed")
    with closing(Database(f"sqlite:///{folder}/skewlight.db")) as database:
        log = Log(database, bundle, folder)
        log.feed(TRAFFIC)
        high = {"amount": 95.0, "shop": HOSTILE}
        log.add(event("asked", features=high), event(HOSTILE, features=high | {"age": [41]}))
        log.add(json.dumps({"id": HOSTILE, "label": 0}).encode())
        give_verdict(database, log.number(HOSTILE), "incorrect", "someone", HOSTILE)
        log.folder = folder
        yield log.seal()


@pytest.fixture(scope="module")
def web(filled):
    with serving(filled.database, keys=filled.folder / "keys") as client:
        yield client


def test_a_report_on_the_log_stands_for_all_traffic(bundle, filled, monkeypatch):
    truth = np.abs(bundle.explain(TRAFFIC).attributions[:, 0]).mean()
    records = audit_log(filled.database).values()
    assert np.mean([abs(record["attributions"]["amount"]) for record in records]) > 2 * truth
    for most in 100_000, 150:
        monkeypatch.setattr(analysis_log, "MOST_REPORTED", most)
        report = skewlight.report(bundle, filled.database, feature=["age"])
        amount = next(entry.influence for entry in report.features if entry.feature == "amount")
        assert amount.low < truth < amount.high
        assert report.scope.stand_for == pytest.approx(20_000, rel=0.25)
    assert report.scope.rows < 330


def test_the_log_is_read_alike_from_every_database(bundle, log):
    log.feed(TRAFFIC[:2_000]).add("a", "b")
    give_verdict(log.database, log.number("b"), "correct", "someone")
    similar = skewlight.similar(
        bundle, json.loads(event())["features"], db=log.database, itself="a"
    )
    assert [(neighbour.record["id"], neighbour.distance) for neighbour in similar.reviewed] == [
        ("b", 0)
    ]
    assert "a" not in [neighbour.record["id"] for neighbour in similar.unreviewed]
    cases = analysis_log.log_cases(log.database, bundle, 0, None, Protection())
    summary = analysis_log.summarise_log(log.database, analysis_log.Search(), 3)
    assert len(cases) == summary["records"] == len(audit_log(log.database))


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_an_export_gives_the_logs_report(bundle, filled, kind):
    cli("audit", "export", "--out", f"log.{kind}", "--keys", "keys", cwd=filled.folder)
    settings = {"feature": ["age"], "since": "2026-01-01"}
    report = skewlight.report(bundle, filled.folder / f"log.{kind}", **settings)
    expected = skewlight.report(bundle, filled.database, **settings)
    assert report.influence == pytest.approx(expected.influence)
    assert report.scope.labelled == expected.scope.labelled == 1


def test_the_commands(bundle, filled):
    here = {"cwd": filled.folder}
    asked = (bundle.folder, "--id", "asked")
    TRAFFIC[:300].to_csv(filled.folder / "rows.csv", index=False)
    model_report = json.loads(cli("report", bundle.folder, "rows.csv", "--json", **here))
    speed = np.abs(bundle.explain(TRAFFIC[:300]).attributions[:, 3]).mean()
    assert model_report["influence"]["speed"] == pytest.approx(speed)
    assert [(w["kind"], w["feature"]) for w in model_report["warnings"]] == [
        ("droppable-feature", "noise")
    ]
    text = cli("report", bundle.folder, "--compare", "shop=south", "--out", "r.html", **here)
    assert "shop=south against the rest" in text
    page = (filled.folder / "r.html").read_text()
    assert "Friedman" in page
    assert not any(part in page for part in ("<script", "<img", "<link", "http:", "https:"))
    assert "Left alone: amount" in cli("counterfactuals", *asked, "--fixed", "amount", **here)
    assert "If amount \u2265" in cli("anchor", *asked, **here)
    assert "between 5 seeds" in cli("lime", *asked, **here)
    assert "incorrect" in cli("similar", *asked, **here)
    assert "Prototypes" in cli("summarise", "--reason", "rare", **here)
    assert "has the id 'nobody'" in cli("lime", bundle.folder, "--id", "nobody", fails=True, **here)


def test_the_api(bundle, filled, web):
    path = f"/api/records/{filled.number('asked')}"
    counterfactuals = web.json("POST", f"{path}/counterfactuals", json={"fixed": ["amount"]})[
        "found"
    ]
    assert counterfactuals
    assert all(changed["features"]["amount"] == 95 for changed in counterfactuals)
    assert (bundle.predict([changed["features"] for changed in counterfactuals]) < 0.55).all()
    assert web.json("POST", f"{path}/anchor")["reached"]
    assert web.json("POST", f"{path}/lime", json={"terms": 1})["terms"][0]["feature"] == "amount"
    (twin,) = web.json("POST", f"{path}/similar")["reviewed"]
    assert (twin["record"]["verdict"], twin["label"]) == ("incorrect", 0)
    assert twin["differences"] == {"age": 41}
    summary = web.json("GET", "/api/queue/summary?reason=rare&count=3")
    assert {pick["record"]["reason"] for pick in summary["prototypes"]} == {"rare"}
    assert sum(pick["share"] for pick in summary["prototypes"]) == pytest.approx(1)
    assert web.json("GET", "/api/queue/summary?id=nobody")["records"] == 0
    for url, body, words in [
        (f"{path}/counterfactuals", {"fixed": ["x"]}, "no feature 'x'"),
        ("/api/reports", {"until": "1999-01-01"}, "no explained record in this period"),
        ("/api/reports", {"versus": "9"}, "no such model or version"),
    ]:
        assert words in web.post(url, json=body).json()["detail"]


def test_versions_are_compared_on_the_logs_records(bundle, filled, web):
    other = skewlight.register(
        PAYMENTS,
        payments(500, 2),
        filled.folder / "two",
        name="payments",
        version="2",
        threshold=0.7,
    )
    with filled.database.write() as connection:
        enrol(connection, other, "shadow")
    asked = {"version": "1", "versus": "2", "feature": ["age"]}
    versions = web.json("POST", "/api/reports", json=asked | {"same_baseline": True})["versions"]
    served = bundle.predict(TRAFFIC)
    between = np.mean((served >= 0.55) & (served < 0.7))
    assert versions["changed_decisions"]["value"] == pytest.approx(between, rel=0.25)
    assert [
        difference["measure"] for difference in versions["differences"] if difference["significant"]
    ] == ["decision"]


def test_the_pages(browser, filled, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/records/{filled.number('asked')}")
        page.get_by_text("Choose the goal").click()
        page.get_by_role("checkbox", name="amount").check()
        page.keyboard.press("Escape")
        for key, kind, words in [
            ("c", "counterfactuals", "Left alone: amount"),
            ("s", "similar", "Incorrect"),
            ("a", "anchor", "amount \u2265"),
            ("l", "lime", f"shop = {HOSTILE}"),
        ]:
            page.keyboard.press(key)
            expect(page.locator(f"#{kind}-answer")).to_contain_text(words)
        assert not page.locator("main img").count()

        page.goto(f"{web.url}/queue?reason=rare")
        page.get_by_role("link", name="Summarise this queue").click()
        expect(page.get_by_role("heading", name="Criticisms")).to_be_visible()

        page.get_by_role("link", name="Report").click()
        page.get_by_label("Compare").fill("shop=south")
        page.get_by_role("button", name="Make the report").click()
        page.get_by_role("heading", name="shop=south against the rest").wait_for()
        assert not page.locator("main img").count()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert "shop=south against the rest" in download.value.path().read_text()
