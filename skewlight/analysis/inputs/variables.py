"""A variable is one thing that an analysis can change in a row.

Most variables are one feature. A block of one-hot columns is a single categorical variable, so
that no analysis sets two of its columns at once.

A variable's value is held as a float that is called its *level*. The level is the number itself,
a category's code, or the position of the 1 in a one-hot block. NaN means missing.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from skewlight.analysis.inputs.population import round_to_resolution
from skewlight.schema.arrays import Array, Value
from skewlight.schema.features import Feature

#: The distance between two categories, or from a value to a missing one. Numbers span 0 to 1.
_MISMATCH_DISTANCE = 0.5
#: A number with at most this many distinct values, such as an hour, takes only those values.
_MAX_DISCRETE_LEVELS = 27


@dataclass(frozen=True, eq=False)
class Variable:
    """One variable, with its distribution in the training data."""

    name: str
    #: The indexes of its features in the schema.
    columns: tuple[int, ...]
    #: For a one-hot block, this is a made-up feature with a category for each column.
    feature: Feature
    #: The distinct levels in the training data, ascending.
    levels: Array
    #: Each level's share of all rows. The shares sum to less than 1 if values are missing.
    shares: Array
    _edges_by_bin_count: dict[int, Array] = field(default_factory=dict, init=False)

    @property
    def categorical(self) -> bool:
        return self.feature.categorical

    @cached_property
    def discrete(self) -> bool:
        """Whether values between the known levels make no sense."""
        return self.categorical or len(self.levels) <= _MAX_DISCRETE_LEVELS

    def quantiles(self, probabilities: Array) -> Array:
        """The levels at these quantiles of the rows that have a value, without repeats."""
        if not len(self.levels):
            return self.levels
        indexes = np.searchsorted(self._cumulative_shares, probabilities - 1e-12)
        return np.unique(self.levels[np.minimum(indexes, len(self.levels) - 1)])

    def grid(self, size: int) -> Array:
        """About `size` ascending levels: the most frequent categories, or well-spread numbers."""
        if len(self.levels) <= size:
            return self.levels
        if self.categorical:
            return self.levels[np.sort(np.argsort(-self.shares, kind="stable")[:size])]
        # Quantiles alone would skip the tail of a number that is mostly zero, so a quarter of
        # the grid is evenly spaced.
        even_count = size // 4
        even_steps = np.linspace(self.levels[0], self.levels[-1], even_count + 2)
        even_levels = self.levels[np.searchsorted(self.levels, even_steps[:-1])]
        return np.union1d(self.quantiles(np.linspace(0, 1, size - even_count)), even_levels)

    def rounded(self, values: Array) -> Array:
        """The nearest numbers that the training data could hold."""
        if self.discrete:
            return self.levels[np.abs(values[..., None] - self.levels).argmin(axis=-1)]
        values = round_to_resolution(values, self._resolution)
        return np.clip(values, self.levels[0], self.levels[-1])

    def distance(self, values: Array, level: float) -> Array:
        """How far each of `values` is from `level`, from 0 to 1."""
        if np.isnan(level):
            return np.where(np.isnan(values), 0.0, _MISMATCH_DISTANCE)
        if self.categorical:
            return np.where(values == level, 0.0, _MISMATCH_DISTANCE)
        gaps = np.abs(self._position(values) - self._position(np.array(level)))
        return np.where(np.isnan(gaps), _MISMATCH_DISTANCE, np.minimum(gaps, 1))

    def edges(self, bin_count: int) -> Array:
        """The upper ends of all but the last of about `bin_count` equally filled bins."""
        if bin_count not in self._edges_by_bin_count:
            cuts = self.quantiles(np.arange(1, bin_count) / bin_count)
            # No edge is above the second highest level. So where the highest level fills the
            # top bins, it gets a bin to itself.
            highest_edge = self.levels[-2:][:1]
            self._edges_by_bin_count[bin_count] = np.unique(np.minimum(cuts, highest_edge))
        return self._edges_by_bin_count[bin_count]

    def bin_codes(self, values: Array, bin_count: int) -> Array:
        """An integer for each value: its category's code or its bin, and -1 for missing."""
        codes = values if self.categorical else np.searchsorted(self.edges(bin_count), values)
        return np.where(np.isnan(values), -1, codes).astype(int)

    def value(self, level: float, unseen: dict[int, tuple[str, ...]] | None = None) -> Value:
        """A level as JSON shows it. `unseen` is `Rows.unseen` of the rows that it came from."""
        if np.isnan(level):
            return None
        if not self.categorical:
            return float(level)
        names = self.feature.categories + (unseen or {}).get(self.columns[0], ())
        return self.feature.typed(names[int(level)])

    def _position(self, values: Array) -> Array:
        """Where numbers lie in the training data, from 0 to 1.

        This is the mean of the rank and the min-max scaled value. The rank alone would hide a
        wide gap in a tail, and the scaled value alone would hide differences among common values.
        """
        if not len(self.levels):
            # Missing values stay NaN.
            return values * 0
        lowest = self.levels[0]
        span = self.levels[-1] - lowest
        if span == 0:
            span = abs(lowest) or 1
        ranks = np.interp(values, self.levels, self._mid_ranks)
        return (ranks + (values - lowest) / span) / 2

    @cached_property
    def _cumulative_shares(self) -> Array:
        return np.cumsum(self.shares) / self.shares.sum()

    @cached_property
    def _mid_ranks(self) -> Array:
        return self._cumulative_shares - self.shares / self.shares.sum() / 2

    @cached_property
    def _resolution(self) -> float:
        """A hundredth of the interquartile range, but at least 1 for whole numbers."""
        lower_quartile, upper_quartile = np.quantile(self.levels, [0.25, 0.75])
        finest = 0 if (self.levels % 1).any() else 1
        return float(max((upper_quartile - lower_quartile) / 100, finest))


def levels_and_shares(values: Array, weights: Array) -> tuple[Array, Array]:
    """The `levels` and `shares` of a variable with these weighted values."""
    present = ~np.isnan(values)
    levels, level_of_row = np.unique(values[present], return_inverse=True)
    return levels, np.bincount(level_of_row, weights[present]) / weights.sum()
