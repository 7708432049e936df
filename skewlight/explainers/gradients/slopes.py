"""A compiled function that gives an output and its slopes at places along straight paths."""

from typing import Any

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.models.base import Network
from skewlight.models.kernel import Kernel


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
