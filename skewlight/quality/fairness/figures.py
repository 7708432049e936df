"""A group's figures from its tally, and comparisons of two groups, all with intervals."""

import math
from typing import Any

import numpy as np

from skewlight.quality.curves import calibration_curve
from skewlight.quality.fairness.tallies import (
    NEGATIVE,
    POSITIVE,
    REGRESSION_MEASURES,
    SCORE_BINS,
    UNLABELLED,
)
from skewlight.quality.metrics import Z, measure
from skewlight.quality.score_digest import ScoreDigest
from skewlight.quality.summary import Summary
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats.intervals import Interval, wilson

#: A rate, or a point of the calibration curve, is withheld if it rests on fewer labels.
MIN_LABELS = 10

#: By name. A figure is None where there are too few rows for it.
Figures = dict[str, Interval | None]


def class_figures(tally: Array) -> Figures:
    counts = tally[0].sum(axis=-1)
    labelled = counts[:, :UNLABELLED]
    return {
        "decision_rate": _rate(counts[1].sum(), counts.sum()),
        "true_positive_rate": _rate(counts[1, POSITIVE], counts[:, POSITIVE].sum()),
        "false_positive_rate": _rate(counts[1, NEGATIVE], counts[:, NEGATIVE].sum()),
        "precision": _rate(counts[1, POSITIVE], labelled[1].sum()),
        "outcome_rate": _rate(counts[:, POSITIVE].sum(), labelled.sum()),
    }


def _rate(hits: float, trials: float) -> Interval | None:
    return wilson(hits / trials, trials, Z) if trials >= MIN_LABELS else None


def class_details(tally: Array) -> dict[str, Any]:
    """The number of labels, and how well the labelled rows' scores are calibrated."""
    rows, score_sums = tally[:, :, :UNLABELLED, :SCORE_BINS].sum(axis=1)
    is_filled = rows.sum(axis=0) > 0
    mean_scores = score_sums.sum(axis=0)[is_filled] / rows.sum(axis=0)[is_filled]
    digest = ScoreDigest(mean_scores, rows[POSITIVE, is_filled], rows[NEGATIVE, is_filled])
    return {
        "labelled": int(tally[0, :, :UNLABELLED].sum()),
        "predicted_rate": float(score_sums.sum() / rows.sum())
        if rows.sum() >= MIN_LABELS
        else None,
        "calibration": [
            {"rows": int(point.rows), "predicted": point.predicted}
            | with_intervals({"observed": point.observed})
            for point in calibration_curve(digest)
            if point.rows >= MIN_LABELS
        ],
    }


def regression_figures(output: Output, tally: Array) -> Figures:
    moments = dict(zip(REGRESSION_MEASURES, tally, strict=True))

    def measured(losses: dict[str, Array]) -> dict[str, Interval]:
        return measure(output, Summary(0, np.zeros((0, 0)), (), losses))

    # The mean prediction is the bias against labels of zero.
    mean_prediction = measured({"bias": moments.pop("prediction")}).get("bias")
    errors = measured(moments) if moments["mae"][0] >= MIN_LABELS else {}
    figures: Figures = {"decision_rate": None, "mean_prediction": mean_prediction}
    return figures | {name: errors.get(name) for name in ("mae", "rmse", "bias")}


def regression_details(tally: Array) -> dict[str, Any]:
    return {"labelled": int(tally[REGRESSION_MEASURES.index("mae"), 0])}


def compare(first: Figures, second: Figures) -> Figures:
    """One group against another: the ratio of their decision rates, and some differences."""
    comparison: Figures = {"ratio": ratio(first["decision_rate"], second["decision_rate"])}
    for name in ("decision_rate", "true_positive_rate", "false_positive_rate", "mean_prediction"):
        if name in first:
            comparison[f"{name}_difference"] = difference(first[name], second[name])
    return comparison


def difference(first: Interval | None, second: Interval | None) -> Interval | None:
    """The interval is made from the two groups' own (Newcombe, 1998, method 10).

    >>> interval = difference(wilson(56 / 70, 70), wilson(48 / 80, 80))
    >>> round(interval.low, 4), round(interval.high, 4)
    (0.0524, 0.3339)
    """
    if first is None or second is None:
        return None
    value = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Interval(value, value - below, value + above)


def ratio(first: Interval | None, second: Interval | None) -> Interval | None:
    """The ratio of two rates, with the MOVER-R interval of Donner and Zou (2012).

    >>> interval = ratio(wilson(0.2, 1_000), wilson(0.4, 1_000))
    >>> round(interval.low, 2), interval.value, round(interval.high, 2)
    (0.43, 0.5, 0.58)
    """
    if first is None or second is None or not second.value:
        return None
    product = first.value * second.value

    def root(first_end: float, second_end: float) -> tuple[float, float, float]:
        first_term = first_end * (2 * first.value - first_end)
        second_term = second_end * (2 * second.value - second_end)
        return first_term, second_term, math.sqrt(max(product**2 - first_term * second_term, 0))

    # The lower end is rationalised, so that it holds where the usual form would divide by zero.
    first_term, _, spread = root(first.low, second.high)
    low = first_term / (product + spread) if product else 0.0
    _, second_term, spread = root(first.high, second.low)
    return Interval(first.value / second.value, low, (product + spread) / second_term)


def with_intervals(figures: Figures) -> dict[str, Any]:
    """The figures as JSON: each value under its name, and its two ends under `intervals`."""
    values = {name: figure and figure.value for name, figure in figures.items()}
    ends = {name: [figure.low, figure.high] for name, figure in figures.items() if figure}
    return values | {"intervals": ends}
