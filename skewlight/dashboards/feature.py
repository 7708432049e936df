"""The Feature dashboard: one feature's attributions, values and data quality over time."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from skewlight.dashboards.frame import link, new_dashboard, variable
from skewlight.dashboards.panels import Query, time_series_panel
from skewlight.dashboards.promql import FEATURE_SELECTOR, MODEL_SELECTOR, stored_gauge
from skewlight.metrics.definitions import StoredGauge

_QUEUE_OF_FEATURE = "/queue?model=${model:percentencode}&leading=${feature:percentencode}"


def build(review_url: str) -> Dashboard:
    dashboard = new_dashboard(
        "Feature", "One feature's attributions, values and quality.", review_url, FEATURE_SELECTOR
    )
    # Every feature has a skew, so the labels of that gauge list the features to choose from.
    skew_series = f"{StoredGauge.SKEW.value.name}{{{MODEL_SELECTOR}}}"
    dashboard.with_variable(variable("feature", skew_series))
    queue_link = link("Review: records that it leads", review_url + _QUEUE_OF_FEATURE)
    dashboard.link(queue_link.target_blank(True))
    for panel in _panels():
        dashboard.with_panel(panel)
    return dashboard


def _feature_query(gauge: StoredGauge, legend: str) -> Query:
    return stored_gauge(gauge, FEATURE_SELECTOR), legend + " ({{version}})"


def _panels() -> list[timeseries.Panel]:
    return [
        time_series_panel(
            "Skew and drift",
            "Distance of its attributions from training, and from the 2,000 events before, in "
            "standard deviations of the output.",
            "none",
            _feature_query(StoredGauge.SKEW, "skew"),
            _feature_query(StoredGauge.DRIFT, "drift"),
            _feature_query(StoredGauge.FLOOR, "floor"),
        ),
        time_series_panel(
            "Change against tolerance",
            "The change, divided by the tolerance set from training. Above 1 it is unusual.",
            "none",
            _feature_query(StoredGauge.UNUSUAL, "change"),
            threshold=1,
        ),
        time_series_panel(
            "Mean attribution",
            "Which way the feature moves the output, compared with the baseline.",
            "none",
            _feature_query(StoredGauge.ATTRIBUTION, "now"),
            _feature_query(StoredGauge.TRAINING_ATTRIBUTION, "training"),
        ),
        time_series_panel(
            "Influence",
            "How far the feature moves the output either way: its mean absolute attribution.",
            "none",
            _feature_query(StoredGauge.INFLUENCE, "now"),
            _feature_query(StoredGauge.TRAINING_INFLUENCE, "training"),
        ),
        time_series_panel(
            "Values",
            "The share in each quarter of the training values, from the lowest (1) to the highest "
            "(4); unchanged values give 25% each. Categories are ordered by their effect.",
            "percentunit",
            _feature_query(StoredGauge.QUARTILES, "quarter {{quartile}}"),
            threshold=0.25,
        ),
        time_series_panel(
            "Data quality",
            "The shares of values that are missing, of a category unseen in training, or outside "
            "the training range.",
            "percentunit",
            _feature_query(StoredGauge.MISSING, "missing"),
            _feature_query(StoredGauge.UNSEEN, "unseen"),
            _feature_query(StoredGauge.OUT_OF_RANGE, "out of range"),
        ),
    ]
