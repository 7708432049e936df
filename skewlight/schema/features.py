"""What a model's inputs are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from skewlight.schema.base import Array, Value
from skewlight.schema.column_types import ColumnType
from skewlight.schema.media import ImageInput, TextInput

MAX_FEATURES = 2_000
MAX_CATEGORIES = 1_000_000
#: Models compute in 32 bits, where anything larger is infinite.
MAX_MAGNITUDE = float(np.finfo(np.float32).max)

Storage = Literal["text", "integer", "float", "boolean"]

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_TRUTH = {"true": "1", "false": "0"}


def category_key(value: Value) -> str:
    """One spelling for 7, "7" and 7.0, and for true, "True" and 1. "007" stays apart."""
    text = str(value)
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else _TRUTH.get(text.lower(), text)


def class_name(value: Value) -> str:
    """A model's class or category as text: a string as it is, anything else by its key."""
    return value if isinstance(value, str) else category_key(value)


@dataclass(frozen=True)
class Feature:
    """One input column.

    `storage` is the type that the model was trained on, which for a category may be a number.
    Where the model cannot take a missing value or an unseen category, the baseline's stands in.
    """

    name: str
    kind: Literal["numeric", "categorical", "image", "text"] = "numeric"
    storage: Storage = "float"
    categories: tuple[str, ...] = ()
    takes_missing: bool = True
    takes_unseen: bool = True
    image: ImageInput | None = None
    text: TextInput | None = None
    #: The model's input that it goes into, where position does not say. Several may share one.
    tensor: str = ""
    #: A further name under which it may come in a list with the others of its input.
    vector: str = ""
    #: Whether no value means zero.
    sparse: bool = False
    #: The tensor or layer that its path runs through, and baselines given there.
    encoded: str = ""
    encoded_baselines: tuple[tuple[float, ...], ...] = ()
    #: Its type in the training table. Bundles of format 1 did not keep it.
    column_type: ColumnType | None = None

    @property
    def is_time(self) -> bool:
        """Whether the model takes dates or times here, which rows hold as seconds since 1970."""
        return self.column_type is not None and self.column_type.is_time

    @property
    def is_media(self) -> bool:
        return self.kind in ("image", "text")

    @property
    def categorical(self) -> bool:
        return self.kind == "categorical"

    @cached_property
    def _codes(self) -> dict[str, int]:
        loose = {category_key(name): code for code, name in enumerate(self.categories)}
        return loose | {name: code for code, name in enumerate(self.categories)}

    def code(self, value: Value) -> int | None:
        """The index of a training category, or None for an unseen one."""
        exact = self._codes.get(str(value))
        return self._codes.get(category_key(value)) if exact is None else exact

    def typed(self, category: str) -> Value:
        """A category as the model and the reader expect it. Raises ValueError if it can't be."""
        if self.storage == "text":
            return category
        number = float(category_key(category))
        if not abs(number) <= MAX_MAGNITUDE:
            raise ValueError(category)
        if self.storage == "boolean":
            return bool(number)
        return int(category_key(category)) if number.is_integer() else number


@dataclass(frozen=True)
class Schema:
    """The features in the model's order, and the groups that share one attribution."""

    features: tuple[Feature, ...]
    groups: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def media(self) -> tuple[int, ...]:
        """The columns of images and texts."""
        return tuple(j for j, feature in enumerate(self.features) if feature.is_media)

    @cached_property
    def _credited(self) -> list[str]:
        group_of = {member: group for group, members in self.groups for member in members}
        return [group_of.get(name, name) for name in self.names]

    @cached_property
    def players(self) -> tuple[str, ...]:
        """The names that attributions go to: groups, and the features outside any group."""
        return tuple(dict.fromkeys(self._credited))

    @cached_property
    def player_of(self) -> Array:
        """For each feature, the index of its player."""
        index = {name: i for i, name in enumerate(self.players)}
        return np.array([index[name] for name in self._credited])


def encode_categories(feature: Feature, values: Sequence[Value]) -> tuple[Array, tuple[str, ...]]:
    """Codes for distinct values, and the unseen categories that codes past the end mean."""
    unseen: dict[str, int] = {}
    codes = np.empty(len(values))
    for i, value in enumerate(values):
        code = None if value is None else feature.code(value)
        if code is not None:
            codes[i] = code
        elif value is None or value == "" or value != value:
            codes[i] = np.nan
        else:
            name = value if isinstance(value, str) else category_key(value)
            codes[i] = len(feature.categories) + unseen.setdefault(name, len(unseen))
    return codes, tuple(unseen)
