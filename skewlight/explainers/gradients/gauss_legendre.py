"""Composite Gauss-Legendre quadrature, for networks whose gradients are cheap.

A path is cut into equal *panels* of eight nodes each. A row that misses its error bound is
integrated again with more panels.

The error is estimated with *null rules* (Berntsen and Espelid, "Error estimation in automatic
quadrature routines", 1991). A null rule is a set of weights on the same nodes that gives zero for
every polynomial of low degree. Its result therefore shows how rough the integrand is.
"""

from typing import Any

import numpy as np
from numpy.polynomial import legendre

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Games
from skewlight.explainers.gradients.quadrature import Quadrature
from skewlight.models.base import Network
from skewlight.models.kernel import Kernel
from skewlight.schema.arrays import Array

_NODES_PER_PANEL = 8
#: Games are integrated in halves if their panels times their columns come to more than this.
_MAX_NUMBERS_AT_ONCE = 1 << 22
#: The integral's error divided by the size of a null rule's result, for an integrand with steps.
_NULL_RULE_SCALE = 0.62

# The error falls about as fast as the panels grow. So a row's panels are multiplied by its ratio of
# error to bound, with a margin so that one more round is usually enough.
_GROWTH_MARGIN = 1.15
_MIN_GROWTH = 1.5
_MAX_GROWTH = 16


def _nodes_and_weights() -> tuple[Array, Array]:
    """The nodes on [0, 1], and four rules of weights with shape (4, nodes).

    The first rule gives the integral. The other three are null rules, which give the integrand's
    three highest Legendre coefficients.

    >>> nodes, weights = _nodes_and_weights()
    >>> np.abs(weights @ (3 * nodes**2)).astype(float).round(5).tolist()
    [1.0, 0.0, 0.0, 0.0]
    """
    count = _NODES_PER_PANEL
    nodes, weights = legendre.leggauss(count)
    degrees = np.array([0, count - 3, count - 2, count - 1])
    basis = legendre.legvander(nodes, count - 1)[:, degrees] * np.sqrt(2 * degrees + 1)
    return ((nodes + 1) / 2).astype(np.float32), (basis.T * weights / 2).astype(np.float32)


class GaussLegendreRule:
    """A `QuadratureRule` that integrates whole panels inside one compiled function."""

    #: This rule is so exact that the gap needs no stricter bound than the error has.
    max_gap_share = np.inf

    def __init__(self, network: Network, layout: AttributionLayout):
        ops = network.framework.ops
        nodes, rules = _nodes_and_weights()
        to_units = None
        if not np.array_equal(layout.unit_of_column, np.arange(layout.unit_count)):
            to_units = np.eye(layout.unit_count, dtype=np.float32)[layout.unit_of_column]

        def integrate_panels(starts: Any, steps: Any, contrast: Any) -> Any:
            """Shape (panels, 2, units): each panel's integral, and its null rules' mean square."""

            def summed_output(points: Any) -> Any:
                scores = network.forward(ops.reshape(points, (-1, points.shape[2])))
                scores = ops.reshape(scores, (-1, _NODES_PER_PANEL, scores.shape[1]))
                return ops.sum(scores * contrast[:, None])

            points = starts[:, None] + nodes[None, :, None] * steps[:, None]
            gradients = network.framework.gradient(summed_output, points)
            # A column that does not move gets zero, even where its gradient is NaN.
            moves = ops.not_equal(steps, 0)
            sums = [
                ops.where(moves, ops.sum(gradients * rule[None, :, None], axis=1) * steps, 0.0)
                for rule in rules
            ]
            if to_units is not None:
                sums = [ops.matmul(by_column, to_units) for by_column in sums]
            integral, *null_sums = sums
            mean_square = sum(ops.square(null_sum) for null_sum in null_sums) / len(null_sums)
            return ops.stack([integral, mean_square], axis=1)

        self._kernel = Kernel(
            integrate_panels, _NODES_PER_PANEL, network.activations, framework=network.framework
        )

    def start(self, paths: Games, budget: int) -> Quadrature:
        # The last round gets half of the budget, since each round discards the nodes before it.
        max_panels = max(1, budget // (2 * _NODES_PER_PANEL))
        return _PanelQuadrature(self._kernel, paths, max_panels)


class _PanelQuadrature:
    """How many panels each game has, and the integrals that they give. See `Quadrature`."""

    def __init__(self, kernel: Kernel, paths: Games, max_panels: int):
        self._kernel = kernel
        self._paths = paths
        self._max_panels = max_panels
        self._panel_counts = np.ones(len(paths), int)
        integrals, errors = self._integrate(np.arange(len(paths)), output=0)
        self.integrals = integrals.astype(float)
        self._errors = errors.astype(float)
        self.evaluations = self._panel_counts * _NODES_PER_PANEL

    def row_errors(self, jump_errors: Array) -> Array:
        return self._paths.error_by_row(np.hypot(self._errors, jump_errors))

    def refine(self, error_ratios: Array) -> bool:
        game_ratios = np.repeat(error_ratios, self._paths.baselines_per_row)
        games = np.flatnonzero((game_ratios > 1) & (self._panel_counts < self._max_panels))
        if not len(games):
            return False
        growth = np.clip(_GROWTH_MARGIN * game_ratios[games], _MIN_GROWTH, _MAX_GROWTH)
        wanted_panels = np.ceil(self._panel_counts[games] * growth)
        self._panel_counts[games] = np.minimum(wanted_panels, self._max_panels)
        self.integrals[games], self._errors[games] = self._integrate(games, output=0)
        self.evaluations[games] += self._panel_counts[games] * _NODES_PER_PANEL
        return True

    def integrate_output(self, output: int) -> Array:
        integrals, _ = self._integrate(np.arange(len(self._paths)), output)
        return integrals

    def _integrate(self, games: Array, output: int) -> tuple[Array, Array]:
        """For the games with these indexes: integrals of shape (games, units), and L1 errors."""
        panel_counts = self._panel_counts[games]
        column_count = self._paths.starts.shape[1]
        if len(games) > 1 and panel_counts.sum() * column_count > _MAX_NUMBERS_AT_ONCE:
            halves = [self._integrate(half, output) for half in np.array_split(games, 2)]
            integrals, errors = zip(*halves, strict=True)
            return np.concatenate(integrals), np.concatenate(errors)
        starts = self._paths.starts[games]
        steps = self._paths.ends.matrix[games] - starts
        steps[np.isnan(steps)] = 0
        contrast = self._paths.contrast[games, :, output].astype(np.float32)
        if panel_counts.max() == 1:
            sums = self._kernel(starts, steps, contrast)
        else:
            sums = self._sum_over_panels(starts, steps, contrast, panel_counts)
        return sums[:, 0], np.sqrt(sums[:, 1]).sum(axis=1) * _NULL_RULE_SCALE

    def _sum_over_panels(
        self, starts: Array, steps: Array, contrast: Array, panel_counts: Array
    ) -> Array:
        """Cut each path into its panels, run the kernel on all of them, and sum by path."""
        path_of_panel = np.repeat(np.arange(len(starts)), panel_counts)
        first_panels = np.cumsum(panel_counts) - panel_counts
        index_in_path = np.arange(len(path_of_panel)) - first_panels[path_of_panel]
        panel_steps = (steps / panel_counts[:, None].astype(np.float32))[path_of_panel]
        offsets = index_in_path.astype(np.float32)[:, None] * panel_steps
        panel_starts = starts[path_of_panel] + offsets
        by_panel = self._kernel(panel_starts, panel_steps, contrast[path_of_panel])
        return np.add.reduceat(by_panel, first_panels)
