"""How each kind of feature is read from events: numbers, categories, texts and images."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from skewlight.consumer.refusals import Refused
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE, Feature, encode_categories
from skewlight.schema.kinds import media_kind
from skewlight.schema.pictures import SHADES, Picture, read_picture
from skewlight.schema.times import parse_time

#: The limit for any value but an image. Parsed JSON can take thirty times its size in memory.
_MOST_VALUE_BYTES = 1 << 21

#: Reads an image that is given as a string or an object. It refuses an array of pixels unparsed.
_decode_wrapped = msgspec.json.Decoder(
    str | dict[str, str | None] | tuple[str | dict[str, str]] | float | None
).decode


class Column(NamedTuple):
    """One feature's values in a batch, in the form that `Rows` holds them."""

    numbers: Array
    #: The rows whose value is too large for the model, or is no number where it must be one.
    unfit_rows: Sequence[int] = ()
    #: The categories that training did not have. Their codes follow the known ones.
    unseen: tuple[str, ...] = ()
    #: The texts or images that `numbers` point to.
    items: tuple[Any, ...] = ()


class FeatureReader(ABC):
    """Checks and encodes the values of one feature. Each kind of feature has a subclass."""

    #: Whether `from_json` is called, and refuses the event, when the feature is left out.
    is_required = False

    def __init__(self, feature: Feature):
        self.feature = feature

    @abstractmethod
    def value(self, raw_value: Any) -> Any:
        """Check one event's value, and convert it. Raises Refused."""

    @abstractmethod
    def column(self, values: tuple[Any, ...]) -> Column:
        """Encode the checked values of a whole batch."""

    def from_json(self, raw: Any, images: Mapping[str, bytes] | None) -> Any:
        """Decode the feature's own part of an event, for `FeatureUnpacker`."""
        return decode_small(self.feature.name, raw)

    def from_record(self, raw_value: Any, images: Mapping[str, bytes]) -> Any:
        """The value that a stored record holds. A list of one value counts as that value."""
        return raw_value[0] if isinstance(raw_value, list) and len(raw_value) == 1 else raw_value

    def from_question(self, raw_value: Any) -> Any:
        """The value that a person gave in a what-if question, in a form that is safe to read."""
        return raw_value


class CategoryReader(FeatureReader):
    """Encodes categories as codes. A category that training did not have gets a new code."""

    def value(self, raw_value: Any) -> Any:
        return _only_value(self.feature, raw_value)

    def column(self, values: tuple[Any, ...]) -> Column:
        distinct = list(dict.fromkeys(values))
        codes, unseen = encode_categories(self.feature, distinct)
        code_of = dict(zip(distinct, codes.tolist(), strict=True))
        numbers = np.fromiter(map(code_of.__getitem__, values), float, len(values))
        unfit_codes = [
            code
            for code, category in enumerate(unseen, len(self.feature.categories))
            if not self._fits(category)
        ]
        unfit_rows = np.flatnonzero(np.isin(numbers, unfit_codes)).tolist() if unfit_codes else []
        return Column(numbers, unfit_rows, unseen)

    def _fits(self, category: str) -> bool:
        """Whether the category can be converted to the type that the model takes."""
        try:
            self.feature.typed(category)
        except ValueError:
            return False
        return True


class NumberReader(FeatureReader):
    """Reads numbers, and reads times as seconds since 1970. A missing value becomes NaN."""

    @cached_property
    def _is_time(self) -> bool:
        return self.feature.is_time

    def value(self, raw_value: Any) -> Any:
        feature = self.feature
        # A number in a CSV body comes as a string, and this runs for each of its cells.
        value = raw_value if type(raw_value) is str else _only_value(feature, raw_value)
        if value is None or value == "":
            return None
        try:
            return parse_time(value) if self._is_time else float(value)
        except (ValueError, OverflowError) as error:
            if self._is_time:
                raise Refused(f"Feature {feature.name!r} must be a time: {error}") from None
            raise Refused(not_a_number(feature, value)) from None

    def column(self, values: tuple[Any, ...] | Array) -> Column:
        numbers = np.array(values, float)
        if self.feature.sparse:
            # In a sparse feature, a value that is left out means zero.
            numbers[np.isnan(numbers)] = 0
        return Column(numbers, np.flatnonzero(np.abs(numbers) > MAX_MAGNITUDE).tolist())


