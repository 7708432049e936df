"""A change that no simple fault explains. Some values are too frequent, and their truth is lost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.impact.conditional import Levels
from skewlight.analysis.impact.faults.base import Fault, Tense
from skewlight.analysis.impact.normal import Observed
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

_LEVELS = 16
#: A level with fewer normal rows than this says too little about how many rows are still sound.
_FEWEST_ROWS = 30


@dataclass(frozen=True)
class Unexplained(Fault):
    levels: Levels
    #: The likelihood ratio of each level, and last that of the values which normal traffic lacks.
    ratios: Array

    loses_values = True

    def likelihood_ratios(self, observed: Observed) -> Array:
        return np.asarray(self.ratios[_levels_of(observed, self.levels, observed.values)])

    def in_words(self, rows: Rows, tense: Tense) -> str:
        return f"{rows.features[self.column].name} {tense.has} unusual values"

    def describe(self, rows: Rows) -> dict[str, Any]:
        return {"kind": "cannot tell"}


def fit(observed: Observed) -> Unexplained:
    """Take as many rows for sound as the normal distribution can account for."""
    normal_values = observed.normal.rows.values[:, observed.column]
    levels = Levels.of(normal_values, observed.rows.features[observed.column].categorical, _LEVELS)
    normal_counts, counts = (
        np.bincount(_levels_of(observed, levels, values), minlength=levels.count + 1)
        for values in (normal_values, observed.values)
    )
    before = (normal_counts + 0.1) / len(normal_values)
    now = counts / len(observed.values)
    at_most = (counts + np.sqrt(counts)) / len(observed.values) / before
    sound_share = at_most[normal_counts >= _FEWEST_ROWS].min(initial=1.0)
    surplus = np.maximum(now - sound_share * before, 0)
    return Unexplained(observed.column, 0.0, levels, surplus / max(surplus.sum(), 1e-12) / before)


def _levels_of(observed: Observed, levels: Levels, values: Array) -> Array:
    marginal = observed.normal.marginal(observed.column)
    is_strange = marginal.is_foreign(values)
    if not levels.is_category:
        is_strange |= (values < marginal.known[0]) | (values > marginal.known[-1])
    return np.where(is_strange, levels.count, levels(values))
