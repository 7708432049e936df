"""Comparing two small weighted samples of one number."""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats import constants
from skewlight.stats.bins import BINS, effective_size
from skewlight.stats.g_test import deviance

_QUANTILES = np.array(constants.CUT_PERCENTILES) / 100


@dataclass(frozen=True)
class Gap:
    #: The G statistic of the cut that parts the two samples most surely.
    deviance: float
    #: The largest difference between their distribution functions, as in Kolmogorov's test.
    moved_share: float
    #: A lower bound on their Wasserstein-1 distance.
    distance: float


def share_difference_error(one: Array, other: Array, sizes: tuple[float, float]) -> Array:
    """The standard error of the difference between the shares of two samples of these sizes."""
    middle = np.clip((one + other) / 2, 0, 1)
    return np.sqrt(middle * (1 - middle) * (1 / max(sizes[0], 1) + 1 / max(sizes[1], 1)))


def sure_distance(values: Array, one: Array, other: Array, sizes: tuple[float, float]) -> float:
    """A lower bound on the Wasserstein-1 distance between two sets of shares of the same values.

    All three arrays have shape (values,). Sampling noise is taken off at each value.

    >>> one, other = np.array([0.9, 0.1]), np.array([0.1, 0.9])
    >>> round(sure_distance(np.array([0, 10]), one, other, sizes=(200, 200)), 2)
    7.0
    """
    order = np.argsort(values, kind="stable")
    first = np.cumsum(one[order])[:-1]
    second = np.cumsum(other[order])[:-1]
    noise = constants.DISTANCE_CAUTION * share_difference_error(first, second, sizes)
    return float(np.maximum(np.abs(first - second) - noise, 0) @ np.diff(values[order]))


def gap(live: Array, live_weights: Array, base: Array, base_weights: Array) -> Gap:
    """Compare two samples, each of shape (rows,), by G-tests at the quantiles of the base."""
    if not len(live) or not len(base) or np.isnan(base).any():
        return Gap(0, 0, 0)
    live_size = effective_size(live_weights)
    base_size = effective_size(base_weights)
    live_shares = live_weights / live_weights.sum()
    base_shares = base_weights / base_weights.sum()
    cuts = np.quantile(base, _QUANTILES, weights=base_shares, method="inverted_cdf")[:, None]
    # Values within rounding of a cut, such as the zeros of absent tokens, stay on one side.
    slack = constants.CUT_SLACK * np.abs(base).max()
    cuts = np.concatenate([cuts - slack, cuts + slack])
    live_below = (live <= cuts) @ live_shares
    base_below = (base <= cuts) @ base_shares
    deviances = deviance(
        live_below * live_size, np.array(live_size), base_below * base_size, np.array(base_size)
    )
    distance = sure_distance(
        np.r_[live, base],
        np.r_[live_shares, np.zeros(len(base))],
        np.r_[np.zeros(len(live)), base_shares],
        (live_size, base_size),
    )
    return Gap(float(deviances.max()), float(np.abs(live_below - base_below).max()), distance)


def mean_by_bin(bins: Array, values: Array, weights: Array) -> Array:
    """Shape (BINS,). Thin bins are pooled with their neighbours, and empty ones take theirs."""
    pool_size = max(constants.MIN_POOL_ROWS, constants.MIN_POOL_SHARE * len(bins))
    counts = np.bincount(bins, minlength=BINS)
    pool_of_bin = np.zeros(BINS, int)
    rows_in_pool = 0
    for bin in range(1, BINS):
        rows_in_pool += counts[bin - 1]
        pool_of_bin[bin] = pool_of_bin[bin - 1]
        can_start_pool = counts[bin] > 0 and counts[bin:].sum() >= constants.MIN_POOL_ROWS
        if rows_in_pool >= pool_size and can_start_pool:
            pool_of_bin[bin] += 1
            rows_in_pool = 0
    pools = pool_of_bin[bins]
    return (np.bincount(pools, values * weights) / np.bincount(pools, weights))[pool_of_bin]
