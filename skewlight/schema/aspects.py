"""What the monitor follows of an image or a text.

Each *aspect* has a *gauge*, which the consumer reads off every event without the model, and a
*summary* of the attributions, which only explained rows have. The first is the whole feature.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.media import ImageInput, TextInput
from skewlight.schema.pictures import Picture

GRID = 4
KEY_TOKENS = 16
#: The place of unknown tokens among a text's aspects.
UNKNOWN = 2
#: Concentration is the share of the attributions' size in this share of the pixels or tokens.
_TOP_SHARE = 0.1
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


def aspects(feature: Feature) -> list[Aspect]:
    top = f"the share of the attribution on the top {_TOP_SHARE:.0%} of"
    if feature.text:
        return [
            Aspect("the number of tokens", "the attribution of the whole text"),
            Aspect("the share of distinct tokens", f"{top} tokens", "share"),
            Aspect(
                "the share of unknown tokens", "the share of attribution on unknown tokens", "share"
            ),
            Aspect("the number of key tokens", "the size of the key tokens' attributions"),
            *(
                Aspect(f"the count of {k!r}", f"the attribution of {k!r}")
                for k in feature.text.keys
            ),
        ]
    places = [f"the {row} {column} region" for row in ROWS for column in COLUMNS]
    return [
        Aspect("the brightness", "the attribution of the whole image"),
        Aspect("the sharpness", f"{top} pixels", "share"),
        Aspect("the excess of red over blue", "the summed size of the attributions", "size"),
        *(Aspect(f"the brightness of {p}", f"the attribution of {p}") for p in places),
    ]


def gauges(feature: Feature, item: Any) -> Array:
    """Raises SkewlightError for an image that cannot be decoded."""
    if feature.text:
        return _text_gauges(feature.text, item)
    if item.gauges is None:
        assert feature.image
        item.gauges = image_gauges(feature.image, pixels_of(feature, item))
    return np.asarray(item.gauges)


def pixels_of(feature: Feature, picture: Picture) -> Array:
    assert feature.image
    try:
        return picture.pixels(feature.image)
    except SkewlightError as error:
        raise SkewlightError(f"Feature {feature.name!r} {error}.") from None


def summaries(feature: Feature, detail: Array | Credit, total: float) -> Array:
    """From a map of shape (height, width), or from tokens."""
    if isinstance(detail, Credit):
        assert feature.text
        sizes, by_key = np.abs(detail.attributions), dict.fromkeys(feature.text.keys, 0.0)
        for token, value in zip(detail.tokens, detail.attributions.tolist(), strict=True):
            if token in by_key:
                by_key[token] += value
        unknown = sizes[np.array(detail.unknown, bool)].sum() / max(sizes.sum(), 1e-30)
        keys = list(by_key.values())
        return np.array([total, _concentration(sizes), unknown, np.abs(keys).sum(), *keys])
    sizes = np.abs(detail).ravel()
    return np.r_[total, _concentration(sizes), sizes.sum(), by_region(detail).ravel()]


def by_region(values: Array) -> Array:
    """A map's sums, shape (GRID, GRID)."""
    return np.asarray(_bands(len(values)) @ values @ _bands(values.shape[1]).T)


def _concentration(sizes: Array) -> float:
    if not sizes.any():
        return 0.0
    rest = len(sizes) - max(1, round(len(sizes) * _TOP_SHARE))
    return float(np.partition(sizes, rest)[rest:].sum() / sizes.sum())


@cache
def _bands(length: int) -> Array:
    """Shape (GRID, length): which band each row or column is in."""
    return (np.arange(length) * GRID // length == np.arange(GRID)[:, None]).astype(np.float32)


@np.errstate(all="ignore")
def image_gauges(image: ImageInput, pixels: Array) -> Array:
    height, width, channels = image.shape
    scale = np.broadcast_to(
        1 / (np.array(image.white, "f4") - np.array(image.black, "f4")), channels
    )
    offsets = np.array(image.black, "f4") * scale
    light = pixels @ (scale / channels) - offsets.mean()
    down, across = _bands(height), _bands(width)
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


def _text_gauges(text: TextInput, document: Any) -> Array:
    counts = Counter(words := text.words(document))
    distinct, size = list(counts), max(len(words), 1)
    unknown = sum(
        counts[w] for w, flag in zip(distinct, text.unknown_flags(distinct), strict=True) if flag
    )
    keys = [counts.get(key, 0) for key in text.keys]
    return np.array([len(words), len(distinct) / size, unknown / size, sum(keys), *keys], float)
