"""Alerts reach their targets in order, and outlast an outage."""

import json
import subprocess
import time
from contextlib import suppress

import numpy as np
import pytest
import requests
import sqlalchemy as sa

from harness.pipeline import Pipeline
from harness.running import free_port, wait_for
from harness.servers import http_server, program
from skewlight.alerts.delivery import AlertDispatcher
from skewlight.alerts.records import act
from skewlight.alerts.targets import Alertmanager, Apprise, Webhook
from skewlight.store import tables
from tests.support.models import payments


@pytest.fixture
def inbox():
    """A receiver that can be down."""

    class Inbox(list):
        down = False

        def answer(self, path, body):
            if not self.down:
                self.append(json.loads(body))
            return 503 if self.down else 200, b"{}"

    received = Inbox()
    with http_server(received.answer) as received.url:
        yield received


def deliver(database, target):
    courier = AlertDispatcher(database, target)
    while courier.step():
        pass


def fault(run):
    return run.feed(payments(1_000, 1).assign(speed=np.nan))


def test_an_outage_loses_nothing_and_keeps_the_order(database, bundle, inbox):
    target = Webhook(inbox.url + "/secret-token")
    inbox.down = True
    fault(Pipeline(database, bundle, targets=[target])).feed(payments(5_000, 2))
    deliver(database, target)
    with database.read() as connection:
        assert "secret-token" not in str(connection.execute(sa.select(tables.deliveries)).all())
    inbox.down = False
    wait_for(lambda: deliver(database, target) or len(inbox) == 2)
    assert [(message["event"], message["feature"]) for message in inbox] == [
        ("firing", "speed"),
        ("resolved", "speed"),
    ]


def test_a_silence_of_repeats_outlasts_its_alert_and_then_ends(database, bundle, inbox):
    target = Webhook(inbox.url)
    run = fault(Pipeline(database, bundle, targets=[target]))
    act(database, 1, "silence", "on-call", seconds=3_600, repeats=True)
    fault(run.settle().feed(payments(5_000, 2)))
    assert [alert["state"] for alert in run.alerts()] == ["resolved", "silenced"]
    act(database, 2, "silence", "on-call", seconds=0)
    deliver(run.settle().database, target)
    assert [(message["id"], message["event"]) for message in inbox] == [
        (1, "firing"),
        (1, "silenced"),
        (2, "firing"),
    ]


def test_chat_through_apprise(run, inbox):
    target = Apprise(inbox.url.replace("http", "json"))
    deliver(fault(Pipeline(run.database, run.bundle, targets=[target])).database, target)
    (message,) = inbox
    assert (message["title"], message["type"]) == ("[page] payments 1: break in speed", "failure")
    assert "speed is missing in every event" in message["message"]


def test_a_real_alertmanager_notifies_once_and_resolves(run, inbox, tmp_path, monkeypatch):
    route = {
        "receiver": "hook",
        "group_by": ["alert_id"],
        "group_wait": "0s",
        "group_interval": "1s",
    }
    (tmp_path / "config").write_text(
        json.dumps(
            {
                "route": route,
                "receivers": [{"name": "hook", "webhook_configs": [{"url": inbox.url}]}],
            }
        )
    )
    address = f"127.0.0.1:{free_port()}"
    flags = f"--config.file={tmp_path}/config --storage.path={tmp_path}"
    flags += f" --web.listen-address={address} --cluster.listen-address="
    server = subprocess.Popen(
        [program("prometheus-alertmanager", "alertmanager"), *flags.split()],
        stderr=subprocess.DEVNULL,
    )

    def ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/-/ready").ok

    try:
        wait_for(ready)
        monkeypatch.setattr(Alertmanager, "repeat_after", 0.2)
        target = Alertmanager(f"http://{address}")
        run = fault(Pipeline(run.database, run.bundle, targets=[target]))
        until = time.monotonic() + 2.5
        wait_for(lambda: deliver(run.database, target) or (inbox and time.monotonic() > until))
        deliver(run.feed(payments(5_000, 2)).database, target)
        wait_for(lambda: len(inbox) >= 2)
    finally:
        server.kill()
    assert [message["status"] for message in inbox] == ["firing", "resolved"]
    assert (inbox[0]["commonLabels"]["severity"], inbox[0]["commonAnnotations"]["feature"]) == (
        "page",
        "speed",
    )
