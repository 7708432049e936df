"""Partial dependence (Friedman, 2001) and its rows' own curves, ICE (Goldstein et al., 2015)."""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.mixing import Mixer
from skewlight.analysis.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class Curves:
    grid: Array
    #: The output for each row with the variable at each level of the grid, shape (rows, grid).
    plain: Array

    @property
    def partial_dependence(self) -> Array:
        return self.plain.mean(axis=0)

    @property
    def centred(self) -> Array:
        """Each from its start: curves that differ here show an interaction."""
        return self.plain - self.plain[:, :1]

    @property
    def derivative(self) -> Array:
        return np.gradient(self.plain, self.grid, axis=1)


def with_grids(bundle: Bundle, rows: Rows, grids: dict[int, Array]) -> Mixer:
    """The rows, followed by one for each place in the grids, which has every variable there."""
    space = space_of(bundle)
    lenders = space.population_levels[np.zeros(max(map(len, grids.values())), int)]
    for variable, grid in grids.items():
        lenders[: len(grid), variable] = grid
    return Mixer(bundle, rows, space.rows(lenders, rows))


def ice(bundle: Bundle, rows: Rows, variable: int, grid: Array, index: int) -> Curves:
    """`index` is the class whose output is followed."""
    columns = space_of(bundle).variables[variable].columns
    scores = with_grids(bundle, rows, {variable: grid}).scores(
        np.arange(len(rows))[:, None], (columns, len(rows) + np.arange(len(grid)))
    )
    return Curves(grid, explained_output(bundle.output, scores, index))
