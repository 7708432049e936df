"""How a protected column sorts the ledger's rows into groups."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.quality.segments import MISSING, OTHER, Segmenter
from skewlight.schema.arrays import Array
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import feature_column

#: A group with fewer predictions is too small to judge, and its figures could tell of one person.
MIN_GROUP_EVENTS = 30
#: These are no groups of people, so nobody is compared with them.
LEFTOVERS = (MISSING, OTHER)


def ledger_column(description: dict[str, Any], name: str) -> str:
    """The ledger's column for a feature or a context field of the model with this description."""
    is_feature = name in description["features"]
    return feature_column(name) if is_feature else context.context_column(name)


def judged_class(description: dict[str, Any]) -> int:
    """The class whose share is the decision rate: the positive one, or else a rare one."""
    if description["task"] != "multiclass":
        return 1
    watched: list[int] = description["watched"]
    return next((index for index in watched if index in description["rare_classes"]), watched[-1])


class StoredGroups(msgspec.Struct):
    names: list[str]
    #: The bounds between the groups, if these are ranges of a number.
    edges: list[float] | None


class Grouper(Segmenter):
    """A `Segmenter` that can be stored, and that cuts whole numbers such as ages into ranges."""

    def __init__(self, column: str, stored: StoredGroups | None = None):
        super().__init__(column)
        if stored and len(stored.names) > len(LEFTOVERS):
            self.names = list(stored.names)
            self._has_seen_values = True
            self._edges = None if stored.edges is None else np.array(stored.edges)
            named = list(enumerate(self.names))[len(LEFTOVERS) :]
            self._index_by_value |= {name: index for index, name in named}

    def stored(self) -> StoredGroups:
        return StoredGroups(self.names, None if self._edges is None else self._edges.tolist())

    def _choose_ranges(self, numbers: Array, kind: pa.DataType) -> None:
        super()._choose_ranges(numbers, pa.float64() if pa.types.is_integer(kind) else kind)
