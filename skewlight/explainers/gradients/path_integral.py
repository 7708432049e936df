"""Integrated Gradients for pixels and tokens, where one gradient is costly and the path is rough.

A deep ReLU network's gradient along the path is a random walk, on which no rule of high order
beats the trapezoid. What pays is to put nodes where the gradient changes, and to drop none.
"""

from typing import Any

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import ROUNDING_FLOOR, Effort, Estimate, Games, Method
from skewlight.explainers.gradients.integrated_gradients import split_off_missing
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
#: Readers check the sum, so it may miss the output's change by only this share of the bound.
_LARGEST_GAP = 0.4


def slope_kernel(network: Network, units: AttributionLayout, nodes: int) -> Kernel:
    ops = network.framework.ops

    def slopes(starts: Any, steps: Any, contrast: Any, places: Any) -> Any:
        """Shape (items, nodes, 1 + units): the output at each place, and its slope by unit."""

        def explained(points: Any) -> Any:
            scores = network.forward(ops.reshape(points, (-1, points.shape[2])))
            return ops.sum(ops.reshape(scores, (-1, nodes, scores.shape[1])) * contrast[:, None], 2)

        points = starts[:, None] + places[:, :, None] * steps[:, None]
        outputs, gradients = network.framework.values_and_gradient(explained, points)
        along = ops.where(ops.not_equal(steps, 0)[:, None], gradients * steps[:, None], 0.0)
        by_unit = units.summed(ops, ops.reshape(along, (-1, steps.shape[1])))
        return ops.concatenate(
            [outputs[:, :, None], ops.reshape(by_unit, (-1, nodes, units.count))], 2
        )

    return Kernel(slopes, nodes, network.activations, large=True, framework=network.framework)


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


class PathIntegral:
    def __init__(self, network: Network, units: AttributionLayout, shapley: Method):
        self._units, self._shapley = units, shapley
        self.kernel = slope_kernel(network, units, NODES)

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        units, each = self._units, games.baselines
        smooth, attributions, step_error = split_off_missing(
            games, effort, self._shapley, units.of_column, units.count
        )
        steps = np.nan_to_num(smooth.ends.matrix - smooth.starts)
        most = min(effort.budget, MOST_NODES, _MOST_NUMBERS // (units.count * each))
        paths, rows = [_Path() for _ in range(len(games))], len(games) // each
        error, gaps = np.zeros(rows), np.zeros(rows)
        wanted = dict.fromkeys(range(len(games)), _FIRST_NODES)
        while wanted:
            for game, found in self._evaluate(smooth, steps, wanted, 0).items():
                paths[game].add(wanted[game], found)
            unfinished, wanted = sorted({game // each for game in wanted}), {}
            for row in unfinished:
                own = slice(row * each, (row + 1) * each)
                whole = sum(p.integral for p in paths[own]) + attributions[own, :, 0].sum(axis=0)
                gaps[row] = abs(whole.sum() - games.totals[own, 0].sum())
                noise = np.sqrt(sum(p.variance for p in paths[own])).sum() + step_error[own].sum()
                # The gap is a floor under the error, and the only trace of a step that no node saw.
                size = max(np.abs(whole).sum(), 1e-30)
                error[row] = max(noise, gaps[row]) / size
                adds_up = _LARGEST_GAP * max(abs(games.totals[own, 0].sum()), size / 4)
                if (excess := max(error[row], gaps[row] / adds_up) / effort.max_error) > 1:
                    more = _share_out(paths[own], excess, most)
                    wanted |= {own.start + at: nodes for at, nodes in more.items()}
        attributions[:, :, 0] += [path.integral for path in paths]
        every = {game: path.nodes for game, path in enumerate(paths)}
        for output in range(1, games.contrast.shape[2]):
            for game, found in self._evaluate(smooth, steps, every, output).items():
                attributions[game, :, output] += weights(every[game]) @ found[:, 1:]
        change = np.abs(games.by_row(games.totals[:, 0])) * each
        return Estimate(
            games.by_row(attributions),
            np.where(error > 0, np.maximum(error, ROUNDING_FLOOR), 0),
            np.divide(gaps, change, out=np.zeros(rows), where=change > 0),
            games.by_row(np.array([len(path.nodes) for path in paths])) * each,
        )

    def _evaluate(
        self, games: Games, steps: Array, wanted: dict[int, Array], output: int
    ) -> dict[int, Array]:
        counts = np.array([len(nodes) for nodes in wanted.values()])
        game = np.repeat(list(wanted), counts // NODES)
        places = np.concatenate(list(wanted.values())).reshape(-1, NODES)
        contrast = games.contrast[game, :, output].astype(np.float32)
        found = self.kernel(games.starts[game], steps[game], contrast, places)
        pieces = np.split(found.reshape(counts.sum(), -1), np.cumsum(counts)[:-1])
        return dict(zip(wanted, pieces, strict=True))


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
