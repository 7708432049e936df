"""Images and texts for a model without gradients, in pieces that Shapley values can mix.

An encoded column says which picture a patch is taken from, or which document a word.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.blocks import ColumnBlock, Reader, Tokens, read_sequences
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


class _Splitter(ABC):
    """Splits the items of one feature into pieces, and joins pieces of several items into one."""

    #: The rows and columns of an item's pieces.
    grid: tuple[int, int]
    #: How many numbers a joined item holds.
    size: int
    read: Reader | None = None

    @abstractmethod
    def split(self, items: Sequence[Any]) -> tuple[Array, Array]:
        """The pool of pieces; and for each item and piece, the pool's entry that it comes from."""

    @abstractmethod
    def join(self, pool: Array, sources: Array) -> tuple[Any, ...]:
        """An item for each row of `sources`, which has the shape (items, pieces)."""


class _PatchSplitter(_Splitter):
    def __init__(self, feature: Feature):
        assert feature.image
        self._feature = feature
        self.grid = patch_grid(feature)
        self.size = feature.image.size

    def split(self, items: Sequence[Any]) -> tuple[Array, Array]:
        pool = np.stack([pixels_of(self._feature, picture) for picture in items])
        return pool, np.arange(len(items))[:, None]

    def join(self, pool: Array, sources: Array) -> tuple[Any, ...]:
        down = np.arange(pool.shape[1])[:, None]
        across = np.arange(pool.shape[2])
        return tuple(map(Picture, pool[sources[:, patch_of_pixel(self._feature)], down, across]))


class _WordSplitter(_Splitter):
    def __init__(self, feature: Feature):
        assert feature.text
        self._text: TextInput = feature.text
        self._is_string = self._text.form == "string"
        self.size = _MOST_WORDS if self._is_string else self._text.length
        self.grid = (1, self.size)
        self.read = self._read_strings if self._is_string else read_sequences(self._text)

    def split(self, items: Sequence[Any]) -> tuple[Array, Array]:
        """All padding comes from the pool's last entry, which is the empty document."""
        text = self._text
        pool = np.array([self._words(document) for document in (*items, text.read(None))], object)
        is_padding = pool[:-1] == (text.padding if text.form == "ids" else "")
        return pool, np.where(is_padding, -1, np.arange(len(items))[:, None])

    def join(self, pool: Array, sources: Array) -> tuple[Any, ...]:
        documents = pool[sources, np.arange(pool.shape[1])].tolist()
        if self._is_string:
            return tuple(" ".join(filter(None, words)) for words in documents)
        return tuple(map(tuple, documents))

    def _words(self, document: Any) -> tuple[Any, ...]:
        if not self._is_string:
            return self._text.padded(document)
        words = document.split(maxsplit=_MOST_WORDS - 1)
        return (*words, *[""] * (_MOST_WORDS - len(words)))

    def _read_strings(self, documents: list[Any]) -> list[Tokens]:
        return list(map(self._read_string, documents))

    def _read_string(self, document: str) -> Tokens:
        given = document.split()
        words = ["".join(self._text.words(word)) or word for word in given]
        units = np.minimum(np.arange(len(given)), _MOST_WORDS - 1).tolist()
        return Tokens(words, units, self._text.unknown_flags(words))


#: By the kind of feature. A feature of any other kind is one piece.
_SPLITTERS: dict[str, Callable[[Feature], _Splitter]] = {
    "image": _PatchSplitter,
    "text": _WordSplitter,
}


class Pieces:
    """The encoded columns of a black box: one for each piece of each feature."""

    def __init__(self, features: tuple[Feature, ...]):
        self._splitters = {
            column: _SPLITTERS[feature.kind](feature)
            for column, feature in enumerate(features)
            if feature.kind in _SPLITTERS
        }
        widths = [1] * len(features)
        sizes = [1] * len(features)
        for column, splitter in self._splitters.items():
            widths[column] = splitter.grid[0] * splitter.grid[1]
            sizes[column] = splitter.size
        self.owner = np.repeat(np.arange(len(features)), widths)
        self._starts = np.cumsum([0, *widths[:-1]])
        self.blocks = tuple(
            ColumnBlock(column, splitter.grid, ((int(self._starts[column]), 1),), splitter.read)
            for column, splitter in self._splitters.items()
        )
        self._rows_per_call = max(1, _NUMBERS_PER_CALL // sum(sizes))

    def encode(
        self, rows: Rows, score: Callable[[Rows], Array]
    ) -> tuple[Array, Callable[[Array], Array]]:
        """The matrix, and how to score any mix of its rows."""
        if not self.blocks:
            # Every feature is one piece, so the rows' own values need no copy.
            return rows.values, lambda values: score(rows.with_values(values))
        matrix = rows.values[:, self.owner]
        pools = {}
        for block in self.blocks:
            pools[block], sources = self._splitters[block.feature].split(rows.items(block.feature))
            matrix[:, _columns(block)] = sources

        def assemble(mixed: Array) -> Rows:
            values = mixed[:, self._starts]
            media = {}
            for block, pool in pools.items():
                sources = mixed[:, _columns(block)].astype(int)
                media[block.feature] = self._splitters[block.feature].join(pool, sources)
                values[:, block.feature] = np.arange(len(mixed))
            return replace(rows, values=values, media=media)

        def score_mixes(mixed: Array) -> Array:
            size = self._rows_per_call
            parts = (mixed[start : start + size] for start in range(0, len(mixed), size))
            return np.concatenate([score(assemble(part)) for part in parts])

        return matrix, score_mixes


def _columns(block: ColumnBlock) -> slice:
    return slice(block.runs[0][0], block.runs[0][0] + block.units)
