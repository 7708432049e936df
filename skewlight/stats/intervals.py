"""Weighted means and their differences, with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from skewlight.schema.arrays import Array
from skewlight.stats.bins import effective_size

#: 95% of a normal distribution lies within this many standard deviations of its mean.
Z = 1.959964
#: Time is cut into enough stretches to estimate a variance, but few enough for each to be long.
_STRETCHES = 32


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def wilson(share: float, size: float, z: float = Z) -> Interval:
    """The score interval for a share of `size` trials (Wilson, 1927).

    >>> interval = wilson(0.0, 10)
    >>> round(interval.low, 3), round(interval.high, 3)
    (0.0, 0.278)
    """
    spread = z**2 / size
    centre = share + spread / 2
    margin = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low = (centre - margin) / (1 + spread)
    high = (centre + margin) / (1 + spread)
    return Interval(float(share), float(max(low, 0)), float(min(high, 1)))


def weighted_share(hits: Array, weights: Array) -> Interval:
    """Wilson's interval at the effective size of a weighted sample (Kott and Carr, 1997).

    Both arguments have shape (rows,).

    >>> weighted_share(np.array([True, False]), np.array([1.0, 3.0])).value
    0.25
    """
    share = min(float(weights @ hits / weights.sum()), 1.0)
    variance = weights**2 @ (hits - share) ** 2 / weights.sum() ** 2
    mixed = hits.any() and not hits.all()
    return wilson(share, share * (1 - share) / variance if mixed else effective_size(weights))


@dataclass(frozen=True)
class Estimates:
    """Means with their standard errors and degrees of freedom, for Student's t distribution.

    All have shape (groups, measures), and are NaN where there are too few rows to tell.
    """

    value: Array
    error: Array
    freedom: Array

    def interval(self, group: int, measure: int = 0) -> Interval:
        value = float(self.value[group, measure])
        quantile = special.stdtrit(self.freedom[group, measure], 0.975)
        margin = float(quantile * self.error[group, measure])
        return Interval(value, value - margin, value + margin)

    @property
    def p(self) -> Array:
        """The two-sided p-values of the hypothesis that each value is zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            p = 2 * special.stdtr(self.freedom, -np.abs(self.value) / self.error)
        return np.where((self.value == 0) | np.isnan(p), 1.0, p)


def stretches(times: Array | None, weights: Array) -> Array | None:
    """Cut time into stretches of equal weight, and return the stretch of each row.

    Rows with the same time stay together.
    """
    if times is None:
        return None
    _, moment_of_row = np.unique(times, return_inverse=True)
    mass = np.bincount(moment_of_row, weights)
    share_before = (np.cumsum(mass) - mass) / mass.sum()
    return np.minimum(share_before * _STRETCHES, _STRETCHES - 1).astype(int)[moment_of_row]


def _sum_by_group(groups: Array, count: int, values: Array) -> Array:
    """Add up `values` (rows, measures) into shape (count, measures)."""
    rows = len(groups)
    return sparse.csc_array((np.ones(rows), groups, np.arange(rows + 1)), (count, rows)) @ values


@dataclass(frozen=True)
class _WeightedMeans:
    #: Both have shape (groups, measures).
    mean: Array
    freedom: Array
    #: Each row's part in its mean's error, shape (rows, measures). The squares sum to the variance.
    influence: Array


def _weighted_means(values: Array, weights: Array, groups: Array, count: int) -> _WeightedMeans:
    is_known = ~np.isnan(values)
    values = np.where(is_known, values, 0)
    mass = weights[:, None] * is_known
    mass = mass * np.nan_to_num(1 / _sum_by_group(groups, count, mass), posinf=0)[groups]
    size = 1 / _sum_by_group(groups, count, mass**2)
    mean = np.where(np.isfinite(size), _sum_by_group(groups, count, mass * values), np.nan)
    influence = mass * (values - np.nan_to_num(mean)[groups])
    bessel_correction = np.nan_to_num(np.sqrt(size / (size - 1)), posinf=0)
    return _WeightedMeans(mean, size - 1, influence * bessel_correction[groups])


def _welch_freedom(sides: list[_WeightedMeans], groups: Array, count: int) -> Array:
    """The degrees of freedom of a sum of variances (Satterthwaite, 1946; Welch, 1947)."""
    variances = [_sum_by_group(groups, count, side.influence**2) + 1e-150 for side in sides]
    spreads = [variance**2 / side.freedom for variance, side in zip(variances, sides, strict=True)]
    return np.sum(variances, axis=0) ** 2 / np.sum(spreads, axis=0)


def estimate(
    values: Array,
    weights: Array,
    groups: Array | None = None,
    blocks: Array | None = None,
    less: Array | None = None,
) -> Estimates:
    """Each group's weighted means of `values`, which has shape (rows, measures).

    With `less`, the means under those other weights are subtracted, as in Welch's test. NaN values
    are left out. Neighbours in time are not independent. So with `blocks` from `stretches`, the
    error is the cluster-robust one between blocks wherever that is larger.

    >>> estimates = estimate(np.array([[1.0], [2.0], [3.0]]), weights=np.ones(3))
    >>> estimates.value.round(2).tolist(), estimates.error.round(2).tolist()
    ([[2.0]], [[0.58]])
    """
    groups = np.zeros(len(values), int) if groups is None else groups
    count = int(groups.max(initial=0)) + 1
    with np.errstate(divide="ignore", invalid="ignore"):
        sides = [_weighted_means(values, weights, groups, count)]
        value = sides[0].mean
        influence = sides[0].influence
        if less is not None:
            sides.append(_weighted_means(values, less, groups, count))
            value = value - sides[1].mean
            influence = influence - sides[1].influence
        variance = _sum_by_group(groups, count, influence**2)
        freedom = _welch_freedom(sides, groups, count)
        if blocks is not None:
            by_block = _sum_by_group(groups * _STRETCHES + blocks, count * _STRETCHES, influence)
            by_block = by_block.reshape(count, _STRETCHES, values.shape[1])
            filled_blocks = np.count_nonzero(by_block, axis=1)
            block_freedom = filled_blocks - len(sides)
            block_variance = (by_block**2).sum(axis=1) * filled_blocks / block_freedom
            is_wider = (block_freedom > 0) & (block_variance > variance)
            variance = np.where(is_wider, block_variance, variance)
            freedom = np.where(is_wider, block_freedom, freedom)
    has_enough_rows = np.min([side.freedom for side in sides], axis=0) > 0.5
    freedom = np.where(has_enough_rows, freedom, np.nan)
    return Estimates(value, np.where(np.isnan(freedom), np.nan, np.sqrt(variance)), freedom)


def holm(p: Array) -> Array:
    """Adjust p-values of shape (tests,) for multiple testing, by the method of Holm (1979).

    >>> holm(np.array([0.01, 0.04, 0.03])).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p, kind="stable")
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
