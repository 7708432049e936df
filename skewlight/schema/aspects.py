"""The numbers by which the monitor follows an image or a text.

An image or a text is too large to put into a histogram, so the monitor follows a few *aspects* of
it. The first aspect is always about the whole feature. Each aspect has two numbers:

- Its *gauge* measures the input, such as the brightness of one region. It needs no model, so the
  consumer measures it for every event.
- Its *summary* measures the attributions, such as their sum in that region. Only explained rows
  have summaries.

`kinds/image.py` and `kinds/text.py` list the aspects. This file has what they share.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.pictures import Picture

#: An image is divided into this many rows and this many columns of regions.
GRID = 4
#: What alerts call the rows and the columns of that grid.
GRID_ROW_NAMES = ("top", "upper", "lower", "bottom")
GRID_COLUMN_NAMES = ("left", "centre-left", "centre-right", "right")

#: The monitor follows up to this many of a text's most influential tokens one by one.
MAX_KEY_TOKENS = 16
#: The index of the aspect "unknown tokens" among a text's aspects.
UNKNOWN_TOKENS_ASPECT = 2

#: `concentration` looks at this share of the pixels or tokens.
_TOP_SHARE = 0.1
#: What alerts call the concentration. The word "pixels" or "tokens" follows.
CONCENTRATION_WORDS = f"the share of the attribution on the top {_TOP_SHARE:.0%} of"


@dataclass(frozen=True)
class Aspect:
    """How an alert describes one aspect of an image or a text."""

    #: What the gauge measures, such as "the brightness".
    gauge: str
    #: What the summary measures, such as "the attribution of the whole image".
    summary: str
    #: The summary is in the output's units, a share of all attribution, or a sum of sizes.
    unit: Literal["output", "share", "size"] = "output"


@dataclass(frozen=True)
class TokenAttributions:
    """A text's tokens as the model read them, each with its attribution."""

    tokens: list[str]
    #: Shape (tokens,).
    attributions: Array
    #: For each token, whether it is outside the model's vocabulary.
    unknown: list[bool]


def pixels_of(feature: Feature, picture: Picture) -> Array:
    """The picture as the model takes it, shape (height, width, channels).

    If it cannot be decoded, the SkewlightError names the feature.
    """
    assert feature.image
    try:
        return picture.pixels(feature.image)
    except SkewlightError as error:
        raise SkewlightError(f"Feature {feature.name!r} {error}.") from None


def by_region(values: Array) -> Array:
    """The sum in each region: from shape (height, width) to (GRID, GRID)."""
    height, width = values.shape
    return np.asarray(grid_bands(height) @ values @ grid_bands(width).T)


def concentration(sizes: Array) -> float:
    """The share of the total that the largest tenth of `sizes` holds.

    >>> concentration(np.array([1.0] * 9 + [27.0]))
    0.75
    """
    if not sizes.any():
        return 0.0
    top_start = len(sizes) - max(1, round(len(sizes) * _TOP_SHARE))
    return float(np.partition(sizes, top_start)[top_start:].sum() / sizes.sum())


@cache
def grid_bands(length: int) -> Array:
    """Shape (GRID, length): 1 where a row or a column of pixels lies in a band of the grid."""
    band_of_pixel = np.arange(length) * GRID // length
    return (band_of_pixel == np.arange(GRID)[:, None]).astype(np.float32)
