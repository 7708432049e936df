"""The adaptive trapezoid rule, for large networks, where one gradient is costly.

Along a path, a deep ReLU network's gradient behaves like a random walk. On such a rough integrand
no rule of higher order does better than the trapezoid rule. It helps more to put new nodes where
the gradient changes most, and to keep every node that has been evaluated.

A *game* is one row against one baseline, so each game has one path. A *unit* is what gets an
attribution: a feature, a pixel or a token.
"""

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Games
from skewlight.explainers.gradients.quadrature import Quadrature
from skewlight.explainers.gradients.slopes import slope_kernel
from skewlight.models.base import Network
from skewlight.models.kernel import Kernel
from skewlight.schema.arrays import Array

#: The first node stays off the baseline itself, where ties and zeros make the gradient arbitrary.
_FIRST_NODES = np.array([1e-4, 0.04, 0.12, 0.25, 0.42, 0.6, 0.8, 1 - 1e-4], np.float32)
#: Nodes are added in groups of this size, so that the compiled function sees one shape.
_NODES_PER_GROUP = len(_FIRST_NODES)
_MAX_NODES_PER_GAME = 2_048
#: The slopes that one row may keep in memory, over all its baselines.
_MAX_SLOPES_PER_ROW = 1 << 27
#: An interval's expected error is this, times its width, times the slope's change across it. For a
#: slope with a single step at a random place, the factor would be 0.25.
_ERROR_SCALE = 0.3

# One round adds this share of the nodes that a row seems to lack, and at most doubles its nodes.
_GROWTH_DAMPING = 0.8
_MAX_GROWTH = 2


class TrapezoidRule:
    """A `QuadratureRule` that keeps its nodes, and adds new ones between them."""

    #: People check that the attributions add up to the output. So the error of their sum may be
    #: only this share of the error that is allowed for the attributions.
    max_gap_share = 0.4

    def __init__(self, network: Network, layout: AttributionLayout):
        self._unit_count = layout.unit_count
        self._kernel = slope_kernel(network, layout, _NODES_PER_GROUP)

    def start(self, paths: Games, budget: int) -> Quadrature:
        nodes_in_memory = _MAX_SLOPES_PER_ROW // (self._unit_count * paths.baselines_per_row)
        max_nodes = min(budget, _MAX_NODES_PER_GAME, nodes_in_memory)
        return _TrapezoidQuadrature(self._kernel, paths, max_nodes)


def _trapezoid_weights(nodes: Array) -> Array:
    """Each node's weight: the length of the part of [0, 1] that is nearest to that node.

    >>> _trapezoid_weights(np.array([0, 0.5, 1])).tolist()
    [0.25, 0.5, 0.25]
    """
    midpoints = (nodes[1:] + nodes[:-1]) / 2
    return np.diff(np.concatenate([[0], midpoints, [1]])).astype(np.float32)


