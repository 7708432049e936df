"""A column's type in the training table, and giving values that type again.

Rows are held as floats, but a pipeline may behave otherwise for 2 than for 2.0, and a booster
numbers a pandas category by its position.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.base import Array

#: The seconds since 1970 that every pandas time type can hold.
_TIME_LIMIT = 9.2e9
_NUMPY_TYPES = ("int", "uint", "float", "bool")


@dataclass(frozen=True)
class ColumnType:
    #: pandas's name for the type of the values, or "date" for objects of `datetime.date`.
    dtype: str
    #: For a pandas category: its categories, in order.
    categories: tuple[str, ...] = ()
    ordered: bool = False
    #: Whether a value outside `categories` is missing, as it is to a booster.
    closed: bool = False
    #: Whether a column of objects marks a missing value with None rather than NaN.
    missing_is_none: bool = False
    #: Whether the model answers otherwise when these whole numbers come as floats.
    strict: bool = False

    @property
    def is_time(self) -> bool:
        return self.dtype.startswith("date")

    @property
    def is_whole(self) -> bool:
        return self.dtype.lower().startswith(("int", "uint", "bool"))

    def fits(self, numbers: Array) -> Array:
        """Which of these floats a column of integers or booleans can hold."""
        if self.dtype.startswith("bool"):
            fitting = (numbers == 0) | (numbers == 1)
        else:
            limits = np.iinfo(self.dtype.lower())
            fitting = (numbers % 1 == 0) & (numbers >= limits.min) & (numbers <= limits.max)
        nullable = self.dtype == "boolean" or self.dtype[0].isupper()
        return np.asarray(fitting | (nullable & np.isnan(numbers)))

    def series(self, values: Array) -> Any:
        """A pandas column from floats with NaN, or from objects with None.

        Numbers that the type cannot hold make it a column of floats, as they would in pandas.
        """
        import pandas as pd

        if self.is_time:
            return self._times(values)
        if self.dtype == "object":
            missing: Any = None if self.missing_is_none else np.nan
            return pd.Series(np.where(pd.isna(values), missing, values), dtype=object)
        if self.is_whole and not self.fits(values.astype(float, copy=False)).all():
            return pd.Series(values.astype(float))
        if self.dtype.startswith(_NUMPY_TYPES) and self.dtype != "boolean":
            return pd.Series(values.astype(self.dtype), copy=False)
        return pd.Series(values, dtype=self.dtype)

    def categorical(self, values: Array, categories: list[Any]) -> Any:
        """A pandas category of these objects. `categories` are this type's own, as values."""
        import pandas as pd

        codes = {category: code for code, category in enumerate(categories)}
        for value in () if self.closed else dict.fromkeys(values.tolist()):
            if value is not None:
                codes.setdefault(value, len(codes))
        index = pd.Index(self.series(np.array(list(codes), object)))
        positions = [codes.get(value, -1) for value in values.tolist()]
        return pd.Series(pd.Categorical.from_codes(positions, index, self.ordered))

    def _times(self, seconds: Array) -> Any:
        import pandas as pd

        microseconds = np.round(np.clip(seconds, -_TIME_LIMIT, _TIME_LIMIT) * 1e6)
        moments = pd.Series(microseconds.astype("datetime64[us]"))
        if self.dtype == "date":
            return moments.dt.date
        has_zone = "," in self.dtype
        return (moments.dt.tz_localize("UTC") if has_zone else moments).astype(self.dtype)
