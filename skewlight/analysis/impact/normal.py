"""What each feature looked like before a break."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from skewlight.analysis.impact.conditional import Conditional, Levels
from skewlight.analysis.impact.marginals import (
    CategoryMarginal,
    NumberMarginal,
    decimal_step,
    distance,
)
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.stats.bins import FIRST_INSIDE, FIRST_VALUE, MISSING

#: With fewer live rows from before the break, the training data stand in for them.
FEWEST_NORMAL_ROWS = 200
_TRAINING_ROWS = 4_000
_DRIFT_STRETCHES = 4
#: A season may pass the known range by this share of its width.
_RANGE_MARGIN = 0.05
_NUMBER_LEVELS = 16
_CATEGORY_LEVELS = 128
#: The rest of a row is trusted this far, since relations between features drift too.
_CONDITIONAL_TRUST = 0.9


class Normal:
    """`rows` are in time order. The features in `suspects` may be broken, so they predict nothing.

    `training` has values like the training data's. They stand in for `rows` unless `is_live`.
    """

    def __init__(self, rows: Rows, training: Array, suspects: Collection[int], is_live: bool):
        self.rows = rows
        self.training = training
        self.is_live = is_live
        self._suspects = suspects
        self.predictors = [
            column
            for column, feature in enumerate(rows.features)
            if column not in suspects and not feature.is_media and not feature.is_time
        ]
        self._marginals: dict[int, NumberMarginal | CategoryMarginal] = {}
        self._conditionals: dict[int, tuple[Levels, Conditional]] = {}
        self._drifts: dict[tuple[int, bool], float] = {}
        self._seasons: dict[int, float] = {}

    def latest(self, count: int) -> "Normal":
        return Normal(self.rows[-count:], self.training, self._suspects, self.is_live)

    def marginal(self, column: int) -> NumberMarginal | CategoryMarginal:
        if column not in self._marginals:
            feature = self.rows.features[column]
            values = self.rows.values[:, column]
            self._marginals[column] = (
                CategoryMarginal(values, len(feature.categories))
                if feature.categorical
                else NumberMarginal(values, self.drift(column))
            )
        return self._marginals[column]

    def numbers(self, column: int) -> NumberMarginal:
        marginal = self.marginal(column)
        assert isinstance(marginal, NumberMarginal)
        return marginal

    def drift(self, column: int, of_single_values: bool = False) -> float:
        """The largest distance between neighbouring stretches of time, less what chance gives."""
        as_category = of_single_values or self.rows.features[column].categorical
        if (column, as_category) not in self._drifts:
            self._drifts[column, as_category] = _drift(self.rows.values[:, column], as_category)
        return self._drifts[column, as_category]

    def season(self, column: int) -> float:
        """The larger of the live drift and that in training, which spans a longer time."""
        if column not in self._seasons:
            in_training = _drift(self.training[:, column], self.rows.features[column].categorical)
            self._seasons[column] = max(self.drift(column), in_training)
        return self._seasons[column]

    def conditional(self, column: int) -> tuple[Levels, Conditional]:
        if column not in self._conditionals:
            values = self.rows.values[:, column]
            is_category = self.rows.features[column].categorical
            most = _CATEGORY_LEVELS if is_category else _NUMBER_LEVELS
            levels = Levels.of(values, is_category, most)
            predictors = [other for other in self.predictors if other != column]
            conditional = Conditional(self.rows, levels(values), levels.count, predictors)
            self._conditionals[column] = levels, conditional
        return self._conditionals[column]


def _drift(values: Array, as_category: bool) -> float:
    stretches = np.array_split(values, _DRIFT_STRETCHES)
    largest = max(
        distance(earlier, later, np.ones(len(later)), as_category)
        for earlier, later in pairwise(stretches)
    )
    by_chance = np.sqrt(2 / len(stretches[0])) * (0.5 if as_category else 1)
    return max(largest - by_chance, 0.0)


@dataclass(frozen=True)
class Observed:
    """One feature's values in some rows, beside what normal traffic would have there."""

    normal: Normal
    rows: Rows
    column: int

    @cached_property
    def values(self) -> Array:
        return np.ascontiguousarray(self.rows.values[:, self.column])

    @cached_property
    def is_foreign(self) -> Array:
        return self.normal.marginal(self.column).is_foreign(self.values)

    @cached_property
    def is_beyond_seasons(self) -> Array:
        """Which values are foreign, or lie outside all that training and normal traffic had."""
        if self.rows.features[self.column].categorical:
            return self.is_foreign
        seen = np.r_[self.normal.numbers(self.column).known, self.normal.training[:, self.column]]
        low = np.nanmin(seen)
        high = np.nanmax(seen)
        margin = _RANGE_MARGIN * (high - low)
        return self.is_foreign | (self.values < low - margin) | (self.values > high + margin)

    @cached_property
    def strata(self) -> Array:
        return self.normal.conditional(self.column)[1].strata(self.rows)

    @cached_property
    def lifts(self) -> Array:
        """How much likelier each level of values is in each stratum, shape (strata, levels)."""
        conditional = self.normal.conditional(self.column)[1]
        ratios = (conditional.probabilities + 1e-12) / (conditional.overall + 1e-12)
        return np.asarray(_CONDITIONAL_TRUST * ratios + 1 - _CONDITIONAL_TRUST)

    def probability(self, values: Array, step: float) -> Array:
        """For each row, the probability that it normally has the value at its place in `values`."""
        overall = self.normal.marginal(self.column).probability(values, step)
        return self.given_the_row(values, overall)

    def given_the_row(self, values: Array, overall: Array) -> Array:
        """Turn these values' probabilities in any row into those in their own rows."""
        levels = self.normal.conditional(self.column)[0](values)
        return np.asarray(np.minimum(overall * self.lifts[self.strata, levels], 1))


