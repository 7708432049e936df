"""Defines every Prometheus metric. `docs/metrics.md` is generated from these definitions.

There are two kinds. A process metric counts what one process did, and that process's code updates
it. A stored gauge is read from the database at each scrape, by `web/stored_metrics.py`.

A label may hold the name of a model or a feature. It must never hold a feature's value, because
anyone who can reach the port can read the metrics.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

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

_MODEL_LABELS = ("model", "version")
_FEATURE_LABELS = (*_MODEL_LABELS, "feature")
_QUALITY_LABELS = (*_MODEL_LABELS, "metric", "basis")
_BUCKETS_SECONDS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)

_Metric = TypeVar("_Metric", Counter, Gauge, Histogram)


@dataclass(frozen=True)
class ProcessMetricDefinition:
    """What the manual says about a process metric."""

    name: str
    help: str
    labels: tuple[str, ...]
    kind: str  # "counter", "gauge" or "histogram"
    roles: str  # the roles that report the metric


@dataclass(frozen=True)
class StoredGaugeDefinition:
    """A gauge whose values come from the database."""

    name: str
    help: str
    labels: tuple[str, ...]
    key: str  # where the gauge's value is in the dictionaries that `StoredMetrics` reads


PROCESS_METRICS: list[ProcessMetricDefinition] = []


def _process_metric(
    metric_class: type[_Metric],
    roles: str,
    short_name: str,
    help: str,
    labels: tuple[str, ...],
    **options: Any,
) -> _Metric:
    """Create a metric in `REGISTRY`, and list it for the manual."""
    name = f"skewlight_{short_name}"
    kind = metric_class.__name__.lower()
    PROCESS_METRICS.append(ProcessMetricDefinition(name, help, labels, kind, roles))
    return metric_class(name, help, labels, registry=REGISTRY, **options)


ROLE = _process_metric(
    Gauge, "all", "role_info", "1 for each role that this process has.", ("role",)
)
READY = _process_metric(Gauge, "all", "ready", "1 while /readyz succeeds.", ())
DATABASE_UP = _process_metric(
    Gauge, "all", "database_up", "1 if the database answered during this scrape.", ()
)
FAILURES = _process_metric(
    Counter, "all", "failures_total", "Steps that failed and will be tried again.", ("step",)
)
EVENTS = _process_metric(
    Counter, "consumer", "events_total", "Predictions accepted.", _MODEL_LABELS
)
REPEATED = _process_metric(
    Counter, "consumer", "repeated_total", "Predictions that had come before.", _MODEL_LABELS
)
REJECTED = _process_metric(
    Counter,
    "consumer, worker",
    "rejected_total",
    "Messages set aside. The model is empty if unknown.",
    _MODEL_LABELS,
)
SAMPLED = _process_metric(
    Counter,
    "consumer",
    "sampled_total",
    "Predictions kept for the audit log.",
    (*_MODEL_LABELS, "reason"),
)
PAUSED = _process_metric(
    Gauge, "consumer", "intake_paused", "1 while intake waits, because every bundle is missing.", ()
)
LAG = _process_metric(
    Gauge,
    "consumer",
    "lag_messages",
    "Messages in this consumer's partitions that it has not stored.",
    ("topic",),
)
EXPLAINED = _process_metric(
    Counter, "worker", "explained_total", "Explanations stored.", _MODEL_LABELS
)
EXPLAIN_SECONDS = _process_metric(
    Histogram,
    "worker",
    "explain_batch_seconds",
    "Time to explain one batch.",
    _MODEL_LABELS,
    buckets=_BUCKETS_SECONDS,
)
EXPLAIN_ERROR = _process_metric(
    Histogram,
    "worker",
    "explain_batch_error_ratio",
    "The largest error in each batch.",
    _MODEL_LABELS,
    buckets=(0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 1),
)
DEVICE = _process_metric(
    Gauge,
    "worker",
    "device_info",
    "1 for the device that explains a version that is not retired.",
    (*_MODEL_LABELS, "device"),
)
TARGETS = _process_metric(
    Gauge, "monitor", "delivery_targets", "Targets that alerts are sent to.", ("kind",)
)
DELIVERIES = _process_metric(
    Counter, "monitor", "deliveries_total", "Attempts to deliver an alert.", ("kind", "outcome")
)
REQUEST_SECONDS = _process_metric(
    Histogram,
    "web",
    "http_request_seconds",
    "Time until a page or an API call begins its answer.",
    ("status",),
    buckets=_BUCKETS_SECONDS,
)


def _stored_gauge(
    key: str, short_name: str, help: str, labels: tuple[str, ...] = _MODEL_LABELS
) -> StoredGaugeDefinition:
    return StoredGaugeDefinition(f"skewlight_{short_name}", help, labels, key)


class StoredGauge(Enum):
    """The gauges that are read from the database. Every replica reports the same values."""

    HEALTH = _stored_gauge(
        "level",
        "health_level",
        "0 healthy, 1 too little data, 2 notice, 3 page, 4 degraded, 5 stale.",
    )
    PROBLEMS = _stored_gauge(
        "problem_kinds",
        "problems",
        "1 for each problem that makes a model degraded or stale.",
        (*_MODEL_LABELS, "kind"),
    )
    LAST_EVENT = _stored_gauge(
        "last_event_seconds", "last_event_timestamp_seconds", "When the model's last event came."
    )
    LAST_JUDGED = _stored_gauge(
        "last_judged_seconds",
        "last_judged_timestamp_seconds",
        "When a monitor last judged the model.",
    )
    ALERTS = _stored_gauge(
        "alerts",
        "alerts",
        "Unresolved alerts. The model is empty for one that belongs to no single model.",
        (*_MODEL_LABELS, "alert_id", "kind", "cause", "feature", "severity", "state"),
    )
    CHANGED_DECISIONS = _stored_gauge(
        "changed_decisions",
        "changed_decisions_ratio",
        "For each unresolved alert, the share of its traffic's decisions that it changed.",
        (*_MODEL_LABELS, "alert_id", "cause", "feature"),
    )
    PAGES = _stored_gauge("pages", "open_pages", "Unresolved alerts that page.")
    NOTICES = _stored_gauge("notices", "open_notices", "Unresolved notices.")
    PENDING = _stored_gauge("pending", "pending_records", "Records that wait for an explanation.")
    DEFERRED = _stored_gauge(
        "deferred",
        "deferred_events",
        "Events that wait in the database for their bundle or for the ledger's files.",
    )
    UNMONITORED = _stored_gauge(
        "unmonitored",
        "unmonitored_events",
        "Events that are counted and that the monitor has yet to judge.",
    )
    WINDOW = _stored_gauge("events_in_window", "window_events", "Events in the latest window.")
    SKEW = _stored_gauge(
        "skew", "skew_ratio", "Distance from the training attributions.", _FEATURE_LABELS
    )
    DRIFT = _stored_gauge(
        "drift", "drift_ratio", "Distance from the previous window's attributions.", _FEATURE_LABELS
    )
    FLOOR = _stored_gauge(
        "floor",
        "skew_floor_ratio",
        "The smallest effect on the output for which an unusual change pages.",
        _FEATURE_LABELS,
    )
    UNUSUAL = _stored_gauge(
        "unusual",
        "unusual_ratio",
        "The feature's change divided by its tolerance. A value above 1 is unusual.",
        _FEATURE_LABELS,
    )
    INFLUENCE = _stored_gauge(
        "influence", "influence", "Mean absolute attribution now.", _FEATURE_LABELS
    )
    TRAINING_INFLUENCE = _stored_gauge(
        "training_influence",
        "training_influence",
        "Mean absolute attribution in training.",
        _FEATURE_LABELS,
    )
    ATTRIBUTION = _stored_gauge(
        "attribution",
        "attribution",
        "Mean attribution now. With several classes, this is for the first watched class.",
        _FEATURE_LABELS,
    )
    TRAINING_ATTRIBUTION = _stored_gauge(
        "training_attribution",
        "training_attribution",
        "Mean attribution in training.",
        _FEATURE_LABELS,
    )
    QUARTILES = _stored_gauge(
        "quartiles",
        "quartile_ratio",
        "Share of values in each quarter of the training values.",
        (*_FEATURE_LABELS, "quartile"),
    )
    MISSING = _stored_gauge("missing", "missing_ratio", "Share of values missing.", _FEATURE_LABELS)
    UNSEEN = _stored_gauge("unseen", "unseen_ratio", "Share of unseen categories.", _FEATURE_LABELS)
    OUT_OF_RANGE = _stored_gauge(
        "out_of_range", "out_of_range_ratio", "Share beyond the training range.", _FEATURE_LABELS
    )
    NDCG = _stored_gauge(
        "ndcg",
        "influence_ndcg_ratio",
        "How well the ranking of features by influence agrees with training (NDCG).",
    )
    RARE_RATE = _stored_gauge("rare_rate", "rare_ratio", "Share of predictions that are rare.")
    TRAINING_RARE_RATE = _stored_gauge(
        "training_rare_rate", "training_rare_ratio", "Share of training predictions that are rare."
    )
    OUTPUT_SHIFT = _stored_gauge(
        "output_shift", "output_shift_ratio", "Distance from the training predictions."
    )
    QUALITY = _stored_gauge(
        "quality_value",
        "quality",
        "The latest figure of a metric such as auc. Its basis is labels, estimate or mixed.",
        _QUALITY_LABELS,
    )
    QUALITY_LOW = _stored_gauge(
        "quality_low", "quality_low", "The lower end of its 90% interval.", _QUALITY_LABELS
    )
    QUALITY_HIGH = _stored_gauge(
        "quality_high", "quality_high", "The upper end of its 90% interval.", _QUALITY_LABELS
    )
    QUALITY_VALIDATION = _stored_gauge(
        "quality_validation",
        "quality_validation",
        "The metric on the validation rows.",
        (*_MODEL_LABELS, "metric"),
    )
    QUALITY_TIME = _stored_gauge(
        "quality_until",
        "quality_timestamp_seconds",
        "The time of the last prediction behind the figures of each basis.",
        (*_MODEL_LABELS, "basis"),
    )
    LABEL_COVERAGE = _stored_gauge(
        "label_coverage",
        "label_coverage_ratio",
        "Share of those predictions that have a label.",
        (*_MODEL_LABELS, "basis"),
    )
    SCORE_PSI = _stored_gauge(
        "score_psi", "score_psi", "The population stability index of the latest scores."
    )
    UNSEALED = _stored_gauge(
        "unsealed", "unsealed_members", "Records and entries that wait to be sealed.", ()
    )
    UNSEALED_AGE = _stored_gauge(
        "unsealed_seconds",
        "unsealed_age_seconds",
        "How long the oldest unsealed record or entry has waited.",
        (),
    )
    UNDELIVERED = _stored_gauge(
        "undelivered",
        "undelivered_messages",
        "Alert messages that a target has refused so far.",
        (),
    )
