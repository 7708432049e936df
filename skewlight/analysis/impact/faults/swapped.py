"""Two features that arrive in each other's place."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.impact.faults.base import Fault, Tense
from skewlight.analysis.impact.mixture import rough_gain
from skewlight.analysis.impact.normal import Normal, Observed
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

#: Each other feature is first tried on this many rows, and the best few on all of them.
_SCREENED_ROWS = 400
_PROPOSALS = 2


@dataclass(frozen=True)
class Swapped(Fault):
    partner: int

    @property
    def columns(self) -> tuple[int, ...]:
        return self.column, self.partner

    def likelihood_ratios(self, observed: Observed) -> Array:
        true_values = self.true_values(observed.normal, observed.rows)
        arriving = observed.rows.values[:, self.columns]
        first, second = map(observed.normal.marginal, self.columns)
        with_fault = second.probability(true_values[:, 1], self.step)
        with_fault *= first.probability(true_values[:, 0])
        normally = first.probability(arriving[:, 0], self.step) * second.probability(arriving[:, 1])
        # A value that is foreign in both places is no sign of a swap, whatever the other one does.
        is_still_foreign = observed.is_foreign & second.is_foreign(true_values[:, 1])
        return np.minimum(with_fault / normally, np.where(is_still_foreign, 1, np.inf))

    def true_values(self, normal: Normal, rows: Rows) -> Array:
        return np.column_stack(
            [_moved(rows, self.partner, self.column), _moved(rows, self.column, self.partner)]
        )

    def in_words(self, rows: Rows, tense: Tense) -> str:
        names = [rows.features[column].name for column in self.columns]
        return f"{names[0]} and {names[1]} {tense.arrive} in each other's place"

    def describe(self, rows: Rows) -> dict[str, Any]:
        return {"kind": "swapped columns", "with": rows.features[self.partner].name}


def _moved(rows: Rows, source: int, target: int) -> Array:
    """One column's values as the other column would hold them. A name without a code is NaN."""
    values = rows.values[:, source]
    feature = rows.features[target]
    if not feature.categorical:
        return values
    unseen = enumerate(rows.unseen.get(target, ()), len(feature.categories))
    unseen_codes = {name: code for code, name in unseen}
    codes, code_of_row = np.unique(values, return_inverse=True)
    moved = np.full(len(codes), np.nan)
    for place, code in enumerate(codes[~np.isnan(codes)].astype(int).tolist()):
        name = rows.category(source, code)
        trained = feature.code(name)
        moved[place] = unseen_codes.get(name, np.nan) if trained is None else trained
    return moved[code_of_row]


def propose(observed: Observed, step: float) -> list[Fault]:
    """The likeliest swaps with another feature of the same kind."""
    rows = observed.rows[:: -(-len(observed.rows) // _SCREENED_ROWS)]
    screened = Observed(observed.normal, rows, observed.column)
    feature = rows.features[observed.column]
    swaps = [
        Swapped(observed.column, step, column)
        for column, partner in enumerate(rows.features)
        if partner is not feature
        and (partner.kind, partner.is_time) == (feature.kind, feature.is_time)
    ]
    ratios = np.reshape([swap.likelihood_ratios(screened) for swap in swaps], (-1, len(rows)))
    leaders = np.argsort(-rough_gain(ratios, np.ones(len(rows))), kind="stable")[:_PROPOSALS]
    return [swaps[leader] for leader in leaders]
