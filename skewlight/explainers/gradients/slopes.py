"""A compiled function that gives a network's output and slopes at points on straight paths.

A path runs from `start` to `start + step`. A unit's *slope* is the gradient times the step, summed
over the unit's columns. So the slopes of all units add up to the derivative along the path.
"""

from typing import Any

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.models.base import Network
from skewlight.models.kernel import Kernel


def slope_kernel(network: Network, layout: AttributionLayout, node_count: int) -> Kernel:
    """A kernel that evaluates `node_count` points on each path. See `outputs_and_slopes`."""
    ops = network.framework.ops

    def outputs_and_slopes(starts: Any, steps: Any, contrast: Any, positions: Any) -> Any:
        """Shape (paths, nodes, 1 + units): the output at each node, and then each unit's slope.

        `starts` and `steps` have shape (paths, columns), and `contrast` has shape (paths, scores).
        `positions` has shape (paths, nodes), and runs from 0 at the start to 1 at the end.
        """

        def explained_output(points: Any) -> Any:
            scores = network.forward(ops.reshape(points, (-1, points.shape[2])))
            scores = ops.reshape(scores, (-1, node_count, scores.shape[1]))
            return ops.sum(scores * contrast[:, None], 2)

        points = starts[:, None] + positions[:, :, None] * steps[:, None]
        outputs, gradients = network.framework.values_and_gradient(explained_output, points)
        # A column that does not move gets zero, even where its gradient is NaN.
        by_column = ops.where(ops.not_equal(steps, 0)[:, None], gradients * steps[:, None], 0.0)
        by_unit = layout.sum_by_unit(ops, ops.reshape(by_column, (-1, steps.shape[1])))
        slopes = ops.reshape(by_unit, (-1, node_count, layout.unit_count))
        return ops.concatenate([outputs[:, :, None], slopes], 2)

    return Kernel(
        outputs_and_slopes, node_count, network.activations, large=True, framework=network.framework
    )
