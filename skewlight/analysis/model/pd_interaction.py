"""Interaction by partial dependence: how much one feature's importance varies with another.

Greenwell, Boehmke and McCarthy (2018), arXiv 1805.04755.
"""

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.model.partial_dependence import with_grids
from skewlight.analysis.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows


def joint_dependence(bundle: Bundle, rows: Rows, grids: dict[int, Array], index: int) -> Array:
    """The partial dependence on two variables, shape (first grid, second grid)."""
    first, second = (space_of(bundle).variables[variable].columns for variable in grids)
    down, across = (len(rows) + np.arange(len(grid)) for grid in grids.values())
    scores = with_grids(bundle, rows, grids).scores(
        np.arange(len(rows)), (first, down[:, None, None]), (second, across[:, None])
    )
    return explained_output(bundle.output, scores, index).mean(axis=2)


def pd_interaction(surface: Array, categorical: tuple[bool, bool]) -> float:
    """For a surface of at least two levels each way."""
    importances = (
        np.ptp(surface, axis) / 4 if categorical[axis] else surface.std(axis, ddof=1)
        for axis in (0, 1)
    )
    return float(np.mean([own.std(ddof=1) for own in importances]))
