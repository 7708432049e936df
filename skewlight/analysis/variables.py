"""What can be varied in a row: a number, a category, or a block of one-hot columns as one."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from skewlight.analysis.population import to_digits
from skewlight.schema.base import Array, Value
from skewlight.schema.features import Feature

#: How far apart two categories are, or a value and a missing one. Numbers span 0 to 1.
APART = 0.5
_FEW_VALUES = 27


@dataclass(frozen=True, eq=False)
class Variable:
    """A *level* is a number's value, a category's code, or the place of the 1 in a block."""

    name: str
    columns: tuple[int, ...]
    #: Describes the levels; made up for a one-hot block.
    feature: Feature
    #: The levels that the training data has, ascending, and each one's share of all its rows.
    levels: Array
    shares: Array
    _edges: dict[int, Array] = field(default_factory=dict, init=False)

    @property
    def categorical(self) -> bool:
        return self.feature.categorical

    @cached_property
    def discrete(self) -> bool:
        """Whether values between the known levels make no sense."""
        return self.categorical or len(self.levels) <= _FEW_VALUES

    @cached_property
    def _below(self) -> Array:
        return np.cumsum(self.shares) / self.shares.sum()

    def quantiles(self, shares: Array) -> Array:
        """The distinct levels at these shares of the rows that have a value."""
        if not len(self.levels):
            return self.levels
        places = np.searchsorted(self._below, shares - 1e-12)
        return np.unique(self.levels[np.minimum(places, len(self.levels) - 1)])

    def grid(self, most: int) -> Array:
        """All levels if they are few; else the most frequent categories, or spread-out numbers."""
        if len(self.levels) <= most:
            return self.levels
        if self.categorical:
            return self.levels[np.sort(np.argsort(-self.shares, kind="stable")[:most])]
        # Quantiles alone would skip the tail of a number that is mostly zero.
        even = np.linspace(self.levels[0], self.levels[-1], most // 4 + 2)
        spaced = self.levels[np.searchsorted(self.levels, even[:-1])]
        return np.union1d(self.quantiles(np.linspace(0, 1, most - most // 4)), spaced)

    def rounded(self, values: Array) -> Array:
        """Numbers as the training data could hold them."""
        if self.discrete:
            return self.levels[np.abs(values[..., None] - self.levels).argmin(axis=-1)]
        values = to_digits(values, self._resolution)
        return np.clip(values, self.levels[0], self.levels[-1])

    @cached_property
    def _resolution(self) -> float:
        low, high = np.quantile(self.levels, [0.25, 0.75])
        return float(max((high - low) / 100, 0 if (self.levels % 1).any() else 1))

    def position(self, values: Array) -> Array:
        """From 0 to 1 across training: half by rank, half by size, so that neither hides a gap."""
        if not len(self.levels):
            return values * 0
        low, ranks = self.levels[0], np.interp(values, self.levels, self._ranks)
        return (ranks + (values - low) / (self.levels[-1] - low or abs(low) or 1)) / 2

    @cached_property
    def _ranks(self) -> Array:
        return self._below - self.shares / self.shares.sum() / 2

    def distance(self, values: Array, level: float) -> Array:
        if np.isnan(level):
            return APART * ~np.isnan(values)
        if self.categorical:
            return APART * (values != level)
        gaps = np.abs(self.position(values) - self.position(np.array(level)))
        return np.where(np.isnan(gaps), APART, np.minimum(gaps, 1))

    def edges(self, parts: int) -> Array:
        """The upper ends of all but the last of about `parts` equally filled ranges."""
        if parts not in self._edges:
            cuts = self.quantiles(np.arange(1, parts) / parts)
            # Where one value fills the top ranges, it gets a range to itself.
            self._edges[parts] = np.unique(np.minimum(cuts, self.levels[-2:][:1]))
        return self._edges[parts]

    def coarse(self, values: Array, parts: int) -> Array:
        """Whole numbers: a category's code or a number's range, and -1 for missing."""
        own = values if self.categorical else np.searchsorted(self.edges(parts), values)
        return np.where(np.isnan(values), -1, own).astype(int)

    def value(self, level: float, unseen: dict[int, tuple[str, ...]] | None = None) -> Value:
        """A level as JSON shows it. `unseen` is that of the rows that it came from."""
        if np.isnan(level):
            return None
        if not self.categorical:
            return float(level)
        names = self.feature.categories + (unseen or {}).get(self.columns[0], ())
        return self.feature.typed(names[int(level)])


def tally(values: Array, weights: Array) -> tuple[Array, Array]:
    """The `levels` and `shares` of a variable with these values."""
    present = ~np.isnan(values)
    levels, inverse = np.unique(values[present], return_inverse=True)
    return levels, np.bincount(inverse, weights[present]) / weights.sum()
