"""Interaction by partial dependence: how much one feature's importance varies with another.

Greenwell, Boehmke and McCarthy (2018), arXiv 1805.04755.
"""

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.model.partial_dependence import mixer_with_grids
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows


def joint_dependence(
    bundle: Bundle, rows: Rows, grids: dict[int, Array], class_index: int
) -> Array:
    """The partial dependence on the two variables in `grids`: (first grid, second grid)."""
    first, second = (space_of(bundle).variables[index] for index in grids)
    first_donors, second_donors = (len(rows) + np.arange(len(grid)) for grid in grids.values())
    # The indexes broadcast to the shape (first grid, second grid, rows).
    scores = mixer_with_grids(bundle, rows, grids).scores(
        np.arange(len(rows)),
        (first.columns, first_donors[:, None, None]),
        (second.columns, second_donors[:, None]),
    )
    return explained_output(bundle.output, scores, class_index).mean(axis=2)


def pd_interaction(surface: Array, categorical: tuple[bool, bool]) -> float:
    """The interaction in a surface from `joint_dependence`, with at least two levels each way.

    A feature's importance is the spread of the surface along its axis. The interaction is the
    standard deviation of that importance over the other feature's levels, averaged over both ways.

    >>> additive = np.array([[0.0, 1.0], [2.0, 3.0]])
    >>> pd_interaction(additive, (False, False))
    0.0
    >>> only_together = np.array([[0.0, 0.0], [0.0, 2.0]])
    >>> round(pd_interaction(only_together, (False, False)), 6)
    1.0
    """
    variations = []
    for axis in (0, 1):
        # For categories, the paper takes a quarter of the range as the standard deviation.
        importance = np.ptp(surface, axis) / 4 if categorical[axis] else surface.std(axis, ddof=1)
        variations.append(importance.std(ddof=1))
    return float(np.mean(variations))
