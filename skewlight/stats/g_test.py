"""How unusual a window's counts are.

Every test is of one kind: the share of values in some set of bins, now against before, by the
likelihood-ratio statistic of two binomials. Its tail is bounded however rare the set and however
unequal the two sizes. The sets are: missing, unseen, each bin, and all bins up to each edge.
"""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats import constants
from skewlight.stats.bins import (
    BINS,
    FIRST_ABOVE,
    FIRST_INSIDE,
    FIRST_VALUE,
    LADDER,
    MISSING,
    UNSEEN,
    VALUE_BINS,
)

FAMILIES = ("missing", "unseen", "values")
SETS = BINS + VALUE_BINS - 1
FAMILY_OF_SET = np.minimum(np.arange(SETS), FIRST_VALUE)


def set_counts(counts: Array) -> tuple[Array, Array]:
    """From shape (..., BINS): the events in each set and those that could be, shape (..., SETS)."""
    running = np.cumsum(counts[..., FIRST_VALUE:], axis=-1, dtype=float)
    inside = np.concatenate([counts, running[..., :-1]], axis=-1)
    among = np.repeat(running[..., -1:], SETS, axis=-1)
    among[..., UNSEEN] += counts[..., UNSEEN]
    among[..., MISSING] = among[..., UNSEEN] + counts[..., MISSING]
    return inside, among


def bins_of_set(index: int) -> Array:
    """A mask over the BINS."""
    bins = np.arange(BINS)
    return bins == index if index < BINS else (bins >= FIRST_VALUE) & (bins <= index - VALUE_BINS)


def _x_log_x(x: Array) -> Array:
    return np.asarray(x * np.log(np.maximum(x, 1e-300)))


def _log_likelihood(inside: Array, among: Array) -> Array:
    return np.asarray(_x_log_x(inside) + _x_log_x(np.maximum(among - inside, 0)) - _x_log_x(among))


def deviance(inside: Array, among: Array, base_inside: Array, base_among: Array) -> Array:
    """The G statistic of two binomial samples (Wilks, 1938). All shapes broadcast.

    If both have the same share, it is chi-squared with one degree of freedom.

    >>> round(float(deviance(*np.array([30, 100, 10, 100]))), 2)
    12.97
    """
    apart = _log_likelihood(inside, among) + _log_likelihood(base_inside, base_among)
    return np.asarray(2 * (apart - _log_likelihood(inside + base_inside, among + base_among)))


def pearson(inside: Array, among: Array, base_inside: Array, base_among: Array) -> Array:
    """Pearson's chi-squared statistic for the same two samples. It is cheaper than `deviance`.

    >>> round(float(pearson(*np.array([30, 100, 10, 100]))), 2)
    12.5
    """
    total = np.maximum(among + base_among, 1e-9)
    pooled = (inside + base_inside) / total
    variance = pooled * (1 - pooled) * among * base_among / total
    return (inside - among * pooled) ** 2 / np.maximum(variance, 1e-9)


def largest_value_deviance(counts: Array, base: Array) -> float:
    """The largest deviance of any set of values, between two histograms of shape (BINS,)."""
    return float(deviance(*set_counts(counts), *set_counts(base))[FIRST_VALUE:].max())


def chance_limit(tests: float) -> float:
    """The deviance that independent events pass less than once in this many tests.

    It follows from the bound of Chernoff (1952) on the tail of a binomial distribution.

    >>> round(chance_limit(1e6), 1)
    27.6
    """
    return float(2 * np.log(tests))


def range_relief() -> Array:
    """For each set of a numeric feature, how much of a seasonal allowance it gets.

    A heat wave goes a little past the training range; no season goes several ranges past it.
    """
    by_rung = np.minimum(
        1, (constants.RELIEF_STEEPNESS * np.maximum(LADDER, 1e-9)) ** constants.RELIEF_POWER
    )
    by_bin = np.ones(BINS)
    by_bin[FIRST_VALUE:FIRST_INSIDE] = by_rung[::-1]
    by_bin[FIRST_ABOVE:] = by_rung
    return np.r_[by_bin, np.minimum(by_bin[FIRST_VALUE:-1], by_bin[FIRST_VALUE + 1 :])]


def value_gaps(typical: Array) -> Array:
    """The distances between neighbouring bins, in widths of the training range."""
    low = typical[FIRST_INSIDE]
    high = typical[FIRST_ABOVE - 1]
    scaled = (typical[FIRST_VALUE:] - low) / ((high - low) or 1.0)
    return np.diff(np.clip(scaled, *constants.STEP_RANGE))
