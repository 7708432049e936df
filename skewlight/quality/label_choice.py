"""Which rows are most worth labelling: active inference (Zrnic and Candès, 2024).

A row's worth is the standard deviation of its effect on a metric. That is how much the metric would
change with its label, times how unsure its label is. Rows are drawn in proportion to their worth.
"""

import numpy as np

from skewlight.quality import constants, formulas
from skewlight.quality.calibration import Calibration
from skewlight.quality.expectation import Expectation, Points
from skewlight.quality.summary import judged_classes
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output

#: No label counts as surer than this, since the labels are there to check the calibration.
_LEAST_DOUBT = 0.02


def worth(
    output: Output,
    calibration: Calibration,
    expectation: Expectation,
    predictions: Array,
    decisions: Array,
) -> Array:
    """Each row's worth, shape (rows,). It is about 1 on average over the expectation's rows."""
    scores = calibration.scores(output, predictions, decisions)
    even_share = constants.REQUEST_SHARES[-1]
    if not output.classes:
        errors = calibration.means(scores)[0] / calibration.outcomes[0].unit
        return even_share + (1 - even_share) * (errors if calibration.labelled else errors**0)
    by_class = []
    for position, index in enumerate(judged_classes(output)):
        points = Points.of(expectation.outcomes[position])
        by_class.append(
            points.interpolate(_worth_of_points(points), scores[position], decisions == index)
        )
    return np.mean(by_class, axis=0)


def _worth_of_points(points: Points) -> Array:
    positives = points.rows * points.chances
    negatives = points.rows - positives
    hits = positives @ points.is_decided
    f1 = 2 * hits / (points.rows @ points.is_decided + positives.sum())
    auc = formulas.ranking_metrics(positives, negatives)["auc"]
    negatives_below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    positives_above = (formulas.at_or_above(positives) - positives / 2) / positives.sum()
    effects = (
        2 * points.is_decided - f1,
        (negatives_below - auc) / positives.sum() - (positives_above - auc) / negatives.sum(),
    )
    doubts = np.sqrt(np.maximum(points.chances * (1 - points.chances), _LEAST_DOUBT))
    point_worths = np.full(len(doubts), constants.REQUEST_SHARES[-1])
    for share, effect in zip(constants.REQUEST_SHARES, effects, strict=False):
        spreads = np.abs(effect) * doubts
        if spreads.any():
            point_worths += share * spreads / np.average(spreads, weights=points.rows)
    return point_worths


def rate_for(count: int, total_worth: float, greatest_worths: Array) -> float:
    """The rate at which the probabilities, `min(rate * worth, 1)`, add up to `count`.

    `greatest_worths` has the `count` greatest, or all of them if there are no more than that.

    >>> rate_for(2, 14.0, np.array([10.0, 1.0]))
    0.25
    """
    descending = np.sort(greatest_worths)[::-1]
    others = total_worth - np.cumsum(descending) + descending
    # The rate if just the rows before each one are certain to be drawn.
    rates = (count - np.arange(len(descending))) / others
    is_enough = rates * descending <= 1
    return float(rates[is_enough.argmax()]) if is_enough.any() else float(1 / descending[-1])


def draw_systematically(probabilities: Array, position: float) -> tuple[Array, float]:
    """Draw each row with its probability, evenly along the rows (Madow, 1949).

    `position` is a uniform number from 0 to 1, or what the call for the rows before these returned.

    >>> draw_systematically(np.array([0.5, 0.25, 0.25, 1.0]), 0.375)
    (array([1, 3]), 0.375)
    """
    ends = position + np.cumsum(np.append(0, probabilities))
    return np.flatnonzero(np.diff(np.floor(ends)) > 0), float(ends[-1] % 1)
