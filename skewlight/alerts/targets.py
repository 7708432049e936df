"""Where alerts are sent. A target's URL may hold a secret, so it is never stored or logged."""

import hashlib
import html
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import requests

from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time
from skewlight.schema.urls import checked_url

_TIMEOUT = 10


class Undelivered(Exception):
    """The message is safe to log."""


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

        `message` is an alert, with the key `event`: firing, resolved or silenced.
        """


class Webhook(Target):
    kind = "webhook"

    def __init__(self, url: str):
        checked_url(url, f"--{self.kind}")
        super().__init__(url)

    def send(self, message: dict[str, Any], now: float) -> None:
        self._post(self._url, message)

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
        # Labels are an alert's identity there, so they hold nothing that can change later.
        labels = {"alertname": "SkewlightAlert", "alert_id": str(message["id"])}
        labels |= {name: message[name] for name in ("model", "version", "severity")}
        annotations = {
            name: message[name] for name in ("summary", "kind", "feature", "since") if message[name]
        }
        alert = {
            "labels": labels,
            "annotations": annotations,
            "endsAt": format_time(now + firing * self._LIFETIME),
        }
        alerts = [alert]
        if message.get("was_notice"):
            alerts.append(
                alert | {"labels": labels | {"severity": "notice"}, "endsAt": format_time(now)}
            )
        self._post(self._url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts", alerts)


class Apprise(Target):
    """Chat and mail, by any URL that Apprise knows."""

    kind = "notify"

    def __init__(self, url: str):
        import apprise

        super().__init__(url)
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise SkewlightError("Apprise does not understand the URL given to --notify.")

    def send(self, message: dict[str, Any], now: float) -> None:
        firing = message["event"] == "firing"
        what = message["severity"] if firing else message["event"]
        about = message["feature"] or message["kind"]
        owner = f"{message['model']} {message['version']}" if message["model"] else "Skewlight"
        title = f"[{what}] {owner}: {about}"
        kind = ("failure" if message["severity"] == "page" else "warning") if firing else "success"
        # Categories come from outside. As escaped HTML, Apprise keeps them text for every service.
        body = html.escape(message["summary"])
        if not self._apprise.notify(body, title, notify_type=kind, body_format="html"):
            raise Undelivered("Apprise could not deliver it")


#: Every kind of target. Each has an option of `skewlight run` that is named after its `kind`.
TARGET_CLASSES = (Alertmanager, Webhook, Apprise)
