"""A reviewer's work in a real browser, and the pages' defences against markup and other sites."""

import csv
from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness.running import audit_log, event
from harness.servers import http_server
from harness.web import serving, tab
from skewlight.audit import accounts
from skewlight.audit.sealing.offline import verify_file
from skewlight.consumer.sampler import Sampling
from skewlight.store.database import Database
from tests.support.logs import Log
from tests.support.models import payments

#: Text that would be run if it were not escaped for HTML, for a template or for a spreadsheet.
HOSTILE = "=1\"'><img src=x onerror=alert(1)></textarea>{{7*7}}"


@pytest.fixture
def log(bundle, tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        yield Log(database, bundle, tmp_path)


@pytest.fixture
def web(log, tmp_path):
    display_names = ["age=Age in years"]
    with serving(log.database, keys=tmp_path / "keys", display_names=display_names) as client:
        yield client


def test_from_an_alert_to_an_exported_verdict(browser, log, web, tmp_path):
    log.feed(payments(3_000, 1)).feed(payments(2_000, 2).assign(age=-30.0)).seal()
    token = accounts.add(log.database, "reviewer one", "reviewer", "test")
    with tab(browser) as page:
        page.goto(web.url)
        page.get_by_label("Your token").fill(token)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Skew of Age in years").click()
        expect(page.get_by_role("img", name="Attributions in training and live")).to_be_visible()
        page.get_by_label("Note").fill("Upstream is told.")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#time-line")).to_contain_text("Upstream is told.")

        page.locator("a.record").first.click()
        expect(page.locator(".reasons")).to_contain_text("Age in years is -30 rather than")
        expect(page.get_by_text("✓ Sealed")).to_be_visible()
        record = audit_log(log.database)[page.locator("h1").inner_text(), 0]
        page.get_by_role("textbox", name="Age in years").fill("60")
        page.get_by_role("button", name="Explain", exact=True).click()
        expected = log.bundle.predict(record["features"] | {"age": 60})[0]
        shown = page.locator("#what-if-result .tile b").first.inner_text()
        assert float(shown.split("→")[1].strip(" %")) == pytest.approx(100 * expected, abs=0.06)

        for key in "Escape", "t", *"Bad", "Escape", "2":
            page.keyboard.press(key)
        expect(page.locator("#verdicts")).to_contain_text("Incorrect")
        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        download.value.save_as(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["verdict"]) == (record["id"], "incorrect")
    assert '"reviewer":"reviewer one"' in row["verdicts"]
    assert '"note":"Bad"' in row["verdicts"]
    assert verify_file(tmp_path / "out.csv", log.trusted).intact


def test_a_queue_is_worked_by_keyboard(browser, log, web):
    log.add(*(event(id, context={"due": due}) for id, due in [("mid", 5), ("top", 9), ("low", 1)]))
    with tab(browser) as page:
        page.goto(f"{web.url}/queue")
        with page.expect_navigation():
            page.get_by_label("Sort by").select_option("due")
        for key, heading in ("n", "top"), ("1", "mid"), ("n", "low"), ("3", "Queue"):
            page.wait_for_load_state()
            page.keyboard.press(key)
            expect(page.locator("h1")).to_have_text(heading)
    verdicts = {id: record["verdict"] for (id, _), record in audit_log(log.database).items()}
    assert verdicts == {"top": "correct", "mid": None, "low": "unsure"}


def test_a_decision_without_a_record_is_found_and_explained(browser, log, web):
    log.sampling = Sampling(1e-12)
    log.add(event("common", 0.1, {"age": 79}, context={"customer": 7}))
    with tab(browser) as page:
        page.goto(f"{web.url}/decisions?q=customer%3D7")
        page.get_by_role("button", name="Explain").click()
        expect(page.locator("h1")).to_have_text("common")
        expect(page.locator(".principal")).to_contain_text("Age in years, 79, is above the typical")


def test_markup_stays_text(browser, log, web):
    log.add(event(HOSTILE, features={"shop": HOSTILE}, context={HOSTILE: 3, "text": HOSTILE}))
    web.json("POST", "/api/records/1/verdicts", json={"verdict": "unsure", "note": HOSTILE})
    web.json("POST", "/api/holds", json={"note": HOSTILE})
    # The content security policy is off, to show that escaping alone is enough.
    with tab(browser, bypass_csp=True) as page:

        def is_clean():
            return HOSTILE in page.inner_text("body") and not page.locator("[onerror]").count()

        page.goto(web.url)
        page.get_by_role("searchbox").fill(f"text={HOSTILE}")
        page.keyboard.press("Enter")
        page.locator("a.record").wait_for()
        assert is_clean()
        page.get_by_role("searchbox").first.fill(HOSTILE)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(HOSTILE)
        expect(page.locator("[data-feature=shop]")).to_have_value(HOSTILE)
        page.get_by_role("button", name="Explain", exact=True).click()
        expect(page.locator("#what-if-result")).to_contain_text(HOSTILE)
        page.get_by_label("Baseline", exact=True).fill(HOSTILE * 2)
        page.get_by_role("button", name="Explain", exact=True).click()
        expect(page.locator("#message")).to_contain_text("<img src=x")
        assert is_clean()
        page.goto(f"{web.url}/log")
        assert is_clean()


def test_another_site_in_the_same_browser_can_change_nothing(browser, log, web):
    log.add("a")
    html = (
        f"<!doctype html><form method=post action={web.url}/api/exports><button>Go</button></form>"
    )
    with http_server(lambda *_: (200, html.encode())) as other_site, tab(browser) as page:
        page.goto(other_site)
        request = {"method": "POST", "mode": "no-cors", "body": '{"id": "a"}'}
        page.evaluate(
            "([url, request]) => fetch(url, request).catch(() => 0)",
            [f"{web.url}/api/erasures", request],
        )
        page.get_by_role("button").click()
        expect(page.locator("main")).to_contain_text("came from another site")
    assert [entry["kind"] for entry in web.json("GET", "/api/log")["entries"]] == ["key"]
