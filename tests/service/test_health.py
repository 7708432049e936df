"""A model is healthy only if it was judged just now. Every other state has a cause."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from harness.running import cli, event_lines, wait_for
from harness.web import serving
from skewlight.alerts.health_alerts import HealthAlerts
from skewlight.alerts.records import read_alerts
from skewlight.audit.sealing.keys import Keys
from skewlight.schema.times import parse_time
from skewlight.store import health, heartbeats, tables
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.support.clock import ShiftedClock
from tests.support.models import payments

_ROLE_PROBLEMS = {
    "monitor": ("stale", "stale", 5),
    "worker": ("degraded", "no-worker", 4),
    "consumer": ("degraded", "no-consumer", 4),
}


@pytest.fixture
def quick_clock(monkeypatch):
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 0.2)
    for kind in health.ALERT_DELAYS:
        monkeypatch.setitem(health.ALERT_DELAYS, kind, 1.0)


def status(database):
    return read_status(database)[0]


def role(database, bundle, name, **settings):
    sources = ["http"] if name == "consumer" else []
    plan = {
        "roles": [name],
        "self_reliant": False,
        "sources": sources,
        "ingest_tokens": ["a secret of 16 letters"],
    }
    return serving(database, [bundle], **plan | settings)


def post(client, lines):
    headers = {"Authorization": "Bearer a secret of 16 letters"}
    assert client.post("/events", data=b"\n".join(lines), headers=headers).ok


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {sample.name: sample for family in families for sample in family.samples}


def open_kinds(database):
    return [(alert["kind"], alert["severity"]) for alert in read_alerts(database, resolved=False)]


@pytest.mark.parametrize("absent", list(_ROLE_PROBLEMS))
def test_an_absent_role_shows_everywhere_and_pages(database, bundle, quick_clock, absent):
    word, kind, level = _ROLE_PROBLEMS[absent]
    first, second = (name for name in _ROLE_PROBLEMS if name != absent)
    with (
        role(database, bundle, first) as first_client,
        role(database, bundle, second) as second_client,
        serving(database) as web,
    ):
        with role(database, bundle, absent) as absent_client:
            clients = {first: first_client, second: second_client, absent: absent_client}
            post(clients["consumer"], event_lines(bundle, payments(600, 1)))
            wait_for(lambda: status(database)["health"] == "healthy")
            for name in "last_event", "last_judged":
                assert abs(parse_time(status(database)[name]) - time.time()) < 30
        assert status(database)["health"] == word
        assert f"No {absent} is running" in web.get("/").text
        assert samples(web)["skewlight_health_level"].value == level
        assert samples(web)["skewlight_problems"].labels["kind"] == kind
        wait_for(lambda: open_kinds(database) == [(kind, "page")])
        assert status(database)["health"] == word
        assert f"No {absent} is running" in web.get("/alerts/1").text
        with role(database, bundle, absent):
            wait_for(lambda: status(database)["health"] == "healthy")
            wait_for(lambda: not open_kinds(database))


def age_heartbeats(database, seconds):
    """As if that much time had passed without a sign of life."""
    beats = tables.heartbeats.c
    with database.write() as connection:
        older = {name: beats[name] - seconds for name in ("beat_at", "succeeded_at")}
        connection.execute(tables.heartbeats.update().values(older))
        models = tables.models
        connection.execute(models.update().values(last_event_at=models.c.last_event_at - seconds))


def test_a_killed_role_is_missed_without_signing_off(run, tmp_path):
    run.feed(payments(600, 1)).monitor.step()
    assert status(run.database)["health"] == "healthy"
    age_heartbeats(run.database, heartbeats.DEAD_AFTER + 1)
    kinds = [problem["kind"] for problem in status(run.database)["problems"]]
    assert (status(run.database)["health"], kinds) == ("stale", ["stale", "no-worker"])
    assert "No monitor is running" in cli("status", "--db", run.database.url, cwd=tmp_path)


def test_a_finished_file_is_healthy_for_a_while_and_never_pages(run):
    run.feed(payments(600, 1)).worker.heartbeat.beat("finished")
    age_heartbeats(run.database, 120)
    assert status(run.database)["health"] == "healthy"
    age_heartbeats(run.database, health.FINISHED_RUN_LASTS)
    (problem,) = status(run.database)["problems"]
    assert (problem["kind"], "The last run ended" in problem["cause"]) == ("stale", True)
    with closing(Database(str(run.database.url), clock=ShiftedClock())) as database:
        alerts = HealthAlerts(database, [], is_monitor=True)
        database.clock.advance(max(health.ALERT_DELAYS.values()) + 1)
        alerts.step()
    assert open_kinds(run.database) == []


def test_events_that_came_after_the_last_judgement_are_not_healthy(run, monkeypatch):
    run.feed(payments(600, 1))
    monkeypatch.setattr(run, "settle", lambda: run)
    assert status(run.feed(payments(600, 2)).database)["health"] == "stale"


def test_a_running_monitor_that_is_far_behind_is_stale(run, monkeypatch):
    run.feed(payments(600, 1)).monitor.step()
    monkeypatch.setattr(run, "settle", lambda: run)
    assert status(run.feed(payments(600, 2)).database)["health"] == "healthy"
    with run.database.write() as connection:
        connection.execute(tables.cells.update().values(stored_at=time.time() - 3_600))
    assert "not judged yet" in status(run.database)["problems"][0]["cause"]


def test_a_lost_key_degrades_and_pages_with_nothing_to_seal(database, bundle, quick_clock):
    with role(database, bundle, "monitor"):
        key = Keys(database).private_file
        wait_for(key.exists)
        key.rename(key.with_name("away"))
        wait_for(lambda: open_kinds(database) == [("unsealed", "page")])
        assert status(database)["health"] == "degraded"
        assert "signing key" in status(database)["problems"][0]["cause"]
        key.with_name("away").rename(key)
        wait_for(lambda: not open_kinds(database))


class FreezingProxy:
    """Passes TCP on to PostgreSQL. While frozen it holds every byte, as a frozen server does."""

    def __init__(self, address):
        self.thawed = threading.Event()
        self.thawed.set()
        self._address = address
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._address)
                for ends in (client, server), (server, client):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(65_536):
                self.thawed.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.thawed.set()
        self._listener.close()


def test_metrics_answer_while_the_database_is_frozen(postgres, bundle):
    url = sa.make_url(postgres.new_database())
    with (
        closing(FreezingProxy((url.host, url.port))) as proxy,
        closing(Database(url.set(port=proxy.port).render_as_string(False))) as database,
        serving(database, [bundle]) as web,
        ThreadPoolExecutor(50) as visitors,
    ):
        assert "skewlight_health_level" in samples(web)
        proxy.thawed.clear()
        try:
            # More pages than the server has threads wait for the database.
            for _ in range(50):
                visitors.submit(web.get, "/api/models")
            time.sleep(0.5)
            # These calls return while it is still frozen. Nothing thaws it before they have.
            frozen = samples(web)
            assert web.get("/readyz").json()["problems"]["database"] == "unreachable"
            assert web.get("/healthz").ok
        finally:
            proxy.thawed.set()
        assert frozen["skewlight_database_up"].value == frozen["skewlight_ready"].value == 0
        assert "skewlight_health_level" not in frozen
        wait_for(lambda: "skewlight_health_level" in samples(web))
