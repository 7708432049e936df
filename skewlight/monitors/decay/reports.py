"""What a decay alert says: what fell, since when, and where."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.drawing.formats import listed, number, percent
from skewlight.monitors import wording
from skewlight.monitors.decay import carriers, constants
from skewlight.monitors.decay.detectors import Detectors, Signal
from skewlight.monitors.decay.period import Period
from skewlight.monitors.findings import Finding, Rank
from skewlight.quality import formulas
from skewlight.quality.metrics import measure
from skewlight.quality.summary import summarise
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time

KIND = "decay"
_TITLES = {
    "auc": "the AUC",
    "precision": "precision",
    "recall": "recall",
    "accuracy": "accuracy",
    "mae": "the mean absolute error",
}
#: Besides the leading figure, a summary gives those that fell by this share of themselves.
_MENTIONED_FALL = 0.2


@dataclass(frozen=True)
class Report:
    finding: Finding
    since: float
    #: Whether the rate of the outcome itself has changed. No broken input can do that.
    is_in_outcomes: bool = False


def measured_report(
    detectors: Detectors, period: Period, alarmed: list[Signal], coverage: float
) -> Report:
    """`coverage` is the share of the predictions that have a label."""
    output = detectors.features.bundle.output
    signal = min(alarmed, key=lambda one: ["error", "ranking", "more"].count(one.aspect) == 0)
    index = signal.output_index
    period = period.from_change(_excess(detectors, period, signal), np.ones(len(period.rows)))
    rows = period.rows
    summary = summarise(output, rows.predictions, rows.decisions, rows.labels)
    metrics = {name: float(one.value) for name, one in measure(output, summary).items()}
    clauses = _falls(detectors, metrics, signal)
    is_in_outcomes = False
    has_fallen = bool(clauses) or signal.is_partial or signal.aspect == "error"
    if signal.aspect != "error":
        actual = period.outcomes.actual[index].mean()
        expected = period.outcomes.expected[index].mean()
        has_moved = abs(actual - expected) > expected * (1 - expected) * constants.OUTCOME_FALL / 2
        if has_moved or not clauses:
            clauses.insert(
                len(clauses) if signal.aspect in ("ranking", "precision") else 0,
                f"{percent(actual)} have the outcome {class_name(detectors, index)}, "
                f"where {percent(expected)} was expected",
            )
        own_move = (actual - detectors.norm.outcome_rates[index]) / (actual - expected or 1)
        is_level = any(one.aspect in ("more", "fewer") and not one.is_partial for one in alarmed)
        is_in_outcomes = bool(is_level and own_move > 0.5)

    losses = _excess(detectors, period, signal)
    segments, is_carrier = carriers.losing_segments(detectors.features, period, losses)
    features = carriers.misleading_features(detectors.features, period, index, is_in_outcomes)
    since = float(rows.times[0])
    figures = "; ".join(clauses) or "the errors are larger than they were"
    sentences = [
        f"Since {wording.moment(since)}, the model's answers have got worse.",
        f"In {len(rows):,} labelled predictions, {figures}.",
        *_carriers_in_words(segments, features),
    ]
    if signal.is_partial:
        sentences.append(f"Only {percent(coverage)} of the predictions have a label.")
    # Where outcomes come in bursts, a calm season has few of them, and the model is as it was.
    is_calm_season = all(
        one.aspect in ("fewer", "precision") and detectors.has_bursts(one.output_index)
        for one in alarmed
    )
    if is_calm_season:
        sentences.append("These outcomes come in bursts, so this may be just a calm season.")
    details = {
        "basis": "labels",
        "labelled": len(rows),
        "metrics": _compared(detectors, metrics),
        "segments": segments,
        "features": features,
        "outcomes": _outcomes_by_score(detectors, period, index),
        "examples": period.examples(losses * _is_wrong(detectors, period) * is_carrier),
    }
    feature = features[0] if len(features) == 1 else None
    # Scores may move without harm, as when a fault is mended that the first labels still had.
    pages = (has_fallen or is_in_outcomes) and not is_calm_season
    finding = decay_finding(KIND, pages, sentences, feature, since, details)
    return Report(finding, since, is_in_outcomes)


def estimated_report(detectors: Detectors, period: Period, signal: Signal) -> Report:
    outcomes = period.outcomes
    index = signal.output_index
    name = _leading_metric(detectors, signal)
    if signal.aspect == "error":
        value = outcomes.expected_errors.mean()
    else:
        _, places = np.unique(outcomes.scores[index], return_inverse=True)
        sides = (outcomes.expected[index], 1 - outcomes.expected[index])
        value = formulas.ranking_metrics(*(np.bincount(places, side) for side in sides))["auc"]
    features = carriers.moved_features(detectors, period, index)
    since = float(period.rows.times[0])
    figure = _against(detectors, name, float(value), "about ")
    where = f", most of all in {listed(features)}" if features else ""
    sentences = [
        f"Since {wording.moment(since)}, the model's answers are estimated to have got worse.",
        f"In {len(period.rows):,} predictions, {figure}.",
        f"The traffic has moved to harder cases{where}.",
        "No labels confirm this yet.",
    ]
    details = {
        "basis": "estimate",
        "metrics": _compared(detectors, {name: float(value)}),
        "segments": [],
        "features": features,
    }
    feature = features[0] if len(features) == 1 else None
    return Report(decay_finding(KIND, True, sentences, feature, since, details), since)


def decay_finding(
    kind: str,
    pages: bool,
    sentences: list[str],
    feature: str | None,
    since: float,
    details: dict[str, Any],
) -> Finding:
    return Finding(
        kind=kind,
        severity="page" if pages else "notice",
        rank=Rank.CLUE,
        summary=" ".join(sentences),
        feature=feature,
        since=format_time(since),
        details=details,
        cause="decay",
    )


def class_name(detectors: Detectors, output_index: int) -> str:
    return f"\u201c{_class(detectors, output_index)}\u201d"


def outcome_table(
    detectors: Detectors, period: Period, index: int, title: str, rows_by_name: dict[str, Array]
) -> dict[str, Any]:
    """What an alert's page shows: the expected and the actual outcome of some groups of rows."""
    is_classifier = bool(detectors.features.bundle.output.classes)
    return {
        "by": title,
        "class": _class(detectors, index) if is_classifier else None,
        "groups": [
            {
                "group": name,
                "labelled": len(rows),
                "expected": float(period.outcomes.expected[index, rows].mean()),
                "actual": float(period.outcomes.actual[index, rows].mean()),
            }
            for name, rows in rows_by_name.items()
            if len(rows)
        ],
    }


