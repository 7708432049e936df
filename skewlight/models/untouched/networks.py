"""What the untouched Keras, SavedModel and ONNX models share: their inputs and their rounding."""

from collections.abc import Mapping
from typing import Any

from skewlight.schema.base import Array

#: A few times the spacing of 16-bit floats, since every layer rounds.
ROUNDING = {"float16": 2.0**-8, "bfloat16": 2.0**-5}

#: By name, each input's type and its shape without the batch axis.
Inputs = dict[str, tuple[str, tuple[Any, ...]]]


def input_arrays(data: Any, inputs: Inputs) -> dict[str, Array]:
    """From a frame, each input takes the column of its name, or a lone input takes them all."""
    if isinstance(data, Mapping):
        return {name: data[name] for name in inputs}
    arrays = {}
    for name, (dtype, shape) in inputs.items():
        columns = data if len(inputs) == 1 else data[[name]]
        if dtype == "string":
            values = columns.astype(object).fillna("").map(str).to_numpy(object)
        else:
            values = columns.astype(dtype).to_numpy()
        arrays[name] = values.reshape(len(data), *(size or -1 for size in shape))
    return arrays
