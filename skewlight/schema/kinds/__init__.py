"""The kinds of feature: numbers, categories, images and texts.

Code that works on any feature asks its kind, in place of testing which kind it is.
"""

from collections.abc import Sequence
from typing import Any

from skewlight.schema.features import Feature
from skewlight.schema.kinds.base import FeatureKind, MediaKind
from skewlight.schema.kinds.image import ImageKind
from skewlight.schema.kinds.tabular import CategoricalKind, NumericKind
from skewlight.schema.kinds.text import TextKind

_MEDIA_KINDS: dict[str, type[MediaKind]] = {"image": ImageKind, "text": TextKind}
_KINDS: dict[str, type[FeatureKind]] = {
    "numeric": NumericKind,
    "categorical": CategoricalKind,
    **_MEDIA_KINDS,
}


def kind_of(feature: Feature) -> FeatureKind:
    """The object that knows how to treat this feature's values."""
    return _KINDS[feature.kind](feature)


def media_kind(feature: Feature) -> MediaKind:
    """The kind of a feature that is known to be an image or a text."""
    return _MEDIA_KINDS[feature.kind](feature)


def media_kinds(features: Sequence[Feature]) -> dict[int, MediaKind]:
    """By column, the kinds of the features that are images or texts."""
    return {
        column: media_kind(feature)
        for column, feature in enumerate(features)
        if feature.kind in _MEDIA_KINDS
    }


def placeholder_media(features: Sequence[Feature], blank: bool) -> dict[int, tuple[Any, ...]]:
    """`Rows.media` for made-up rows: one blank or simple item for each image and text."""
    return {
        column: (kind.blank_item() if blank else kind.example_item(),)
        for column, kind in media_kinds(features).items()
    }
