"""Feeding rows to models that declare tensors: Keras, SavedModel and ONNX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.models.base import Signature
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class TensorInput:
    name: str
    #: Without the batch axis.
    shape: tuple[int | None, ...]
    dtype: str

    @property
    def width(self) -> int:
        return math.prod(size or 1 for size in self.shape)

    def shaped(self, values: Array) -> Array:
        """Real values as this input's tensor. A missing string is the empty one."""
        if self.dtype == "string":
            texts = ["" if value is None else str(value) for value in values.tolist()]
            values = np.array(texts, dtype=object)
        else:
            values = np.asarray(values, dtype=float)
            if "float" not in self.dtype and np.isnan(values).any():
                raise ValueError(f"input {self.name!r} takes whole numbers, so none can be missing")
            values = values.astype(self.dtype)
        return values.reshape(len(values), *(size or 1 for size in self.shape))


def describe_inputs(inputs: Sequence[TensorInput]) -> Signature:
    """One numeric tensor takes the table's columns in order; otherwise each takes its namesake."""
    if len(inputs) == 1 and inputs[0].dtype != "string" and len(inputs[0].shape) == 1:
        return Signature(width=inputs[0].width, wants="number")
    for tensor in inputs:
        if tensor.width != 1:
            raise SkewlightError(
                f"The model's input {tensor.name!r} has shape {tensor.shape}. Skewlight takes "
                "one flat numeric input, or named inputs of one value each."
            )
    return Signature({t.name: "text" if t.dtype == "string" else "number" for t in inputs})


def feed(inputs: Sequence[TensorInput], rows: Rows) -> dict[str, Array]:
    if len(inputs) != len(rows.features):
        return {inputs[0].name: inputs[0].shaped(rows.numbers())}
    return {tensor.name: tensor.shaped(rows.column(j)) for j, tensor in enumerate(inputs)}
