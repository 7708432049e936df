"""The Overview and the answers to an alert, in a real browser and with no monitor running."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

import skewlight
from harness.pipeline import START, Pipeline
from harness.web import serving, tab
from skewlight.alerts.records import act
from skewlight.store.database import Database
from tests.support import models
from tests.support.models import payments


@pytest.fixture(scope="module")
def two_models(bundle, tmp_path_factory):
    """Payments 1 had a fault and is retired. Payments 2 has alert 2, and refunds has alert 3."""
    folder = tmp_path_factory.mktemp("overview")

    def register(name, version):
        table = payments(3_000, 0)
        return skewlight.register(models.PAYMENTS, table, folder / name, name=name, version=version)

    with closing(Database(f"sqlite:///{folder}/db")) as database:
        Pipeline(database, bundle).feed(payments(1_000, 1).assign(amount=np.nan), prefix="old")
        run = Pipeline(database, register("payments", "2"))
        run.feed(payments(6_000, 2)).feed(payments(2_000, 3).assign(age=np.nan))
        batch = payments(6_000, 4).assign(speed=np.nan)
        Pipeline(database, register("refunds", "1")).feed(batch, np.full(len(batch), START))
    return folder / "db"


@pytest.fixture
def database(two_models, tmp_path):
    with closing(Database(f"sqlite:///{shutil.copy(two_models, tmp_path)}")) as copy:
        yield copy


@pytest.fixture
def web(database, tmp_path):
    with serving(database, keys=tmp_path / "keys") as client:
        yield client


def test_each_version_has_its_own_alerts_period_and_charts(browser, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/?model=payments")
        expect(page.locator("#open-alerts li")).to_have_count(1)
        expect(page.locator("#open-alerts")).to_contain_text("of age")

        page.get_by_label("Until (UTC)").fill("2026-01-01T12:00")
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_text("events up to 2026-01-01 11:")).to_be_visible()
        page.get_by_label("Until (UTC)").fill("2025-01-01T00:00")
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_text("Nothing was judged in this period")).to_be_visible()

        page.get_by_text("Retired versions").click()
        page.get_by_role("link", name="payments 1").click()
        expect(page.locator("#past-alerts")).to_contain_text("of amount")

        page.get_by_role("link", name="refunds 1").click()
        chart = page.locator("figure").first
        expect(chart).to_contain_text("Predictions, all at 2026-01-01 00:00 UTC")
        expect(chart).to_contain_text("4,000")
    assert web.get("/?since=2026-02-01&until=2026-01-01").status_code == 422


def test_the_overview_refreshes_itself_and_says_when_it_cannot(browser, database, web):
    with tab(browser) as page:
        page.clock.install()
        page.goto(f"{web.url}/?model=payments")
        page.get_by_label("From (UTC)").fill("2026-01-01T03:00")
        act(database, 2, "acknowledge", "ana")
        page.clock.fast_forward(11_000)
        expect(page.locator("#open-alerts")).to_contain_text("Acknowledged")
        act(database, 2, "accept", "ana")
        page.clock.fast_forward(11_000)
        expect(page.locator("#accepts")).to_contain_text("Accepted by ana")
        expect(page.get_by_label("From (UTC)")).to_have_value("2026-01-01T03:00")
        page.context.set_offline(True)
        page.clock.fast_forward(11_000)
        expect(page.get_by_text("This page is out of date")).to_be_visible()


def test_answers_are_seen_and_undone(browser, web):
    def state():
        return web.json("GET", "/api/alerts/2")["state"]

    with tab(browser) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{web.url}/alerts/2")
        page.get_by_label("Note").fill("The vendor knows.")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Silence", exact=True).click()
        expect(page.locator("#silences")).to_contain_text("It covers alert 2 only")
        actions = web.json("GET", "/api/alerts/2")["actions"]
        assert [(entry["action"], entry["note"]) for entry in actions] == [
            ("silence", "The vendor knows.")
        ]
        (silence,) = web.json("GET", "/api/silences")
        assert (silence["version"], silence["by"]) == ("2", actions[0]["actor"])
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#time-line")).to_contain_text("Acknowledged alert 2")

        page.goto(f"{web.url}/alerts")
        page.get_by_role("button", name="End the silence").click()
        expect(page.locator("#silences")).to_have_count(0)
        assert state() == "acknowledged"
        page.goto(f"{web.url}/alerts/2")
        expect(page.locator("#time-line")).to_contain_text("Ended the silence of alert 2")

        page.get_by_role("button", name="Accept as normal").click()
        expect(page.locator("#accepts")).to_be_visible()
        assert state() == "resolved"
        page.goto(f"{web.url}/?model=payments")
        page.get_by_role("button", name="Undo the accept").click()
        expect(page.locator("#open-alerts")).to_contain_text("of age")
        assert web.json("GET", "/api/accepts") == []


def test_the_reports_difference_keeps_its_sign_when_with_is_filled_in(browser, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/report?model=payments&compare=amount>100")
        differences = []
        for other in "", "amount<=100":
            page.get_by_label("With", exact=True).fill(other)
            page.get_by_role("button", name="Make the report").click()
            heading = f"amount>100 against {other or 'the rest'}"
            expect(page.get_by_role("heading", name=heading)).to_be_visible(timeout=30_000)
            differences.append(page.locator("#slices tbody td").nth(3).inner_text())
        assert differences[0] == differences[1]
