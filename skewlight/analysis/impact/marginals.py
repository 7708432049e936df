"""How likely each value of a feature is in normal traffic, whatever the rest of its row holds.

Real numbers are rarely continuous. They are whole, or have two decimals, or repeat a few values.
A fault usually breaks that pattern, and only the right repair restores it. So a number's
distribution has three parts: the values that were seen, the other points of their decimal grid,
and a smooth density for all the rest.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from skewlight.analysis.impact.mixture import best_share
from skewlight.schema.arrays import Array

#: Two numbers are the same if they differ by this share. That allows for 32-bit floats.
RELATIVE_ROUNDING = 2e-7
#: Many JSON writers keep ten decimals.
ABSOLUTE_ROUNDING = 1e-10
#: The probability of what normal traffic never showed, such as a first missing value.
NEVER = 1e-7

#: Among more distinct values than this, one may be off the grid, such as an imputed mean.
_VALUES_WITH_AN_EXCEPTION = 10
#: A feature has a pattern without a grid if this share of its values repeat earlier ones.
_REPEATING_SHARE = 0.8
#: The probability that is left for values off the grid.
_OFF_GRID = 1e-4
#: However often values repeat, this much probability is left for new ones.
_LEAST_NEW_SHARE = 0.01
_DENSITY_POINTS = 512
#: The density is a mixture of a fine kernel, a wide one that allows for drift, and a heavy tail.
_WIDE_KERNEL_FACTOR = 8
_MOST_WIDE_SHARE = 0.5
_TAIL_SHARE = 0.005
#: A negative value is this much less likely in a feature that never had one.
_NEGATIVE_FACTOR = 1e-3
#: The probability of a new category is taken to be spread over this many names.
_NEW_NAMES = 1_000


def rounding_error(values: Array) -> Array:
    return np.asarray(RELATIVE_ROUNDING * np.abs(values) + ABSOLUTE_ROUNDING)


def decimal_step(values: Array, exceptions: int = 0) -> float:
    """The largest power of ten of which the values are multiples, or 0 if there is none.

    >>> decimal_step(np.array([1.25, 3.0, 0.1])), decimal_step(np.array([1 / 3, 2 / 3]))
    (0.01, 0.0)
    """
    errors = rounding_error(values)
    for exponent in range(6, -10, -1):
        step = float(f"1e{exponent}")
        # On a grid that is as fine as the rounding errors, any number would seem to lie.
        if not len(values) or step < 20 * np.median(errors):
            break
        fits = np.abs(values - step * np.round(values / step)) <= errors
        if np.count_nonzero(~fits) <= exceptions and np.any(fits & (np.abs(values) > step / 2)):
            return step
    return 0.0


def distance(normal_values: Array, values: Array, weights: Array, is_category: bool) -> float:
    """The Kolmogorov-Smirnov distance, or for categories the largest difference of two shares."""
    distinct, places = np.unique(np.r_[normal_values, values], return_inverse=True)
    signed = np.r_[np.full(len(normal_values), -1 / len(normal_values)), weights / weights.sum()]
    differences = np.bincount(places, signed, len(distinct))
    return float(np.abs(differences if is_category else np.cumsum(differences)).max())


class NumberMarginal:
    """The distribution of a number. `values` are in time order, with NaN for missing.

    `drift` is how far the distribution moves by itself. The density is wider to allow for that.
    """

    def __init__(self, values: Array, drift: float):
        present = values[np.isfinite(values)]
        self.missing_share = max(1 - len(present) / len(values), NEVER)
        present = present if len(present) else np.zeros(1)
        self.known, self.known_counts = np.unique(present, return_counts=True)
        self._share_below = np.r_[0, np.cumsum(self.known_counts)] / len(present)
        self.step = decimal_step(self.known, int(len(self.known) > _VALUES_WITH_AN_EXCEPTION))
        if len(self.known) == 1:
            self.step = min(self.step or 1.0, 1.0)
        low, self.median, high = np.quantile(present, [0.25, 0.5, 0.75])
        self.spread = max(float(high - low) or float(present.std()), self.step, ABSOLUTE_ROUNDING)
        self._fit_density(self._compressed(present), min(drift, _MOST_WIDE_SHARE))

        earlier, later = np.array_split(present, [len(present) * 3 // 4])
        earlier = np.sort(earlier)
        repeats = np.searchsorted(earlier, later, "right") - np.searchsorted(earlier, later)
        #: Whether a value can be told from normal ones by its digits alone.
        self.has_pattern = bool(self.step or np.mean(repeats > 0) >= _REPEATING_SHARE)
        # The weight of the known values is the one under which the later values are likeliest.
        ratios = repeats / max(len(earlier), 1) / self._as_new(later, rounding_error(later))
        self._known_weight = min(best_share(ratios), 1 - _LEAST_NEW_SHARE)

    def probability(self, values: Array, step: float = 0.0) -> Array:
        """The probability of each value, if numbers are rounded to this decimal step."""
        return self.probability_within(values, np.maximum(rounding_error(values), step / 2))

    def probability_within(
        self, values: Array, half_width: Array, slack: Array | float = 0.0
    ) -> Array:
        """The probability of a value within `half_width` of each of these, or of a missing one.

        A known value or a point of the grid also matches if it is up to `slack` further away.
        """
        is_missing = np.isnan(values)
        values = np.nan_to_num(values)
        half_width = np.nan_to_num(half_width)
        known = self._known_share(values - half_width - slack, values + half_width + slack)
        new = self._as_new(values, half_width, slack)
        present = self._known_weight * known + (1 - self._known_weight) * new
        return np.where(
            is_missing, self.missing_share, present * max(1 - self.missing_share, NEVER)
        )

    def is_foreign(self, values: Array) -> Array:
        """Which values no drift would bring: those off the pattern, or far outside the range."""
        errors = rounding_error(values)
        is_foreign = self._known_share(values - errors, values + errors) == 0
        is_foreign &= self.has_pattern
        if self.step:
            is_foreign &= np.abs(values - self.step * np.round(values / self.step)) > errors
        low, high = self.known[[0, -1]]
        width = max(high - low, self.spread)
        is_foreign |= (values < low - width) | (values > high + width)
        if 0 <= low <= width / 100:
            # Values that pile up just above zero are amounts or counts.
            is_foreign |= values < -errors
        return np.where(np.isnan(values), self.missing_share <= NEVER, is_foreign)

    def snapped(self, values: Array, half_width: Array) -> Array:
        """Move each value onto a known one or onto the grid, if one is within `half_width`.

        Trees split exactly at the values of training, so a rounding error can change a decision.
        """
        midpoints = (self.known[:-1] + self.known[1:]) / 2
        targets = self.known[np.searchsorted(midpoints, values)]
        snapped = np.where(np.abs(targets - values) <= half_width, targets, values)
        if not self.step:
            return snapped
        on_grid = np.round(values, -round(np.log10(self.step)))
        return np.where(np.abs(on_grid - values) <= half_width, on_grid, snapped)

    def _as_new(self, values: Array, half_width: Array, slack: Array | float = 0.0) -> Array:
        """The probabilities from the density and the grid alone."""
        width = 2 * half_width
        if self.step:
            grid_points = np.floor((values + half_width + slack) / self.step)
            grid_points -= np.floor((values - half_width - slack) / self.step)
            width = grid_points * self.step + _OFF_GRID * width
        return np.clip(self._density(values) * width, 1e-100, 1)

    def _known_share(self, low: Array, high: Array) -> Array:
        below_high = self._share_below[np.searchsorted(self.known, high, "right")]
        return np.asarray(below_high - self._share_below[np.searchsorted(self.known, low, "right")])

    def _compressed(self, values: Array) -> Array:
        """A scale on which a long tail is short."""
        return np.arcsinh((values - self.median) / self.spread)

    def _fit_density(self, compressed: Array, wide_share: float) -> None:
        """A Gaussian kernel density on the compressed scale, with half of Scott's bandwidth."""
        bandwidth = max(compressed.std() * len(compressed) ** -0.2, self.step / self.spread) / 2
        bandwidth = bandwidth or 1.0
        margin = 4 * _WIDE_KERNEL_FACTOR * bandwidth
        span = (compressed.min() - margin, compressed.max() + margin)
        histogram, edges = np.histogram(compressed, _DENSITY_POINTS, span, density=True)
        points = bandwidth / (edges[1] - edges[0])
        self._points = (edges[:-1] + edges[1:]) / 2
        self._smoothed = (1 - wide_share) * gaussian_filter1d(histogram, points)
        self._smoothed += wide_share * gaussian_filter1d(histogram, _WIDE_KERNEL_FACTOR * points)

    def _density(self, values: Array) -> Array:
        compressed = self._compressed(values)
        density = np.interp(compressed, self._points, self._smoothed, left=0, right=0)
        density += _TAIL_SHARE * np.exp(-np.abs(compressed)) / 2
        density /= np.hypot(values - self.median, self.spread)
        if self.known[0] >= 0:
            density *= np.where(values < -self.step / 2 - ABSOLUTE_ROUNDING, _NEGATIVE_FACTOR, 1)
        return np.asarray(density)


