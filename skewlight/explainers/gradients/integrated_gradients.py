"""Integrated Gradients (Sundararajan, Taly and Yan, arXiv 1703.01365).

The path runs through encoded columns, so a category moves through its embedding or one-hot
vector. It is cut into equal *panels* of Gauss-Legendre nodes, more of them for a row that misses
the bound. No path leads to a missing value: those features change last, after the path, and
share the step that they cause by their Shapley values.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from skewlight.explainers.base import (
    ROUNDING_FLOOR,
    Effort,
    Estimate,
    Games,
    Method,
    sum_by_player,
)
from skewlight.models.base import Network
from skewlight.models.kernel import Kernel
from skewlight.schema.base import Array

NODES = 8
_PANELS_IN_MEMORY = 1 << 22
#: How a null rule's size compares with the error of the rule, for an integrand that has steps.
_NULL_RULE_SCALE = 0.62


def _rules() -> tuple[Array, Array]:
    """Nodes on [0, 1]; and weights for the integral and for the top three Legendre coefficients.

    The last are null rules: they vanish on smooth integrands, and their size tells the error.
    """
    nodes, weights = legendre.leggauss(NODES)
    degrees = np.array([0, NODES - 3, NODES - 2, NODES - 1])
    basis = legendre.legvander(nodes, NODES - 1)[:, degrees] * np.sqrt(2 * degrees + 1)
    return ((nodes + 1) / 2).astype(np.float32), (basis.T * weights / 2).astype(np.float32)


class IntegratedGradients:
    def __init__(self, network: Network, player_of_column: Array, players: int, shapley: Method):
        self._player_of_column, self._players, self._shapley = player_of_column, players, shapley
        ops, (nodes, rules) = network.framework.ops, _rules()
        one_each = np.array_equal(player_of_column, np.arange(players))
        to_players = None if one_each else np.eye(players, dtype=np.float32)[player_of_column]

        def integrate_panels(starts: Any, steps: Any, contrast: Any) -> Any:
            """Shape (panels, 2, players): each panel's integral and its squared error."""
            points = starts[:, None] + nodes[None, :, None] * steps[:, None]

            def explained(points: Any) -> Any:
                scores = network.forward(ops.reshape(points, (-1, points.shape[2])))
                return ops.sum(
                    ops.reshape(scores, (-1, NODES, scores.shape[1])) * contrast[:, None]
                )

            slopes = network.framework.gradient(explained, points)
            moving = ops.not_equal(steps, 0)
            sums = [
                ops.where(moving, ops.sum(slopes * rule[None, :, None], axis=1) * steps, 0.0)
                for rule in rules
            ]
            if to_players is not None:
                sums = [ops.matmul(by_column, to_players) for by_column in sums]
            return ops.stack([sums[0], sum(ops.square(null) for null in sums[1:]) / 3], axis=1)

        self.kernel = Kernel(
            integrate_panels, NODES, network.activations, framework=network.framework
        )

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        path, attributions, step_error = split_off_missing(
            games, effort, self._shapley, self._player_of_column, self._players
        )
        outputs = games.contrast.shape[2]
        smooth, error = np.zeros_like(attributions), np.zeros(len(games))
        panels, spent = np.ones(len(games), int), np.zeros(len(games), int)
        todo, most = np.arange(len(games)), max(1, effort.budget // (2 * NODES))
        while len(todo):
            smooth[todo, :, 0], error[todo] = self._integrate(path, todo, panels[todo], 0)
            spent[todo] += panels[todo] * NODES
            whole = smooth + attributions
            gap = np.abs(games.by_row(whole[:, :, 0].sum(axis=1) - games.totals[:, 0]))
            # The gap is a floor under the error, and the only trace of a step that no node saw.
            absolute = np.maximum(games.combined(np.hypot(error, step_error)), gap)
            relative = games.relative(absolute, whole)
            excess = np.repeat(relative / effort.max_error, games.baselines)
            todo = np.flatnonzero((excess > 1) & (panels < most))
            growth = np.clip(1.15 * excess[todo], 1.5, 16)
            panels[todo] = np.minimum(np.ceil(panels[todo] * growth), most)
        for output in range(1, outputs):
            smooth[:, :, output], _ = self._integrate(path, np.arange(len(games)), panels, output)
        change = np.abs(games.by_row(games.totals[:, 0]))
        return Estimate(
            games.by_row(smooth + attributions),
            np.where(absolute > 0, np.maximum(relative, ROUNDING_FLOOR), 0),
            np.divide(gap, change, out=np.zeros_like(gap), where=change > 0),
            games.by_row(spent) * games.baselines,
        )

    def _integrate(
        self, path: Games, todo: Array, panels: Array, output: int
    ) -> tuple[Array, Array]:
        """Attributions of shape (todo, players), and the expected L1 error of each."""
        if len(todo) > 1 and panels.sum() * path.starts.shape[1] > _PANELS_IN_MEMORY:
            halves = np.array_split(np.arange(len(todo)), 2)
            first, second = (self._integrate(path, todo[h], panels[h], output) for h in halves)
            return np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
        starts = path.starts[todo]
        steps = path.ends.matrix[todo] - starts
        steps[np.isnan(steps)] = 0
        contrast = path.contrast[todo, :, output].astype(np.float32)
        if panels.max() == 1:
            sums = self.kernel(starts, steps, contrast)
        else:
            game, firsts = np.repeat(np.arange(len(todo)), panels), np.cumsum(panels) - panels
            steps = (steps / panels[:, None].astype(np.float32))[game]
            place = (np.arange(len(game)) - firsts[game]).astype(np.float32)
            by_panel = self.kernel(starts[game] + place[:, None] * steps, steps, contrast[game])
            sums = np.add.reduceat(by_panel, firsts)
        return sums[:, 0], np.sqrt(sums[:, 1]).sum(axis=1) * _NULL_RULE_SCALE


def split_off_missing(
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
