"""What a digest of scores shows besides single figures: calibration, and other thresholds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from skewlight.quality import formulas
from skewlight.quality.metrics import Z
from skewlight.quality.score_digest import ScoreDigest
from skewlight.schema.arrays import Array
from skewlight.stats.intervals import Interval, wilson

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class CalibrationBin:
    rows: float
    #: The mean score of the bin's rows, and the share of them that were positive.
    predicted: float
    observed: Interval


def calibration_curve(
    digest: ScoreDigest, strategy: Literal["uniform", "quantile"] = "uniform"
) -> list[CalibrationBin]:
    """Ten bins of equal width, or of equal numbers of rows. Empty bins are left out.

    >>> digest = ScoreDigest(np.array([0.25, 0.95]), np.array([1.0, 2.0]), np.array([3.0, 0.0]))
    >>> [(one.predicted, one.observed.value) for one in calibration_curve(digest)]
    [(0.25, 0.25), (0.95, 1.0)]
    """
    rows = digest.positives + digest.negatives
    if not len(rows):
        return []
    if strategy == "uniform":
        edges = np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1]
        bins = np.searchsorted(edges, digest.scores)
    else:
        bins = ((np.cumsum(rows) - rows / 2) / rows.sum() * _CALIBRATION_BINS).astype(int)
    sums = [np.bincount(bins, values) for values in (rows, rows * digest.scores, digest.positives)]
    return [
        CalibrationBin(float(count), float(scores / count), wilson(positives / count, count, Z))
        for count, scores, positives in zip(*sums, strict=True)
        if count
    ]


def at_thresholds(digest: ScoreDigest, thresholds: Array) -> dict[str, Array]:
    """What would have happened if every score at or above each threshold had been flagged.

    Every array has the shape of `thresholds`.

    >>> digest = ScoreDigest(np.array([0.2, 0.9]), np.array([1.0, 3.0]), np.array([5.0, 1.0]))
    >>> at_thresholds(digest, np.array([0.1, 0.5]))["precision"].tolist()
    [0.4, 0.75]
    """
    first_flagged = np.searchsorted(digest.scores, thresholds)
    true_positives = np.append(formulas.at_or_above(digest.positives), 0)[first_flagged]
    false_positives = np.append(formulas.at_or_above(digest.negatives), 0)[first_flagged]
    flagged = true_positives + false_positives
    actual = digest.positives.sum()
    return {
        "threshold": thresholds,
        "flagged": flagged,
        "true_positives": true_positives,
        "false_positives": false_positives,
        "false_negatives": actual - true_positives,
        "true_negatives": digest.negatives.sum() - false_positives,
        **formulas.decision_metrics(true_positives, flagged, actual),
    }
