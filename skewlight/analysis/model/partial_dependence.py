"""Partial dependence (Friedman, 2001) and individual conditional expectation, or ICE.

An ICE curve (Goldstein, Kapelner, Bleich and Pitkin, 2015) is one row's output as one variable
moves along a grid. The partial dependence is the mean of those curves.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.inputs.mixing import RowMixer
from skewlight.analysis.inputs.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class IceCurves:
    """The ICE curves of some rows, and the curves that are derived from them.

    >>> curves = IceCurves(np.array([0.0, 2.0]), np.array([[1.0, 3.0], [5.0, 11.0]]))
    >>> curves.partial_dependence.tolist()
    [3.0, 7.0]
    >>> curves.centred.tolist()
    [[0.0, 2.0], [0.0, 6.0]]
    """

    grid: Array
    #: The output for each row with the variable at each level of the grid, shape (rows, grid).
    outputs: Array

    @property
    def partial_dependence(self) -> Array:
        return self.outputs.mean(axis=0)

    @property
    def centred(self) -> Array:
        """Each curve minus its first value. Centred curves that differ show an interaction."""
        return self.outputs - self.outputs[:, :1]

    @property
    def derivative(self) -> Array:
        return np.gradient(self.outputs, self.grid, axis=1)


def mixer_with_grids(bundle: Bundle, rows: Rows, grids: dict[int, Array]) -> RowMixer:
    """A mixer of the rows, followed by donor rows that hold the grids' levels.

    `grids` maps a variable's index to its grid. The row at `len(rows) + n` has the n-th level of
    each grid. Its other values only fill the row, and are never used.
    """
    space = space_of(bundle)
    donor_count = max(len(grid) for grid in grids.values())
    donor_levels = np.tile(space.population_levels[0], (donor_count, 1))
    for index, grid in grids.items():
        donor_levels[: len(grid), index] = grid
    return RowMixer(bundle, rows, space.rows(donor_levels, rows))


def ice(
    bundle: Bundle, rows: Rows, variable_index: int, grid: Array, class_index: int
) -> IceCurves:
    """Each row's output for one class, as one variable takes each level of the grid."""
    columns = space_of(bundle).variables[variable_index].columns
    mixer = mixer_with_grids(bundle, rows, {variable_index: grid})
    donors = len(rows) + np.arange(len(grid))
    scores = mixer.scores(np.arange(len(rows))[:, None], (columns, donors))
    return IceCurves(grid, explained_output(bundle.output, scores, class_index))
