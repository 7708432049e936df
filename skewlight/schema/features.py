"""A model's inputs: each `Feature`, and the `Schema` that lists and groups them.

Both classes are stored in a bundle's manifest, so their fields are part of the stored format.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from skewlight.schema.arrays import Array, Value
from skewlight.schema.column_types import ColumnType
from skewlight.schema.media import ImageInput, TextInput

#: Registration refuses a table that is over one of these two limits.
MAX_FEATURES = 2_000
MAX_CATEGORIES = 1_000_000
#: Models compute in 32 bits, where anything larger is infinite.
MAX_MAGNITUDE = float(np.finfo(np.float32).max)

Storage = Literal["text", "integer", "float", "boolean"]

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_KEY_OF_BOOLEAN = {"true": "1", "false": "0"}


def category_key(value: Value) -> str:
    """One spelling for all the ways in which tables and events write the same category.

    >>> [category_key(value) for value in (7, "7", 7.0, "007", True, "true")]
    ['7', '7', '7', '007', '1', '1']
    """
    text = str(value)
    whole_number = _WHOLE_NUMBER.fullmatch(text)
    return whole_number[1] if whole_number else _KEY_OF_BOOLEAN.get(text.lower(), text)


def class_name(value: Value) -> str:
    """A model's class or category as text: a string as it is, anything else by its key."""
    return value if isinstance(value, str) else category_key(value)


@dataclass(frozen=True)
class Feature:
    """One input of a model: a column of the training table."""

    name: str
    kind: Literal["numeric", "categorical", "image", "text"] = "numeric"
    #: The type of value that the model was trained on. Categories may be numbers too.
    storage: Storage = "float"
    #: The categories that training had. A category's *code* is its index here.
    categories: tuple[str, ...] = ()
    #: Whether the model takes a missing value, and whether it takes a category that training did
    #: not have. If it does not, the baseline's value is used in place of such a value.
    takes_missing: bool = True
    takes_unseen: bool = True
    image: ImageInput | None = None
    text: TextInput | None = None
    #: The name of the model's input tensor that the feature goes into, unless its position says
    #: which. Several features may share one tensor.
    tensor: str = ""
    #: A name under which an event may send all the features of that tensor as one list.
    vector: str = ""
    #: Whether an absent value means zero.
    sparse: bool = False
    #: The tensor or layer at which the feature is attributed, such as its embedding, if the user
    #: named one.
    encoded: str = ""
    #: Baselines that the user gave as values of that tensor or layer.
    encoded_baselines: tuple[tuple[float, ...], ...] = ()
    #: The column's type in the training table. Bundles of format 1 did not keep it.
    column_type: ColumnType | None = None

    @property
    def is_time(self) -> bool:
        """Whether the model takes dates or times here, which rows hold as seconds since 1970."""
        return self.column_type is not None and self.column_type.is_time

    @property
    def is_media(self) -> bool:
        """Whether the feature is an image or a text."""
        return self.kind in ("image", "text")

    @property
    def categorical(self) -> bool:
        return self.kind == "categorical"

    @cached_property
    def _codes(self) -> dict[str, int]:
        """Each category's code, by its key and by its exact name. An exact name wins."""
        by_key = {category_key(name): code for code, name in enumerate(self.categories)}
        by_name = {name: code for code, name in enumerate(self.categories)}
        return by_key | by_name

    def code(self, value: Value) -> int | None:
        """The index of a training category, or None for an unseen one."""
        exact = self._codes.get(str(value))
        return self._codes.get(category_key(value)) if exact is None else exact

    def typed(self, category: str) -> Value:
        """A category as a value of the `storage` type. Raises ValueError if it cannot be one."""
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
    #: Each group's name, and the names of its members.
    groups: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def media(self) -> tuple[int, ...]:
        """The columns of images and texts."""
        return tuple(column for column, feature in enumerate(self.features) if feature.is_media)

    @cached_property
    def _player_names(self) -> list[str]:
        """For each feature, the name of its group, or else its own name."""
        group_of = {member: group for group, members in self.groups for member in members}
        return [group_of.get(name, name) for name in self.names]

    @cached_property
    def players(self) -> tuple[str, ...]:
        """The names that attributions go to: groups, and the features outside any group."""
        return tuple(dict.fromkeys(self._player_names))

    @cached_property
    def player_of(self) -> Array:
        """For each feature, the index of its player."""
        index_by_name = {name: index for index, name in enumerate(self.players)}
        return np.array([index_by_name[name] for name in self._player_names])


def encode_categories(feature: Feature, values: Sequence[Value]) -> tuple[Array, tuple[str, ...]]:
    """The code of each value, and the categories among the values that training did not have.

    Those unseen categories get the codes after the last training category. A missing value is NaN.

    >>> shop = Feature("shop", "categorical", "text", categories=("north", "south"))
    >>> codes, unseen = encode_categories(shop, ["south", "east", None])
    >>> codes.tolist(), unseen
    ([1.0, 2.0, nan], ('east',))
    """
    unseen: dict[str, int] = {}
    empty_is_missing = not (feature.column_type and feature.column_type.keeps_empty)
    codes = np.empty(len(values))
    for i, value in enumerate(values):
        code = None if value is None else feature.code(value)
        if code is not None:
            codes[i] = code
        elif value is None or (value == "" and empty_is_missing) or value != value:
            # Only NaN differs from itself.
            codes[i] = np.nan
        else:
            name = value if isinstance(value, str) else category_key(value)
            codes[i] = len(feature.categories) + unseen.setdefault(name, len(unseen))
    return codes, tuple(unseen)
