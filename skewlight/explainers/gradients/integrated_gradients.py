"""Integrated Gradients (Sundararajan, Taly and Yan, arXiv 1703.01365).

The path runs through encoded columns, so a category moves through its embedding or one-hot
vector. A quadrature rule places nodes on the path, and adds more for a row that misses the bound.
No path leads to a missing value: those features *jump* last, after the path, and share the step
that they cause by their Shapley values.
"""

from dataclasses import replace

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import (
    ROUNDING_FLOOR,
    Effort,
    Estimate,
    Games,
    Method,
    sum_by_player,
)
from skewlight.explainers.gradients.quadrature import QuadratureRule
from skewlight.schema.base import Array


class IntegratedGradients:
    def __init__(self, rule: QuadratureRule, layout: AttributionLayout, shapley: Method):
        self._rule = rule
        self._layout = layout
        self._shapley = shapley

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        paths, jumps, jump_errors = _split_off_missing(
            games, effort, self._shapley, self._layout.of_column, self._layout.count
        )
        quadrature = self._rule.start(paths, effort.budget)
        row_jumps = games.by_row(jumps[:, :, 0])
        change = games.by_row(games.totals[:, 0])
        while True:
            attributions = games.by_row(quadrature.integrals) + row_jumps
            size = np.maximum(np.abs(attributions).sum(axis=1), 1e-30)
            gap = np.abs(attributions.sum(axis=1) - change)
            # The gap is a floor under the error, and the only trace of a step that no node saw.
            error = np.maximum(quadrature.row_errors(jump_errors), gap) / size
            gap_error = gap / (self._rule.largest_gap * np.maximum(np.abs(change), size / 4))
            if not quadrature.refine(np.maximum(error, gap_error) / effort.max_error):
                break
        further = map(quadrature.integrate_output, range(1, games.contrast.shape[2]))
        integrals = np.stack([quadrature.integrals, *further], axis=2)
        return Estimate(
            games.by_row(integrals + jumps),
            np.where(error > 0, np.maximum(error, ROUNDING_FLOOR), 0),
            np.divide(gap, np.abs(change), out=np.zeros_like(gap), where=np.abs(change) > 0),
            games.by_row(quadrature.evaluations) * games.baselines,
        )


def _split_off_missing(
    games: Games, effort: Effort, shapley: Method, player_of_column: Array, players: int
) -> tuple[Games, Array, Array]:
    """The games up to where features go missing; that step's attributions; and their error."""
    ends, starts = games.ends.matrix, games.starts
    attributions = np.zeros((len(games), players, games.contrast.shape[2]))
    error = np.zeros(len(games))
    vanishes = np.isnan(ends) != np.isnan(starts)
    affected = np.flatnonzero(vanishes.any(axis=1))
    if not len(affected):
        return games, attributions, error
    stepping = sum_by_player(vanishes, player_of_column, players) > 0
    before = np.where(stepping[:, player_of_column], starts, ends)
    gain = games.ends.score(ends[affected]) - games.ends.score(before[affected])
    step = shapley(
        Games(
            replace(games.ends, matrix=ends[affected]),
            before[affected],
            games.contrast[affected],
            np.einsum("gs,gso->go", gain, games.contrast[affected]),
            games.seeds[affected],
            baselines=1,
        ),
        replace(effort, max_error=effort.max_error / 2),
    )
    attributions[affected] = step.attributions
    error[affected] = step.error * np.abs(step.attributions[:, :, 0]).sum(axis=1)
    return replace(games, ends=replace(games.ends, matrix=before)), attributions, error
