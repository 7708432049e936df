"""The adaptive trapezoid rule, for large networks: one gradient is costly and the path is rough.

A deep ReLU network's gradient along the path is a random walk, on which no rule of high order
beats the trapezoid. What pays is to put nodes where the gradient changes, and to drop none.
"""

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Games
from skewlight.explainers.gradients.quadrature import Quadrature
from skewlight.explainers.gradients.slopes import slope_kernel
from skewlight.models.base import Network
from skewlight.models.kernel import Kernel
from skewlight.schema.base import Array

#: The first stays off the baseline itself, where ties and zeros make the gradient arbitrary.
_FIRST_NODES = np.array([1e-4, 0.04, 0.12, 0.25, 0.42, 0.6, 0.8, 1 - 1e-4], np.float32)
NODES = len(_FIRST_NODES)
MOST_NODES = 2_048
#: Gradients held for one row, over all its baselines.
_MOST_NUMBERS = 1 << 27
#: An interval's expected error over its width times the gradient's change: 0.25 for one step.
_ERROR_SCALE = 0.3


class _Path:
    """The nodes of one game so far, and what they say."""

    def __init__(self) -> None:
        self.nodes = np.empty(0, np.float32)
        self._found: Array | None = None

    def add(self, nodes: Array, found: Array) -> None:
        order = np.argsort(nodes := np.concatenate([self.nodes, nodes]), kind="stable")
        found = found if self._found is None else np.concatenate([self._found, found])
        self.nodes, self._found = nodes[order], found[order]
        widths, slopes = np.diff(self.nodes), self._found[:, 1:]
        self.integral = weights(self.nodes) @ slopes
        changes = np.abs(slopes[1:] - slopes[:-1])
        sums = slopes.sum(axis=1)
        missed = np.diff(self._found[:, 0]) - widths * (sums[1:] + sums[:-1]) / 2
        self.doubt = (_ERROR_SCALE * widths * changes.sum(axis=1)) ** 2 + missed**2
        self.variance = (_ERROR_SCALE * widths) ** 2 @ np.square(changes, out=changes)

    def next_nodes(self, count: int) -> Array:
        """Cutting an interval into k equal parts leaves 1 / k² of its squared error."""
        parts = np.arange(1, NODES + 1)
        gains = self.doubt[:, None] * (1 / parts**2 - 1 / (parts + 1) ** 2)
        interval = np.sort(np.argsort(-gains.ravel(), kind="stable")[:count] // NODES)
        place = np.arange(1, count + 1) - np.searchsorted(interval, interval)
        share = place / (np.bincount(interval)[interval] + 1)
        return np.float32(self.nodes[interval] + share * np.diff(self.nodes)[interval])  # type: ignore[return-value]


def weights(nodes: Array) -> Array:
    return np.diff(np.concatenate([[0], (nodes[1:] + nodes[:-1]) / 2, [1]])).astype(np.float32)


class TrapezoidRule:
    #: Readers check the sum, so it must be closer than the attributions themselves.
    largest_gap = 0.4

    def __init__(self, network: Network, layout: AttributionLayout):
        self._units = layout.count
        self._kernel = slope_kernel(network, layout, NODES)

    def start(self, paths: Games, budget: int) -> Quadrature:
        most_nodes = min(budget, MOST_NODES, _MOST_NUMBERS // (self._units * paths.baselines))
        return _Trapezoids(self._kernel, paths, most_nodes)


class _Trapezoids:
    """The nodes on each game's path, and the integrals that they give."""

    def __init__(self, kernel: Kernel, games: Games, most_nodes: int):
        self._kernel = kernel
        self._games = games
        self._most_nodes = most_nodes
        self._steps = np.nan_to_num(games.ends.matrix - games.starts)
        self._paths = [_Path() for _ in range(len(games))]
        self._add_nodes(dict.fromkeys(range(len(games)), _FIRST_NODES))

    @property
    def integrals(self) -> Array:
        return np.array([path.integral for path in self._paths])

    @property
    def evaluations(self) -> Array:
        return np.array([len(path.nodes) for path in self._paths])

    def row_errors(self, jump_errors: Array) -> Array:
        games = self._games
        variances = games.by_row(np.array([path.variance for path in self._paths]))
        return np.asarray(
            np.sqrt(variances / games.baselines).sum(axis=1) + games.by_row(jump_errors)
        )

    def refine(self, excess: Array) -> bool:
        baselines = self._games.baselines
        nodes_by_game: dict[int, Array] = {}
        for row in np.flatnonzero(excess > 1).tolist():
            first_game = row * baselines
            paths = self._paths[first_game : first_game + baselines]
            for baseline, nodes in _share_out(paths, excess[row], self._most_nodes).items():
                nodes_by_game[first_game + baseline] = nodes
        if nodes_by_game:
            self._add_nodes(nodes_by_game)
        return bool(nodes_by_game)

    def integrate_output(self, output: int) -> Array:
        nodes_by_game = {game: path.nodes for game, path in enumerate(self._paths)}
        evaluated = self._evaluate(nodes_by_game, output)
        return np.array(
            [weights(nodes) @ evaluated[game][:, 1:] for game, nodes in nodes_by_game.items()]
        )

    def _add_nodes(self, nodes_by_game: dict[int, Array]) -> None:
        for game, evaluated in self._evaluate(nodes_by_game, 0).items():
            self._paths[game].add(nodes_by_game[game], evaluated)

    def _evaluate(self, nodes_by_game: dict[int, Array], output: int) -> dict[int, Array]:
        """For each game, shape (nodes, 1 + units): the output at each node, and its slopes."""
        counts = np.array([len(nodes) for nodes in nodes_by_game.values()])
        game = np.repeat(list(nodes_by_game), counts // NODES)
        places = np.concatenate(list(nodes_by_game.values())).reshape(-1, NODES)
        contrast = self._games.contrast[game, :, output].astype(np.float32)
        evaluated = self._kernel(self._games.starts[game], self._steps[game], contrast, places)
        pieces = np.split(evaluated.reshape(counts.sum(), -1), np.cumsum(counts)[:-1])
        return dict(zip(nodes_by_game, pieces, strict=True))


def _share_out(paths: list[_Path], excess: float, most: int) -> dict[int, Array]:
    """More nodes for one row's paths. The error falls about as fast as their number grows."""
    sizes = np.array([len(path.nodes) for path in paths])
    need = np.cbrt(np.array([path.doubt.sum(dtype=float) for path in paths]) * sizes**2) + 1e-300
    aim = need / need.sum() * sizes.sum() * min(1 + 0.8 * (excess - 1), 2)
    room = np.minimum(np.maximum(most - sizes, 0), 2 * sizes) // NODES
    items = np.minimum(np.rint(np.nan_to_num(aim - sizes).clip(0) / NODES).astype(int), room)
    if not items.any() and room[best := np.argmax(need / sizes)]:
        items[best] = 1
    return {at: paths[at].next_nodes(n * NODES) for at, n in enumerate(items.tolist()) if n}
