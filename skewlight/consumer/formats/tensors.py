"""Turns tensors and columns into rows. Requests and responses both use these layouts."""

import math
from typing import Any

import numpy as np

from skewlight.consumer.refusals import Refused

#: Bounds the number of events that one message can turn into.
MAX_PREDICTIONS = 10_000


def check_row_count(count: int) -> None:
    """Raises Refused if a body holds no predictions, or too many."""
    if not 0 < count <= MAX_PREDICTIONS:
        raise Refused(f"A body must hold 1 to {MAX_PREDICTIONS:,} predictions, not {count:,}.")


def is_tensor_list(value: Any) -> bool:
    """Whether these are the `inputs` or `outputs` of the Open Inference Protocol."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "shape" in first and "name" in first


def tensor_columns(tensors: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """By name, each Open Inference tensor's rows."""
    return {tensor["name"]: tensor_rows(tensor["data"], tensor["shape"]) for tensor in tensors}


def tensor_rows(data: list[Any], shape: list[int]) -> list[Any]:
    """Flat or nested data as one list of values for each row."""
    is_one_row = len(shape) == 2 and shape[0] == 1 and 0 < len(data) == shape[1]
    if is_one_row and type(data[0]) is not list:
        # The most common case needs no reshaping.
        return [data]
    values = np.array(data, object)
    # A negative dimension stands for any size, so such a shape cannot be checked.
    if not values.size or (min(shape, default=0) >= 0 and values.size != math.prod(shape)):
        raise Refused(f"A tensor of shape {str(shape)[:40]} holds {values.size:,} values.")
    return list(values.reshape(shape[0] if shape else 1, -1).tolist())


def seldon_rows(data: dict[str, Any]) -> Any:
    """The rows of Seldon Core 1's `data`."""
    if tensor := data.get("tensor"):
        return tensor_rows(tensor["values"], tensor["shape"])
    return data["ndarray"]


def is_seldon_data(value: Any) -> bool:
    """Whether the value is the `data` of a Seldon Core 1 message."""
    return isinstance(value, dict) and ("ndarray" in value or "tensor" in value)


def rows_of_columns(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn {"x": [1, 2]} into [{"x": 1}, {"x": 2}]. Raises Refused if the lengths differ."""
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise Refused(f"The body's columns have different lengths: {sorted(lengths)[:8]}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
