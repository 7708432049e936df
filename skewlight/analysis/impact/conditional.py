"""The distribution of some features given the rest of the row.

This is predictive mean matching (Little, 1988). A ridge regression predicts the features from the
other ones. Rows with similar predictions form a *stratum*, and the values that a stratum's rows
really had are its distribution. The regression only sorts the rows, so the probabilities are
calibrated even where it fits badly.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2, vq

from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

_PREDICTORS = 6
_NUMBER_LEVELS = 12
_CATEGORY_LEVELS = 100
#: Predictors are chosen on this many rows.
_SCREENED_ROWS = 2_000
#: A predictor's chi-squared statistic must be this many standard deviations above chance.
_SCREENING_LIMIT = 4
_RIDGE_ROWS = 5.0
_FOLDS = 4
#: Predictions are compared along this many of their principal components.
_COMPONENTS = 10
_ROWS_PER_STRATUM = 60
_MOST_STRATA = 96
#: Each stratum gets this many rows' worth of the overall distribution.
_PRIOR_ROWS = 3.0


@dataclass(frozen=True)
class Levels:
    """Sorts one feature's values into a few levels. The last level is for missing values."""

    #: For a number, the edges between the levels. For a category, the codes that have a level.
    marks: Array
    is_category: bool

    @staticmethod
    def of(values: Array, is_category: bool, most: int) -> "Levels":
        present = values[~np.isnan(values)]
        distinct, counts = np.unique(present, return_counts=True)
        if is_category:
            return Levels(np.sort(distinct[np.argsort(-counts, kind="stable")[:most]]), True)
        groups = equal_groups(counts, most)
        return Levels(((distinct[:-1] + distinct[1:]) / 2)[np.diff(groups) > 0], False)

    @property
    def count(self) -> int:
        return len(self.marks) + 2

    def __call__(self, values: Array) -> Array:
        levels = np.searchsorted(self.marks, values)
        if self.is_category:
            levels = np.where(np.r_[self.marks, np.nan][levels] == values, levels, len(self.marks))
        return np.where(np.isnan(values), self.count - 1, levels)


def equal_groups(counts: Array, most: int) -> Array:
    """Join neighbours into at most `most` groups of about equal count. Large ones stay alone.

    >>> equal_groups(np.array([90, 2, 3, 2, 3]), 3).tolist()
    [0, 1, 1, 2, 2]
    """
    if len(counts) <= most:
        return np.arange(len(counts))
    weights = counts.astype(float)
    for _ in range(most):
        weights = np.minimum(weights, weights.sum() / most)
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.unique((middles * most).astype(int), return_inverse=True)[1]


class Conditional:
    """The probability of each group of values, given the features in `columns`.

    `groups` has the group of each of the `rows`. If these rows come from another time than the rows
    that will be asked about, they are cross-fitted in stretches of time, so that a relation that
    held only for some hours is not trusted.
    """

    def __init__(
        self,
        rows: Rows,
        groups: Array,
        group_count: int,
        columns: Sequence[int],
        is_concurrent: bool = False,
    ):
        #: The share of each group in all rows, shape (groups,).
        self.overall = np.bincount(groups, minlength=group_count) / len(rows)
        #: Shape (strata, groups).
        self.probabilities = self.overall[None]
        stratum_count = min(len(rows) // _ROWS_PER_STRATUM, _MOST_STRATA)
        self._levels = _best_predictors(rows, groups, columns) if stratum_count > 1 else {}
        if not self._levels:
            return
        positions = np.arange(len(rows))
        folds = positions % _FOLDS if is_concurrent else positions * _FOLDS // len(rows)
        targets = np.eye(group_count)[groups] - self.overall
        design = self._design(rows)
        self._coefficients, held_out = _cross_fitted_ridge(design, targets, folds)
        fitted = design @ self._coefficients
        components = np.linalg.eigh(fitted.T @ fitted)[1][:, -_COMPONENTS:]
        self._coefficients = self._coefficients @ components
        self._centres = _cluster(held_out @ components, stratum_count)
        counts = np.zeros((len(self._centres), group_count))
        np.add.at(counts, (vq(held_out @ components, self._centres)[0], groups), 1)
        counts += _PRIOR_ROWS * self.overall
        self.probabilities = counts / counts.sum(axis=1, keepdims=True)

    def strata(self, rows: Rows) -> Array:
        """Each row's index into `probabilities`."""
        if not self._levels or not len(rows):
            return np.zeros(len(rows), int)
        predictions = self._design(rows) @ self._coefficients
        return np.asarray(vq(predictions, self._centres, check_finite=False)[0])

    def _design(self, rows: Rows) -> sparse.csr_array:
        """The predictors' levels, one-hot."""
        starts = np.cumsum([0] + [levels.count for levels in self._levels.values()])
        by_predictor = [levels(rows.values[:, column]) for column, levels in self._levels.items()]
        indexes = (np.column_stack(by_predictor) + starts[:-1]).ravel()
        row_starts = np.arange(len(rows) + 1) * len(self._levels)
        shape = (len(rows), starts[-1])
        return sparse.csr_array((np.ones(len(indexes)), indexes, row_starts), shape=shape)


def _best_predictors(rows: Rows, groups: Array, columns: Sequence[int]) -> dict[int, Levels]:
    """The features that are most related to the groups, by Pearson's chi-squared statistic."""
    screened = slice(None, None, -(-len(rows) // _SCREENED_ROWS))
    groups = groups[screened]
    ranked = []
    for column in columns:
        values = rows.values[screened, column]
        is_category = rows.features[column].categorical
        levels = Levels.of(values, is_category, _CATEGORY_LEVELS if is_category else _NUMBER_LEVELS)
        cells = np.bincount(groups * levels.count + levels(values))
        table = np.pad(cells, (0, -len(cells) % levels.count)).reshape(-1, levels.count)
        table = table[table.any(axis=1)][:, table.any(axis=0)]
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(groups)
        freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
        excess = ((table - expected) ** 2 / expected).sum() - freedom
        if excess > _SCREENING_LIMIT * np.sqrt(2 * freedom) + 1:
            ranked.append((-excess, column, levels))
    return {column: levels for _, column, levels in sorted(ranked)[:_PREDICTORS]}


def _cross_fitted_ridge(
    design: sparse.csr_array, targets: Array, folds: Array
) -> tuple[Array, Array]:
    """The coefficients from all rows, and each row's prediction from the other folds."""
    gram = (design.T @ design).toarray() + _RIDGE_ROWS * np.eye(design.shape[1])
    moments = design.T @ targets
    held_out = np.empty_like(targets)
    for fold in range(_FOLDS):
        in_fold = np.flatnonzero(folds == fold)
        part = design[in_fold]
        other_gram = gram - (part.T @ part).toarray()
        held_out[in_fold] = part @ np.linalg.solve(other_gram, moments - part.T @ targets[in_fold])
    return np.linalg.solve(gram, moments), held_out


def _cluster(points: Array, count: int) -> Array:
    """The centres of k-means, without those that have too few points to give a distribution."""
    starts = np.unique(points[np.linspace(0, len(points) - 1, count).astype(int)], axis=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres, members = kmeans2(points, starts, iter=5, minit="matrix", check_finite=False)
    return np.asarray(centres[np.bincount(members, None, len(centres)) >= _ROWS_PER_STRATUM // 4])