def rows_like_training(bundle: Bundle) -> Array:
    """Values that stand in for the training rows, shape (rows, features), in time order.

    A bundle keeps the bins of its explained sample, and not the values. Those are drawn here.
    """
    random = np.random.default_rng(0)
    if bundle.kept_rows:
        values = bundle.kept_rows[0].values
        return values[:: -(-len(values) // _TRAINING_ROWS)]
    sample = bundle.reference.sample
    positions = (np.arange(_TRAINING_ROWS) + 0.5) / _TRAINING_ROWS * sample.weights.sum()
    bins = sample.bins[np.searchsorted(np.cumsum(sample.weights), positions)]
    columns = [
        _draw_codes(bundle, column, bins[:, column], random)
        if feature.categorical
        else _draw_numbers(bundle, column, bins[:, column].astype(int), random)
        for column, feature in enumerate(bundle.schema.features)
    ]
    return np.column_stack(columns)


def _draw_codes(bundle: Bundle, column: int, bins: Array, random: np.random.Generator) -> Array:
    """Any category of each bin."""
    bin_of_code = bundle.binner.category_tables[column]
    by_bin = np.argsort(bin_of_code, kind="stable")
    first = np.searchsorted(bin_of_code[by_bin], bins)
    count = np.searchsorted(bin_of_code[by_bin], bins, "right") - first
    return np.r_[by_bin, np.nan][
        np.where(count > 0, first + random.integers(count + (count == 0)), -1)
    ]


def _draw_numbers(bundle: Bundle, column: int, bins: Array, random: np.random.Generator) -> Array:
    """Values that lie evenly between each bin's median and its two edges, on the feature's grid."""
    tracks = bundle.reference.tracks
    medians = tracks.typical[column, bins]
    edges = tracks.edges[column]
    value_bins = np.clip(bins - FIRST_VALUE, FIRST_INSIDE - FIRST_VALUE, len(edges) - 1)
    ends = edges[value_bins - random.integers(2, size=len(bins))]
    values = medians + (ends - medians) * random.random(len(bins))
    distinct_medians = np.unique(medians[bins != MISSING])
    if step := decimal_step(distinct_medians):
        # Rounding towards the median keeps a value inside its bin.
        values = medians + step * np.trunc((values - medians) / step + np.sign(ends - medians) / 2)
        values = np.where((values - ends) * (medians - ends) > 0, values, medians)
        values = np.round(values, -round(np.log10(step)))
    is_single = len(distinct_medians) <= _NUMBER_LEVELS
    is_narrow = np.abs(ends - medians) <= 1e-5 * np.abs(distinct_medians).max(initial=0)
    return np.where(is_single | is_narrow, medians, values)
