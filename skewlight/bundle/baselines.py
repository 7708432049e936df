"""The baselines that a user names, and values that stand in for images and texts."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.schema.features import Feature
from skewlight.schema.pictures import SHADES, Picture
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows


def named_baselines(source: Any, own: Rows) -> Rows:
    """Rows; or shades such as `blur` or `black,white`, with the rest as in the first of `own`."""
    names = [name.strip() for name in source.split(",")] if isinstance(source, str) else [""]
    images = [j for j, feature in enumerate(own.features) if feature.image]
    if not images or not set(names) <= set(SHADES) or Path(source).exists():
        return to_rows(source, own.features)
    rows = own[np.zeros(len(names), int)]
    rows.values[:, images] = np.arange(len(names))[:, None]
    return replace(rows, media=rows.media | dict.fromkeys(images, tuple(map(Picture, names))))


def stand_ins(features: tuple[Feature, ...], blank: bool) -> dict[int, tuple[Any, ...]]:
    """For each image and text, one that is no real row's: an empty one, or else a plain one."""
    found: dict[int, tuple[Any, ...]] = {}
    for j, feature in enumerate(features):
        if text := feature.text:
            words = [word for word in text.vocabulary[:8] if word in text.known and word][:2] or [
                "a"
            ]
            plain = {"string": " ".join(words), "tokens": words[:1], "ids": [text.unknown]}
            found[j] = (text.read(None if blank else plain[text.form]),)
        elif feature.image:
            found[j] = (Picture("black" if blank else "gray"),)
    return found
