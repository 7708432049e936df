"""The Models dashboard: is the model well, and which feature is to blame if not."""

from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.dashboard import ValueMap, ValueMappingResult

from skewlight.dashboards.parts import (
    bars,
    board,
    figure,
    highest,
    link,
    over_time,
    per_second,
    stored,
)
from skewlight.metrics.definitions import StoredGauge

_VERSION, _FEATURE = "version {{version}}", "{{feature}} ({{version}})"
_HEALTH = [
    ("Healthy", "blue"),
    ("Too little data", "text"),
    ("Notice", "yellow"),
    ("Page", "red"),
    ("Degraded", "orange"),
    ("Stale", "orange"),
]
_TO_FEATURE = (
    "/d/skewlight-feature?${__url_time_range}&${datasource:queryparam}&${model:queryparam}"
    "&${version:queryparam}&var-feature=${__field.labels.feature}"
)


def build(review: str) -> Dashboard:
    words = {str(n): ValueMappingResult(text, color) for n, (text, color) in enumerate(_HEALTH)}
    health = figure(
        "Health",
        "Healthy means judged just now, with enough data and no unresolved alert.",
        "none",
        (stored(StoredGauge.HEALTH), _VERSION),
    )
    leaders = f"topk(10, {stored(StoredGauge.INFLUENCE)})"
    tiles = [
        health.mappings([ValueMap(options=words)]),
        figure(
            "Pages",
            "Unresolved alerts about changes that move the model's answers.",
            "none",
            (stored(StoredGauge.PAGES), _VERSION),
            worrying=1,
        ).data_links([link("Open the alerts", f"{review}/alerts")]),
        figure(
            "Notices",
            "Unresolved alerts about changes that are unusual but harmless.",
            "none",
            (stored(StoredGauge.NOTICES), _VERSION),
        ),
        figure(
            "Predictions a second",
            "Accepted by all consumers together.",
            "short",
            (per_second("skewlight_events_total", "version"), _VERSION),
        ),
        figure(
            "Rare predictions",
            "Their share of the latest 2,000 events. Each one is audited.",
            "percentunit",
            (stored(StoredGauge.RARE_RATE), _VERSION),
        ).data_links([link("Open the queue", review + "/queue?model=${model:percentencode}")]),
        figure(
            "Ranking of influence",
            "How well the order of features by influence agrees with training (NDCG).",
            "percentunit",
            (stored(StoredGauge.NDCG), _VERSION),
        ),
    ]
    by_feature: list[Any] = [
        over_time(
            "Skew",
            "How far a feature's attributions are from training, in standard deviations of the "
            "output. Above the floor it matters, but it pages only if it is also unusual.",
            "none",
            (highest(StoredGauge.SKEW), _FEATURE),
            (f"min({stored(StoredGauge.FLOOR)})", "floor"),
        ),
        over_time(
            "Change against tolerance",
            "A feature's change over what it did within training. Above 1 it is unusual.",
            "none",
            (highest(StoredGauge.UNUSUAL), _FEATURE),
            limit=1,
        ),
        over_time(
            "Influence",
            "Mean absolute attribution, on the scale of the model's output.",
            "none",
            (highest(StoredGauge.INFLUENCE), _FEATURE),
        ),
        bars(
            "Influence now",
            "The ten features that move the output most.",
            "none",
            (f"sort_desc({leaders})", _FEATURE),
        ),
        bars(
            "Influence in training",
            "The same ten features, as they were.",
            "none",
            (f"sort_desc({stored(StoredGauge.TRAINING_INFLUENCE)} and {leaders})", _FEATURE),
        ),
    ]
    outputs = [
        over_time(
            "Shift of the predictions",
            "How far the served predictions are from those on the training rows, in their "
            "standard deviations.",
            "none",
            (stored(StoredGauge.OUTPUT_SHIFT), _VERSION),
        ),
        over_time(
            "Rare-class rate",
            "The share of predictions that are rare. A drop may mean the model has gone blind.",
            "percentunit",
            (stored(StoredGauge.RARE_RATE), "now ({{version}})"),
            (stored(StoredGauge.TRAINING_RARE_RATE), "training ({{version}})"),
        ),
    ]
    found = board("Models", "A model's health, skew, influence and outputs.", review)
    for panel in by_feature:
        panel.data_links([link("Open this feature", _TO_FEATURE)])
    for panel in *tiles, *by_feature, *outputs:
        found.with_panel(panel)
    return found
