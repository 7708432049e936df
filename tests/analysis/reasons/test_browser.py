"""Reasons, numbers and overrides in a real browser. All tests share one server."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness.running import audit_log
from harness.web import serving, tab
from skewlight.store.database import Database
from tests.analysis.reasons.lending import APPROVED, DECLINED, served
from tests.support.logs import Log


@pytest.fixture(scope="module")
def site(lender, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    nested = {"amount": 12345678.9, "shop": {"city": "Zürich", "new": True, "floor": None}}
    with closing(Database(f"sqlite:///{folder}/db")) as database:
        log = Log(database, lender, folder, rate=1.0).add(
            served(lender, "declined", DECLINED),
            served(lender, "large", APPROVED, context=nested),
            served(lender, "written", APPROVED, context={"amount": "98,765.43"}),
            served(lender, "small", APPROVED, context={"amount": 5}),
            served(lender, "overridden", APPROVED, decision=1),
        )
        with serving(database, keys=folder / "keys") as web:
            yield log, web.url


def test_reasons_are_a_draft_until_the_notice_seals_them(browser, site):
    log, url = site
    # The content security policy is off, to show that escaping alone is enough.
    with tab(browser, bypass_csp=True) as page:
        page.goto(f"{url}/records/{log.number('declined')}")
        reasons = page.locator(".principal li")
        expect(reasons.first).to_have_text("Ihre Verpflichtungen sind zu hoch. R2")
        expect(reasons.nth(1)).to_contain_text("12.345,678 € ist zu niedrig. <b>&</b>")
        expect(page.locator(".reasons")).not_to_contain_text("True")
        assert audit_log(log.database)["declined", 0]["reasons"] is None
        page.get_by_role("button", name="Make a notice").click()
        expect(page.locator("h1")).to_have_text("Mitteilung")
        expect(page.locator("dl")).to_contain_text("abgelehnt")
        expect(page.locator("main")).to_contain_text("would have been “bewilligt”")
        sealed = audit_log(log.database)["declined", 0]["reasons"]
        expect(page.locator("li")).to_contain_text([reason["text"] for reason in sealed])


def test_numbers_and_nested_context_are_shown_as_they_came(browser, site):
    _, url = site
    with tab(browser) as page:
        page.goto(f"{url}/queue?sort=amount")
        expect(page.locator("a.record")).to_have_text(["large", "written", "small"])
        expect(page.locator("tbody tr")).to_contain_text(["12345678.9", "98,765.43", "5"])
        expect(page.locator("tbody tr").first).to_contain_text("income 123456.78")
        page.get_by_role("link", name="large").click()
        expect(page.locator("aside")).to_contain_text("12345678.9")
        expect(page.locator("aside")).to_contain_text('"Zürich", "new": true, "floor": null}')
        expect(page.locator(".principal")).to_contain_text("123.456,78 €")
        expect(page.locator("#override")).to_have_count(0)


def test_an_overridden_decision_says_so_and_has_no_way_to_itself(browser, site):
    log, url = site
    with tab(browser) as page:
        page.goto(f"{url}/records/{log.number('overridden')}")
        expect(page.locator("#override")).to_contain_text("This decision was not the model")
        expect(page.locator("#override")).to_be_in_viewport()
        expect(page.locator("#principal-reasons")).to_contain_text("none are given")
        expect(page.get_by_role("button", name="Make a notice")).to_have_count(0)
        page.get_by_role("button", name="Find changes").click()
        expect(page.locator("#counterfactuals-answer")).to_contain_text("No change is needed")
        expect(page.locator("#counterfactuals-answer li")).to_have_count(0)
