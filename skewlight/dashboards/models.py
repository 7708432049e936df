"""The Models dashboard: whether a model is healthy, and which feature is the cause if it is not."""

from grafana_foundation_sdk.builders import bargauge, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.dashboard import ValueMap, ValueMappingResult

from skewlight.dashboards.frame import link, new_dashboard
from skewlight.dashboards.panels import bar_panel, stat_panel, time_series_panel
from skewlight.dashboards.promql import per_second, stored_gauge, top_features
from skewlight.metrics.definitions import StoredGauge

_VERSION_LEGEND = "version {{version}}"
_FEATURE_LEGEND = "{{feature}} ({{version}})"
#: The text and the colour for each value of `StoredGauge.HEALTH`, from 0 upwards.
_HEALTH_LEVELS = [
    ("Healthy", "blue"),
    ("Too little data", "text"),
    ("Notice", "yellow"),
    ("Page", "red"),
    ("Degraded", "orange"),
    ("Stale", "orange"),
]
#: Opens the Feature dashboard for the series that was clicked, with the same period and variables.
_FEATURE_DASHBOARD_URL = (
    "/d/skewlight-feature?${__url_time_range}&${datasource:queryparam}&${model:queryparam}"
    "&${version:queryparam}&var-feature=${__field.labels.feature}"
)


def build(review_url: str) -> Dashboard:
    dashboard = new_dashboard(
        "Models", "A model's health, skew, influence and outputs.", review_url
    )
    for status_panel in _status_panels(review_url):
        dashboard.with_panel(status_panel)
    for alert_panel in _alert_panels(review_url):
        dashboard.with_panel(alert_panel)
    for feature_panel in _feature_panels():
        feature_panel.data_links([link("Open this feature", _FEATURE_DASHBOARD_URL)])
        dashboard.with_panel(feature_panel)
    for output_panel in _output_panels():
        dashboard.with_panel(output_panel)
    return dashboard


def _status_panels(review_url: str) -> list[stat.Panel]:
    health_texts = {
        str(level): ValueMappingResult(text, color)
        for level, (text, color) in enumerate(_HEALTH_LEVELS)
    }
    health = stat_panel(
        "Health",
        "Healthy means judged just now, with enough data and no unresolved alert.",
        "none",
        (stored_gauge(StoredGauge.HEALTH), _VERSION_LEGEND),
    )
    return [
        health.mappings([ValueMap(options=health_texts)]),
        stat_panel(
            "Pages",
            "Unresolved alerts about breaks that move the model's answers, and about decay.",
            "none",
            (stored_gauge(StoredGauge.PAGES), _VERSION_LEGEND),
            warn_from=1,
        ).data_links([link("Open the alerts", f"{review_url}/alerts")]),
        stat_panel(
            "Notices",
            "Unresolved alerts about shifts of the population, and about harmless breaks.",
            "none",
            (stored_gauge(StoredGauge.NOTICES), _VERSION_LEGEND),
        ),
        stat_panel(
            "Predictions a second",
            "Accepted by all consumers together.",
            "short",
            (per_second("skewlight_events_total", "version"), _VERSION_LEGEND),
        ),
        stat_panel(
            "Rare predictions",
            "Their share of the latest 2,000 events. Each one is audited.",
            "percentunit",
            (stored_gauge(StoredGauge.RARE_RATE), _VERSION_LEGEND),
        ).data_links([link("Open the queue", review_url + "/queue?model=${model:percentencode}")]),
        stat_panel(
            "Ranking of influence",
            "How well the order of features by influence agrees with training (NDCG).",
            "percentunit",
            (stored_gauge(StoredGauge.NDCG), _VERSION_LEGEND),
        ),
    ]


def _alert_panels(review_url: str) -> list[timeseries.Panel]:
    alert_url = review_url + "/alerts/${__field.labels.alert_id}"
    return [
        time_series_panel(
            "Alerts by cause",
            "In a break the data are broken. In a shift the population moved. In a decay the "
            "answers got worse. An operation is about the pipeline.",
            "none",
            (f"count by (cause) ({stored_gauge(StoredGauge.ALERTS)})", "{{cause}}"),
        ),
        time_series_panel(
            "Changed decisions",
            "For each unresolved alert, the share of its traffic's decisions that it changed.",
            "percentunit",
            (
                stored_gauge(StoredGauge.CHANGED_DECISIONS),
                "alert {{alert_id}}: {{cause}} in {{feature}} ({{version}})",
            ),
        ).data_links([link("Open this alert", alert_url)]),
    ]


def _feature_panels() -> list[timeseries.Panel | bargauge.Panel]:
    most_influential = f"topk(10, {stored_gauge(StoredGauge.INFLUENCE)})"
    training_influence = stored_gauge(StoredGauge.TRAINING_INFLUENCE)
    return [
        time_series_panel(
            "Skew",
            "How far a feature's attributions are from training, in standard deviations of the "
            "output. Above the floor it matters, but it pages only if it is also a break.",
            "none",
            (top_features(StoredGauge.SKEW), _FEATURE_LEGEND),
            (f"min({stored_gauge(StoredGauge.FLOOR)})", "floor"),
        ),
        time_series_panel(
            "Change against tolerance",
            "A feature's change, divided by its tolerance from training. Above 1 it is unusual.",
            "none",
            (top_features(StoredGauge.UNUSUAL), _FEATURE_LEGEND),
            threshold=1,
        ),
        time_series_panel(
            "Influence",
            "Mean absolute attribution, on the scale of the model's output.",
            "none",
            (top_features(StoredGauge.INFLUENCE), _FEATURE_LEGEND),
        ),
        bar_panel(
            "Influence now",
            "The ten features that move the output most.",
            "none",
            (f"sort_desc({most_influential})", _FEATURE_LEGEND),
        ),
        bar_panel(
            "Influence in training",
            "The same ten features, as they were.",
            "none",
            (f"sort_desc({training_influence} and {most_influential})", _FEATURE_LEGEND),
        ),
    ]


def _output_panels() -> list[timeseries.Panel]:
    return [
        time_series_panel(
            "Shift of the predictions",
            "How far the served predictions are from those on the training rows, in their "
            "standard deviations.",
            "none",
            (stored_gauge(StoredGauge.OUTPUT_SHIFT), _VERSION_LEGEND),
        ),
        time_series_panel(
            "Rare-class rate",
            "The share of predictions that are rare. A drop may mean the model has gone blind.",
            "percentunit",
            (stored_gauge(StoredGauge.RARE_RATE), "now ({{version}})"),
            (stored_gauge(StoredGauge.TRAINING_RARE_RATE), "training ({{version}})"),
        ),
    ]
