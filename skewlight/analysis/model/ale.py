"""Accumulated local effects (ALE): Apley and Zhu (2020), arXiv 1612.08468.

Partial dependence gives each row every value of a feature, which makes unrealistic rows where
features are correlated. ALE moves each row only across the grid step in which it lies, and adds up
the mean changes of the steps.
"""

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.inputs.space import InputSpace, space_of
from skewlight.analysis.model.partial_dependence import mixer_with_grids
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

#: Categories are ordered by their rows' values in this many of the most influential variables.
_PROFILE_VARIABLES = 16
#: There, numbers are counted by quartile, and categories past the last code are counted together.
_PROFILE_QUARTILES = 4
_PROFILE_CODES = 64


def ale(bundle: Bundle, rows: Rows, variable_index: int, grid: Array, class_index: int) -> Array:
    """The effect at each level of an ascending grid, centred to a mean of zero over the rows."""
    space = space_of(bundle)
    variable = space.variables[variable_index]
    levels = space.levels(rows)
    values = levels[:, variable_index]
    if variable.categorical:
        on_grid = np.flatnonzero(np.isin(values, grid))
    else:
        on_grid = np.flatnonzero((grid[0] <= values) & (values <= grid[-1]))
    if len(grid) < 2 or not len(on_grid):
        return np.zeros(len(grid))

    # Step n leads from level n - 1 to level n of the grid, taken in `order`.
    positions = np.searchsorted(grid, values[on_grid])
    if variable.categorical:
        order = _order_categories(space, levels[on_grid], variable_index, positions, len(grid))
        positions = np.argsort(order)[positions]
        # A row measures both the step into its category and the step out of it.
        moved_rows = np.concatenate([on_grid, on_grid])
        steps = np.concatenate([positions, positions + 1])
        step_exists = (steps > 0) & (steps < len(grid))
        moved_rows = moved_rows[step_exists]
        steps = steps[step_exists]
    else:
        order = np.arange(len(grid))
        moved_rows = on_grid
        steps = np.maximum(positions, 1)

    mixer = mixer_with_grids(bundle, rows, {variable_index: grid[order]})
    donors = len(rows) + np.array([steps - 1, steps])
    scores = mixer.scores(moved_rows, (variable.columns, donors))
    before, after = explained_output(bundle.output, scores, class_index)
    rows_per_step = np.bincount(steps, minlength=len(grid))
    mean_changes = np.bincount(steps, after - before, len(grid)) / np.maximum(rows_per_step, 1)
    effects = np.cumsum(mean_changes)[np.argsort(order)]
    return effects - np.interp(values[on_grid], grid, effects).mean()


def _order_categories(
    space: InputSpace, levels: Array, variable_index: int, categories: Array, category_count: int
) -> Array:
    """An order in which neighbouring categories have similar values in the other variables.

    `categories` holds each row's position in the grid. Each category gets a profile, which is the
    histograms of the other variables in its rows. The order is that of the profiles' first
    principal component.
    """
    # The column of zeros keeps the matrix valid for a model that has no other variable.
    histograms = [np.zeros((category_count, 1), np.intp)]
    for other in space.most_influential(_PROFILE_VARIABLES):
        if other == variable_index:
            continue
        codes = space.variables[other].bin_codes(levels[:, other], _PROFILE_QUARTILES)
        cells = categories * _PROFILE_CODES + np.minimum(codes + 1, _PROFILE_CODES - 1)
        counts = np.bincount(cells, minlength=category_count * _PROFILE_CODES)
        histograms.append(counts.reshape(category_count, _PROFILE_CODES))
    rows_per_category = np.bincount(categories, minlength=category_count)
    profiles = np.hstack(histograms) / np.maximum(rows_per_category, 1)[:, None]
    components, _, _ = np.linalg.svd(profiles - profiles.mean(axis=0), full_matrices=False)
    return np.argsort(components[:, 0], kind="stable")
