"""Where alerts are sent. A target's URL may hold a secret, so it is never stored or logged."""

import hashlib
import html
import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import requests

from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time, parse_time
from skewlight.schema.urls import checked_url

_TIMEOUT = 10
#: A message's `labels` are those of `TrackedAlert`. `earlier_labels` are those that they replace.
_ROUTING_KEYS = ("labels", "earlier_labels")


class Undelivered(Exception):
    """The message is safe to log."""


def _title(message: dict[str, Any]) -> str:
    """Such as "flights 1: break in humid". A message that the first release queued has no cause."""
    owner = f"{message['model']} {message['version']}" if message["model"] else "Skewlight"
    about = message["feature"] or message["kind"]
    cause = message.get("cause", "operation")
    return f"{owner}: {about}" if cause == "operation" else f"{owner}: {cause} in {about}"


class Target(ABC):
    kind: ClassVar[str]
    #: Seconds after which a firing alert must be sent again; None if once is enough.
    repeat_after: ClassVar[float | None] = None

    def __init__(self, url: str):
        self._url = url
        self.key = hashlib.sha256(f"{self.kind} {url}".encode()).hexdigest()[:24]

    @abstractmethod
    def send(self, message: dict[str, Any], now: float) -> None:
        """Send a message or raise Undelivered. `now` is the time in seconds since 1970.

        `message` is an alert, with the key `event`: firing, resolved or silenced. It also has a
        `link` to the alert's page, and an `incident_key` that no other database's alert has.
        """


class Webhook(Target):
    kind = "webhook"

    def __init__(self, url: str):
        checked_url(url, f"--{self.kind}")
        super().__init__(url)

    def send(self, message: dict[str, Any], now: float) -> None:
        self._post(self._url, {key: message[key] for key in message if key not in _ROUTING_KEYS})

    def _post(self, url: str, body: Any) -> None:
        try:
            status = requests.post(
                url, json=body, timeout=_TIMEOUT, allow_redirects=False
            ).status_code
        except requests.RequestException as error:
            raise Undelivered(type(error).__name__) from None
        if not 200 <= status < 300:
            raise Undelivered(f"HTTP {status}")


class Alertmanager(Webhook):
    kind = "alertmanager"
    repeat_after = 60.0
    #: Long, so that a restart of Skewlight does not read as the alert's end.
    _LIFETIME = 3_600

    def send(self, message: dict[str, Any], now: float) -> None:
        firing = message["event"] == "firing"
        annotations = {
            name: message.get(name)
            for name in ("summary", "kind", "cause", "feature", "since", "link")
        }
        annotations["title"] = _title(message)
        # An event's time may be ahead of the clock, and a start after the end would be refused.
        start = min(parse_time(message["since"] or message["raised"]), now)

        def alert_with(labels: dict[str, str], end: float) -> dict[str, Any]:
            identity = {"alertname": "SkewlightAlert", "alert_id": str(message["id"])}
            return {
                "labels": identity
                | {name: message[name] for name in ("model", "version")}
                | labels,
                "annotations": {name: text for name, text in annotations.items() if text},
                "startsAt": format_time(start),
                "endsAt": format_time(end),
                "generatorURL": message["link"],
            }

        # A message that the first release queued has only the severity and `was_notice`.
        labels = message.get("labels") or {"severity": message["severity"]}
        was_notice = {"severity": "notice"} if message.get("was_notice") else None
        alerts = [alert_with(labels, now + firing * self._LIFETIME)]
        # Labels are an alert's identity there, so the alert under its earlier labels must be ended.
        if earlier_labels := message.get("earlier_labels", was_notice):
            alerts.append(alert_with(earlier_labels, now))
        self._post(self._url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts", alerts)


class Apprise(Target):
    """Chat, mail and PagerDuty, by any URL that Apprise knows."""

    kind = "notify"

    def __init__(self, url: str):
        import apprise

        super().__init__(url)
        self._apprise = apprise.Apprise()
        # These services pass on the markup that they are given, unless the URL names a format.
        if re.match(r"(json|xml|form)s?://", url, re.IGNORECASE) and not re.search(
            "[?&]format=", url
        ):
            url += "&format=text" if "?" in url else "?format=text"
        if not self._apprise.add(url):
            raise SkewlightError("Apprise does not understand the URL given to --notify.")

    def send(self, message: dict[str, Any], now: float) -> None:
        from apprise.plugins.pagerduty import NotifyPagerDuty

        firing = message["event"] == "firing"
        what = message["severity"] if firing else message["event"]
        title = f"[{what}] {_title(message)}"
        kind = ("failure" if message["severity"] == "page" else "warning") if firing else "success"
        # Categories come from outside. As escaped HTML, Apprise keeps them text for every service.
        body = f"{html.escape(message['summary'])}<br>{html.escape(message['link'])}"
        for service in self._apprise:
            if isinstance(service, NotifyPagerDuty):
                # Every event there opens an incident and wakes someone, which a notice must not.
                if message["severity"] != "page":
                    return
                # The key makes the message about an alert's end resolve the alert's own incident.
                service.action = "map"
                service.dedup = message["incident_key"]
                service.click = message["link"]
        if not self._apprise.notify(body, title, notify_type=kind, body_format="html"):
            raise Undelivered("Apprise could not deliver it")


#: Every kind of target. Each has an option of `skewlight run` that is named after its `kind`.
TARGET_CLASSES = (Alertmanager, Webhook, Apprise)
