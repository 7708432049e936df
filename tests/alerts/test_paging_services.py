"""What a person sees in Slack and PagerDuty, through a real Alertmanager and through Apprise.

Both services are stood in for by a server on the loopback interface.
"""

import json
import subprocess
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pytest
import requests
from apprise.plugins import pagerduty

from harness.running import free_port, wait_for
from harness.servers import http_server, program
from skewlight.alerts.correlation import AlertCorrelator, Moment
from skewlight.alerts.delivery import AlertDispatcher, save_and_announce
from skewlight.alerts.targets import Alertmanager, Apprise
from skewlight.dashboards.export import export
from skewlight.monitors.findings import Finding, Rank
from skewlight.schema.errors import SkewlightError
from skewlight.service.plan import Plan
from skewlight.store.database import Database
from tests.support.clock import ShiftedClock

PAGES_URL = "https://skewlight.example.org"
SINCE = "2013-09-10T22:59:00Z"
SUMMARY = "origin has the unseen category <!channel> & more."
BREAK = Finding(
    "skew", "page", Rank.CAUSE, SUMMARY, "origin", onset=10, since=SINCE, patience=8, track=0
)
SHIFT = replace(BREAK, severity="notice", cause="shift")


class Monitored:
    """One model's alerts, which are sent to one target."""

    def __init__(self, database, target):
        self.database = database
        self.target = target
        self.correlator = AlertCorrelator([])

    def finds(self, block, *findings):
        self.correlator.update(findings, Moment(block, 250 * block, 1.4e9))
        with self.database.write() as transaction:
            for alert in self.correlator.alerts:
                save_and_announce(transaction, [self.target], alert, 1, "flights", "1")
        self.correlator.drop_resolved()
        dispatcher = AlertDispatcher(self.database, self.target, PAGES_URL)
        while dispatcher.step():
            pass


@pytest.fixture
def store(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db", clock=ShiftedClock())) as database:
        yield database


class Services:
    """Slack's messages, and the incidents that PagerDuty's Events API v2 would have open."""

    def __init__(self):
        self.slack = []
        self.events = []
        self.incidents = {}

    def answer(self, path, body):
        message = json.loads(body)
        if path == "/slack":
            self.slack.append(message["attachments"][0])
            return 200, b"ok"
        # An event without a key gets a random one.
        key = message.get("dedup_key", len(self.events))
        if message["event_action"] == "trigger":
            self.incidents[key] = message
        else:
            self.incidents.pop(key, None)
        self.events.append(message["event_action"])
        return 202, b"{}"


@pytest.fixture
def services():
    services = Services()
    with http_server(services.answer) as services.url:
        yield services


@contextmanager
def alertmanager(folder, services, slack=None, incident=None):
    export(folder, PAGES_URL, "http://prometheus.example.org", None)
    receiver = {
        "name": "people",
        "slack_configs": [
            {"api_url": f"{services.url}/slack", "send_resolved": True, **(slack or {})}
        ],
        "pagerduty_configs": [{"routing_key": "key", "url": services.url, **(incident or {})}],
    }
    route = {"receiver": "people", "group_by": ["alert_id"], "group_wait": "0s"}
    config = {
        "templates": ["alertmanager/*.tmpl"],
        "route": route | {"group_interval": "1s"},
        "receivers": [receiver],
    }
    (folder / "config").write_text(json.dumps(config))
    url = f"http://127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/config", f"--storage.path={folder}"]
    flags += [f"--web.listen-address={url.removeprefix('http://')}", "--cluster.listen-address="]
    command = [program("prometheus-alertmanager", "alertmanager"), *flags]

    def is_ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/-/ready").ok

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready)
            yield url
        finally:
            server.kill()


def test_the_default_templates_name_the_feature_and_the_cause(store, services, tmp_path):
    with alertmanager(tmp_path, services) as url:
        model = Monitored(store, Alertmanager(url))
        model.finds(12, SHIFT)
        model.finds(13, BREAK)
        (alert,) = requests.get(f"{url}/api/v2/alerts").json()
        assert alert["startsAt"] == "2013-09-10T22:59:00.000Z"
        assert alert["generatorURL"] == f"{PAGES_URL}/alerts/1"
        wait_for(lambda: any("page" in str(incident) for incident in services.incidents.values()))

        # New words reach Alertmanager with the next repetition.
        model.finds(14, replace(BREAK, summary="It has got worse."))
        store.clock.advance(61)
        model.finds(15)
        store.clock.advance(-61)
        (alert,) = requests.get(f"{url}/api/v2/alerts").json()
        assert alert["annotations"]["summary"] == "It has got worse."
        model.finds(30)
        wait_for(lambda: not services.incidents)

        model.finds(40, replace(BREAK, onset=39, since="2999-01-01T00:00:00Z"))
        wait_for(lambda: services.incidents)
    (incident,) = services.incidents.values()
    assert "SkewlightAlert break origin flights page" in incident["payload"]["summary"]
    assert f"{PAGES_URL}/alerts/2" in incident["payload"]["custom_details"]["firing"]


def test_the_shipped_templates_tell_the_whole_story(store, services, tmp_path):
    def template(name):
        return f'{{{{ template "skewlight.{name}" . }}}}'

    slack = {
        "title": template("title"),
        "title_link": template("link"),
        "text": template("slack.text"),
    }
    incident = {"description": template("title"), "details": {"summary": template("text")}}
    with alertmanager(tmp_path, services, slack, incident) as url:
        model = Monitored(store, Alertmanager(url))
        model.finds(12, BREAK)
        wait_for(lambda: services.incidents and services.slack)
        (opened,) = services.incidents.values()
        model.finds(30)
        wait_for(lambda: not services.incidents and len(services.slack) == 2)
    assert opened["payload"]["summary"] == "[page] flights 1: break in origin"
    assert opened["payload"]["custom_details"]["summary"] == f"{SUMMARY}\n{PAGES_URL}/alerts/1\n"
    firing, resolved = services.slack
    assert firing["title_link"] == f"{PAGES_URL}/alerts/1"
    assert firing["text"] == "origin has the unseen category &lt;!channel&gt; &amp; more.\n"
    assert resolved["title"] == "[resolved] flights 1: break in origin"


def test_each_page_opens_one_pagerduty_incident_which_resolves(store, services, monkeypatch):
    for region in list(pagerduty.PAGERDUTY_API_LOOKUP):
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, region, services.url)
    monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
    model = Monitored(store, Apprise("pagerduty://integration@api"))
    other = replace(BREAK, feature="humid", track=1, onset=17)
    model.finds(12, SHIFT)
    assert not services.events
    model.finds(13, BREAK)
    model.finds(18, other)
    assert len(services.incidents) == 2
    model.finds(22, other)
    (incident,) = services.incidents.values()
    assert incident["payload"]["summary"].startswith("[page] flights 1: break in humid")
    assert incident["links"] == [{"href": f"{PAGES_URL}/alerts/2"}]
    model.finds(40)
    assert (services.events, services.incidents) == (["trigger"] * 2 + ["resolve"] * 2, {})


def test_links_lead_to_the_public_url_or_else_to_the_pages():
    assert Plan(public_url=f"{PAGES_URL}/").pages_url == PAGES_URL
    assert Plan(listen="127.0.0.1:9000").pages_url == "http://127.0.0.1:9000"
    assert Plan(listen="127.0.0.1:9000", roles=["monitor"]).pages_url == "http://127.0.0.1:8642"
    with pytest.raises(SkewlightError, match="--public-url"):
        _ = Plan(public_url="skewlight.example.org").pages_url
