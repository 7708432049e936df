"""The types of arrays, and of the single values that they hold."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]

#: A feature's value as it appears in JSON.
Value = str | float | int | bool | None