def _class(detectors: Detectors, output_index: int) -> str:
    bundle = detectors.features.bundle
    is_multiclass = bundle.output.task == "multiclass"
    return bundle.output.classes[bundle.manifest.watched[output_index] if is_multiclass else 1]


def _excess(detectors: Detectors, period: Period, signal: Signal) -> Array:
    """Each row's part in the signal, beyond what was expected of the row."""
    outcomes = period.outcomes
    if signal.aspect == "error":
        is_relative = signal.is_partial and detectors.norm.calibration
        return outcomes.errors - (outcomes.expected_errors if is_relative else detectors.norm.error)
    index = signal.output_index
    residuals = outcomes.actual[index] - outcomes.expected[index]
    if signal.aspect == "ranking":
        return carriers.excess_losses(outcomes, index, is_classifier=True)
    if signal.aspect == "precision":
        return -residuals * outcomes.is_decided[index]
    return residuals if signal.aspect == "more" else -residuals


def _is_wrong(detectors: Detectors, period: Period) -> Array | bool:
    return period.rows.labels != period.rows.decisions if detectors.norm.outcome_rates else True


def _leading_metric(detectors: Detectors, signal: Signal) -> str:
    output = detectors.features.bundle.output
    if signal.aspect == "error":
        return "accuracy" if output.classes else "mae"
    name = {"ranking": "auc", "more": "recall"}.get(signal.aspect, "precision")
    return name + (f":{_class(detectors, signal.output_index)}" * (output.task == "multiclass"))


def _falls(detectors: Detectors, metrics: dict[str, float], signal: Signal) -> list[str]:
    """The metric that the signal is about, and others that fell far."""
    leading = _leading_metric(detectors, signal)
    suffix = "".join(leading.partition(":")[1:])
    names = dict.fromkeys([leading, *(name + suffix for name in ("auc", "precision", "recall"))])
    usual = detectors.norm.metrics
    clauses = []
    for name in names:
        if name in metrics and name in usual:
            is_leading = name == leading and signal.aspect not in ("more", "fewer")
            if is_leading or metrics[name] < (1 - _MENTIONED_FALL) * usual[name]:
                clauses.append(_against(detectors, name, metrics[name]))
    return clauses


def _against(detectors: Detectors, name: str, value: float, hedge: str = "") -> str:
    metric, _, of_class = name.partition(":")
    title = _TITLES[metric] + (f" of \u201c{of_class}\u201d" if of_class else "")
    norm = detectors.norm
    show = number if metric == "mae" else "{:.2f}".format
    if name not in norm.metrics:
        return f"{title} is {hedge}{show(value)}"
    source = "in validation" if norm.is_from_validation else "at first"
    return f"{title} is {hedge}{show(value)}, against {show(norm.metrics[name])} {source}"


def _compared(detectors: Detectors, metrics: dict[str, float]) -> dict[str, dict[str, float]]:
    usual = detectors.norm.metrics
    shown = [name for name in metrics if name in usual and (":" not in name or len(metrics) == 1)]
    return {name: {"value": metrics[name], "reference": usual[name]} for name in shown}


def _carriers_in_words(segments: list[dict[str, Any]], features: list[str]) -> list[str]:
    sentences = [
        f"Where {segment['column']} is {segment['value']}, {percent(segment['share_of_rows'])} of "
        f"the predictions carry {percent(segment['share_of_loss'])} of the loss."
        for segment in segments
    ]
    if features:
        sentences.append(f"The outcomes contradict what the model makes of {listed(features)}.")
    return sentences or ["The loss is spread widely: no segment or feature stands out."]


def _outcomes_by_score(detectors: Detectors, period: Period, index: int) -> dict[str, Any] | None:
    if not len(period.outcomes.scores):
        return None
    order = np.argsort(period.outcomes.scores[index], stable=True)
    names = ("lowest fifth", "second fifth", "middle fifth", "fourth fifth", "highest fifth")
    fifths = dict(zip(names, np.array_split(order, len(names)), strict=True))
    return outcome_table(detectors, period, index, "Score", fifths)
