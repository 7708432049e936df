"""Comparing two small weighted samples of one number."""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.bins import BINS, effective_size
from skewlight.stats.g_test import deviance

_QUANTILES = np.array([1, 2.5, 5, 7.5, 10, 15, 25, 50, 75, 85, 90, 92.5, 95, 97.5, 99]) / 100
#: A bin's mean is taken over at least this many rows, and this share of them all.
_FEWEST_ROWS, _LEAST_SHARE = 8, 0.02


@dataclass(frozen=True)
class Gap:
    #: The likelihood-ratio statistic of the cut that parts the samples most surely.
    surprise: float
    #: The largest difference between their distribution functions.
    moved: float
    #: A lower bound on their Wasserstein-1 distance.
    distance: float


def sure_distance(values: Array, one: Array, other: Array, sizes: tuple[float, float]) -> float:
    """Between two sets of shares of the same values, less two standard errors at each."""
    order = np.argsort(values, kind="stable")
    first, second = np.cumsum(one[order])[:-1], np.cumsum(other[order])[:-1]
    middle = np.clip((first + second) / 2, 0, 1)
    noise = np.sqrt(middle * (1 - middle) * (1 / max(sizes[0], 1) + 1 / max(sizes[1], 1)))
    return float(np.maximum(np.abs(first - second) - 2 * noise, 0) @ np.diff(values[order]))


def gap(live: Array, live_weights: Array, base: Array, base_weights: Array) -> Gap:
    if not len(live) or not len(base) or np.isnan(base).any():
        return Gap(0, 0, 0)
    sizes = effective_size(live_weights), effective_size(base_weights)
    now, before = live_weights / live_weights.sum(), base_weights / base_weights.sum()
    cuts = np.quantile(base, _QUANTILES, weights=before, method="inverted_cdf")[:, None]
    # Values within rounding of a cut, such as the zeros of absent tokens, stay on one side.
    slack = 1e-4 * np.abs(base).max()
    cuts = np.concatenate([cuts - slack, cuts + slack])
    below, base_below = (live <= cuts) @ now, (base <= cuts) @ before
    surprise = deviance(
        below * sizes[0], np.array(sizes[0]), base_below * sizes[1], np.array(sizes[1])
    )
    shares = np.r_[now, np.zeros(len(base))], np.r_[np.zeros(len(live)), before]
    distance = sure_distance(np.r_[live, base], *shares, sizes)
    return Gap(float(surprise.max()), float(np.abs(below - base_below).max()), distance)


def mean_by_bin(bins: Array, values: Array, weights: Array) -> Array:
    """Shape (BINS,). Thin bins are pooled with their neighbours, and empty ones take theirs."""
    least, pool_of, held = max(_FEWEST_ROWS, _LEAST_SHARE * len(bins)), np.zeros(BINS, int), 0
    counts = np.bincount(bins, minlength=BINS)
    for bin in range(1, BINS):
        held += counts[bin - 1]
        closes = held >= least and counts[bin] > 0 and counts[bin:].sum() >= _FEWEST_ROWS
        pool_of[bin], held = pool_of[bin - 1] + closes, 0 if closes else held
    pools = pool_of[bins]
    return (np.bincount(pools, values * weights) / np.bincount(pools, weights))[pool_of]
