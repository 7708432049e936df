"""The interfaces of a kind of feature: `FeatureKind` for all, `MediaKind` for images and texts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.aspects import Aspect
from skewlight.schema.features import Feature
from skewlight.schema.pictures import OpenFile


class FeatureKind(ABC):
    """How one feature's values are given a baseline and shown."""

    #: The names of the baselines that such a feature gets, unless the user gives baselines.
    default_baselines: tuple[str, ...] = ()

    def __init__(self, feature: Feature):
        self.feature = feature

    @abstractmethod
    def typical_value(self, values: Array, weights: Array) -> float:
        """The default baseline's entry in `Rows.values`, from the training rows' entries."""

    @abstractmethod
    def distinct_values(self, values: Array) -> list[Any]:
        """The numbers or categories that the feature takes, given its entries in `Rows.values`."""

    def baseline_cells(self, baseline: Any) -> list[Any]:
        """A baseline from the model's metadata as cells: one for each position, or one for all."""
        return list(np.array(baseline, object).ravel())

    def shown(self, values: Array) -> list[Any]:
        """The values of `Rows.column` as JSON shows them. NaN becomes None."""
        return [None if value != value else value for value in values.tolist()]

    def is_one_value(self, sequence: Any) -> bool:
        """Whether a list or an array is one row's value, and not a value for each row."""
        return False


class MediaKind(FeatureKind):
    """A kind whose values are *items*, pictures or documents, which do not fit in one number.

    A row holds an index into its batch's items. The kind also says how an item is read from a
    cell, and which numbers the monitor follows in its place (see `schema/aspects.py`).
    """

    @property
    def size(self) -> int:
        """How many numbers one item is decoded into, before the model encodes it."""
        return 0

    @property
    def takes_lists(self) -> bool:
        """Whether a cell whose text looks like a JSON list should be parsed as a list."""
        return True

    @abstractmethod
    def read(
        self,
        cell: Any,
        stored: Mapping[str, bytes] | None = None,
        open_file: OpenFile | None = None,
    ) -> Any:
        """A cell as an item. `stored` holds the files that cells name by their digest."""

    def spread_columns(self, names: Sequence[str], is_only_feature: bool) -> Sequence[str]:
        """Which of a table's columns hold one number each of an item. Usually none do."""
        return ()

    def check(self, item: Any) -> None:
        """Raise SkewlightError if an item that was read cannot be decoded for the model."""

    def files(self, items: Sequence[Any]) -> dict[str, bytes]:
        """The files, by digest, that `read` needs to turn the items' JSON back into items."""
        return {}

    @abstractmethod
    def plain_batch(self, items: Sequence[Any]) -> Any:
        """The items for a model that declares no inputs, and has only this feature."""

    @abstractmethod
    def fingerprint(self, item: Any) -> str:
        """Text that is the same for equal items, to seed their explanations."""

    def typical_value(self, values: Array, weights: Array) -> float:
        """The index of the default baseline's only item, which is `blank_item()`."""
        return 0

    def distinct_values(self, values: Array) -> list[Any]:
        """An item is neither a number nor a category."""
        return []

    @abstractmethod
    def blank_item(self) -> Any:
        """An item with nothing in it."""

    @abstractmethod
    def example_item(self) -> Any:
        """A simple made-up item that is not blank."""

    def named_baselines(self, names: Sequence[str]) -> tuple[Any, ...]:
        """The baselines with these names, or nothing if the kind does not know every name."""
        return ()

    def baseline_cells(self, baseline: Any) -> list[Any]:
        """The whole baseline is one item, even if it is written as a list."""
        return [baseline]

    def depends_on_row(self, baseline: Any) -> bool:
        """Whether this baseline is made anew from each row that is explained."""
        return False

    def baseline_for(self, baseline: Any, item: Any) -> Any:
        """The baseline to use for the row that holds `item`."""
        return baseline

    @abstractmethod
    def aspects(self) -> list[Aspect]:
        """What the monitor follows of each item. The first aspect is the whole feature."""

    @abstractmethod
    def gauges(self, item: Any) -> Array:
        """Measure an item: shape (aspects,). Raises SkewlightError if it cannot be decoded."""

    @abstractmethod
    def summaries(self, detail: Any, total: float) -> Array:
        """Measure the attributions inside an item, whose sum is `total`: shape (aspects,)."""

    def empty_detail(self) -> Any:
        """The detail to show if the model's input has no pixels or tokens, or None for none."""
        return None
