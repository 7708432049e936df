"""Which values are worth proposing, and which pairs of them the training data never has."""

import numpy as np

from skewlight.analysis.space import Space, per_bundle, space_of
from skewlight.analysis.variables import Variable
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array

_RANGES, _NUMBERS, _CATEGORIES, _PAIRS_PER_STEP = 10, 24, 96, 4_096
#: Independent values that should meet this often fail to meet once in about 150 times.
_EXPECTED = 5
#: A category with less than this part of an even share is too odd to propose.
_RARE_CATEGORY = 0.05


class Plausibility:
    """Values are compared by *cell*: a category, or one of ten ranges of a number.

    Cell 0 is for all that the population lacks. Each cell has a bit for each of its rows.
    """

    def __init__(self, space: Space):
        self._variables, self._size = space.variables, len(space.population)
        self._codes: list[Array] = []
        bits, counts = [np.packbits(np.zeros((1, self._size), bool), axis=1)], [np.zeros(1)]
        for variable, levels in zip(space.variables, space.population_levels.T, strict=True):
            codes = variable.coarse(levels, _RANGES)
            self._codes.append(np.unique(codes))
            inside = codes == self._codes[-1][:, None]
            bits.append(np.packbits(inside, axis=1))
            counts.append(inside.sum(axis=1))
        self._firsts, self._counts = np.cumsum(list(map(len, counts))), np.concatenate(counts)
        packed = np.vstack(bits)
        self._bits = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
        #: For each variable, the levels to propose, and their cells.
        self.usual = [_usual(variable) for variable in space.variables]
        self.usual_cells = [self._cells(index, own) for index, own in enumerate(self.usual)]

    def _cells(self, variable: int, levels: Array) -> Array:
        codes, known = self._variables[variable].coarse(levels, _RANGES), self._codes[variable]
        places = np.minimum(known.searchsorted(codes), len(known) - 1)
        return (self._firsts[variable] + places) * (known[places] == codes)

    def cells(self, levels: Array) -> Array:
        """Shape (rows, variables)."""
        return np.array([self._cells(index, own) for index, own in enumerate(levels.T)]).T

    def clashes(self, variables: Array, cells: Array, row: Array) -> Array:
        """Shape (values, variables): which of a row's cells each given value never comes with."""
        never = np.outer(self._counts[cells], self._counts[row]) >= _EXPECTED * self._size
        never[np.arange(len(variables)), variables] = False
        values, others = never.nonzero()
        for start in range(0, len(values), _PAIRS_PER_STEP):
            own, other = (a[start : start + _PAIRS_PER_STEP] for a in (values, others))
            never[own, other] = ~(self._bits[cells[own]] & self._bits[row[other]]).any(axis=1)
        return never


def _usual(variable: Variable) -> Array:
    if not variable.categorical:
        return variable.grid(_NUMBERS)
    common = variable.shares >= _RARE_CATEGORY / max(len(variable.levels), 1)
    return np.intersect1d(variable.grid(_CATEGORIES), variable.levels[common])


@per_bundle
def plausibility_of(bundle: Bundle) -> Plausibility:
    return Plausibility(space_of(bundle))
