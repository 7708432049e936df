"""What is measured in each block of rows. In every signal, a higher value is a worse one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from skewlight.monitors.decay import constants
from skewlight.monitors.decay.rows import JudgedRows, WatchedFeatures
from skewlight.quality.calibration import Calibration, bin_indicators, outcomes_of
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats.bins import BINS

#: The AUC; more outcomes of a class than expected, fewer, and fewer among the rows that were
#: decided as it; and the error of a regression, or of a model with too many classes to rank.
Aspect = Literal["ranking", "more", "fewer", "precision", "error"]
CLASS_ASPECTS: tuple[Aspect, ...] = ("ranking", "more", "fewer", "precision")
_LEAST_VARIANCE = 1e-4


class Measurement(NamedTuple):
    value: float
    #: The inverse of the variance that chance gives the value.
    weight: float


@dataclass(frozen=True)
class Outcomes:
    """What came about and what was expected, for each watched output: shape (outputs, rows).

    For a regression these are the label, and the prediction less its usual bias.
    """

    scores: Array
    is_decided: Array
    actual: Array
    expected: Array
    variances: Array
    #: Shape (rows,): the absolute error, or whether the class was wrong; and its expectation.
    errors: Array
    expected_errors: Array

    def __getitem__(self, rows: Array | slice) -> "Outcomes":
        return Outcomes(*(array[..., rows] for array in vars(self).values()))


def outcomes_of_rows(
    output: Output, calibration: Calibration | None, watched: list[int], rows: JudgedRows
) -> Outcomes:
    """`watched` has the columns of the predictions that are judged."""
    if calibration is None:
        nothing = np.zeros((0, len(rows)))
        is_wrong = (rows.decisions != rows.labels).astype(float)
        return Outcomes(nothing, nothing, nothing, nothing, nothing, is_wrong, np.ones(len(rows)))
    scores = calibration.scores(output, rows.predictions, rows.decisions)
    indicators = bin_indicators(rows.bins[:, : len(calibration.basis) // BINS])
    means = calibration.means(scores, indicators)
    if not output.classes:
        absolute_errors, _, biases = means
        return Outcomes(
            scores=scores[:1],
            is_decided=np.zeros((1, len(rows)), bool),
            actual=rows.labels[None],
            expected=scores[:1] - biases,
            # That is the variance of a normal distribution with this mean absolute error.
            variances=np.maximum(absolute_errors[None] ** 2 * np.pi / 2, 1e-200),
            errors=np.abs(scores[0] - rows.labels),
            expected_errors=absolute_errors,
        )
    classes = np.array(watched if output.task == "multiclass" else [1])
    expected = (means / means.sum(axis=0) if output.task == "multiclass" else means)[watched]
    return Outcomes(
        scores=scores[watched],
        is_decided=rows.decisions == classes[:, None],
        actual=outcomes_of(output, rows.predictions, rows.labels)[watched],
        expected=expected,
        variances=np.maximum(expected * (1 - expected), _LEAST_VARIANCE),
        errors=np.zeros(len(rows)),
        expected_errors=np.zeros(len(rows)),
    )


@dataclass
class RecentRanking:
    """The recent rows by score, among which a block's rows are ranked. It is a stored format."""

    edges: Array
    #: Shape (2, bins): the rows that are not of the class, and those that are.
    counts: Array

    @classmethod
    def of(cls, scores: Array, positives: Array, rows: int) -> "RecentRanking":
        """Start from the reference, as if blocks of so many rows had been added for long."""
        shares = np.linspace(0, 1, constants.SCORE_BINS)
        evenly = scores.mean() + 12 * scores.std() * (shares - 0.5)
        ranking = cls(np.unique(np.r_[np.quantile(scores, shares), evenly]), np.zeros(0))
        weight = rows / (1 - constants.RANKING_MEMORY) / len(scores)
        ranking.counts = weight * ranking._count(scores, positives)
        return ranking

    def add(self, scores: Array, positives: Array, is_expected: bool = False) -> Measurement:
        """Measure one less a block's AUC, by its rows' placements (DeLong et al., 1988).

        With `is_expected`, `positives` are chances and not labels.
        """
        block = self._count(scores, positives)
        self.counts = constants.RANKING_MEMORY * self.counts + block
        totals = self.counts.sum(axis=1, keepdims=True)
        if totals.min() < 1:
            return Measurement(0, 0)
        shares = self.counts / totals
        below = shares.cumsum(axis=1) - shares / 2
        auc = shares[1] @ below[0]
        influences = (np.array([1 - below[1], below[0]]) - auc) * totals.sum() / totals
        squares = self.counts * influences**2
        if is_expected:
            rows = np.maximum(self.counts.sum(axis=0), 1e-12)
            squares = (self.counts * influences).sum(axis=0) ** 2 / rows
        variance = (squares.sum() / totals.sum() + _LEAST_VARIANCE) / len(scores)
        return Measurement(1 - auc - (block * influences).sum() / len(scores), 1 / variance)

    def _count(self, scores: Array, positives: Array) -> Array:
        bins = np.searchsorted(self.edges, scores)
        sides = (1 - positives, positives)
        return np.array([np.bincount(bins, side, len(self.edges) + 1) for side in sides])


