"""A period's alerts, with what people did about each."""

import math
from collections import defaultdict
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from skewlight.alerts.records import read_alerts
from skewlight.audit import entries
from skewlight.audit.protection import Protection
from skewlight.schema.times import parse_time
from skewlight.store.database import Database
from skewlight.store.entries import entries_of_kind

Alert = dict[str, Any]
#: `skewlight impact` logs an export whose selection has the alert's number under this key.
_LISTED_ALERT = "the changed decisions of alert"


@dataclass(frozen=True)
class Incidents:
    """The oldest come first. Each alert has its `actions`, which are entries of the log."""

    pages: list[Alert]
    notices: list[Alert]


def read_incidents(
    database: Database, model: str, since: float | None, until: float | None, protection: Protection
) -> Incidents:
    """The alerts of all the model's versions that lasted into the period, or began within it."""
    actions = defaultdict(list)
    with database.read() as transaction:
        for entry in map(entries.describe, entries_of_kind(transaction, "alert")):
            actions[entry.get("alert")].append(entry)
        for entry in map(entries.describe, entries_of_kind(transaction, "export")):
            actions[entry.get("selection", {}).get(_LISTED_ALERT)].append(entry)
    alerts = [
        protection.hide_in_alert(alert)
        | {"actions": sorted(actions[alert["id"]], key=itemgetter("entry"))}
        for alert in read_alerts(database, model)
        if _overlaps(alert, since, until)
    ]
    return Incidents(
        pages=[alert for alert in alerts if alert["severity"] == "page"],
        notices=[alert for alert in alerts if alert["severity"] != "page"],
    )


def _overlaps(alert: Alert, since: float | None, until: float | None) -> bool:
    began = parse_time(alert["since"] or alert["raised"])
    ended = parse_time(alert["resolved"]) if alert["resolved"] else math.inf
    return (until is None or began < until) and (since is None or ended >= since)
