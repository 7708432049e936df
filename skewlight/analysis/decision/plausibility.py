"""Keeps counterfactuals realistic.

It lists the values that are worth proposing, and finds pairs of values that the training data
never has together.
"""

import numpy as np

from skewlight.analysis.inputs.space import InputSpace, cached_per_bundle, space_of
from skewlight.analysis.inputs.variables import Variable
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array

#: Numbers are compared by decile.
_BINS_PER_NUMBER = 10
#: These two bound the number of moves that a search tries for one variable.
_MAX_PROPOSED_NUMBERS = 24
_MAX_PROPOSED_CATEGORIES = 96
#: A category with less than this fraction of an equal share is too rare to propose.
_RARE_CATEGORY_FRACTION = 0.05
#: Two values conflict if no row has both, although independence predicts at least this many
#: such rows. That happens by chance about once in 150 times.
_MIN_EXPECTED_ROWS = 5
#: Limits the memory that comparing bit sets takes.
_PAIRS_PER_BATCH = 4_096


class Plausibility:
    """Knows which values occur together in the population.

    Values are compared by *cell*: one category, or one decile of a number. The cells of all
    variables are numbered in one sequence. Cell 0 stands for any value that the population lacks.
    """

    def __init__(self, space: InputSpace):
        self._variables = space.variables
        self._population_size = len(space.population)
        # For each variable, the bin codes that occur in the population, ascending.
        self._known_codes: list[Array] = []
        bit_sets = [np.packbits(np.zeros((1, self._population_size), bool), axis=1)]
        row_counts = [np.zeros(1)]
        for variable, levels in zip(space.variables, space.population_levels.T, strict=True):
            codes = variable.bin_codes(levels, _BINS_PER_NUMBER)
            known_codes = np.unique(codes)
            in_cell = codes == known_codes[:, None]
            self._known_codes.append(known_codes)
            bit_sets.append(np.packbits(in_cell, axis=1))
            row_counts.append(in_cell.sum(axis=1))
        self._first_cell_of_variable = np.cumsum([len(counts) for counts in row_counts])
        self._rows_per_cell = np.concatenate(row_counts)
        # Each cell has a bit for each row. In 64-bit words, two cells are quick to intersect.
        packed = np.vstack(bit_sets)
        self._row_bits = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
        #: For each variable, the levels to propose.
        self.proposals = [_proposed_levels(variable) for variable in space.variables]
        self.proposal_cells = [
            self._cells_of_variable(index, levels) for index, levels in enumerate(self.proposals)
        ]

    def cells(self, levels: Array) -> Array:
        """The cell of each level. Both have shape (rows, variables)."""
        columns = [self._cells_of_variable(index, column) for index, column in enumerate(levels.T)]
        return np.array(columns).T

    def conflicts(self, variables: Array, cells: Array, row_cells: Array) -> Array:
        """Which of a row's values each new value never occurs with: (new values, all variables).

        `variables` and `cells` describe the new values, and have shape (new values,).
        """
        count_products = np.outer(self._rows_per_cell[cells], self._rows_per_cell[row_cells])
        conflicts = count_products >= _MIN_EXPECTED_ROWS * self._population_size
        # A new value replaces the row's value of the same variable, so those two never conflict.
        conflicts[np.arange(len(variables)), variables] = False
        # So far these are the pairs that are expected to occur. Those that do occur are cleared.
        all_values, all_others = conflicts.nonzero()
        for start in range(0, len(all_values), _PAIRS_PER_BATCH):
            values = all_values[start : start + _PAIRS_PER_BATCH]
            others = all_others[start : start + _PAIRS_PER_BATCH]
            shared_rows = self._row_bits[cells[values]] & self._row_bits[row_cells[others]]
            conflicts[values, others] = ~shared_rows.any(axis=1)
        return conflicts

    def _cells_of_variable(self, index: int, levels: Array) -> Array:
        codes = self._variables[index].bin_codes(levels, _BINS_PER_NUMBER)
        known_codes = self._known_codes[index]
        offsets = np.minimum(known_codes.searchsorted(codes), len(known_codes) - 1)
        return np.where(
            known_codes[offsets] == codes, self._first_cell_of_variable[index] + offsets, 0
        )


@cached_per_bundle
def plausibility_of(bundle: Bundle) -> Plausibility:
    return Plausibility(space_of(bundle))


def _proposed_levels(variable: Variable) -> Array:
    if not variable.categorical:
        return variable.grid(_MAX_PROPOSED_NUMBERS)
    common = variable.shares >= _RARE_CATEGORY_FRACTION / max(len(variable.levels), 1)
    return np.intersect1d(variable.grid(_MAX_PROPOSED_CATEGORIES), variable.levels[common])