def outcome_levels(outcomes: Outcomes, index: int) -> list[Measurement]:
    """One class's aspects `more`, `fewer` and `precision`."""
    residuals = outcomes.actual[index] - outcomes.expected[index]
    variances = outcomes.variances[index]
    is_decided = outcomes.is_decided[index]
    variance = variances.sum()
    decided_variance = variances @ is_decided
    return [
        Measurement(residuals.sum() / variance, variance),
        Measurement(-residuals.sum() / variance, variance),
        Measurement(-(residuals @ is_decided) / max(decided_variance, 1e-12), decided_variance),
    ]


def error_ratio(errors: Array, usual_error: float, spread: float) -> Measurement:
    """`spread` is the reference's standard deviation of the errors, over their mean."""
    return Measurement(errors.mean() / max(usual_error, 1e-100), len(errors) / spread**2)


def own_residuals(outcomes: Outcomes, index: int, is_regression: bool) -> tuple[Array, Array]:
    """The residuals and their variances, less what a new calibration of all rows explains.

    A regression's residuals are in typical errors.
    """
    residuals = outcomes.actual[index] - outcomes.expected[index]
    variances = outcomes.variances[index]
    if is_regression:
        largest = constants.LARGEST_RESIDUAL
        residuals = np.clip(residuals / np.sqrt(variances), -largest, largest)
        variances = np.ones(len(residuals))
    else:
        # Where a rare class has become more frequent, its outcomes also vary more.
        rarer = min(outcomes.actual[index].mean(), 1 - outcomes.actual[index].mean())
        variances = variances * max(
            min(residuals @ residuals, rarer * len(residuals)) / variances.sum(), 1
        )
    scores = outcomes.scores[index]
    centred = (scores - scores.mean()) / (scores.std() or 1)
    terms = [variances, variances * centred]
    if not is_regression:
        # A large change is far from a small step along the logit.
        terms += [np.ones(len(scores)), outcomes.expected[index]]
    basis = np.column_stack(terms)
    weights = 1 / np.sqrt(variances + variances.mean() / 4)
    coefficients = np.linalg.lstsq(basis * weights[:, None], residuals * weights, 1e-6)[0]
    return residuals - basis @ coefficients, variances


def group_changes(
    features: WatchedFeatures, rows: JudgedRows, outcomes: Outcomes
) -> tuple[Array, Array]:
    """How far each group's outcomes are from the expected ones, and the weights of those values.

    Both have shape (2, outputs, groups) before they are flattened: for too many, and for too few.
    """
    groups = features.groups(rows)
    sums = np.zeros((2, len(outcomes.scores), len(features.feature_of_group)))
    for index in range(len(outcomes.scores)):
        by_row = own_residuals(outcomes, index, not features.bundle.output.classes)
        sums[:, index] = [features.sum_by_group(groups, values) for values in by_row]
    weights = sums[1].ravel()
    values = sums[0].ravel() / np.maximum(weights, 1e-12)
    return np.r_[values, -values], np.r_[weights, weights]
