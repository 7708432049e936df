"""Accumulated local effects: Apley and Zhu (2020), arXiv 1612.08468.

Each row moves only to the levels beside its own, so that correlated features are not torn apart.
"""

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.model.partial_dependence import with_grids
from skewlight.analysis.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows

_CODES = 64


def ale(bundle: Bundle, rows: Rows, variable: int, grid: Array, index: int) -> Array:
    """The effect at each level of an ascending grid, with a mean of zero over the rows."""
    space = space_of(bundle)
    own, levels = space.variables[variable], space.levels(rows)
    values = levels[:, variable]
    used = np.flatnonzero(
        np.isin(values, grid) if own.categorical else (grid[0] <= values) & (values <= grid[-1])
    )
    if len(grid) < 2 or not len(used):
        return np.zeros(len(grid))
    places = np.searchsorted(grid, values[used])
    if own.categorical:
        order = _by_likeness(bundle, levels[used], variable, places, len(grid))
        places = np.argsort(order)[places]
        # A row tells of the step up to its category, and of the step on from it.
        movers, uppers = np.r_[used, used], np.r_[places, places + 1]
        inside = (uppers > 0) & (uppers < len(grid))
        movers, uppers = movers[inside], uppers[inside]
    else:
        order, movers, uppers = np.arange(len(grid)), used, np.maximum(places, 1)
    scores = with_grids(bundle, rows, {variable: grid[order]}).scores(
        movers, (own.columns, len(rows) + np.array([uppers - 1, uppers]))
    )
    before, after = explained_output(bundle.output, scores, index)
    counts = np.bincount(uppers, minlength=len(grid))
    effects = np.cumsum(np.bincount(uppers, after - before, len(grid)) / np.maximum(counts, 1))
    effects = effects[np.argsort(order)]
    return effects - np.interp(values[used], grid, effects).mean()


def _by_likeness(bundle: Bundle, levels: Array, variable: int, places: Array, size: int) -> Array:
    """Categories in an order in which neighbours have like values in the other variables."""
    space, profiles = space_of(bundle), [np.zeros((size, 1), np.intp)]
    for other in space.strongest(16):
        if other != variable:
            codes = space.variables[other].coarse(levels[:, other], 4)
            cells = places * _CODES + np.minimum(codes + 1, _CODES - 1)
            profiles.append(np.bincount(cells, minlength=size * _CODES).reshape(size, _CODES))
    shares = np.hstack(profiles) / np.maximum(np.bincount(places, minlength=size), 1)[:, None]
    first_component = np.linalg.svd(shares - shares.mean(axis=0), full_matrices=False)[0][:, 0]
    return np.argsort(first_component, kind="stable")
