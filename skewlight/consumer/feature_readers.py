"""How each kind of feature is read from events: numbers, categories, texts and images."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skewlight.consumer.media_events import picture_of
from skewlight.consumer.refusals import Refused
from skewlight.schema.base import Array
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
    def __init__(self, feature: Feature):
        self.feature = feature

    @abstractmethod
    def value(self, given: Any) -> Any:
        """Check one event's value, and convert it. Raises Refused."""

    @abstractmethod
    def column(self, values: tuple[Any, ...]) -> Column:
        """Encode the checked values of a whole batch."""

    def from_record(self, given: Any, images: Mapping[str, bytes]) -> Any:
        """The value that a stored record holds. As in an event, a list of one is that value."""
        return given[0] if isinstance(given, list) and len(given) == 1 else given

    def from_question(self, given: Any) -> Any:
        """The value that a person gave in a what-if, in a form that is safe to read."""
        return given


class CategoryReader(FeatureReader):
    def value(self, given: Any) -> Any:
        return _only_value(self.feature, given)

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
        try:
            self.feature.typed(category)
        except ValueError:
            return False
        return True


class NumberReader(FeatureReader):
    """Times are numbers too: seconds since 1970."""

    def value(self, given: Any) -> Any:
        feature = self.feature
        value = _only_value(feature, given)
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
            numbers[np.isnan(numbers)] = 0
        return Column(numbers, np.flatnonzero(np.abs(numbers) > MAX_MAGNITUDE).tolist())


class _ItemReader(FeatureReader):
    """A kind whose values stay objects. `media_events.Unpacker` has already checked them."""

    def value(self, given: Any) -> Any:
        return given

    def column(self, values: tuple[Any, ...]) -> Column:
        return Column(np.arange(len(values)), items=values)


class TextReader(_ItemReader):
    def from_record(self, given: Any, images: Mapping[str, bytes]) -> Any:
        """A list of one token stays a list."""
        return given


class ImageReader(_ItemReader):
    def from_record(self, given: Any, images: Mapping[str, bytes]) -> Any:
        return picture_of(self.feature, given, images)

    def from_question(self, given: Any) -> Any:
        """Whoever asks may send an image or name a shade, but never a file of this machine."""
        is_shade = isinstance(given, str) and given in SHADES
        return given if is_shade else picture_of(self.feature, given)


_READERS: dict[str, type[FeatureReader]] = {
    "numeric": NumberReader,
    "categorical": CategoryReader,
    "text": TextReader,
    "image": ImageReader,
}


def reader_for(feature: Feature) -> FeatureReader:
    return _READERS[feature.kind](feature)


def not_a_number(feature: Feature, value: Any) -> str:
    return f"Feature {feature.name!r} must be a number that fits 32 bits, not {str(value)[:40]!r}."


def _only_value(feature: Feature, value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        raise Refused(f"Feature {feature.name!r} must be one value, not a list or an object.")
    return value
