"""What all kinds of fault have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skewlight.analysis.impact.normal import Normal, Observed
from skewlight.drawing import formats
from skewlight.schema.arrays import Array, Value
from skewlight.schema.rows import Rows
from skewlight.schema.times import format_time


class Tense(NamedTuple):
    be: str
    has: str
    arrives: str
    arrive: str


PRESENT = Tense("is", "has", "arrives", "arrive")
PAST = Tense("was", "had", "arrived", "arrived")


@dataclass(frozen=True)
class Fault(ABC):
    """A way in which true values may have become the observed ones."""

    column: int
    #: The decimal step to which the observed numbers may have been rounded, or 0.
    step: float

    #: Whether the true values are gone, so that they can only be drawn.
    loses_values: ClassVar[bool] = False

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    @property
    def complexity(self) -> float:
        """About how many numbers were chosen freely to fit the data. A choice among few is half."""
        return 0.5

    @abstractmethod
    def likelihood_ratios(self, observed: Observed) -> Array:
        """For each row, how much likelier its values are with the fault than without it."""

    def true_values(self, normal: Normal, rows: Rows) -> Array:
        """The values of `columns` with the fault undone in every row, shape (rows, columns)."""
        return rows.values[:, self.columns]

    @abstractmethod
    def in_words(self, rows: Rows, tense: Tense) -> str:
        """A clause such as "amount is missing". `rows` name the codes."""

    @abstractmethod
    def describe(self, rows: Rows) -> dict[str, Any]:
        """The `kind` and the parameters, for programs."""


def named_value(rows: Rows, column: int, value: float) -> Value:
    """A value or a category's code as an event would hold it."""
    feature = rows.features[column]
    if np.isnan(value):
        return None
    if feature.categorical:
        return rows.category(column, int(value))
    return format_time(value) if feature.is_time else float(value)


def value_in_words(rows: Rows, column: int, value: float) -> str:
    named = named_value(rows, column, value)
    return repr(named) if isinstance(named, str) else formats.rounded(named)
