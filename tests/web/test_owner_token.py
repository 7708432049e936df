"""On loopback, only the holder of the owner's token gets in."""

import json
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

import skewlight
from harness.running import free_port, start, wait_for
from harness.web import Client, serving, tab
from skewlight.audit import accounts, owner
from skewlight.store import tables
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.web.token_file import TokenFile
from tests.support import models
from tests.web.routes import ROUTES, UNLISTED_ROUTES


def status(server, token=None, **settings):
    """Return the status with which the server answers a new client's request for records."""
    with Client(server.url, token) as client:
        return client.get("/api/records", **settings).status_code


def test_being_on_the_machine_gives_no_rights(small_log):
    with serving(small_log.database) as server, Client(server.url) as stranger:
        for method, path in [*ROUTES, *UNLISTED_ROUTES]:
            for token in None, "", "wrong", "é":
                answer = stranger.request(method, path, params={"token": token})
                assert answer.status_code == 401, (path, token)
        assert status(server, "wrong") == 401
        assert all(stranger.get(path).ok for path in ("/healthz", "/readyz", "/metrics"))
        assert server.json("POST", "/api/erasures", json={"id": "a"})["records"] == 1


def test_processes_and_restarts_share_one_private_token(database):
    token_file = TokenFile(database)

    def create(_):
        token_file.create_if_missing()
        return token_file.read()

    with ThreadPoolExecutor(8) as pool:
        (token,) = set(pool.map(create, range(8)))
    assert stat.S_IMODE(token_file.path.stat().st_mode) == 0o600
    with serving(database) as first, serving(database) as second, Client(first.url) as browser:
        assert status(first, token) == status(second, token) == 200
        browser.get("/", params={"token": token})
        cookies = dict(browser.cookies)
    with serving(database) as restarted:
        assert status(restarted, token) == status(restarted, cookies=cookies) == 200
        token_file.path.unlink()
        assert status(restarted, token) == status(restarted, cookies=cookies) == 401
        with serving(database):
            assert status(restarted, token_file.read()) == 200
            assert status(restarted, token) == status(restarted, cookies=cookies) == 401


@pytest.mark.parametrize(("content", "mode"), [("x" * 40, 0o644), ("", 0o600), ("short", 0o600)])
def test_a_token_that_others_could_know_is_replaced(small_log, content, mode):
    path = TokenFile(small_log.database).path
    path.write_text(content)
    path.chmod(mode)
    with serving(small_log.database) as server:
        assert status(server, content) == 401
        assert status(server, path.read_text().strip()) == 200
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_without_a_place_for_the_token_the_service_runs_closed(small_log, caplog):
    caplog.set_level("WARNING", "skewlight")
    TokenFile(small_log.database).path.mkdir()
    with serving(small_log.database) as server:
        assert status(server) == 401
    assert "Cannot keep a token in" in caplog.text


def test_a_session_of_the_owner_ends(small_log):
    with serving(small_log.database) as server, Client(server.url) as browser:
        token = TokenFile(small_log.database).read()
        assert browser.post("/sign-in", {"token": token}).ok
        cookies = dict(browser.cookies)
        browser.post("/sign-out")
        assert status(server, cookies=cookies) == 401
        assert browser.get("/api/records", params={"token": token}).ok
        small_log.execute(tables.sessions.update().values(until=0))
        assert browser.get("/api/records").status_code == 401


def test_removing_the_last_account_makes_no_tab_an_admin(small_log):
    with (
        serving(small_log.database) as server,
        Client(server.url) as owners_tab,
        Client(server.url) as viewers_tab,
    ):
        token = TokenFile(small_log.database).read()
        assert owners_tab.get("/", params={"token": token}).ok
        viewers_token = accounts.add(small_log.database, "viewer", "viewer", "test")
        assert viewers_tab.get("/", params={"token": viewers_token}).status_code == 401
        assert viewers_tab.post("/sign-in", {"token": viewers_token}).ok
        assert status(server, token) == status(server, params={"token": token}) == 401
        accounts.remove(small_log.database, "viewer", "test")
        for open_tab in owners_tab, viewers_tab:
            assert open_tab.get("/api/records").status_code == 401
        assert status(server, token) == 200


@pytest.mark.parametrize("change", ["model", "account"])
def test_public_data_are_open_until_something_private_joins_them(
    small_log, bundle, tmp_path, change
):
    owner.declare_public(small_log.database, bundle.digest)
    with serving(small_log.database) as server:
        assert status(server) == 200
        assert status(server, headers={"Host": "other.example"}) == 403
        if change == "model":
            table = models.payments(2_000, 0)
            private = skewlight.register(models.PAYMENTS, table, tmp_path / "b", name="private")
            Catalog(small_log.database, [private])
        else:
            accounts.add(small_log.database, "viewer", "viewer", "test")
            accounts.remove(small_log.database, "viewer", "test")
        assert status(server) == 401


def test_the_link_signs_a_browser_in_and_leaves_the_address_bar(browser, small_log, tmp_path):
    with (
        closing(Database(f"sqlite:///{tmp_path}/other.db")) as other_database,
        serving(small_log.database) as server,
        serving(other_database) as other_server,
        tab(browser, signed_in=False) as page,
    ):
        page.goto(server.url)
        expect(page.locator("h1")).to_have_text("Sign in to Skewlight")
        page.goto(f"{server.url}/queue?token={TokenFile(small_log.database).read()}&id=a")
        assert page.url == f"{server.url}/queue?id=a"
        expect(page.locator(".who")).to_contain_text("admin")
        page.goto(f"{other_server.url}/?token={TokenFile(other_database).read()}")
        page.goto(server.url)
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in to Skewlight")


@contextmanager
def command_line_server(folder, *options):
    """Run `skewlight serve`. Yield a client without a token, and the file of its output."""
    address = f"127.0.0.1:{free_port()}"
    log = folder / "log"
    process = start("serve", "--listen", address, *options, log=log)
    try:
        wait_for(lambda: "review pages" in log.read_text())
        with Client(f"http://{address}") as client:
            yield client, log
    finally:
        process.terminate()
        process.wait()


def test_text_output_has_a_link_that_signs_in(small_log, tmp_path):
    with command_line_server(tmp_path, "--log-format", "text") as (client, log):
        link = re.search(r"http://\S+", log.read_text())[0]
        assert client.get(link.removeprefix(client.url)).url == f"{client.url}/"
        assert client.get("/api/records").ok


def test_json_logs_name_the_file_and_never_the_token(small_log, tmp_path):
    with command_line_server(tmp_path) as (client, log):
        message = json.loads(log.read_text().splitlines()[0])["message"]
        token = Path(message.partition("token is in ")[2]).read_text().strip()
        assert client.get("/api/records", params={"token": token}).ok
    assert token not in log.read_text()
