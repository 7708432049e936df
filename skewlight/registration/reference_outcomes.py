"""The part of the reference that comes from labels: how the model errs in each bin."""

import numpy as np

from skewlight.bundle.reference import Outcomes
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS

#: The rows are cut into this many periods, to see whether the model's errors come in bursts.
_PERIODS = 32


def measure_outcomes(feature_bins: Array, residuals: Array, weights: Array) -> Outcomes:
    """The mean residual and its burstiness, for each bin of each feature.

    The rows are the labelled ones, in time order. `feature_bins` has shape (rows, features), and
    `residuals`, which are labels less predictions, have shape (rows, watched outputs).
    """
    means = []
    burstiness = []
    for bins in feature_bins.T:
        mean_by_bin = bin_means(bins, residuals, weights)
        means.append(mean_by_bin)
        burstiness.append(_burstiness(bins, (residuals - mean_by_bin[bins]) * weights[:, None]))
    return Outcomes(np.array(means), np.array(burstiness))


def _burstiness(bins: Array, centred_residuals: Array) -> Array:
    """The design effect (Kish, 1965) of clustering in time, of shape (BINS, outputs).

    It is the variance of the periods' sums over the variance that independent rows would give, and
    is never below 1. Here the residuals are equal within each period of two rows:

    >>> residuals = np.repeat([1.0, -1.0], 32)[:, None]
    >>> float(_burstiness(np.zeros(64, int), residuals)[0, 0])
    2.0
    """
    periods = np.arange(len(bins)) * _PERIODS // len(bins)
    cells = periods * BINS + bins
    ratios = []
    for residuals in centred_residuals.T:
        period_sums = np.bincount(cells, residuals, _PERIODS * BINS).reshape(_PERIODS, BINS)
        independent_variance = np.maximum(np.bincount(bins, residuals**2, BINS), 1e-300)
        ratios.append((period_sums**2).sum(axis=0) / independent_variance)
    return np.maximum(np.transpose(ratios), 1)


def bin_means(bins: Array, values: Array, weights: Array) -> Array:
    """Weighted means of `values`, of shape (rows, columns), by bin. An empty bin has mean 0.

    >>> bin_means(np.array([1, 1]), np.array([[0.0], [4.0]]), np.array([1, 3]))[:2].tolist()
    [[0.0], [3.0]]
    """
    sums = np.column_stack([np.bincount(bins, column * weights, BINS) for column in values.T])
    return np.asarray(sums / np.maximum(np.bincount(bins, weights, BINS), 1e-12)[:, None])
