"""A filter is either applied or refused, whether it comes from the API, a page or a command."""

import json
from contextlib import closing

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from harness.running import event
from harness.web import serving, tab
from skewlight.cli.main import main
from skewlight.store.database import Database
from tests.support.logs import Log
from tests.support.models import payments
from tests.web.routes import ROUTES

TIMES = {
    "january": "2026-01-15T00:00:00Z",
    "february": "2026-02-15T00:00:10Z",
    "february late": "2026-02-15T00:00:50Z",
    "march": "2026-03-15T00:00:00Z",
}
FEBRUARY = {"since": "2026-02-01", "until": "2026-03-01"}
JSON_TYPE = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def log(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("filters")
    with closing(Database(f"sqlite:///{folder}/db")) as database:
        events = [event(id, time=time) for id, time in TIMES.items()]
        yield Log(database, bundle, folder).add(*events)


@pytest.fixture(scope="module")
def web(log):
    with serving(log.database, keys=log.keys.folder.parent) as client:
        yield client


def exported_ids(text):
    return {json.loads(line).get("id") for line in text.splitlines()} - {None}


@pytest.mark.parametrize(
    "sent",
    [
        {"params": FEBRUARY},
        {"data": FEBRUARY},
        {"json": FEBRUARY},
        {"params": FEBRUARY, "data": FEBRUARY},
        {"data": json.dumps(FEBRUARY)},
        {"data": json.dumps(FEBRUARY).encode("utf-8-sig"), "headers": JSON_TYPE},
        {"params": {"since": "2026-02-01"}, "json": {"until": 1772323200, "proofs": False}},
    ],
)
def test_filters_count_in_the_query_and_in_a_body(web, sent):
    answer = web.post("/api/exports", **sent)
    assert exported_ids(answer.text) == {"february", "february late"}


def test_other_routes_apply_filters_from_a_body(web):
    listed = web.json("GET", "/api/records", json={"id": "march"})["records"]
    assert [record["id"] for record in listed] == ["march"]
    assert web.json("POST", "/api/queue/next", data={"id": "nobody"})["record"] is None
    assert "2026-02-01T00:00:00Z" in web.post("/api/reconciliations", json=FEBRUARY).text


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"params": "id="}, "'id' is blank"),
        ({"params": "id"}, "'id' is blank"),
        ({"params": "since=+"}, "'since' is blank"),
        ({"data": {"id": ""}}, "'id' is blank"),
        ({"json": {"id": None}}, "'id' is blank"),
        ({"json": {"id": []}}, "'id' is blank"),
        ({"params": "id=march&id=january"}, "'id' is given 2 times"),
        ({"params": "id=march&id="}, "'id' is given 2 times"),
        ({"params": "id=march", "json": {"id": "january"}}, "'id' is given 2 times"),
        ({"json": {"id": ["march", "january"]}}, "'id' is given 2 times"),
        ({"data": '{"id": "march", "id": "january"}'}, "'id' is given 2 times"),
        ({"params": "ID=march"}, "'ID'"),
        ({"params": "sinse="}, "'sinse'"),
        ({"data": {"from": "2026-02-01"}}, "'from'"),
        ({"json": {"filters": FEBRUARY}}, "'filters' is nested"),
        ({"json": [FEBRUARY]}, "no query parameter"),
        ({"data": '{"id": "march"'}, "neither a JSON object nor a form"),
        ({"data": '{"id": "\\ud800"}'}, "neither a JSON object nor a form"),
        ({"data": json.dumps(FEBRUARY).encode("utf-16")}, "neither a JSON object nor a form"),
        ({"files": {"id": (None, "march")}}, "URL-encoded form"),
    ],
)
def test_an_export_refuses_a_filter_that_it_cannot_apply(web, sent, cause):
    answer = web.post("/api/exports", **sent)
    assert answer.status_code in (415, 422)
    assert cause in answer.json()["detail"]


def test_no_route_ignores_a_misspelled_filter(web):
    for method, path in ROUTES:
        if path == "/sign-in":
            continue
        for place in "params", "data", "json":
            answer = web.request(method, path, **{place: {"sinse": "2026-02-01"}})
            assert answer.status_code == 422, (method, path, place)