class _SampledPath:
    """The nodes of one game so far, with the integral and the errors that follow from them."""

    #: Each unit's integral, and the variance of that integral. Both have shape (units,).
    integral: Array
    variance: Array
    #: The expected squared error of each interval between two nodes, shape (nodes - 1,).
    squared_errors: Array

    def __init__(self) -> None:
        self.nodes = np.empty(0, np.float32)
        self._evaluated: Array | None = None

    def add(self, new_nodes: Array, evaluated: Array) -> None:
        """`evaluated` has shape (new nodes, 1 + units): the output at each node, and its slopes."""
        nodes = np.concatenate([self.nodes, new_nodes])
        if self._evaluated is not None:
            evaluated = np.concatenate([self._evaluated, evaluated])
        order = np.argsort(nodes, kind="stable")
        self.nodes = nodes[order]
        self._evaluated = evaluated[order]
        self._integrate(outputs=self._evaluated[:, 0], slopes=self._evaluated[:, 1:])

    def _integrate(self, outputs: Array, slopes: Array) -> None:
        self.integral = _trapezoid_weights(self.nodes) @ slopes
        widths = np.diff(self.nodes)
        slope_changes = np.abs(slopes[1:] - slopes[:-1])
        # The output's true change over an interval is known, so what the rule missed is known too.
        derivatives = slopes.sum(axis=1)
        missed = np.diff(outputs) - widths * (derivatives[1:] + derivatives[:-1]) / 2
        self.squared_errors = (_ERROR_SCALE * widths * slope_changes.sum(axis=1)) ** 2 + missed**2
        self.variance = (_ERROR_SCALE * widths) ** 2 @ np.square(slope_changes, out=slope_changes)

    def next_nodes(self, count: int) -> Array:
        """The `count` new nodes that lower the squared error most.

        Cutting an interval into k equal parts leaves 1 / k² of its squared error.
        """
        parts = np.arange(1, _NODES_PER_GROUP + 1)
        # Shape (intervals, parts): the gain from cutting an interval into one more part.
        gains = self.squared_errors[:, None] * (1 / parts**2 - 1 / (parts + 1) ** 2)
        best_cuts = np.argsort(-gains.ravel(), kind="stable")[:count]
        intervals = np.sort(best_cuts // _NODES_PER_GROUP)
        # The new nodes of one interval are numbered from 1, and spaced evenly inside it.
        numbers = np.arange(1, count + 1) - np.searchsorted(intervals, intervals)
        shares = numbers / (np.bincount(intervals)[intervals] + 1)
        return (self.nodes[intervals] + shares * np.diff(self.nodes)[intervals]).astype(np.float32)


class _TrapezoidQuadrature:
    """The nodes on each game's path, and the integrals that they give. See `Quadrature`."""

    def __init__(self, kernel: Kernel, games: Games, max_nodes: int):
        self._kernel = kernel
        self._games = games
        self._max_nodes = max_nodes
        self._steps = np.nan_to_num(games.ends.matrix - games.starts)
        self._paths = [_SampledPath() for _ in range(len(games))]
        self._add_nodes(dict.fromkeys(range(len(games)), _FIRST_NODES))

    @property
    def integrals(self) -> Array:
        return np.array([path.integral for path in self._paths])

    @property
    def evaluations(self) -> Array:
        return np.array([len(path.nodes) for path in self._paths])

    def row_errors(self, jump_errors: Array) -> Array:
        """`jump_errors` has each game's error from the features that change in one step."""
        games = self._games
        mean_variances = games.mean_by_row(np.array([path.variance for path in self._paths]))
        path_errors = np.sqrt(mean_variances / games.baselines_per_row).sum(axis=1)
        return np.asarray(path_errors + games.mean_by_row(jump_errors))

    def refine(self, error_ratios: Array) -> bool:
        baselines = self._games.baselines_per_row
        nodes_by_game: dict[int, Array] = {}
        for row in np.flatnonzero(error_ratios > 1).tolist():
            first_game = row * baselines
            paths = self._paths[first_game : first_game + baselines]
            nodes_by_baseline = _allocate_nodes(paths, error_ratios[row], self._max_nodes)
            for baseline, nodes in nodes_by_baseline.items():
                nodes_by_game[first_game + baseline] = nodes
        if nodes_by_game:
            self._add_nodes(nodes_by_game)
        return bool(nodes_by_game)

    def integrate_output(self, output: int) -> Array:
        nodes_by_game = {game: path.nodes for game, path in enumerate(self._paths)}
        evaluated = self._evaluate(nodes_by_game, output)
        return np.array(
            [
                _trapezoid_weights(nodes) @ evaluated[game][:, 1:]
                for game, nodes in nodes_by_game.items()
            ]
        )

    def _add_nodes(self, nodes_by_game: dict[int, Array]) -> None:
        for game, evaluated in self._evaluate(nodes_by_game, output=0).items():
            self._paths[game].add(nodes_by_game[game], evaluated)

    def _evaluate(self, nodes_by_game: dict[int, Array], output: int) -> dict[int, Array]:
        """For each game, shape (nodes, 1 + units): the output at each node, and its slopes."""
        node_counts = np.array([len(nodes) for nodes in nodes_by_game.values()])
        game_of_group = np.repeat(list(nodes_by_game), node_counts // _NODES_PER_GROUP)
        evaluated = self._kernel(
            self._games.starts[game_of_group],
            self._steps[game_of_group],
            self._games.contrast[game_of_group, :, output].astype(np.float32),
            np.concatenate(list(nodes_by_game.values())).reshape(-1, _NODES_PER_GROUP),
        )
        by_game = np.split(evaluated.reshape(node_counts.sum(), -1), np.cumsum(node_counts)[:-1])
        return dict(zip(nodes_by_game, by_game, strict=True))


def _allocate_nodes(
    paths: list[_SampledPath], error_ratio: float, max_nodes: int
) -> dict[int, Array]:
    """New nodes for the paths of one row, by the index of the path.

    A path's squared error is about c / n² for n nodes. The sum over the paths is then smallest when
    each path's nodes are in proportion to the cube root of its c.
    """
    node_counts = np.array([len(path.nodes) for path in paths])
    squared_errors = np.array([path.squared_errors.sum(dtype=float) for path in paths])
    # The tiny term avoids a division by zero when no path has any error.
    demands = np.cbrt(squared_errors * node_counts**2) + 1e-300
    growth = min(1 + _GROWTH_DAMPING * (error_ratio - 1), _MAX_GROWTH)
    target_counts = demands / demands.sum() * node_counts.sum() * growth
    lacking_nodes = np.nan_to_num(target_counts - node_counts).clip(0)
    wanted_groups = np.rint(lacking_nodes / _NODES_PER_GROUP).astype(int)
    allowed_nodes = np.minimum(np.maximum(max_nodes - node_counts, 0), 2 * node_counts)
    allowed_groups = allowed_nodes // _NODES_PER_GROUP
    new_groups = np.minimum(wanted_groups, allowed_groups)
    if not new_groups.any():
        # Rounding gave no path a group, but the row still misses its bound.
        neediest = np.argmax(demands / node_counts)
        new_groups[neediest] = min(1, allowed_groups[neediest])
    return {
        index: paths[index].next_nodes(groups * _NODES_PER_GROUP)
        for index, groups in enumerate(new_groups.tolist())
        if groups
    }
