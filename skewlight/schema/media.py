"""How a model takes an image or a text."""

import math
import re
import string
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError

MAX_MEDIA_FEATURES = 16
MAX_TEXT_LENGTH = 200_000
MAX_TOKENS = 4_096

Resize = Literal["bilinear", "nearest", "pillow-bilinear", "pillow-bicubic"]
#: A string, or a sequence of strings, or of ids.
Document = str | tuple[str, ...] | tuple[int, ...]

_PUNCTUATION = string.punctuation.encode()
_UNKNOWN_WORD = re.compile(r"[\[<](unk|oov|unknown)[\]>]", re.IGNORECASE)


@dataclass(frozen=True)
class View:
    """How the record page first draws an image's attributions."""

    type: Literal["pixels", "outlines"] = "pixels"
    polarity: Literal["positive", "negative", "both"] = "both"
    #: Percentiles of the attributions' size: smaller ones are hidden, larger ones saturate.
    clip_below: float = 0
    clip_above: float = 99.9
    colors: Literal[
        "orange_blue", "pink_green", "pink_white_green", "red_green", "red", "green", "viridis"
    ] = "orange_blue"
    overlay: Literal["grayscale", "original", "mask_black", "none"] = "grayscale"
    opacity: float = 1


@dataclass(frozen=True)
class ImageInput:
    #: Height, width and channels, whatever order the model has them in.
    shape: tuple[int, int, int]
    #: The model's numbers for no light and for full light: one, or one for each channel.
    black: tuple[float, ...] = (0,)
    white: tuple[float, ...] = (1,)
    channels_first: bool = False
    resize: Resize = defaults.RESIZE
    view: View = field(default_factory=View)
    #: Where the training table had a column for each pixel, their names.
    columns: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_normalised(self) -> bool:
        """Whether whole numbers up to 255 cannot be the model's own."""
        return max(self.white) <= 4

    def from_light(self, light: Array) -> Array:
        """From 0 for black and 1 for white to the model's numbers."""
        black, white = np.array(self.black, "f4"), np.array(self.white, "f4")
        return np.asarray(light * (white - black) + black, np.float32)

    def to_light(self, pixels: Array) -> Array:
        black, white = np.array(self.black, "f4"), np.array(self.white, "f4")
        return np.asarray((pixels - black) / (white - black))


@dataclass(frozen=True)
class TextInput:
    form: Literal["string", "tokens", "ids"] = "string"
    #: How many tokens the model reads. Shorter sequences are padded.
    length: int = 0
    #: For ids, each one's word. Otherwise the words that count as known.
    vocabulary: tuple[str, ...] = ()
    padding: int = defaults.PADDING_ID
    unknown: int = 1
    pads_first: bool = False
    #: How a string becomes words where the model is not at hand, as in the consumer.
    lowers: bool = True
    strips: bool = True
    #: The tokens of most influence in training, which the monitor follows one by one.
    keys: tuple[str, ...] = ()

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(word for word in self.vocabulary if not is_unknown_mark(word))

    def word(self, id: int) -> str:
        return self.vocabulary[id] if id < len(self.vocabulary) else f"#{id}"

    def words(self, document: Any) -> list[str]:
        """The tokens that the model reads, without padding."""
        if self.form == "ids":
            return [self.word(id) for id in document if id != self.padding]
        if self.form == "tokens":
            return [token for token in document if token]
        # As bytes, since TensorFlow's lower case and white space are ASCII's.
        raw = document.encode().lower() if self.lowers else document.encode()
        raw = raw.translate(None, _PUNCTUATION) if self.strips else raw
        words = raw.split(maxsplit=self.length or -1)[: self.length or None]
        return b" ".join(words).decode().split(" ") if words else []

    def unknown_flags(self, words: list[str]) -> list[bool]:
        if self.form == "ids":
            unknown = self.word(self.unknown)
            return [word == unknown for word in words]
        known = self.known
        return [word not in known for word in words]

    def padded(self, document: Any) -> tuple[Any, ...]:
        filler = (self.padding if self.form == "ids" else "",) * (self.length - len(document))
        return (*filler, *document) if self.pads_first else (*document, *filler)

    def read(self, value: Any) -> Document:
        """A cell of a table or an event as a document. No text is the empty one."""
        if value is None or value != value or (isinstance(value, str | list | tuple) and not value):
            return "" if self.form == "string" else ()
        if self.form == "string":
            value = value[0] if isinstance(value, list) and len(value) == 1 else value
            if isinstance(value, list | dict):
                raise SkewlightError("must be a text, not a list or an object")
            if len(text := str(value)) > MAX_TEXT_LENGTH:
                raise SkewlightError(f"is over the limit of {MAX_TEXT_LENGTH:,} characters")
            return text
        if self.form == "tokens":
            tokens = value.split() if isinstance(value, str) else value
            if not isinstance(tokens, list | tuple) or not all(type(t) is str for t in tokens):
                raise SkewlightError("must be a list of tokens")
            return self._fitted(tuple(tokens))
        try:
            ids = np.array(value)
        except ValueError:
            ids = np.array(None)
        if ids.ndim != 1 or ids.dtype.kind not in "iuf" or not (ids % 1 == 0).all():
            raise SkewlightError("must be a list of token ids")
        if len(ids) and not 0 <= ids.min() <= ids.max() < 2**31:
            raise SkewlightError("holds a token id that is negative or too large")
        return self._fitted(tuple(ids.astype(int).tolist()))

    def _fitted(self, sequence: Any) -> Document:
        if len(sequence) > (most := self.length or MAX_TOKENS):
            raise SkewlightError(f"has {len(sequence):,} tokens, but the model takes {most:,}")
        return sequence


def is_unknown_mark(word: str) -> bool:
    return bool(_UNKNOWN_WORD.fullmatch(word))
