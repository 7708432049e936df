"""What every delivery target must do. A new target joins by getting an entry in CONTRACTS."""

import json
import logging
import socket
import traceback
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import pytest
import sqlalchemy as sa
from prometheus_client import generate_latest

from harness.servers import http_server
from skewlight.alerts.correlation import TrackedAlert
from skewlight.alerts.delivery import AlertDispatcher, save_and_announce
from skewlight.alerts.targets import (
    TARGET_CLASSES,
    Alertmanager,
    Apprise,
    Target,
    Undelivered,
    Webhook,
)
from skewlight.monitors.findings import Finding, Rank
from skewlight.schema.errors import SkewlightError
from skewlight.store import tables
from skewlight.store.database import Database
from tests.support.clock import ShiftedClock

SECRET = "s3cr3t-t0ken"
LINK = "https://skewlight.example.org/alerts/1"
NOW = 1_800_000_000.0


class Contract(NamedTuple):
    #: The URL with which the target reaches a plain HTTP server, which is at `{}`.
    url: str
    #: Finds the alert's summary in the JSON that the target sends.
    summary_in: Callable


CONTRACTS = {
    Webhook: Contract("http://{}", lambda body: body["summary"]),
    Alertmanager: Contract("http://{}", lambda body: body[0]["annotations"]["summary"]),
    Apprise: Contract("json://{}", lambda body: body["message"].removesuffix(LINK).rstrip()),
}


class Receiver:
    def __init__(self):
        self.status = 200
        self.paths = []
        self.bodies = []

    def answer(self, path, body):
        self.paths.append(path)
        self.bodies.append(json.loads(body))
        return self.status, b"{}"


@pytest.fixture(params=CONTRACTS, ids=lambda target_class: target_class.kind)
def target_class(request):
    return request.param


@pytest.fixture
def receiver():
    receiver = Receiver()
    with http_server(receiver.answer) as url:
        receiver.address = url.removeprefix("http://")
        yield receiver


@pytest.fixture
def dead_address():
    """A port that this test holds, and on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def store(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/alerts.db", clock=ShiftedClock())) as database:
        yield database


def target_at(target_class, address):
    return target_class(CONTRACTS[target_class].url.format(f"{address}/{SECRET}"))


def page(summary="speed is missing."):
    return TrackedAlert(Finding("silent", "page", Rank.OPERATION, summary), "page", 0, 0, NOW, None)


def message(summary="speed is missing.", event="firing"):
    return page(summary).describe("payments", "1") | {
        "id": 1,
        "event": event,
        "link": LINK,
        "incident_key": "skewlight-1",
    }


def queue_page(database, target):
    with database.write() as transaction:
        save_and_announce(transaction, [target], page(), 1, "payments", "1")


def subclasses(parent):
    for child in parent.__subclasses__():
        yield child
        yield from subclasses(child)


def test_every_target_is_under_the_contract():
    shipped = {child for child in subclasses(Target) if child.__module__.startswith("skewlight.")}
    assert shipped == set(TARGET_CLASSES) == set(CONTRACTS)


@pytest.mark.parametrize("event", ["firing", "resolved", "silenced"])
def test_it_delivers(target_class, receiver, event):
    target_at(target_class, receiver.address).send(message(event=event), NOW)
    (body,) = receiver.bodies
    assert CONTRACTS[target_class].summary_in(body) == "speed is missing."
    assert "payments" in json.dumps(body)
    assert receiver.paths[0].startswith(f"/{SECRET}")


@pytest.mark.parametrize("status", [400, 403, 500, 503])
def test_a_refusal_raises_undelivered(target_class, receiver, status):
    receiver.status = status
    with pytest.raises(Undelivered) as refusal:
        target_at(target_class, receiver.address).send(message(), NOW)
    assert receiver.bodies
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_an_outage_raises_undelivered(target_class, dead_address):
    with pytest.raises(Undelivered) as outage:
        target_at(target_class, dead_address).send(message(), NOW)
    assert SECRET not in "".join(traceback.format_exception(outage.value))


def test_a_bad_url_is_refused_without_repeating_it(target_class):
    with pytest.raises(SkewlightError, match=f"--{target_class.kind}") as refusal:
        target_class(f"no-such-scheme://{SECRET}")
    assert SECRET not in str(refusal.value)


def test_its_url_is_not_logged_stored_or_measured(target_class, dead_address, store, caplog):
    caplog.set_level(logging.INFO, "skewlight")
    target = target_at(target_class, dead_address)
    queue_page(store, target)
    assert AlertDispatcher(store, target).step()
    with store.read() as transaction:
        (kept,) = transaction.execute(sa.select(tables.deliveries))
    assert f"did not reach its {target.kind} target" in caplog.text
    for text in caplog.text, str(kept), generate_latest().decode(), repr(target):
        assert SECRET not in text


def test_a_refused_message_is_sent_again_later(target_class, receiver, store):
    target = target_at(target_class, receiver.address)
    dispatcher = AlertDispatcher(store, target)
    queue_page(store, target)
    receiver.status = 503
    for _ in range(8):
        store.clock.advance(120)
        assert dispatcher.step()
    receiver.status = 200
    assert not dispatcher.step()
    store.clock.advance(120)
    receiver.bodies.clear()
    assert dispatcher.step()
    assert not dispatcher.step()
    assert len(receiver.bodies) == 1


@pytest.mark.parametrize(
    "category",
    [
        "<b>north</b> & <!channel>",
        "&lt;a&gt; &amp;",
        '"quoted" \\n *starred* {name} %s',
        "Zoë 東京",
    ],
)
def test_text_from_events_stays_text(target_class, receiver, category):
    summary = f"shop has the unseen category {category}."
    target_at(target_class, receiver.address).send(message(summary), NOW)
    assert CONTRACTS[target_class].summary_in(receiver.bodies[0]) == summary
