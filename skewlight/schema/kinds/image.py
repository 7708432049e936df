"""Images: an item is a `Picture`, and its attributions are a map of shape (height, width)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.aspects import (
    CONCENTRATION_WORDS,
    GRID,
    GRID_COLUMN_NAMES,
    GRID_ROW_NAMES,
    Aspect,
    by_region,
    concentration,
    grid_bands,
    pixels_of,
)
from skewlight.schema.kinds.base import MediaKind
from skewlight.schema.media import ImageInput
from skewlight.schema.pictures import SHADES, OpenFile, Picture, read_picture

#: A blurred baseline's standard deviation, as a share of the image's longer side.
_BLUR_SHARE = 0.09
#: Gauges are rounded to a quarter of an 8-bit step, so that the last bits of a float cannot move an
#: image into another bin.
_GAUGE_STEPS = 4 * 255
#: Means of 8-bit pixels often lie exactly halfway between two steps. This moves the boundary away.
_ROUNDING_OFFSET = 0.0129


class ImageKind(MediaKind):
    """An image. `aspects`, `gauges` and `summaries` list the aspects in the same order."""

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
        # A first axis of length 1 means a batch that holds one image.
        return math.prod(shape) == self.size and shape[0] != 1

    def spread_columns(self, names: Sequence[str], is_only_feature: bool) -> Sequence[str]:
        """The pixel columns from training, or all columns if there is one for each pixel."""
        trained_columns = self._image.columns
        if trained_columns and set(trained_columns) <= set(names):
            return trained_columns
        return names if is_only_feature and len(names) == self.size else ()

    def check(self, item: Picture) -> None:
        item.pixels(self._image)

    def shown(self, values: Array) -> list[Any]:
        return [picture.shown for picture in values]

    def files(self, items: Sequence[Picture]) -> dict[str, bytes]:
        return {picture.digest: picture.content for picture in items if not picture.is_plain}

    def stacked(self, items: Sequence[Picture]) -> Array:
        """The pixels of these pictures, with the shape (items, height, width, channels)."""
        # Mixed rows repeat the same few pictures, so each is decoded only once.
        decoded = {picture: pixels_of(self.feature, picture) for picture in dict.fromkeys(items)}
        return np.stack([decoded[picture] for picture in items])

    def plain_batch(self, items: Sequence[Picture]) -> Array:
        """One array of pixels. Gray images have no axis for their one channel."""
        pixels = self.stacked(items)
        return pixels[..., 0] if pixels.shape[-1] == 1 else pixels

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
        sigma = _BLUR_SHARE * max(self._image.shape[:2])
        return Picture(gaussian_filter(pixels_of(self.feature, item), (sigma, sigma, 0)))

    def aspects(self) -> list[Aspect]:
        regions = [
            f"the {row} {column} region" for row in GRID_ROW_NAMES for column in GRID_COLUMN_NAMES
        ]
        return [
            Aspect("the brightness", "the attribution of the whole image"),
            Aspect("the sharpness", f"{CONCENTRATION_WORDS} pixels", "share"),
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
    """An image's gauges, on the scale of 0 for black and 1 for white."""
    height, width, channels = image.shape
    black = np.array(image.black, np.float32)
    white = np.array(image.white, np.float32)
    # A channel's light is its value times its scale, minus its offset.
    scales = np.broadcast_to(1 / (white - black), channels)
    offsets = black * scales
    brightness = pixels @ (scales / channels) - offsets.mean()

    vertical_steps = np.abs(brightness[1:] - brightness[:-1]).sum()
    horizontal_steps = np.abs(brightness[:, 1:] - brightness[:, :-1]).sum()
    sharpness = (vertical_steps + horizontal_steps) / (2 * brightness.size)

    red_over_blue = 0.0
    if channels >= 3:
        red = pixels[:, :, 0].mean() * scales[0] - offsets[0]
        blue = pixels[:, :, 2].mean() * scales[2] - offsets[2]
        red_over_blue = red - blue

    region_areas = np.outer(grid_bands(height).sum(axis=1), grid_bands(width).sum(axis=1))
    region_brightness = by_region(brightness) / np.maximum(region_areas, 1)

    gauges = np.empty(3 + GRID * GRID)
    gauges[:3] = [brightness.mean(), sharpness, red_over_blue]
    gauges[3:] = region_brightness.ravel()
    return np.rint(gauges * _GAUGE_STEPS + _ROUNDING_OFFSET) / _GAUGE_STEPS