class CategoryMarginal:
    """The distribution of a category's codes. The first `trained` codes are those of training."""

    has_pattern = True

    def __init__(self, codes: Array, trained: int):
        present = codes[~np.isnan(codes)].astype(int)
        self.missing_share = max(1 - len(present) / len(codes), NEVER)
        counts = np.bincount(present, minlength=trained).astype(float)
        self.known = np.flatnonzero(counts).astype(float)
        self.known_counts = counts[counts > 0]
        # The Good-Turing estimate: new categories come as often as those that were seen once.
        new_share = max((counts == 1).sum() / len(codes) / _NEW_NAMES, NEVER)
        counts[:trained] += min(0.5, len(codes) / 10 / max(trained, 1))
        self._is_foreign = np.r_[counts == 0, True]
        self._shares = np.maximum(np.r_[counts, 0] / len(codes), new_share)

    def probability(self, values: Array, step: float = 0.0) -> Array:
        """The probability of each code. `step` has no meaning for a category."""
        return np.where(np.isnan(values), self.missing_share, self._shares[self._indexes(values)])

    def is_foreign(self, values: Array) -> Array:
        """Which values neither training nor normal traffic had."""
        is_new = self._is_foreign[self._indexes(values)]
        return np.where(np.isnan(values), self.missing_share <= NEVER, is_new)

    def _indexes(self, codes: Array) -> Array:
        return np.asarray(np.fmin(codes, len(self._shares) - 1).astype(int))
