"""Images and texts for a model without gradients, in pieces that Shapley values can mix.

An encoded column says which picture a patch is taken from, or which document a word.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.blocks import ColumnBlock, Tokens, read_sequences
from skewlight.schema.aspects import pixels_of
from skewlight.schema.base import Array
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput
from skewlight.schema.pictures import Picture
from skewlight.schema.rows import Rows

PATCHES = 8
#: Words past this many share the last one's attribution.
_MOST_WORDS = 256
_NUMBERS_PER_CALL = 1 << 22


def patch_grid(feature: Feature) -> tuple[int, int]:
    assert feature.image
    return min(PATCHES, feature.image.shape[0]), min(PATCHES, feature.image.shape[1])


def patch_of_pixel(feature: Feature) -> Array:
    assert feature.image
    (height, width, _), (down, across) = feature.image.shape, patch_grid(feature)
    return (np.arange(height) * down // height)[:, None] * across + np.arange(
        width
    ) * across // width


class Pieces:
    def __init__(self, features: tuple[Feature, ...]):
        grids = [_grid(feature) for feature in features]
        widths = [down * across for down, across in grids]
        self.owner = np.repeat(np.arange(len(features)), widths)
        self._starts = np.cumsum([0, *widths[:-1]])
        self.blocks = tuple(
            ColumnBlock(
                j, grids[j], ((int(self._starts[j]), 1),), _reader(f.text) if f.text else None
            )
            for j, f in enumerate(features)
            if f.is_media
        )
        size = sum(
            f.image.size if f.image else width for f, width in zip(features, widths, strict=True)
        )
        self._rows_per_call = max(1, _NUMBERS_PER_CALL // size)

    def encode(
        self, rows: Rows, score: Callable[[Rows], Array]
    ) -> tuple[Array, Callable[[Array], Array]]:
        """The matrix, and how to score any mix of its rows."""
        matrix, pools = rows.values[:, self.owner], {}
        for block in self.blocks:
            feature, own = rows.features[block.feature], matrix[:, _columns(block)]
            own[:] = np.arange(len(rows))[:, None]
            if text := feature.text:
                pool = np.array([_parts(text, d) for d in rows.items(block.feature)], object)
                own[pool == (text.padding if text.form == "ids" else "")] = -1
                pools[block] = np.vstack([pool, np.array([_parts(text, text.read(None))], object)])
            else:
                pools[block] = np.stack([pixels_of(feature, p) for p in rows.items(block.feature)])

        def assemble(mixed: Array) -> Rows:
            values, media = mixed[:, self._starts], {}
            for block, pool in pools.items():
                sources = mixed[:, _columns(block)].astype(int)
                media[block.feature] = _joined(rows.features[block.feature], pool, sources)
                values[:, block.feature] = np.arange(len(mixed))
            return replace(rows, values=values, media=media)

        def score_mixes(mixed: Array) -> Array:
            size = self._rows_per_call
            parts = (mixed[start : start + size] for start in range(0, len(mixed), size))
            return np.concatenate([score(assemble(part)) for part in parts])

        return matrix, score_mixes


def _columns(block: ColumnBlock) -> slice:
    return slice(block.runs[0][0], block.runs[0][0] + block.units)


def _grid(feature: Feature) -> tuple[int, int]:
    if text := feature.text:
        return 1, _MOST_WORDS if text.form == "string" else text.length
    return patch_grid(feature) if feature.image else (1, 1)


def _parts(text: TextInput, document: Any) -> tuple[Any, ...]:
    if text.form != "string":
        return text.padded(document)
    words = document.split(maxsplit=_MOST_WORDS - 1)
    return (*words, *[""] * (_MOST_WORDS - len(words)))


def _joined(feature: Feature, pool: Array, sources: Array) -> tuple[Any, ...]:
    if feature.text:
        parts = pool[sources, np.arange(pool.shape[1])].tolist()
        whole = feature.text.form == "string"
        return tuple(" ".join(filter(None, own)) if whole else tuple(own) for own in parts)
    down, across = np.arange(pool.shape[1])[:, None], np.arange(pool.shape[2])
    return tuple(map(Picture, pool[sources[:, patch_of_pixel(feature)], down, across]))


def _reader(text: TextInput) -> Any:
    def read(document: str) -> Tokens:
        given = document.split()
        words = ["".join(text.words(word)) or word for word in given]
        units = np.minimum(np.arange(len(given)), _MOST_WORDS - 1).tolist()
        return Tokens(words, units, text.unknown_flags(words))

    if text.form != "string":
        return read_sequences(text)
    return lambda documents: list(map(read, documents))
