"""Every metric. Labels hold names of models and features, and never a feature's value.

Counters and histograms count what one process did: add them up over replicas. The stored gauges
are read from the database at each scrape, and are the same on every replica: take their maximum.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_MODEL = ("model", "version")
_FEATURE = (*_MODEL, "feature")
_SECONDS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


@dataclass(frozen=True)
class Definition:
    name: str
    text: str
    labels: tuple[str, ...]
    kind: str = "gauge"
    #: Who serves it; or for a stored gauge, its key in what is read.
    source: str = ""


OF_PROCESS: list[Definition] = []


def _own(kind: Any, role: str, name: str, text: str, labels: tuple[str, ...], **more: Any) -> Any:
    OF_PROCESS.append(Definition(f"skewlight_{name}", text, labels, kind.__name__.lower(), role))
    return kind(f"skewlight_{name}", text, labels, registry=REGISTRY, **more)


# fmt: off
ROLE = _own(Gauge, "all", "role_info", "1 for each role that this process has.", ("role",))
READY = _own(Gauge, "all", "ready", "1 while /readyz succeeds.", ())
DATABASE_UP = _own(Gauge, "all", "database_up",
    "1 if the database answered during this scrape.", ())
FAILURES = _own(Counter, "all", "failures_total",
    "Steps that failed and will be tried again.", ("step",))
EVENTS = _own(Counter, "consumer", "events_total", "Predictions accepted.", _MODEL)
REJECTED = _own(Counter, "consumer, worker", "rejected_total",
    "Messages set aside. The model is empty if unknown.", _MODEL)
SAMPLED = _own(Counter, "consumer", "sampled_total",
    "Predictions kept for the audit log.", (*_MODEL, "reason"))
PAUSED = _own(Gauge, "consumer", "intake_paused",
    "1 while intake waits, because every model is stalled.", ())
LAG = _own(Gauge, "consumer", "lag_messages",
    "Messages in this consumer's partitions that it has not stored.", ("topic",))
EXPLAINED = _own(Counter, "worker", "explained_total", "Explanations stored.", _MODEL)
EXPLAIN_SECONDS = _own(Histogram, "worker", "explain_batch_seconds",
    "Time to explain one batch.", _MODEL, buckets=_SECONDS)
EXPLAIN_ERROR = _own(Histogram, "worker", "explain_batch_error_ratio",
    "The largest error in each batch.", _MODEL, buckets=(0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 1))
DEVICE = _own(Gauge, "worker", "device_info",
    "1 for the device that explains a version that is not retired.", (*_MODEL, "device"))
TARGETS = _own(Gauge, "monitor", "delivery_targets", "Where alerts are sent.", ("kind",))
DELIVERIES = _own(Counter, "monitor", "deliveries_total",
    "Attempts to deliver an alert.", ("kind", "outcome"))
REQUEST_SECONDS = _own(Histogram, "web", "http_request_seconds",
    "Time until a page or an API call begins its answer.", ("status",), buckets=_SECONDS)


def _stored(key: str, name: str, text: str, labels: tuple[str, ...] = _MODEL) -> Definition:
    return Definition(f"skewlight_{name}", text, labels, source=key)


class StoredGauge(Enum):
    HEALTH = _stored("level", "health_level",
        "0 healthy, 1 too little data, 2 notice, 3 page, 4 degraded, 5 stale.")
    PROBLEMS = _stored("problem_kinds", "problems",
        "1 for each problem that makes a model degraded or stale.", (*_MODEL, "kind"))
    LAST_EVENT = _stored("last_event_seconds", "last_event_timestamp_seconds",
        "When the model's last event came.")
    LAST_JUDGED = _stored("last_judged_seconds", "last_judged_timestamp_seconds",
        "When a monitor last judged the model.")
    ALERTS = _stored("alerts", "alerts",
        "Unresolved alerts. The model is empty for one that belongs to no single model.",
        (*_MODEL, "kind", "feature", "severity", "state"))
    PAGES = _stored("pages", "open_pages", "Unresolved alerts that page.")
    NOTICES = _stored("notices", "open_notices", "Unresolved notices.")
    PENDING = _stored("pending", "pending_records", "Records that wait for an explanation.")
    DEFERRED = _stored("deferred", "deferred_events",
        "Events that wait in the database while their model is stalled.")
    UNMONITORED = _stored("unmonitored", "unmonitored_events",
        "Events that are counted and that the monitor has yet to judge.")
    WINDOW = _stored("events_in_window", "window_events", "Events in the latest window.")
    SKEW = _stored("skew", "skew_ratio", "Distance from the training attributions.", _FEATURE)
    DRIFT = _stored("drift", "drift_ratio", "Distance from the window before.", _FEATURE)
    FLOOR = _stored("floor", "skew_floor_ratio",
        "The effect from which an unusual change pages.", _FEATURE)
    UNUSUAL = _stored("unusual", "unusual_ratio",
        "Change over its tolerance; above 1 it is unusual.", _FEATURE)
    INFLUENCE = _stored("influence", "influence", "Mean absolute attribution now.", _FEATURE)
    TRAINING_INFLUENCE = _stored("training_influence", "training_influence",
        "Mean absolute attribution in training.", _FEATURE)
    ATTRIBUTION = _stored("attribution", "attribution",
        "Mean attribution now; of several classes, to the first that is watched.", _FEATURE)
    TRAINING_ATTRIBUTION = _stored("training_attribution", "training_attribution",
        "Mean attribution in training.", _FEATURE)
    QUARTILES = _stored("quartiles", "quartile_ratio",
        "Share of values in each quarter of the training values.", (*_FEATURE, "quartile"))
    MISSING = _stored("missing", "missing_ratio", "Share of values missing.", _FEATURE)
    UNSEEN = _stored("unseen", "unseen_ratio", "Share of unseen categories.", _FEATURE)
    OUT_OF_RANGE = _stored("out_of_range", "out_of_range_ratio",
        "Share beyond the training range.", _FEATURE)
    NDCG = _stored("ndcg", "influence_ndcg_ratio",
        "Agreement of influence's ranking with training.")
    RARE_RATE = _stored("rare_rate", "rare_ratio", "Share of predictions that are rare.")
    TRAINING_RARE_RATE = _stored("training_rare_rate", "training_rare_ratio",
        "Share of training predictions that are rare.")
    OUTPUT_SHIFT = _stored("output_shift", "output_shift_ratio",
        "Distance from the training predictions.")
    UNSEALED = _stored("unsealed", "unsealed_members",
        "Records and entries that wait to be sealed.", ())
    UNSEALED_AGE = _stored("unsealed_seconds", "unsealed_age_seconds",
        "How long the oldest of those has waited.", ())
    UNDELIVERED = _stored("undelivered", "undelivered_messages",
        "Alert messages that a target has refused so far.", ())
# fmt: on
