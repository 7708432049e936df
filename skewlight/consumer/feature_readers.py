"""How each kind of feature is read from events: numbers, categories, texts and images."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skewlight.consumer.media_events import picture_of
from skewlight.consumer.refusals import Refused
from skewlight.schema.arrays import Array
from skewlight.schema.features import MAX_MAGNITUDE, Feature, encode_categories
from skewlight.schema.pictures import SHADES
from skewlight.schema.times import parse_time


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

    def __init__(self, feature: Feature):
        self.feature = feature

    @abstractmethod
    def value(self, raw_value: Any) -> Any:
        """Check one event's value, and convert it. Raises Refused."""

    @abstractmethod
    def column(self, values: tuple[Any, ...]) -> Column:
        """Encode the checked values of a whole batch."""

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

    def value(self, raw_value: Any) -> Any:
        feature = self.feature
        value = _only_value(feature, raw_value)
        if value is None or value == "":
            return None
        try:
            return parse_time(value) if feature.is_time else float(value)
        except (ValueError, OverflowError) as error:
            if feature.is_time:
                raise Refused(f"Feature {feature.name!r} must be a time: {error}") from None
            raise Refused(not_a_number(feature, value)) from None

    def column(self, values: tuple[Any, ...]) -> Column:
        numbers = np.array(values, float)
        if self.feature.sparse:
            # In a sparse feature, a value that is left out means zero.
            numbers[np.isnan(numbers)] = 0
        return Column(numbers, np.flatnonzero(np.abs(numbers) > MAX_MAGNITUDE).tolist())


class _ItemReader(FeatureReader):
    """Reads values that stay Python objects. `FeatureUnpacker` has already checked them."""

    def value(self, raw_value: Any) -> Any:
        return raw_value

    def column(self, values: tuple[Any, ...]) -> Column:
        return Column(np.arange(len(values)), items=values)


class TextReader(_ItemReader):
    """Reads a text, or a list of tokens."""

    def from_record(self, raw_value: Any, images: Mapping[str, bytes]) -> Any:
        """A list of one token stays a list."""
        return raw_value


class ImageReader(_ItemReader):
    """Reads an image. A record holds only its digest, and the content is stored apart."""

    def from_record(self, raw_value: Any, images: Mapping[str, bytes]) -> Any:
        return picture_of(self.feature, raw_value, images)

    def from_question(self, raw_value: Any) -> Any:
        """A person may send an image or name a plain shade, but never name a file on the server."""
        is_shade = isinstance(raw_value, str) and raw_value in SHADES
        return raw_value if is_shade else picture_of(self.feature, raw_value)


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
    if isinstance(value, list | dict):
        raise Refused(f"Feature {feature.name!r} must be one value, not a list or an object.")
    return value
