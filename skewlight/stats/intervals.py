"""Weighted means and their differences, with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from skewlight.schema.base import Array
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


def wilson(share: float, size: float) -> Interval:
    """The score interval for a share of `size` trials (Wilson, 1927).

    >>> interval = wilson(0.0, 10)
    >>> round(interval.low, 3), round(interval.high, 3)
    (0.0, 0.278)
    """
    spread = Z**2 / size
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
    """All of shape (groups, measures). NaN where there are too few rows to tell."""

    value: Array
    error: Array
    freedom: Array

    def interval(self, group: int, measure: int = 0) -> Interval:
        value, at = float(self.value[group, measure]), (group, measure)
        margin = float(special.stdtrit(self.freedom[at], 0.975) * self.error[at])
        return Interval(value, value - margin, value + margin)

    @property
    def p(self) -> Array:
        """Two-sided, against zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            p = 2 * special.stdtr(self.freedom, -np.abs(self.value) / self.error)
        return np.where((self.value == 0) | np.isnan(p), 1.0, p)


def stretches(times: Array | None, weights: Array) -> Array | None:
    """Each row's stretch of time, of equal weight each. Rows of one moment stay together."""
    if times is None:
        return None
    _, moment = np.unique(times, return_inverse=True)
    mass = np.bincount(moment, weights)
    return np.minimum((np.cumsum(mass) - mass) / mass.sum() * _STRETCHES, _STRETCHES - 1).astype(
        int
    )[moment]


def _sums(groups: Array, count: int, values: Array) -> Array:
    rows = len(groups)
    return sparse.csc_array((np.ones(rows), groups, np.arange(rows + 1)), (count, rows)) @ values


def estimate(
    values: Array,
    weights: Array,
    groups: Array | None = None,
    blocks: Array | None = None,
    less: Array | None = None,
) -> Estimates:
    """Each group's weighted means of `values` (rows, measures), less those under other weights.

    NaN values are left out. Neighbours in time are not independent, so with `blocks` the error is
    the larger of that between rows and that between blocks.

    >>> estimates = estimate(np.array([[1.0], [2.0], [3.0]]), weights=np.ones(3))
    >>> estimates.value.round(2).tolist(), estimates.error.round(2).tolist()
    ([[2.0]], [[0.58]])
    """
    groups = np.zeros(len(values), int) if groups is None else groups
    count, known = int(groups.max(initial=0)) + 1, ~np.isnan(values)
    values = np.where(known, values, 0)
    value, pulls, sides = np.zeros(1), np.zeros(1), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for sign, side in ((1, weights), (-1, less)):
            if side is None:
                continue
            mass = side[:, None] * known
            mass = mass * np.nan_to_num(1 / _sums(groups, count, mass), posinf=0)[groups]
            size = 1 / _sums(groups, count, mass**2)
            mean = np.where(np.isfinite(size), _sums(groups, count, mass * values), np.nan)
            own = mass * (values - np.nan_to_num(mean)[groups])
            own *= np.nan_to_num(np.sqrt(size / (size - 1)), posinf=0)[groups]
            value, pulls = value + sign * mean, pulls + sign * own
            sides.append((_sums(groups, count, own**2) + 1e-150, size - 1))
        variance = _sums(groups, count, pulls**2)
        # Welch and Satterthwaite's degrees of freedom.
        freedom = sum(v for v, _ in sides) ** 2 / sum(v**2 / df for v, df in sides)
        if blocks is not None:
            cells = groups * _STRETCHES + blocks
            shape = (count, _STRETCHES, values.shape[1])
            by_block = _sums(cells, count * _STRETCHES, pulls).reshape(shape)
            filled = np.count_nonzero(by_block, axis=1) - len(sides)
            between = (by_block**2).sum(axis=1) * (filled + len(sides)) / filled
            wider = (filled > 0) & (between > variance)
            variance, freedom = np.where(wider, between, variance), np.where(wider, filled, freedom)
    freedom = np.where(np.min([df for _, df in sides], axis=0) > 0.5, freedom, np.nan)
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
