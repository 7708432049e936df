"""Where the pixels and tokens of a feature lie among a model's encoded columns.

An image or a text is explained in *units*. A unit is a pixel, a patch, the position of a token or
an entry of a vocabulary. One unit may cover several columns, such as a pixel's colour channels.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput


@dataclass(frozen=True)
class Tokens:
    """A text as the model read it. Tokens that share a unit share its attribution equally."""

    words: list[str]
    #: For each word, the unit that it belongs to.
    units: Sequence[int]
    #: For each word, whether it is missing from the model's vocabulary.
    unknown: list[bool]


#: Finds the tokens of each document in a list.

Reader = Callable[[list[Any]], list[Tokens]]


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """The encoded columns that hold the units of one image or text."""

    #: The position of the image or text among the features.
    feature: int
    #: Rows and columns of an image's units; a text has one row.
    grid: tuple[int, int]
    #: For each tensor that holds the units: its first column, and its number of columns per unit.
    runs: tuple[tuple[int, int], ...]
    read: Reader | None = None

    @property
    def units(self) -> int:
        return math.prod(self.grid)


@dataclass(frozen=True)
class CoreInput:
    """A tensor that a network's preprocessing passes to the network's compiled core."""

    #: The position of the feature that the tensor comes from, or one position for each column.
    features: Sequence[int]
    #: Without the batch axis.
    shape: tuple[int, ...]
    #: Whether a baseline takes this tensor from the explained row, as it does a padding mask.
    held: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ColumnLayout:
    """What each encoded column holds. The fields are those of the same names in `Model`."""

    owner: Array
    blocks: tuple[ColumnBlock, ...]
    held: Array | None


def lay_out(
    core_inputs: Sequence[CoreInput],
    features: Sequence[Feature],
    readers: dict[int, tuple[int, Reader]],
) -> ColumnLayout:
    """Place the core's inputs side by side in one matrix.

    `readers` gives the number of units and the reader of each text, by the text's position.
    """
    widths = [tensor.width for tensor in core_inputs]
    starts = np.cumsum([0, *widths]).tolist()
    blocks = []
    for position, feature in enumerate(features):
        placed_tensors = [
            (start, tensor)
            for start, tensor in zip(starts, core_inputs, strict=False)
            if tensor.features[0] == position
        ]
        if feature.image:
            height, width, channels = feature.image.shape
            for start, _ in placed_tensors:
                blocks.append(ColumnBlock(position, (height, width), ((start, channels),)))
        elif position in readers:
            units, read = readers[position]
            runs = tuple(
                (start, tensor.width // units)
                for start, tensor in placed_tensors
                if not tensor.held and tensor.shape[:1] == (units,)
            )
            if runs:
                blocks.append(ColumnBlock(position, (1, units), runs, read))
    owner = np.concatenate(
        [np.broadcast_to(tensor.features, tensor.width) for tensor in core_inputs]
    )
    held = np.repeat([tensor.held for tensor in core_inputs], widths)
    return ColumnLayout(owner, tuple(blocks), held if held.any() else None)


def read_sequences(text: TextInput) -> Reader:
    """The reader for a model that takes a list of tokens or of token ids."""
    padding = text.padding if text.form == "ids" else ""

    def read(document: Any) -> Tokens:
        words = text.words(document)
        units = [index for index, token in enumerate(text.padded(document)) if token != padding]
        return Tokens(words, units, text.unknown_flags(words))

    return lambda documents: list(map(read, documents))


def read_split_strings(
    text: TextInput, split: Callable[[list[Any]], list[list[str]]], max_tokens: int
) -> Reader:
    """The reader for a model that splits a string by itself, and keeps only the first tokens."""

    def read(words: list[str]) -> Tokens:
        return Tokens(words, range(len(words)), text.unknown_flags(words))

    return lambda documents: [read(words[:max_tokens]) for words in split(documents)]


def has_tokens(features: Sequence[Feature], blocks: Sequence[ColumnBlock]) -> bool:
    """Whether each text has a block of tokens, or an encoded tensor that the user named."""
    features_with_blocks = {block.feature for block in blocks}
    return all(
        position in features_with_blocks or feature.encoded
        for position, feature in enumerate(features)
        if feature.text
    )
