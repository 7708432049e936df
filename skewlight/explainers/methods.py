"""The table of explanation methods: what each one needs, and how it is built.

To add a method, write a class with the call shape of `Method`, and give it a line in `METHODS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Method
from skewlight.explainers.gradients.gauss_legendre import GaussLegendreRule
from skewlight.explainers.gradients.gradient_maps import GradCam, PlainGradients, SmoothGrad
from skewlight.explainers.gradients.integrated_gradients import IntegratedGradients
from skewlight.explainers.gradients.trapezoid import TrapezoidRule
from skewlight.explainers.shapley.coalitions import TileScorer
from skewlight.explainers.shapley.exact import EXACT
from skewlight.explainers.shapley.leverage_shap import LEVERAGE
from skewlight.explainers.shapley.permutation_sampling import PERMUTATIONS
from skewlight.explainers.shapley.refinement import Design, RefinedShapley
from skewlight.models.base import Model, Network
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Schema


@dataclass(frozen=True)
class MethodParts:
    """What any method is built from."""

    model: Model
    schema: Schema
    layout: AttributionLayout
    #: All methods of one model share this scorer, so that it is compiled only once.
    tile_scorer: TileScorer

    @property
    def network(self) -> Network:
        assert self.model.network
        return self.model.network


@dataclass(frozen=True)
class MethodSpec:
    """One line of the table. Lines with the same `build` share one built method."""

    build: Callable[[MethodParts], Method]
    #: A method with gradients attributes to each pixel of an image. Others attribute to patches.
    needs_gradients: bool = False
    needs_image: bool = False
    #: False for a map of what the output is sensitive to, which does not add up to the output.
    adds_up: bool = True
    #: A last step for each image. It takes the pixels and the map, and returns a map with that sum.
    redraw_map: Callable[[Array, Array], Array] | None = None
    #: What messages call the method. Without a title they use its name.
    title: str = ""


def _shapley_from_design(design: Design, parts: MethodParts) -> Method:
    return RefinedShapley(
        design, parts.tile_scorer, parts.layout.unit_of_column, parts.layout.unit_count
    )


def _shapley_from_trees_or(design: Design, parts: MethodParts) -> Method:
    """Exact values from the trees if the model has any, and else values from the design."""
    if not parts.model.forests:
        return _shapley_from_design(design, parts)
    # Imported here because it loads numba, which is slow to import.
    from skewlight.explainers.shapley.tree_shap import TreeShapley

    return TreeShapley(parts.model, parts.layout.unit_of_column, parts.layout.unit_count)


def _integrated_gradients(parts: MethodParts) -> Method:
    """The method needs Shapley values too, for features that are missing in the row."""
    rule = TrapezoidRule if parts.network.large else GaussLegendreRule
    shapley = _shapley_from_trees_or(LEVERAGE, parts)
    return IntegratedGradients(rule(parts.network, parts.layout), parts.layout, shapley)


def _plain_gradients(parts: MethodParts) -> Method:
    return PlainGradients(parts.model, parts.network, parts.schema, parts.layout)


def _smooth_grad(parts: MethodParts) -> Method:
    return SmoothGrad(parts.model, parts.network, parts.schema, parts.layout)


def _grad_cam(parts: MethodParts) -> Method:
    return GradCam(parts.network, parts.schema, parts.layout)


def _xrai_regions(pixels: Array, attributions: Array) -> Array:
    # Imported here because it loads numba, which is slow to import.
    from skewlight.explainers.regions.xrai import xrai

    return xrai(pixels, attributions)


_sensitivity_map = partial(MethodSpec, needs_gradients=True, needs_image=True, adds_up=False)

METHODS: dict[str, MethodSpec] = {
    "shapley": MethodSpec(partial(_shapley_from_trees_or, LEVERAGE)),
    "exact-shapley": MethodSpec(partial(_shapley_from_trees_or, EXACT)),
    "kernel-shap": MethodSpec(partial(_shapley_from_design, LEVERAGE)),
    "sampled-shapley": MethodSpec(partial(_shapley_from_design, PERMUTATIONS)),
    "integrated-gradients": MethodSpec(
        _integrated_gradients, needs_gradients=True, title="Integrated Gradients"
    ),
    "xrai": MethodSpec(
        _integrated_gradients, needs_gradients=True, needs_image=True, redraw_map=_xrai_regions
    ),
    "gradients": _sensitivity_map(_plain_gradients),
    "smoothgrad": _sensitivity_map(_smooth_grad),
    "grad-cam": _sensitivity_map(_grad_cam),
}


def require_suitable(name: str, model: Model, schema: Schema) -> None:
    """Raise SkewlightError if the model lacks what the method needs."""
    spec = METHODS[name]
    if spec.needs_image and not any(feature.image for feature in schema.features):
        raise SkewlightError(f"The method {name} is for images, and this model takes none.")
    if spec.needs_gradients and not (model.network and model.network.differentiable):
        raise SkewlightError(
            f"{spec.title or name} needs gradients, which this model does not give. "
            "Use the method shapley."
        )
