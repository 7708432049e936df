"""Where the pixels and tokens of a feature lie among a model's encoded columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.base import Array
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput


@dataclass(frozen=True)
class Tokens:
    """A text as the model read it. Tokens that share a unit share its attribution equally."""

    words: list[str]
    units: Sequence[int]
    unknown: list[bool]


Reader = Callable[[list[Any]], list[Tokens]]


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """One feature's *units*: pixels or patches, token positions, or the entries of a vocabulary."""

    feature: int
    #: Rows and columns of an image's units; a text has one row.
    grid: tuple[int, int]
    #: The first column and the columns per unit, of each tensor that holds them.
    runs: tuple[tuple[int, int], ...]
    read: Reader | None = None

    @property
    def units(self) -> int:
        return math.prod(self.grid)


@dataclass(frozen=True)
class Cut:
    """A tensor that passes from a network's front to its core."""

    #: One feature, or one for each column.
    features: Sequence[int]
    shape: tuple[int, ...]
    #: A padding mask, say: a text's baseline keeps the row's own.
    held: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape)


def lay_out(
    cuts: Sequence[Cut], features: Sequence[Feature], readers: dict[int, tuple[int, Reader]]
) -> tuple[Array, tuple[ColumnBlock, ...], Array | None]:
    """Each column's feature, the blocks, and the held columns. `readers` has each text's units."""
    starts = np.cumsum([0, *(cut.width for cut in cuts)]).tolist()
    blocks = []
    for j, feature in enumerate(features):
        own = [(at, c) for at, c in zip(starts, cuts, strict=False) if c.features[0] == j]
        if feature.image:
            height, width, channels = feature.image.shape
            blocks += [ColumnBlock(j, (height, width), ((at, channels),)) for at, _ in own]
        elif feature.text and j in readers:
            units, read = readers[j]
            runs = [
                (at, c.width // units) for at, c in own if not c.held and c.shape[:1] == (units,)
            ]
            blocks += [ColumnBlock(j, (1, units), tuple(runs), read)] if runs else []
    owner = np.concatenate([np.broadcast_to(cut.features, cut.width) for cut in cuts])
    held = np.repeat([cut.held for cut in cuts], [cut.width for cut in cuts])
    return owner, tuple(blocks), held if held.any() else None


def read_sequences(text: TextInput) -> Reader:
    """For a model that takes tokens or ids."""

    def read(document: Any) -> Tokens:
        blank = text.padding if text.form == "ids" else ""
        units = [at for at, token in enumerate(text.padded(document)) if token != blank]
        return Tokens(words := text.words(document), units, text.unknown_flags(words))

    return lambda documents: list(map(read, documents))


def in_sequence(
    text: TextInput, split: Callable[[list[Any]], list[list[str]]], most: int
) -> Reader:
    """For a model that splits a string by itself, and reads its first tokens in order."""

    def read(words: list[str]) -> Tokens:
        return Tokens(words, range(len(words)), text.unknown_flags(words))

    return lambda documents: [read(words[:most]) for words in split(documents)]


def has_tokens(features: Sequence[Feature], blocks: Sequence[ColumnBlock]) -> bool:
    """Whether every text can be credited to its tokens, unless its owner named a tensor."""
    found = {block.feature for block in blocks}
    return all(j in found or f.encoded for j, f in enumerate(features) if f.text)
