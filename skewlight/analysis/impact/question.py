"""A worker's answer to the web role's question for a page of an alert's changed decisions."""

import threading
from dataclasses import replace
from typing import Any

import msgspec
from cachetools import TTLCache

from skewlight.analysis.impact.incident import Incident, open_incident
from skewlight.analysis.impact.listing import ChangedDecisions, read_alert
from skewlight.analysis.impact.traffic import Traffic
from skewlight.analysis.paging import make_page
from skewlight.workers.questions import AskedQuestion

#: The pages of one download share their diagnosis. It is made again if it has been dropped.
_incidents: TTLCache[bytes, Incident] = TTLCache(maxsize=4, ttl=60)
_incidents_lock = threading.Lock()


def answer(question: AskedQuestion) -> dict[str, Any]:
    """The body has the `alert`, the ledger's `last_serial`, `corrected` rows and a `cursor`."""
    incident = _incident(question)
    return make_page(
        incident.traffic,
        incident.start,
        incident.stop,
        question.body["cursor"],
        lambda traffic: ChangedDecisions(replace(incident, traffic=traffic)),
    )


def _incident(question: AskedQuestion) -> Incident:
    body = question.body
    key = msgspec.json.encode([question.database.identity(), body | {"cursor": None}])
    with _incidents_lock:
        incident = _incidents.get(key) if body["cursor"] else None
    if incident is None:
        alert, model_id = read_alert(question.database, body["alert"])
        traffic = Traffic(question.database, model_id, question.bundle, body["last_serial"])
        incident = open_incident(traffic, alert, body["corrected"])
        with _incidents_lock:
            _incidents[key] = incident
    return incident
