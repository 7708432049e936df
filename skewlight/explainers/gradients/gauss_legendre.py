"""Composite Gauss-Legendre quadrature, for networks whose gradients are cheap.

A path is cut into equal *panels* of eight nodes. A row that misses its bound is integrated again
with more panels.
"""

from typing import Any

import numpy as np
from numpy.polynomial import legendre

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Games
from skewlight.explainers.gradients.quadrature import Quadrature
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


class GaussLegendreRule:
    #: This rule is so exact that the gap needs no bound beyond the error's.
    largest_gap = np.inf

    def __init__(self, network: Network, layout: AttributionLayout):
        player_of_column = layout.of_column
        players = layout.count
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

        self._kernel = Kernel(
            integrate_panels, NODES, network.activations, framework=network.framework
        )

    def start(self, paths: Games, budget: int) -> Quadrature:
        return _Panels(self._kernel, paths, most_panels=max(1, budget // (2 * NODES)))


class _Panels:
    """How many panels each game has, and the integrals that they give."""

    def __init__(self, kernel: Kernel, paths: Games, most_panels: int):
        self._kernel = kernel
        self._paths = paths
        self._most_panels = most_panels
        self._panels = np.ones(len(paths), int)
        integrals, errors = self._integrate(np.arange(len(paths)), self._panels, 0)
        self.integrals = integrals.astype(float)
        self._errors = errors.astype(float)
        self.evaluations = self._panels * NODES

    def row_errors(self, jump_errors: Array) -> Array:
        return self._paths.combined(np.hypot(self._errors, jump_errors))

    def refine(self, excess: Array) -> bool:
        excess = np.repeat(excess, self._paths.baselines)
        todo = np.flatnonzero((excess > 1) & (self._panels < self._most_panels))
        if not len(todo):
            return False
        growth = np.clip(1.15 * excess[todo], 1.5, 16)
        self._panels[todo] = np.minimum(np.ceil(self._panels[todo] * growth), self._most_panels)
        self.integrals[todo], self._errors[todo] = self._integrate(todo, self._panels[todo], 0)
        self.evaluations[todo] += self._panels[todo] * NODES
        return True

    def integrate_output(self, output: int) -> Array:
        return self._integrate(np.arange(len(self._paths)), self._panels, output)[0]

    def _integrate(self, todo: Array, panels: Array, output: int) -> tuple[Array, Array]:
        """Attributions of shape (todo, players), and the expected L1 error of each."""
        if len(todo) > 1 and panels.sum() * self._paths.starts.shape[1] > _PANELS_IN_MEMORY:
            halves = np.array_split(np.arange(len(todo)), 2)
            first, second = (self._integrate(todo[h], panels[h], output) for h in halves)
            return np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
        starts = self._paths.starts[todo]
        steps = self._paths.ends.matrix[todo] - starts
        steps[np.isnan(steps)] = 0
        contrast = self._paths.contrast[todo, :, output].astype(np.float32)
        if panels.max() == 1:
            sums = self._kernel(starts, steps, contrast)
        else:
            game, firsts = np.repeat(np.arange(len(todo)), panels), np.cumsum(panels) - panels
            steps = (steps / panels[:, None].astype(np.float32))[game]
            place = (np.arange(len(game)) - firsts[game]).astype(np.float32)
            by_panel = self._kernel(starts[game] + place[:, None] * steps, steps, contrast[game])
            sums = np.add.reduceat(by_panel, firsts)
        return sums[:, 0], np.sqrt(sums[:, 1]).sum(axis=1) * _NULL_RULE_SCALE
