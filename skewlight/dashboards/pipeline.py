"""The Pipeline dashboard: whether Skewlight itself keeps up with the traffic."""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import BigValueTextMode

from skewlight.dashboards.frame import new_dashboard
from skewlight.dashboards.panels import stat_panel, time_series_panel
from skewlight.dashboards.promql import MODEL_SELECTOR, per_second, quantile, stored_gauge
from skewlight.metrics.definitions import StoredGauge


def build(review_url: str) -> Dashboard:
    dashboard = new_dashboard("Pipeline", "Whether Skewlight is keeping up.", review_url)
    for status_panel in _status_panels():
        dashboard.with_panel(status_panel)
    for panel in [*_throughput_panels(), *_explanation_panels(), *_failure_panels()]:
        dashboard.with_panel(panel)
    return dashboard


def _status_panels() -> list[stat.Panel]:
    return [
        stat_panel(
            "Processes",
            "How many have each role. A consumer, a worker and a monitor are needed.",
            "none",
            ("sum by (role) (skewlight_role_info)", "{{role}}"),
        ).span(8),
        stat_panel(
            "Not ready",
            "Processes whose /readyz fails. It says why.",
            "none",
            ("sum(1 - skewlight_ready)", "processes"),
            warn_from=1,
        ),
        stat_panel(
            "Intake paused",
            "Consumers that wait for the workers. Kafka holds the events meanwhile.",
            "none",
            ("sum(skewlight_intake_paused)", "consumers"),
            warn_from=1,
        ),
        stat_panel(
            "Oldest unsealed",
            "How long the oldest record or entry has waited for its signature.",
            "s",
            (stored_gauge(StoredGauge.UNSEALED_AGE), "age"),
            warn_from=60,
        ),
        stat_panel(
            "Device",
            "What the workers explain on, and how many of them.",
            "none",
            (f"sum by (device) (skewlight_device_info{{{MODEL_SELECTOR}}})", "{{device}}"),
        ).text_mode(BigValueTextMode.VALUE_AND_NAME),
    ]


def _throughput_panels() -> list[timeseries.Panel]:
    return [
        time_series_panel(
            "Kafka lag",
            "Messages that the consumers have not stored yet, for all models.",
            "short",
            ("sum by (topic) (skewlight_lag_messages)", "{{topic}}"),
        ),
        time_series_panel(
            "Backlog",
            "Records that wait for a worker, events that wait for the monitor, and what waits to "
            "be sealed.",
            "short",
            (stored_gauge(StoredGauge.PENDING), "to explain ({{version}})"),
            (stored_gauge(StoredGauge.UNMONITORED), "to judge ({{version}})"),
            (stored_gauge(StoredGauge.UNSEALED), "to seal"),
        ),
        time_series_panel(
            "Predictions",
            "Accepted each second.",
            "cps",
            (per_second("skewlight_events_total", "version"), "version {{version}}"),
        ),
        time_series_panel(
            "Records",
            "Kept for the audit log each second, and explained.",
            "cps",
            (per_second("skewlight_sampled_total", "reason"), "kept as {{reason}}"),
            (per_second("skewlight_explained_total", "model"), "explained"),
        ),
    ]


def _explanation_panels() -> list[timeseries.Panel]:
    return [
        time_series_panel(
            "Explanation time",
            "For one batch. Workers size their batches to take about half a second.",
            "s",
            (quantile(0.5, "skewlight_explain_batch_seconds"), "median"),
            (quantile(0.99, "skewlight_explain_batch_seconds"), "99th percentile"),
        ),
        time_series_panel(
            "Explanation error",
            "The largest estimated error in a batch. Above the bundle's bound, its budget ran out.",
            "percentunit",
            (quantile(0.5, "skewlight_explain_batch_error_ratio"), "median"),
            (quantile(0.99, "skewlight_explain_batch_error_ratio"), "99th percentile"),
        ),
    ]


def _failure_panels() -> list[timeseries.Panel]:
    return [
        time_series_panel(
            "Rejected events",
            "Messages set aside each second, for all models. `skewlight rejects` says why.",
            "cps",
            (per_second("skewlight_rejected_total", "model", selector=""), "rejected {{model}}"),
        ),
        time_series_panel(
            "Failures",
            "Steps that failed each second. They are tried again, and the log has the cause.",
            "cps",
            (per_second("skewlight_failures_total", "step", selector=""), "{{step}}"),
        ),
    ]