class ItemReader(FeatureReader):
    """Reads values that stay Python objects. `FeatureUnpacker` checks them before `value`."""

    @abstractmethod
    def to_item(self, decoded: Any) -> Any:
        """The document or picture for a result of `from_json`. Raises SkewlightError."""

    @abstractmethod
    def to_record(self, item: Any) -> tuple[Any, list[bytes]]:
        """The value that a record keeps, and the contents of the files that are stored apart."""

    def value(self, raw_value: Any) -> Any:
        return raw_value

    def column(self, values: tuple[Any, ...]) -> Column:
        return Column(np.arange(len(values)), items=values)


class TextReader(ItemReader):
    """Reads a text, or a list of tokens."""

    def to_item(self, decoded: Any) -> Any:
        """A text that is left out is the empty document."""
        assert self.feature.text
        try:
            return self.feature.text.read(_unwrapped(decoded))
        except (SkewlightError, ValueError) as error:
            raise SkewlightError(f"Feature {self.feature.name!r} {error}.") from None

    def to_record(self, item: Any) -> tuple[Any, list[bytes]]:
        return item, []

    def from_record(self, raw_value: Any, images: Mapping[str, bytes]) -> Any:
        """A list of one token stays a list."""
        return raw_value


class ImageReader(ItemReader):
    """Reads an image. A record holds only its digest, and the content is stored apart."""

    is_required = True

    def from_json(self, raw: Any, images: Mapping[str, bytes] | None) -> Any:
        return _picture_of(self.feature, raw, images)

    def to_item(self, decoded: Any) -> Any:
        """`from_json` has already made the picture."""
        return decoded

    def to_record(self, item: Any) -> tuple[Any, list[bytes]]:
        return item.shown, [item.content]

    def from_record(self, raw_value: Any, images: Mapping[str, bytes]) -> Any:
        return _picture_of(self.feature, raw_value, images)

    def from_question(self, raw_value: Any) -> Any:
        """A person may send an image or name a plain shade, but never name a file on the server."""
        is_shade = isinstance(raw_value, str) and raw_value in SHADES
        return raw_value if is_shade else _picture_of(self.feature, raw_value)


_READERS: dict[str, type[FeatureReader]] = {
    "numeric": NumberReader,
    "categorical": CategoryReader,
    "text": TextReader,
    "image": ImageReader,
}


def reader_for(feature: Feature) -> FeatureReader:
    return _READERS[feature.kind](feature)


def not_a_number(feature: Feature, value: Any) -> str:
    """The reason for refusing a value of a numeric feature."""
    return f"Feature {feature.name!r} must be a number that fits 32 bits, not {str(value)[:40]!r}."


def _only_value(feature: Feature, value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, (list, dict)):
        raise Refused(f"Feature {feature.name!r} must be one value, not a list or an object.")
    return value


def decode_small(name: str, raw: msgspec.Raw) -> Any:
    """Decode the JSON of any value but an image. Raises SkewlightError if it is too long."""
    if len(raw) > _MOST_VALUE_BYTES:
        raise SkewlightError(f"Feature {name!r} is over the limit of {_MOST_VALUE_BYTES:,} bytes.")
    return msgspec.json.decode(raw)


def _unwrapped(value: Any) -> Any:
    """TF Serving's clients may send a string as bytes."""
    if isinstance(value, dict) and isinstance(value.get("b64"), str):
        return base64.b64decode(value["b64"]).decode()
    return value


def _picture_of(feature: Feature, value: Any, stored: Mapping[str, bytes] | None = None) -> Picture:
    """Read an image from a value that came from outside, and so is never treated as a path.

    `stored` holds the images that the value may name by digest. Raises SkewlightError.
    """
    assert feature.image
    try:
        is_raw = isinstance(value, msgspec.Raw)
        picture = read_picture(_image_value(value, feature.image.size) if is_raw else value, stored)
    except SkewlightError as error:
        raise SkewlightError(f"Feature {feature.name!r} {error}.") from None
    # Measuring the picture decodes it, so a damaged image is refused here and not later.
    media_kind(feature).gauges(picture)
    return picture


def _image_value(raw: msgspec.Raw, size: int) -> Any:
    """Decode an image's JSON. An array of pixels must hold exactly `size` numbers."""
    try:
        value = _decode_wrapped(raw)
        return list(value) if isinstance(value, tuple) else value
    except msgspec.ValidationError:
        text = bytes(raw)
    # Counting first keeps an array of the wrong size from ever being built.
    count = text.count(b",") + 1
    if count != size or text.count(b"[") > 2 * size + 4 or b"{" in text:
        raise SkewlightError(
            f"is not an array of the {size:,} numbers that the model takes, but has {count:,}"
        )
    return msgspec.json.decode(text)
