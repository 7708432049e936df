"""The Feature dashboard: one feature's attributions, values and data quality over time."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from skewlight.dashboards.parts import (
    OF_FEATURE,
    OF_MODEL,
    board,
    link,
    over_time,
    stored,
    variable,
)
from skewlight.metrics.definitions import StoredGauge


def _of(gauge: StoredGauge, name: str) -> tuple[str, str]:
    return stored(gauge, OF_FEATURE), name + " ({{version}})"


def build(review: str) -> Dashboard:
    panels = [
        over_time(
            "Skew and drift",
            "Distance of its attributions from training, and from the 2,000 events before, in "
            "standard deviations of the output.",
            "none",
            _of(StoredGauge.SKEW, "skew"),
            _of(StoredGauge.DRIFT, "drift"),
            _of(StoredGauge.FLOOR, "floor"),
        ),
        over_time(
            "Change against tolerance",
            "Its change over what it did within training. Above 1 it is unusual.",
            "none",
            _of(StoredGauge.UNUSUAL, "change"),
            limit=1,
        ),
        over_time(
            "Mean attribution",
            "Which way it pushes the output, against the baseline.",
            "none",
            _of(StoredGauge.ATTRIBUTION, "now"),
            _of(StoredGauge.TRAINING_ATTRIBUTION, "training"),
        ),
        over_time(
            "Influence",
            "How hard it pushes, either way: its mean absolute attribution.",
            "none",
            _of(StoredGauge.INFLUENCE, "now"),
            _of(StoredGauge.TRAINING_INFLUENCE, "training"),
        ),
        over_time(
            "Values",
            "The share in each quarter of the training values, from the lowest (1) to the highest "
            "(4); unchanged values give 25% each. Categories are ordered by their effect.",
            "percentunit",
            _of(StoredGauge.QUARTILES, "quarter {{quartile}}"),
            limit=0.25,
        ),
        over_time(
            "Data quality",
            "The shares of values that are missing, of a category unseen in training, or outside "
            "the training range.",
            "percentunit",
            _of(StoredGauge.MISSING, "missing"),
            _of(StoredGauge.UNSEEN, "unseen"),
            _of(StoredGauge.OUT_OF_RANGE, "out of range"),
        ),
    ]
    found = board("Feature", "One feature's attributions, values and quality.", review, OF_FEATURE)
    found.with_variable(variable("feature", f"{StoredGauge.SKEW.value.name}{{{OF_MODEL}}}"))
    records = "/queue?model=${model:percentencode}&leading=${feature:percentencode}"
    found.link(link("Review: records that it leads", review + records).target_blank(True))
    for panel in panels:
        found.with_panel(panel)
    return found
