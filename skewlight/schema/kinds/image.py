"""Images: an item is a `Picture`, and its attributions are a map of shape (height, width)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skewlight.schema.aspects import (
    COLUMNS,
    CONCENTRATION,
    GRID,
    ROWS,
    Aspect,
    bands,
    by_region,
    concentration,
    pixels_of,
)
from skewlight.schema.base import Array
from skewlight.schema.kinds.base import MediaKind
from skewlight.schema.media import ImageInput
from skewlight.schema.pictures import SHADES, OpenFile, Picture, read_picture

#: A blurred baseline's standard deviation, as a share of the image's longer side.
_BLUR = 0.09


class ImageKind(MediaKind):
    default_baselines = ("black", "white")

    @property
    def _image(self) -> ImageInput:
        assert self.feature.image
        return self.feature.image

    @property
    def size(self) -> int:
        return self._image.size

    def read(
        self,
        cell: Any,
        stored: Mapping[str, bytes] | None = None,
        open_file: OpenFile | None = None,
    ) -> Picture:
        return read_picture(cell, stored, open_file)

    def is_one_value(self, sequence: Any) -> bool:
        is_array = isinstance(sequence, np.ndarray) and sequence.dtype != object
        holds_numbers = is_array or isinstance(next(iter(sequence), None), list | int | float)
        if not holds_numbers:
            return False
        shape = np.shape(sequence)
        return math.prod(shape) == self.size and shape[0] != 1

    def check(self, item: Picture) -> None:
        item.pixels(self._image)

    def shown(self, values: Array) -> list[Any]:
        return [picture.shown for picture in values]

    def files(self, items: Sequence[Picture]) -> dict[str, bytes]:
        return {picture.digest: picture.content for picture in items if not picture.is_plain}

    def fingerprint(self, item: Picture) -> str:
        return item.digest

    def blank_item(self) -> Picture:
        return Picture("black")

    def example_item(self) -> Picture:
        return Picture("gray")

    def named_baselines(self, names: Sequence[str]) -> tuple[Picture, ...]:
        return tuple(map(Picture, names)) if set(names) <= set(SHADES) else ()

    def depends_on_row(self, baseline: Picture) -> bool:
        return baseline.is_plain and baseline.source == "blur"

    def baseline_for(self, baseline: Picture, item: Picture) -> Picture:
        from scipy.ndimage import gaussian_filter

        if not self.depends_on_row(baseline):
            return baseline
        sigma = _BLUR * max(self._image.shape[:2])
        return Picture(gaussian_filter(pixels_of(self.feature, item), (sigma, sigma, 0)))

    def aspects(self) -> list[Aspect]:
        regions = [f"the {row} {column} region" for row in ROWS for column in COLUMNS]
        return [
            Aspect("the brightness", "the attribution of the whole image"),
            Aspect("the sharpness", f"{CONCENTRATION} pixels", "share"),
            Aspect("the excess of red over blue", "the summed size of the attributions", "size"),
            *(
                Aspect(f"the brightness of {region}", f"the attribution of {region}")
                for region in regions
            ),
        ]

    def gauges(self, item: Picture) -> Array:
        if item.gauges is None:
            item.gauges = _measure(self._image, pixels_of(self.feature, item))
        return item.gauges

    def summaries(self, detail: Array, total: float) -> Array:
        sizes = np.abs(detail).ravel()
        return np.r_[total, concentration(sizes), sizes.sum(), by_region(detail).ravel()]


@np.errstate(all="ignore")
def _measure(image: ImageInput, pixels: Array) -> Array:
    height, width, channels = image.shape
    scale = np.broadcast_to(
        1 / (np.array(image.white, "f4") - np.array(image.black, "f4")), channels
    )
    offsets = np.array(image.black, "f4") * scale
    light = pixels @ (scale / channels) - offsets.mean()
    down, across = bands(height), bands(width)
    areas = np.maximum(np.outer(down.sum(axis=1), across.sum(axis=1)), 1)
    edges = np.abs(light[1:] - light[:-1]).sum() + np.abs(light[:, 1:] - light[:, :-1]).sum()
    tint = 0.0
    if channels >= 3:
        red, blue = (pixels[:, :, c].mean() * scale[c] - offsets[c] for c in (0, 2))
        tint = red - blue
    found = np.empty(3 + GRID * GRID)
    found[:3] = light.mean(), edges / (2 * light.size), tint
    found[3:] = (by_region(light) / areas).ravel()
    # To a quarter of an 8-bit step, so that rounding moves no image to another bin.
    return np.rint(found * 1020 + 0.0129) / 1020
