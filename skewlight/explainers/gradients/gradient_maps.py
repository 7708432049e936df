"""Saliency maps: the pixels of an image that an output is sensitive to.

Unlike attributions, these maps do not add up to the output's change. They are for the first
output only.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import MIN_DIVISOR, Effort, Estimate, Games
from skewlight.explainers.gradients.slopes import slope_kernel
from skewlight.models.base import FeatureMap, Model, Network
from skewlight.models.framework import Framework
from skewlight.models.kernel import Kernel
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Schema
from skewlight.schema.media import ImageInput

#: The standard deviation of SmoothGrad's noise, as a share of the range from black to white.
_NOISE_LEVEL = 0.15
#: SmoothGrad checks its error after each round of this many noisy copies.
_DRAWS_PER_ROUND = 32
_MAX_DRAWS = 256


class PlainGradients:
    """The output's gradient (Simonyan, Vedaldi and Zisserman, arXiv 1312.6034).

    A pixel's gradient is multiplied by the range from black to white. Any other feature's gradient
    is multiplied by the feature's distance from its baseline.
    """

    def __init__(self, model: Model, network: Network, schema: Schema, layout: AttributionLayout):
        self._kernel = slope_kernel(network, layout, node_count=1)
        #: For each encoded column, white minus black. It is zero outside images.
        self._pixel_ranges = np.zeros(len(model.owner), np.float32)
        for index, feature in enumerate(schema.features):
            if image := feature.image:
                ranges = np.broadcast_to(np.subtract(image.white, image.black), image.shape)
                self._pixel_ranges[model.owner == index] = ranges.ravel()

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        points, contrast = _rows_and_contrast(games)
        slopes = self._slopes(points, self._steps(games, points), contrast)
        return _exact_estimate(slopes[:, :, None])

    def _steps(self, games: Games, points: Array) -> Array:
        """What each gradient is multiplied by, shape (rows, columns)."""
        from_baseline = np.nan_to_num(points - games.mean_by_row(games.starts))
        return np.where(self._pixel_ranges, self._pixel_ranges, from_baseline)

    def _slopes(self, points: Array, steps: Array, contrast: Array) -> Array:
        """The gradient at each point times its step, shape (points, units)."""
        positions = np.zeros((len(points), 1), np.float32)
        return self._kernel(points, steps, contrast, positions)[:, 0, 1:].astype(float)


class SmoothGrad(PlainGradients):
    """The mean gradient over noisy copies of an image (Smilkov and others, arXiv 1706.03825)."""

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        points, contrast = _rows_and_contrast(games)
        steps = self._steps(games, points)
        results = [
            self._mean_slopes(points[row], steps[row], contrast[row], seed, effort)
            for row, seed in enumerate(games.first_by_row(games.seeds))
        ]
        means, errors, draws = zip(*results, strict=True)
        return Estimate(
            attributions=np.array(means)[:, :, None],
            error=np.array(errors),
            approximation_error=np.zeros(len(points)),
            evaluations=np.array(draws),
        )

    def _mean_slopes(
        self, point: Array, step: Array, contrast: Array, seed: int, effort: Effort
    ) -> tuple[Array, float, int]:
        """For one row: the mean slopes, their relative error, and the number of noisy copies."""
        random = np.random.default_rng(seed)
        steps = np.tile(step, (_DRAWS_PER_ROUND, 1))
        contrasts = np.tile(contrast, (_DRAWS_PER_ROUND, 1))
        noise_scale = _NOISE_LEVEL * self._pixel_ranges
        sums = np.zeros(1)
        sums_of_squares = np.zeros(1)
        draws = 0
        while True:
            noise = random.standard_normal(steps.shape, np.float32) * noise_scale
            slopes = self._slopes(point + noise, steps, contrasts)
            sums = sums + slopes.sum(axis=0)
            sums_of_squares = sums_of_squares + (slopes**2).sum(axis=0)
            draws += _DRAWS_PER_ROUND
            means = sums / draws
            variances = np.maximum(sums_of_squares / draws - means**2, 0) / (draws - 1)
            # A normal error's mean absolute value is the square root of its variance times 2 / pi.
            unit_errors = np.sqrt(variances * 2 / np.pi)
            error = float(unit_errors.sum() / max(np.abs(means).sum(), MIN_DIVISOR))
            if error <= effort.max_error or draws >= min(effort.budget, _MAX_DRAWS):
                return means, error, draws


class GradCam:
    """Grad-CAM (Selvaraju and others, arXiv 1610.02391), on each image's last feature map."""

    def __init__(self, network: Network, schema: Schema, layout: AttributionLayout):
        self._layout = layout
        self._kernel_by_feature: dict[int, Kernel] = {}
        for index, feature in enumerate(schema.features):
            if not feature.image:
                continue
            if index not in network.feature_maps:
                raise SkewlightError(f"Grad-CAM needs a convolution on {feature.name!r}.")
            function = _grad_cam(network.framework, network.feature_maps[index], feature.image)
            self._kernel_by_feature[index] = Kernel(
                function, 1, network.activations, large=True, framework=network.framework
            )

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        points, contrast = _rows_and_contrast(games)
        maps = np.zeros((len(points), self._layout.unit_count, 1))
        for index, kernel in self._kernel_by_feature.items():
            maps[:, self._layout.units_of(index), 0] = kernel(points, contrast)
        return _exact_estimate(maps)


def _grad_cam(
    framework: Framework, feature_map: FeatureMap, image: ImageInput
) -> Callable[[Any, Any], Any]:
    """A function from tensors of rows and contrasts to maps of shape (rows, pixels)."""
    ops = framework.ops

    def class_activation_map(points: Any, contrast: Any) -> Any:
        def summed_output(activations: Any) -> Any:
            return ops.sum(feature_map.after(points, activations) * contrast)

        activations = feature_map.before(points)
        gradients = framework.gradient(summed_output, activations)
        if image.channels_first:
            activations = ops.transpose(activations, (0, 2, 3, 1))
            gradients = ops.transpose(gradients, (0, 2, 3, 1))
        channel_weights = ops.mean(gradients, axis=(1, 2), keepdims=True)
        weighted = ops.cast(activations * channel_weights, "float32")
        coarse_map = ops.relu(ops.sum(weighted, axis=3, keepdims=True))
        return ops.reshape(ops.resize(coarse_map, image.shape[:2]), (points.shape[0], -1))

    return class_activation_map


def _rows_and_contrast(games: Games) -> tuple[Array, Array]:
    """Each encoded row once, and the weights of its first output with shape (rows, scores)."""
    contrast = games.first_by_row(games.contrast)[:, :, 0]
    return games.first_by_row(games.ends.matrix), contrast.astype(np.float32)


def _exact_estimate(maps: Array) -> Estimate:
    """The estimate of a method that needs one gradient for a row, and has no sampling error."""
    no_error = np.zeros(len(maps))
    return Estimate(maps, no_error, no_error, evaluations=np.ones(len(maps)))