@pytest.mark.parametrize(
    ("path", "sent", "cause"),
    [
        ("/api/reports?since=2026-02-01", {"json": {}}, "as a JSON body"),
        ("/api/holds?id=march", {"json": {"note": "Case"}}, "as a JSON body"),
        ("/api/holds", {"json": {"note": "Case", "id": ""}}, "'id' is blank"),
        ("/api/erasures", {"data": '{"id": "a", "id": "b"}', "headers": JSON_TYPE}, "2 times"),
        ("/api/explain", {"json": {"record": 1, "version": "2"}}, "belongs to payments version 1"),
        ("/report/file?where=", {}, "'where' is blank"),
    ],
)
def test_routes_with_a_body_drop_no_filter(web, path, sent, cause):
    answer = web.post(path, **sent)
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


def test_the_overview_applies_a_version_without_a_model(web):
    assert [web.get(f"/?version={version}").status_code for version in (1, 2)] == [200, 404]


def test_the_command_line_refuses_a_repeated_filter(log):
    export = ["audit", "export", "--db", str(log.database.url), "--no-proofs", "--id", "march"]
    export += ["--keys", str(log.keys.folder.parent)]
    assert exported_ids(CliRunner().invoke(main, export).stdout) == {"march"}
    repeated = CliRunner().invoke(main, [*export, "--id", "january"])
    assert repeated.exit_code == 2
    assert "'--id': it is given 2 times" in repeated.stderr


def download(page, button):
    """Press a button, and return the text of the file that the browser downloads."""
    with page.expect_download() as started:
        page.get_by_role("button", name=button, exact=True).click()
    return started.value.path().read_text()


def test_the_queue_acts_on_filters_that_are_typed_but_not_applied(browser, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/queue")
        assert exported_ids(download(page, "JSONL")) == set(TIMES)
        page.get_by_label("From (UTC)").fill("2026-02-01T00:00")
        page.get_by_label("Until (UTC)").fill("2026-03-01T00:00")
        assert exported_ids(download(page, "JSONL")) == {"february", "february late"}
        table = download(page, "Export CSV")
        assert [id for id in TIMES if id in table] == ["february", "february late"]
        page.get_by_role("searchbox").fill("february")
        assert exported_ids(download(page, "JSONL")) == {"february"}
        page.get_by_role("searchbox").clear()
        page.get_by_role("link", name="Summarise this queue").click()
        page.wait_for_url("**/queue/summary?since=2026-02-01*")

        page.goto(f"{web.url}/queue")
        page.get_by_label("Until (UTC)").fill("2026-02-01T00:00")
        page.get_by_role("button", name="Review next").click()
        expect(page.locator("h1")).to_have_text("january")


def test_a_date_that_is_partly_typed_stops_an_export(browser, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/queue")
        requests = []
        page.on("request", lambda request: requests.append(request))
        since = page.get_by_label("From (UTC)")
        since.press_sequentially("02012026")
        page.get_by_role("button", name="JSONL").click()
        expect(since).to_be_focused()
        since.fill("2026-03-01T00:00")
        assert exported_ids(download(page, "JSONL")) == {"march"}
        assert [request.method for request in requests].count("POST") == 1


def test_the_form_keeps_the_filters_of_its_address(browser, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/queue?since=2026-02-15T00:00:30.123456Z&until=2026-03-01")
        assert exported_ids(download(page, "JSONL")) == {"february late"}
        page.goto(f"{web.url}/queue?leading=misspelled&decision=maybe&model=other")
        with page.expect_navigation():
            page.get_by_role("button", name="Apply").click()
        for pair in "leading=misspelled", "decision=maybe", "model=other":
            assert pair in page.url


def test_forms_with_blank_fields_still_work(browser, web):
    with tab(browser) as page:
        page.goto(f"{web.url}/log")
        reconciliation = page.locator("section").filter(has_text="Reconciliation A signed")
        reconciliation.get_by_label("From (UTC)").fill("2026-02-01T00:00")
        assert "2026-02-01T00:00:00Z" in download(page, "Download")
        page.get_by_text("Place a hold").click()
        page.get_by_label("Matter").fill("Case 7")
        page.get_by_label("Id", exact=True).fill("march")
        page.get_by_role("button", name="Hold", exact=True).click()
        expect(page.get_by_role("button", name="Release")).to_be_visible()


def test_a_report_is_not_downloaded_for_other_filters_than_those_shown(browser, run):
    run.feed(payments(3_000, 1))
    with serving(run.database) as web, tab(browser) as page:
        page.goto(f"{web.url}/report")
        page.get_by_role("button", name="Make the report").click()
        assert "payments" in download(page, "Download as one file")
        page.get_by_label("Only").fill("shop=west")
        page.get_by_role("button", name="Download as one file").click()
        expect(page.locator("#message")).to_contain_text("The filters have changed")
