"""One value in place of the true ones: a null, a default, or a reading that is stuck."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.impact.faults.base import Fault, Tense, named_value, value_in_words
from skewlight.analysis.impact.normal import Observed
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

_PROPOSALS = 3


@dataclass(frozen=True)
class Replaced(Fault):
    #: The value or the category's code. It is NaN for a null.
    value: float

    loses_values = True

    @property
    def complexity(self) -> float:
        return 0.0 if np.isnan(self.value) else 0.5

    def matches(self, values: Array) -> Array:
        return np.isnan(values) if np.isnan(self.value) else np.asarray(values == self.value)

    def likelihood_ratios(self, observed: Observed) -> Array:
        normally = observed.probability(np.full(len(observed.values), self.value), self.step)
        return np.asarray(self.matches(observed.values) / normally)

    def in_words(self, rows: Rows, tense: Tense) -> str:
        name = rows.features[self.column].name
        if np.isnan(self.value):
            return f"{name} {tense.be} missing"
        return f"{name} {tense.be} stuck at {value_in_words(rows, self.column, self.value)}"

    def describe(self, rows: Rows) -> dict[str, Any]:
        if np.isnan(self.value):
            return {"kind": "missing"}
        return {"kind": "stuck", "value": named_value(rows, self.column, self.value)}


def propose(observed: Observed, step: float) -> list[Fault]:
    """The values that are most surely too frequent."""
    distinct, counts = np.unique(observed.values, return_counts=True)
    normally = observed.normal.marginal(observed.column).probability(distinct, step)
    surprises = counts * np.log(counts / len(observed.values) / normally)
    leaders = np.argsort(-surprises, kind="stable")[:_PROPOSALS]
    return [Replaced(observed.column, step, float(value)) for value in distinct[leaders]]
