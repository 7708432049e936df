"""Integrated Gradients (Sundararajan, Taly and Yan, arXiv 1703.01365).

A feature's attribution is the integral of its gradient along the straight path from the baseline
to the row. The path runs through encoded columns, so a category moves through its embedding or its
one-hot vector. A quadrature rule places nodes on the path, and adds more until the row meets the
error bound.

No path leads to a missing value. So such features stay at the baseline along the path, and *jump*
to the row's value at its end. They share the change that the jump causes by their Shapley values.
"""

from dataclasses import replace

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import (
    MIN_DIVISOR,
    ROUNDING_FLOOR,
    Effort,
    Estimate,
    Games,
    Method,
    sum_by_player,
)
from skewlight.explainers.gradients.quadrature import QuadratureRule
from skewlight.schema.arrays import Array


class IntegratedGradients:
    """The method, with `rule` for the path and `shapley` for the jump to missing values."""

    def __init__(self, rule: QuadratureRule, layout: AttributionLayout, shapley: Method):
        self._rule = rule
        self._layout = layout
        self._shapley = shapley

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        paths, jumps, jump_errors = self._split_off_jumps(games, effort)
        quadrature = self._rule.start(paths, effort.budget)
        row_jumps = games.mean_by_row(jumps[:, :, 0])
        output_change = games.mean_by_row(games.totals[:, 0])
        change_size = np.abs(output_change)
        while True:
            attributions = games.mean_by_row(quadrature.integrals) + row_jumps
            l1_norm = np.maximum(np.abs(attributions).sum(axis=1), MIN_DIVISOR)
            # True attributions add up to the output's change, so the error is at least this gap.
            # The gap is also the only sign of a step in the output that lies between the nodes.
            gap = np.abs(attributions.sum(axis=1) - output_change)
            error = np.maximum(quadrature.row_errors(jump_errors), gap) / l1_norm
            # Where attributions cancel, the change is near zero and too strict a scale for the gap.
            gap_error = gap / (self._rule.max_gap_share * np.maximum(change_size, l1_norm / 4))
            if not quadrature.refine(np.maximum(error, gap_error) / effort.max_error):
                break
        other_outputs = map(quadrature.integrate_output, range(1, games.contrast.shape[2]))
        integrals = np.stack([quadrature.integrals, *other_outputs], axis=2)
        relative_gap = np.divide(gap, change_size, out=np.zeros_like(gap), where=change_size > 0)
        return Estimate(
            attributions=games.mean_by_row(integrals + jumps),
            error=np.where(error > 0, np.maximum(error, ROUNDING_FLOOR), 0),
            approximation_error=relative_gap,
            evaluations=games.mean_by_row(quadrature.evaluations) * games.baselines_per_row,
        )

    def _split_off_jumps(self, games: Games, effort: Effort) -> tuple[Games, Array, Array]:
        """Attribute the jumps of the features that are missing at only one end of a path.

        Returns the games that end just before their jumps; the jumps' attributions, shape (games,
        units, outputs); and the absolute errors of those attributions, shape (games,).
        """
        unit_of_column = self._layout.unit_of_column
        unit_count = self._layout.unit_count
        ends = games.ends.matrix
        attributions = np.zeros((len(games), unit_count, games.contrast.shape[2]))
        errors = np.zeros(len(games))
        column_jumps = np.isnan(ends) != np.isnan(games.starts)
        affected = np.flatnonzero(column_jumps.any(axis=1))
        if not len(affected):
            return games, attributions, errors
        unit_jumps = sum_by_player(column_jumps, unit_of_column, unit_count) > 0
        path_ends = np.where(unit_jumps[:, unit_of_column], games.starts, ends)
        score_changes = games.ends.score(ends[affected]) - games.ends.score(path_ends[affected])
        jump_games = Games(
            ends=replace(games.ends, matrix=ends[affected]),
            starts=path_ends[affected],
            contrast=games.contrast[affected],
            totals=np.einsum("gs,gso->go", score_changes, games.contrast[affected]),
            seeds=games.seeds[affected],
            baselines_per_row=1,
        )
        # The jump gets half of the error bound, which leaves room for the error of the path.
        estimate = self._shapley(jump_games, replace(effort, max_error=effort.max_error / 2))
        attributions[affected] = estimate.attributions
        errors[affected] = estimate.error * np.abs(estimate.attributions[:, :, 0]).sum(axis=1)
        return replace(games, ends=replace(games.ends, matrix=path_ends)), attributions, errors
