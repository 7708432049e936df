"""Splitting images and texts into pieces, so that a black box can be explained with Shapley values.

A piece is a patch of an image or a word of a text. Each piece has one encoded column. The column
holds no pixels or letters, only the index of the image or document that the piece is taken from.
An explainer mixes these indexes, and the mixed image or text is built just before it is scored.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.blocks import ColumnBlock, Reader, Tokens, read_sequences
from skewlight.schema.arrays import Array
from skewlight.schema.aspects import pixels_of
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput
from skewlight.schema.pictures import Picture
from skewlight.schema.rows import Rows

#: An image has at most 64 patches, because the cost of Shapley values grows with their number.
_PATCHES_PER_SIDE = 8
#: In a longer string, all further words belong to the last piece and share its attribution.
_MAX_WORDS = 256
#: Limits the memory that the mixed images and texts of one call to the model take.
_NUMBERS_PER_CALL = 1 << 22


def patch_grid(feature: Feature) -> tuple[int, int]:
    """The number of rows and of columns of an image's patches."""
    assert feature.image
    return min(_PATCHES_PER_SIDE, feature.image.shape[0]), min(
        _PATCHES_PER_SIDE, feature.image.shape[1]
    )


def patch_of_pixel(feature: Feature) -> Array:
    """The index of the patch that each pixel lies in, with the shape (height, width)."""
    assert feature.image
    height, width, _ = feature.image.shape
    grid_rows, grid_columns = patch_grid(feature)
    patch_row = np.arange(height) * grid_rows // height
    patch_column = np.arange(width) * grid_columns // width
    return patch_row[:, None] * grid_columns + patch_column


class _Splitter(ABC):
    """Splits the items of one feature into pieces, and joins pieces of several items into one."""

    #: The rows and columns of an item's pieces.
    grid: tuple[int, int]
    #: How many numbers a joined item holds.
    size: int
    read: Reader | None = None

    @abstractmethod
    def split(self, items: Sequence[Any]) -> tuple[Array, Array]:
        """A pool that holds the items, and the index in that pool of each piece's source.

        The indexes broadcast to the shape (items, pieces).
        """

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
        source_of_pixel = sources[:, patch_of_pixel(self._feature)]
        pixel_rows = np.arange(pool.shape[1])[:, None]
        pixel_columns = np.arange(pool.shape[2])
        return tuple(map(Picture, pool[source_of_pixel, pixel_rows, pixel_columns]))


class _WordSplitter(_Splitter):
    def __init__(self, feature: Feature):
        assert feature.text
        self._text: TextInput = feature.text
        self._is_string = self._text.form == "string"
        self.size = _MAX_WORDS if self._is_string else self._text.length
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
        words = document.split(maxsplit=_MAX_WORDS - 1)
        return (*words, *[""] * (_MAX_WORDS - len(words)))

    def _read_strings(self, documents: list[Any]) -> list[Tokens]:
        return list(map(self._read_string, documents))

    def _read_string(self, document: str) -> Tokens:
        raw_words = document.split()
        words = ["".join(self._text.words(word)) or word for word in raw_words]
        units = np.minimum(np.arange(len(raw_words)), _MAX_WORDS - 1).tolist()
        return Tokens(words, units, self._text.unknown_flags(words))


#: By the kind of feature. A feature of any other kind is one piece.
_SPLITTERS: dict[str, Callable[[Feature], _Splitter]] = {
    "image": _PatchSplitter,
    "text": _WordSplitter,
}


class PieceEncoder:
    """Encodes rows for a black box, with one column for each piece of each feature."""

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
        """The encoded matrix, and a function that scores any mix of the matrix's rows."""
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
    first_column, _ = block.runs[0]
    return slice(first_column, first_column + block.units)
