"""What the untouched Keras, SavedModel and ONNX models share: their inputs and their rounding."""

from collections.abc import Mapping
from typing import Any

from skewlight.schema.arrays import Array

#: The relative error of a network that computes in 16 bits. Every layer rounds, so the error is a
#: few times the spacing of these floats.
ROUNDING_ERRORS = {"float16": 2.0**-8, "bfloat16": 2.0**-5}

#: By name, each input's type and its shape without the batch axis.
InputSpecs = dict[str, tuple[str, tuple[Any, ...]]]


def input_arrays(data: Any, inputs: InputSpecs) -> dict[str, Array]:
    """The array for each input, from a frame or from a mapping that already holds the arrays.

    A single input takes all of a frame's columns. Otherwise each takes the column of its name.
    """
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
