"""Every metric. Labels hold names of models and features, and never a feature's value.

Counters and histograms count what one process did: add them up over replicas. Gauges of `Stored`
are read from the database at each scrape, and are the same on every replica: take their maximum.
"""

from dataclasses import dataclass
from enum import Enum

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_MODEL = ("model", "version")
_FEATURE = (*_MODEL, "feature")


def _counter(name: str, text: str, labels: tuple[str, ...] = _MODEL) -> Counter:
    return Counter(f"skewlight_{name}", text, labels, registry=REGISTRY)


def _histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
    return Histogram(f"skewlight_{name}", text, _MODEL, registry=REGISTRY, buckets=buckets)


EVENTS = _counter("events_total", "Predictions accepted.")
REJECTED = _counter("rejected_total", "Messages set aside. The model is empty if unknown.")
SAMPLED = _counter("sampled_total", "Predictions kept for the audit log.", (*_MODEL, "reason"))
EXPLAINED = _counter("explained_total", "Explanations stored.")
FAILURES = _counter("failures_total", "Steps that failed and will be tried again.", ("role",))
DELIVERIES = _counter("deliveries_total", "Attempts to deliver an alert.", ("kind", "outcome"))
EXPLAIN_SECONDS = _histogram(
    "explain_batch_seconds",
    "Time to explain one batch.",
    (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30),
)
EXPLAIN_ERROR = _histogram(
    "explain_batch_error_ratio",
    "The largest error in each batch.",
    (0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 1),
)
PAUSED = Gauge(
    "skewlight_intake_paused", "1 while the backlog holds intake back.", registry=REGISTRY
)
LAG = Gauge(
    "skewlight_lag_messages",
    "Messages in Kafka not yet read by this consumer.",
    ("topic",),
    registry=REGISTRY,
)
DEVICE = Gauge(
    "skewlight_device_info",
    "1 for the device that explains.",
    (*_MODEL, "device"),
    registry=REGISTRY,
)


@dataclass(frozen=True)
class StoredGauge:
    #: The key in a model's status, or in its latest window.
    key: str
    name: str
    text: str
    labels: tuple[str, ...] = _MODEL


class Stored(Enum):
    PENDING = StoredGauge("pending", "pending_records", "Records that wait for an explanation.")
    PAGES = StoredGauge("pages", "open_pages", "Unresolved alerts that page.")
    NOTICES = StoredGauge("notices", "open_notices", "Unresolved notices.")
    WINDOW = StoredGauge("events_in_window", "window_events", "Events in the latest window.")
    SKEW = StoredGauge("skew", "skew_ratio", "Distance from the training attributions.", _FEATURE)
    DRIFT = StoredGauge("drift", "drift_ratio", "Distance from the window before.", _FEATURE)
    FLOOR = StoredGauge(
        "floor", "skew_floor_ratio", "The effect from which a change pages.", _FEATURE
    )
    UNUSUAL = StoredGauge("unusual", "unusual_ratio", "Surprise over its tolerance.", _FEATURE)
    INFLUENCE = StoredGauge("influence", "influence", "Mean absolute attribution now.", _FEATURE)
    TRAINING_INFLUENCE = StoredGauge(
        "training_influence",
        "training_influence",
        "Mean absolute attribution in training.",
        _FEATURE,
    )
    MISSING = StoredGauge("missing", "missing_ratio", "Share of values missing.", _FEATURE)
    UNSEEN = StoredGauge("unseen", "unseen_ratio", "Share of unseen categories.", _FEATURE)
    OUT_OF_RANGE = StoredGauge(
        "out_of_range", "out_of_range_ratio", "Share beyond the training range.", _FEATURE
    )
    NDCG = StoredGauge(
        "ndcg", "influence_ndcg_ratio", "Agreement of influence's ranking with training."
    )
    RARE_RATE = StoredGauge("rare_rate", "rare_ratio", "Share of predictions that are rare.")
    TRAINING_RARE_RATE = StoredGauge(
        "training_rare_rate", "training_rare_ratio", "The same in training."
    )
    OUTPUT_SHIFT = StoredGauge(
        "output_shift", "output_shift_ratio", "Distance from the training predictions."
    )
