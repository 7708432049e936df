"""The Pipeline dashboard: is Skewlight itself keeping up."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import BigValueTextMode

from skewlight.dashboards.parts import (
    OF_MODEL,
    board,
    figure,
    over_time,
    per_second,
    quantile,
    stored,
)
from skewlight.metrics.definitions import StoredGauge


def build(review: str) -> Dashboard:
    panels = [
        figure(
            "Processes",
            "How many have each role. A consumer, a worker and a monitor are needed.",
            "none",
            ("sum by (role) (skewlight_role_info)", "{{role}}"),
        ).span(8),
        figure(
            "Not ready",
            "Processes whose /readyz fails. It says why.",
            "none",
            ("sum(1 - skewlight_ready)", "processes"),
            worrying=1,
        ),
        figure(
            "Intake paused",
            "Consumers that wait for the workers. Kafka holds the events meanwhile.",
            "none",
            ("sum(skewlight_intake_paused)", "consumers"),
            worrying=1,
        ),
        figure(
            "Oldest unsealed",
            "How long the oldest record or entry has waited for its signature.",
            "s",
            (stored(StoredGauge.UNSEALED_AGE), "age"),
            worrying=60,
        ),
        figure(
            "Device",
            "What the workers explain on, and how many of them.",
            "none",
            (f"sum by (device) (skewlight_device_info{{{OF_MODEL}}})", "{{device}}"),
        ).text_mode(BigValueTextMode.VALUE_AND_NAME),
        over_time(
            "Kafka lag",
            "Messages that the consumers have not stored yet, for all models.",
            "short",
            ("sum by (topic) (skewlight_lag_messages)", "{{topic}}"),
        ),
        over_time(
            "Backlog",
            "Records that wait for a worker, events that wait for the monitor, and what waits to "
            "be sealed.",
            "short",
            (stored(StoredGauge.PENDING), "to explain ({{version}})"),
            (stored(StoredGauge.UNMONITORED), "to judge ({{version}})"),
            (stored(StoredGauge.UNSEALED), "to seal"),
        ),
        over_time(
            "Predictions",
            "Accepted each second.",
            "cps",
            (per_second("skewlight_events_total", "version"), "version {{version}}"),
        ),
        over_time(
            "Records",
            "Kept for the audit log each second, and explained.",
            "cps",
            (per_second("skewlight_sampled_total", "reason"), "kept as {{reason}}"),
            (per_second("skewlight_explained_total", "model"), "explained"),
        ),
        over_time(
            "Explanation time",
            "For one batch. Workers size their batches to take about half a second.",
            "s",
            (quantile(0.5, "skewlight_explain_batch_seconds"), "median"),
            (quantile(0.99, "skewlight_explain_batch_seconds"), "99th percentile"),
        ),
        over_time(
            "Explanation error",
            "The largest estimated error in a batch. Above the bundle's bound, its budget ran out.",
            "percentunit",
            (quantile(0.5, "skewlight_explain_batch_error_ratio"), "median"),
            (quantile(0.99, "skewlight_explain_batch_error_ratio"), "99th percentile"),
        ),
        over_time(
            "Rejected events",
            "Messages set aside each second, for all models. `skewlight rejects` says why.",
            "cps",
            (per_second("skewlight_rejected_total", "model", ""), "rejected {{model}}"),
        ),
        over_time(
            "Failures",
            "Steps that failed each second. They are tried again, and the log has the cause.",
            "cps",
            (per_second("skewlight_failures_total", "step", ""), "{{step}}"),
        ),
    ]
    found = board("Pipeline", "Whether Skewlight is keeping up.", review)
    for panel in panels:
        found.with_panel(panel)
    return found
