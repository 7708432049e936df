"""How a model takes an image or a text: its size, its range of values, or its vocabulary.

These classes are stored in a bundle's manifest, so their fields are part of the stored format.
"""

import math
import re
import string
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from skewlight.schema import defaults
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError

#: The images and texts that one model may take.
MAX_MEDIA_FEATURES = 16
#: These two limits bound the work that one event can cause.
MAX_TEXT_CHARACTERS = 200_000
MAX_TOKENS = 4_096

Resize = Literal["bilinear", "nearest", "pillow-bilinear", "pillow-bicubic"]
#: One text: a string, a sequence of tokens, or a sequence of token ids.
Document = str | tuple[str, ...] | tuple[int, ...]

#: Normalised pixels stay below this, even after the usual division by a standard deviation.
_MAX_NORMALISED_WHITE = 4
_PUNCTUATION = string.punctuation.encode()
_UNKNOWN_MARK = re.compile(r"[\[<](unk|oov|unknown)[\]>]", re.IGNORECASE)


@dataclass(frozen=True)
class View:
    """How the record page draws an image's attributions, until the reader changes it."""

    type: Literal["pixels", "outlines"] = "pixels"
    polarity: Literal["positive", "negative", "both"] = "both"
    #: Attributions whose size is below this percentile are hidden.
    clip_below: float = 0
    #: Attributions whose size is above this percentile all get the strongest colour.
    clip_above: float = 99.9
    colors: Literal[
        "orange_blue", "pink_green", "pink_white_green", "red_green", "red", "green", "viridis"
    ] = "orange_blue"
    overlay: Literal["grayscale", "original", "mask_black", "none"] = "grayscale"
    opacity: float = 1


@dataclass(frozen=True)
class ImageInput:
    """An image as one model takes it.

    Models differ in their range of pixel values. *Light* is the common scale, on which 0 is black
    and 1 is white.
    """

    #: Height, width and channels, whatever order the model has them in.
    shape: tuple[int, int, int]
    #: The model's values for black and for white: one value, or one for each channel.
    black: tuple[float, ...] = (0,)
    white: tuple[float, ...] = (1,)
    channels_first: bool = False
    #: How a file of another size is resized.
    resize: Resize = defaults.RESIZE
    view: View = field(default_factory=View)
    #: If the training table had a column for each pixel, the names of those columns.
    columns: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_normalised(self) -> bool:
        """Whether the model's range is so small that 8-bit pixels must be scaled down for it."""
        return max(self.white) <= _MAX_NORMALISED_WHITE

    def from_unit_range(self, light: Array) -> Array:
        """From the scale of 0 for black and 1 for white to the model's values."""
        black = np.array(self.black, np.float32)
        white = np.array(self.white, np.float32)
        return np.asarray(light * (white - black) + black, np.float32)

    def to_light(self, pixels: Array) -> Array:
        """From the model's values to the scale of 0 for black and 1 for white."""
        black = np.array(self.black, np.float32)
        white = np.array(self.white, np.float32)
        return np.asarray((pixels - black) / (white - black))


@dataclass(frozen=True)
class TextInput:
    """A text as one model takes it."""

    form: Literal["string", "tokens", "ids"] = "string"
    #: How many tokens the model reads, or 0 for any number. Shorter sequences are padded.
    length: int = 0
    #: For the form "ids", the word of each id. For other forms, the words that count as known.
    vocabulary: tuple[str, ...] = ()
    #: The id of padding, and the id of an unknown word.
    padding: int = defaults.PADDING_ID
    unknown: int = 1
    #: Whether padding goes before the text and not after it.
    pads_first: bool = False
    #: Whether the model turns a string to lower case, and whether it strips the punctuation. The
    #: consumer has no model at hand, so it splits strings into words by these two flags.
    lowers: bool = True
    strips: bool = True
    #: The *key tokens*: the most influential ones in training, which the monitor follows singly.
    keys: tuple[str, ...] = ()

    @cached_property
    def known(self) -> frozenset[str]:
        """The vocabulary without marks such as [UNK]."""
        return frozenset(word for word in self.vocabulary if not is_unknown_mark(word))

    def word(self, token_id: int) -> str:
        """The word of an id, or a name such as #812 if the vocabulary does not have the id."""
        return self.vocabulary[token_id] if token_id < len(self.vocabulary) else f"#{token_id}"

    def words(self, document: Any) -> list[str]:
        """The tokens that the model reads of a `Document`, without padding."""
        if self.form == "ids":
            return [self.word(token_id) for token_id in document if token_id != self.padding]
        if self.form == "tokens":
            return [token for token in document if token]
        # TensorFlow knows only ASCII's lower case and white space, as Python's bytes do.
        encoded = document.encode()
        if self.lowers:
            encoded = encoded.lower()
        if self.strips:
            encoded = encoded.translate(None, _PUNCTUATION)
        if self.length:
            words = encoded.split(maxsplit=self.length)[: self.length]
        else:
            words = encoded.split()
        # Decoding all words in one call is much faster than decoding each.
        return b" ".join(words).decode().split(" ") if words else []

    def unknown_flags(self, words: list[str]) -> list[bool]:
        """For each word, whether the model reads it as unknown."""
        if self.form == "ids":
            unknown_word = self.word(self.unknown)
            return [word == unknown_word for word in words]
        known = self.known
        return [word not in known for word in words]

    def padded(self, document: Any) -> tuple[Any, ...]:
        """A sequence of tokens or ids, filled up to the model's length."""
        filler = self.padding if self.form == "ids" else ""
        padding = (filler,) * (self.length - len(document))
        return (*padding, *document) if self.pads_first else (*document, *padding)

    def read(self, cell: Any) -> Document:
        """A cell of a table or an event as a document. A missing value is the empty document.

        The message of a SkewlightError is the end of a sentence whose subject is the cell.
        """
        is_missing = cell is None or cell != cell  # Only NaN differs from itself.
        if is_missing or (isinstance(cell, str | list | tuple) and not cell):
            return "" if self.form == "string" else ()
        if self.form == "string":
            return _read_string(cell)
        sequence = _read_tokens(cell) if self.form == "tokens" else _read_ids(cell)
        max_tokens = self.length or MAX_TOKENS
        if len(sequence) > max_tokens:
            raise SkewlightError(
                f"has {len(sequence):,} tokens, but the model takes {max_tokens:,}"
            )
        return sequence


def is_unknown_mark(word: str) -> bool:
    """Whether a vocabulary's entry stands for all unknown words, as [UNK] and <oov> do."""
    return bool(_UNKNOWN_MARK.fullmatch(word))


def _read_string(cell: Any) -> str:
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, list | dict):
        raise SkewlightError("must be a text, not a list or an object")
    text = str(cell)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise SkewlightError(f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text


def _read_tokens(cell: Any) -> tuple[str, ...]:
    tokens = cell.split() if isinstance(cell, str) else cell
    if not isinstance(tokens, list | tuple) or not all(type(token) is str for token in tokens):
        raise SkewlightError("must be a list of tokens")
    return tuple(tokens)


def _read_ids(cell: Any) -> tuple[int, ...]:
    try:
        ids = np.array(cell)
    except ValueError:
        ids = None
    if ids is None or ids.ndim != 1 or ids.dtype.kind not in "iuf" or not (ids % 1 == 0).all():
        raise SkewlightError("must be a list of token ids")
    if len(ids) and not 0 <= ids.min() <= ids.max() < 2**31:
        raise SkewlightError("holds a token id that is negative or too large")
    return tuple(ids.astype(int).tolist())
