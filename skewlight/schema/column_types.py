"""A column's type in the training table, and how to give live values that type again.

`Rows` holds all values as floats, but the original type can matter to a model. A pipeline may treat
2 and 2.0 differently, and a boosted model reads a pandas category by its position.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array

#: Every pandas time type can hold this many seconds before and after 1970.
_MAX_EPOCH_SECONDS = 9.2e9
#: How the names of numpy's types begin. Of pandas's nullable types only "boolean" begins so too.
_NUMPY_PREFIXES = ("int", "uint", "float", "bool")


@dataclass(frozen=True)
class ColumnType:
    """One column's pandas type. The fields are stored in a bundle's manifest."""

    #: pandas's name for the type of the values, or "date" for objects of `datetime.date`.
    dtype: str
    #: For a pandas category: its categories, in order.
    categories: tuple[str, ...] = ()
    ordered: bool = False
    #: Whether a value outside `categories` counts as missing, as it does in a boosted model.
    closed: bool = False
    #: Whether a column of objects marks a missing value with None rather than NaN.
    missing_is_none: bool = False
    #: Whether the model answers differently when these whole numbers come as floats.
    strict: bool = False
    #: Whether the model answers differently for the empty string than for a missing value.
    keeps_empty: bool = False

    @property
    def is_time(self) -> bool:
        return self.dtype.startswith("date")

    @property
    def is_whole(self) -> bool:
        """Whether the type holds only integers or booleans."""
        return self.dtype.lower().startswith(("int", "uint", "bool"))

    def fits(self, numbers: Array) -> Array:
        """Which of these floats a column of integers or booleans can hold."""
        if self.dtype.startswith("bool"):
            fitting = (numbers == 0) | (numbers == 1)
        else:
            limits = np.iinfo(self.dtype.lower())
            fitting = (numbers % 1 == 0) & (numbers >= limits.min) & (numbers <= limits.max)
        # The nullable integer types of pandas have a capital letter, as in Int64.
        nullable = self.dtype == "boolean" or self.dtype[0].isupper()
        return np.asarray(fitting | (nullable & np.isnan(numbers)))

    def series(self, values: Array) -> Any:
        """A pandas column from floats with NaN, or from objects with None.

        If the type cannot hold one of the numbers, the column has floats, as it would in pandas.
        """
        import pandas as pd

        if self.is_time:
            return self._times(values)
        if self.dtype == "object":
            missing: Any = None if self.missing_is_none else np.nan
            return pd.Series(np.where(pd.isna(values), missing, values), dtype=object)
        if self.is_whole and not self.fits(values.astype(float, copy=False)).all():
            return pd.Series(values.astype(float))
        if self.dtype.startswith(_NUMPY_PREFIXES) and self.dtype != "boolean":
            return pd.Series(values.astype(self.dtype), copy=False)
        return pd.Series(values, dtype=self.dtype)

    def categorical(self, values: Array, categories: list[Any]) -> Any:
        """A pandas category of these objects. `categories` is `self.categories`, typed."""
        import pandas as pd

        codes = {category: code for code, category in enumerate(categories)}
        if not self.closed:
            for value in dict.fromkeys(values.tolist()):
                if value is not None:
                    codes.setdefault(value, len(codes))
        index = pd.Index(self.series(np.array(list(codes), object)))
        positions = [codes.get(value, -1) for value in values.tolist()]
        return pd.Series(pd.Categorical.from_codes(positions, index, self.ordered))

    def _times(self, seconds: Array) -> Any:
        import pandas as pd

        microseconds = np.round(np.clip(seconds, -_MAX_EPOCH_SECONDS, _MAX_EPOCH_SECONDS) * 1e6)
        moments = pd.Series(microseconds.astype("datetime64[us]"))
        if self.dtype == "date":
            return moments.dt.date
        # A type with a time zone has a name such as "datetime64[ns, UTC]".
        has_zone = "," in self.dtype
        return (moments.dt.tz_localize("UTC") if has_zone else moments).astype(self.dtype)
