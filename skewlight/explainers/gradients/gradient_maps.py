"""Maps of what an output is sensitive to. Unlike attributions, they do not add up to it.

Plain gradients (Simonyan, Vedaldi and Zisserman, arXiv 1312.6034), SmoothGrad (Smilkov and
others, arXiv 1706.03825) and Grad-CAM (Selvaraju and others, arXiv 1610.02391).
"""

from typing import Any

import numpy as np

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Effort, Estimate, Games
from skewlight.explainers.gradients.slopes import slope_kernel
from skewlight.models.base import FeatureMap, Model, Network
from skewlight.models.framework import Framework
from skewlight.models.kernel import Kernel
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Schema
from skewlight.schema.media import ImageInput

#: SmoothGrad's noise, as a share of the way from black to white.
NOISE = 0.15
_DRAWS, _MOST_DRAWS = 32, 256


class Gradients:
    """A pixel gets the output's slope from black to white; another feature, from its baseline."""

    def __init__(
        self, model: Model, network: Network, schema: Schema, units: AttributionLayout, smooth: bool
    ):
        self._kernel, self._smooth = slope_kernel(network, units, 1), smooth
        self._light = np.zeros(len(model.owner), np.float32)
        for j, feature in enumerate(schema.features):
            if image := feature.image:
                span = np.broadcast_to(np.subtract(image.white, image.black), image.shape)
                self._light[model.owner == j] = span.ravel()

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        points, contrast = games.ends.matrix[:: games.baselines], games.contrast[:: games.baselines]
        steps = np.nan_to_num(points - games.by_row(games.starts))
        steps, contrast = np.where(self._light, self._light, steps), contrast[:, :, 0].astype("f4")
        if not self._smooth:
            nothing = np.zeros(len(points))
            return Estimate(
                self._slopes(points, steps, contrast)[:, :, None], nothing, nothing, nothing + 1
            )
        seeds = games.seeds[:: games.baselines]
        rows = (
            self._smoothed(*row, effort) for row in zip(points, steps, contrast, seeds, strict=True)
        )
        means, errors, draws = map(np.array, zip(*rows, strict=True))
        return Estimate(means[:, :, None], errors, np.zeros(len(points)), draws)

    def _slopes(self, points: Array, steps: Array, contrast: Array) -> Array:
        places = np.zeros((len(points), 1), np.float32)
        return self._kernel(points, steps, contrast, places)[:, 0, 1:].astype(float)

    def _smoothed(
        self, point: Array, step: Array, contrast: Array, seed: int, effort: Effort
    ) -> tuple[Array, float, int]:
        random, draws = np.random.default_rng(seed), 0
        steps, contrast = np.tile(step, (_DRAWS, 1)), np.tile(contrast, (_DRAWS, 1))
        sums: Any = 0
        while True:
            noise = random.standard_normal(steps.shape, np.float32) * (NOISE * self._light)
            found = self._slopes(point + noise, steps, contrast)
            sums, draws = (
                sums + np.array([found.sum(axis=0), (found**2).sum(axis=0)]),
                draws + _DRAWS,
            )
            mean, square = sums / draws
            # The mean absolute value of a normal error.
            errors = np.sqrt(np.maximum(square - mean**2, 0) / (draws - 1) * 2 / np.pi)
            error = float(errors.sum() / max(np.abs(mean).sum(), 1e-30))
            if error <= effort.max_error or draws >= min(effort.budget, _MOST_DRAWS):
                return mean, error, draws


class GradCam:
    def __init__(self, network: Network, schema: Schema, units: AttributionLayout):
        self._units, self._kernels = units, {}
        for j, feature in enumerate(schema.features):
            if feature.image:
                if j not in network.feature_maps:
                    raise SkewlightError(f"Grad-CAM needs a convolution on {feature.name!r}.")
                function = _class_activation(
                    network.framework, network.feature_maps[j], feature.image
                )
                self._kernels[j] = Kernel(
                    function, 1, network.activations, large=True, framework=network.framework
                )

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        points, contrast = games.ends.matrix[:: games.baselines], games.contrast[:: games.baselines]
        maps, nothing = np.zeros((len(points), self._units.count, 1)), np.zeros(len(points))
        for j, kernel in self._kernels.items():
            maps[:, self._units.of(j), 0] = kernel(points, contrast[:, :, 0].astype(np.float32))
        return Estimate(maps, nothing, nothing, nothing + 1)


def _class_activation(framework: Framework, halves: FeatureMap, image: ImageInput) -> Any:
    ops = framework.ops

    def cam(points: Any, contrast: Any) -> Any:
        maps = halves.before(points)
        slopes = framework.gradient(lambda own: ops.sum(halves.after(points, own) * contrast), maps)
        if image.channels_first:
            maps, slopes = (ops.transpose(own, (0, 2, 3, 1)) for own in (maps, slopes))
        weighted = ops.cast(maps * ops.mean(slopes, axis=(1, 2), keepdims=True), "float32")
        coarse = ops.relu(ops.sum(weighted, axis=3, keepdims=True))
        fine = ops.resize(coarse, image.shape[:2])
        return ops.reshape(fine, (points.shape[0], -1))

    return cam
