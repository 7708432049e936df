"""The explainer of a model with images or texts: it credits their pixels and tokens."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Method
from skewlight.explainers.explainer import IMAGE_METHODS, ExplainConfig, Explainer
from skewlight.explainers.explanations import Explanations, joined
from skewlight.explainers.gradients.gradient_maps import GradCam, Gradients
from skewlight.explainers.gradients.path_integral import PathIntegral
from skewlight.models.base import Model
from skewlight.schema.aspects import pixels_of
from skewlight.schema.base import Array
from skewlight.schema.features import Schema
from skewlight.schema.outputs import Output
from skewlight.schema.pictures import Picture
from skewlight.schema.rows import Rows

#: Encoded numbers of the rows that are worked on at once.
_NUMBERS_AT_ONCE = 1 << 22
#: A blurred baseline's standard deviation, as a share of the image's longer side.
_BLUR = 0.09


def make_explainer(model: Model, schema: Schema, output: Output, baselines: Rows) -> Explainer:
    return (MediaExplainer if schema.media else Explainer)(model, schema, output, baselines)


class MediaExplainer(Explainer):
    @cached_property
    def _pixels(self) -> AttributionLayout:
        return AttributionLayout(self.model, self.schema, patches=False)

    @cached_property
    def _patches(self) -> AttributionLayout:
        return AttributionLayout(self.model, self.schema, patches=True)

    @cached_property
    def rows_at_once(self) -> int:
        pixels = sum(f.image.size for f in self.schema.features if f.image)
        return max(1, _NUMBERS_AT_ONCE // max(len(self.model.owner), pixels))

    def scores(self, rows: Rows) -> Array:
        score, size = super().scores, self.rows_at_once
        return np.concatenate([score(rows[at : at + size]) for at in range(0, len(rows), size)])

    def explain(
        self, rows: Rows, question: ExplainConfig, seeds: Array | None = None
    ) -> Explanations:
        if not len(rows):
            return super().explain(rows, question)
        baselines = self.baselines if question.baselines is None else question.baselines
        # Each further class costs as much again, and only plain features are followed by class.
        watched = question.watched if len(self.schema.media) < len(self.schema.features) else ()
        parts = []
        for own, foils in self._parts(rows, baselines):
            asked = replace(question, watched=watched, baselines=foils, first_row=own.start)
            if isinstance(question.classes, np.ndarray):
                asked = replace(asked, classes=question.classes[own])
            found = super().explain(rows[own], asked, None if seeds is None else seeds[own])
            parts.append(self._folded(found))
        whole = replace(joined(parts), rows=rows, baselines=self.acceptable(baselines)[0])
        if len(watched) < len(question.watched):
            same = np.repeat(whole.attributions[:, :, None], len(question.watched), axis=2)
            return replace(whole, watched=same)
        return whole

    def _parts(self, rows: Rows, baselines: Rows) -> Iterator[tuple[slice, Rows]]:
        blurs = any(_is_blur(item) for j in self.schema.media for item in baselines.items(j))
        size = 1 if blurs else max(1, self.rows_at_once // len(baselines))
        for start in range(0, len(rows), size):
            own = slice(start, start + size)
            yield own, _blurred(baselines, rows[own]) if blurs else baselines

    def _folded(self, found: Explanations) -> Explanations:
        """From attributions by unit to each player's sum, with maps and tokens beside them."""
        units, rows = self._units(found.method), found.rows
        details = units.details(found.attributions, rows)
        for j, feature in enumerate(rows.features):
            if feature.image and found.method == "xrai":
                from skewlight.explainers.regions.xrai import xrai

                pixels = (pixels_of(feature, picture) for picture in rows.items(j))
                details[feature.name] = list(map(xrai, pixels, details[feature.name]))  # type: ignore[arg-type]
        totals, watched = units.totals(found.attributions), units.totals(found.watched)
        return replace(found, attributions=totals, watched=watched, details=details)

    def _units(self, method: str) -> AttributionLayout:
        return self._pixels if method in ("integrated-gradients", *IMAGE_METHODS) else self._patches

    def _build(self, name: str) -> Method:
        units = self._units(name)
        if units is self._patches:
            return self._shapley(name, units.of_column, units.count)
        if name in IMAGE_METHODS and not any(f.image for f in self.schema.features):
            return super()._build(name)
        network = self._differentiable(name)
        if name == "xrai":
            return self.method("integrated-gradients")
        if name == "integrated-gradients":
            return PathIntegral(
                network, units, self._shapley("shapley", units.of_column, units.count)
            )
        if name == "grad-cam":
            return GradCam(network, self.schema, units)
        return Gradients(self.model, network, self.schema, units, smooth=name == "smoothgrad")

    def _seed_values(self, rows: Rows) -> Array:
        values = super()._seed_values(rows)
        for j in self.schema.media:
            texts = (i.digest if isinstance(i, Picture) else repr(i) for i in rows.items(j))
            # 24 bits, since seeds are made from 32-bit floats.
            values[:, j] = [xxh32_intdigest(text.encode()) >> 8 for text in texts]
        return values

    def _fixed(self, names: Any) -> Array | None:
        fixed, held = super()._fixed(names), self.model.held
        return fixed if held is None else held if fixed is None else fixed | held


def _is_blur(item: Any) -> bool:
    return isinstance(item, Picture) and item.is_plain and item.source == "blur"


def _blurred(baselines: Rows, row: Rows) -> Rows:
    from scipy.ndimage import gaussian_filter

    media = dict(baselines.media)
    for j, feature in enumerate(row.features):
        if feature.image:
            sigma = _BLUR * max(feature.image.shape[:2])
            blur = Picture(gaussian_filter(pixels_of(feature, row.items(j)[0]), (sigma, sigma, 0)))
            media[j] = tuple(blur if _is_blur(item) else item for item in media[j])
    return replace(baselines, media=media)
