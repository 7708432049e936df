"""The Quality dashboard: how good a model is, measured with labels and estimated before them."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from skewlight.dashboards.frame import link, new_dashboard
from skewlight.dashboards.panels import time_series_panel
from skewlight.dashboards.promql import MODEL_SELECTOR, stored_gauge
from skewlight.metrics.definitions import StoredGauge

_LEGEND = "{{metric}}, {{basis}} ({{version}})"
_BASES = (
    " The basis says whether a figure is measured on the latest mature labels, is an estimate for "
    "the latest predictions, or is mixed: an estimate that requested labels have corrected."
)


def build(review_url: str) -> Dashboard:
    dashboard = new_dashboard(
        "Quality", "A model's quality, with labels and before them.", review_url
    )
    page_url = review_url + "/quality?model=${model:percentencode}"
    for panel in _panels():
        dashboard.with_panel(panel.data_links([link("Open the Quality page", page_url)]))
    return dashboard


def _only(gauge: StoredGauge, metrics: str) -> str:
    return stored_gauge(gauge, f'{MODEL_SELECTOR}, metric=~"{metrics}"')


def _with_interval(title: str, description: str, metrics: str) -> timeseries.Panel:
    return time_series_panel(
        title,
        description + _BASES,
        "none",
        (_only(StoredGauge.QUALITY, metrics), _LEGEND),
        (_only(StoredGauge.QUALITY_LOW, metrics), f"low: {_LEGEND}"),
        (_only(StoredGauge.QUALITY_HIGH, metrics), f"high: {_LEGEND}"),
        (_only(StoredGauge.QUALITY_VALIDATION, metrics), "{{metric}}, validation ({{version}})"),
    )


def _panels() -> list[timeseries.Panel]:
    return [
        _with_interval("AUC, or MAE", "With its 90% interval.", "auc|mae"),
        _with_interval("F1, or RMSE", "With its 90% interval.", "f1|rmse"),
        time_series_panel(
            "Precision and recall, or bias",
            "Of the decisions that were served." + _BASES,
            "none",
            (_only(StoredGauge.QUALITY, "precision|recall|bias"), _LEGEND),
        ),
        time_series_panel(
            "Log loss and Brier score",
            "Lower is better." + _BASES,
            "none",
            (_only(StoredGauge.QUALITY, "log_loss|brier"), _LEGEND),
        ),
        time_series_panel(
            "PSI of the score",
            "How far the latest scores are from the validation or training rows. Above 0.25 is "
            "usually called a large shift.",
            "none",
            (stored_gauge(StoredGauge.SCORE_PSI), "version {{version}}"),
            threshold=0.25,
        ),
        time_series_panel(
            "Label coverage",
            "The share of the predictions behind each figure that have a label.",
            "percentunit",
            (stored_gauge(StoredGauge.LABEL_COVERAGE), "{{basis}} ({{version}})"),
        ),
    ]
