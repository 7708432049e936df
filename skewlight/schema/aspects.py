"""What the monitor follows of an image or a text.

Each *aspect* has a *gauge*, which the consumer reads off every event without the model, and a
*summary* of the attributions, which only explained rows have. The first is the whole feature.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.pictures import Picture

GRID = 4
KEY_TOKENS = 16
#: The place of unknown tokens among a text's aspects.
UNKNOWN = 2
#: Concentration is the share of the attributions' size in this share of the pixels or tokens.
_TOP_SHARE = 0.1
CONCENTRATION = f"the share of the attribution on the top {_TOP_SHARE:.0%} of"
ROWS, COLUMNS = (
    ("top", "upper", "lower", "bottom"),
    ("left", "centre-left", "centre-right", "right"),
)


@dataclass(frozen=True)
class Aspect:
    #: What the gauge and the summary are, in an alert's words.
    gauge: str
    summary: str
    #: The summary is in the output's units, a share of the attributions, or a size of its own.
    unit: Literal["output", "share", "size"] = "output"


@dataclass(frozen=True)
class Credit:
    """A text's tokens as the model read them, each with its attribution."""

    tokens: list[str]
    attributions: Array
    unknown: list[bool]


def pixels_of(feature: Feature, picture: Picture) -> Array:
    assert feature.image
    try:
        return picture.pixels(feature.image)
    except SkewlightError as error:
        raise SkewlightError(f"Feature {feature.name!r} {error}.") from None


def by_region(values: Array) -> Array:
    """A map's sums, shape (GRID, GRID)."""
    return np.asarray(bands(len(values)) @ values @ bands(values.shape[1]).T)


def concentration(sizes: Array) -> float:
    """The share of the summed sizes that the largest tenth of them holds."""
    if not sizes.any():
        return 0.0
    rest = len(sizes) - max(1, round(len(sizes) * _TOP_SHARE))
    return float(np.partition(sizes, rest)[rest:].sum() / sizes.sum())


@cache
def bands(length: int) -> Array:
    """Shape (GRID, length): which band each row or column is in."""
    return (np.arange(length) * GRID // length == np.arange(GRID)[:, None]).astype(np.float32)
