"""Combinations of values that the training data would have if they could occur, but has not."""

import numpy as np

from skewlight.analysis.space import Space, per_bundle, space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array

_RANGES = 10
#: Independent values that should meet this often fail to meet once in about 150 times.
_EXPECTED = 5


class Combinations:
    """Values are compared by code: a category, or one of ten ranges of a number."""

    def __init__(self, space: Space):
        self._variables = space.variables
        self._population = self.coarse(space.population_levels).astype(np.int32)

    def code(self, variable: int, levels: Array) -> Array:
        return self._variables[variable].coarse(levels, _RANGES)

    def coarse(self, levels: Array) -> Array:
        """Shape (variables, rows)."""
        return np.array([self.code(index, own) for index, own in enumerate(levels.T)])

    def clashes(self, variables: Array, codes: Array, row: Array) -> Array:
        """Shape (values, variables): which of a row's codes each given value never comes with."""
        keys, inverse = np.unique(variables << 32 | codes + 1, return_inverse=True)
        variables, codes = keys >> 32, (keys & 0xFFFFFFFF).astype(np.int32) - 1
        having = (self._population[variables] == codes[:, None]).astype(np.float32)
        beside = (self._population == row[:, None]).astype(np.float32)
        expected = np.outer(having.sum(axis=1), beside.mean(axis=1))
        never = (having @ beside.T == 0) & (expected >= _EXPECTED)
        never[np.arange(len(variables)), variables] = False
        return never[inverse]


@per_bundle
def combinations_of(bundle: Bundle) -> Combinations:
    return Combinations(space_of(bundle))
