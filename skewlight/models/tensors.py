"""Turning rows into the input tensors of a Keras model, a SavedModel or an ONNX model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.features import Feature
from skewlight.schema.kinds import media_kind
from skewlight.schema.kinds.image import ImageKind
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class TensorInput:
    """One input tensor that a model declares."""

    name: str
    #: Without the batch axis.
    shape: tuple[int | None, ...]
    dtype: str
    #: Other names that the input has inside the model's graph.
    aliases: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """How many numbers one row holds. An axis of unknown size counts as 1."""
        return math.prod(size or 1 for size in self.shape)

    @property
    def is_flat(self) -> bool:
        """Whether one row is a vector of numbers."""
        return self.dtype != "string" and len(self.shape) == 1

    def shaped(self, values: Array) -> Array:
        """Give `values` this input's type and shape. A missing string becomes the empty string."""
        if self.dtype == "string":
            texts = ["" if value is None else str(value) for value in values.ravel().tolist()]
            flat = np.array(texts, dtype=object)
        else:
            flat = np.asarray(values, dtype=float)
            if "float" not in self.dtype and np.isnan(flat).any():
                raise ValueError(f"input {self.name!r} takes whole numbers, so none can be missing")
            flat = flat.astype(self.dtype)
        return flat.reshape(len(values), *(size or 1 for size in self.shape))

    def filled(self, rows: Rows, columns: Sequence[int]) -> Array:
        """This input's tensor, made from the features at the positions `columns`."""
        return _TENSOR_MAKERS[rows.features[columns[0]].kind](self, rows, columns)

    def laid_out(self, ops: Any, pixels: Any, feature: Feature) -> Any:
        """Rearrange pixels from the order (height, width, channel) into this input's shape.

        `ops` is numpy for arrays, or the framework's operations for tensors.
        """
        assert feature.image
        pixels = ops.reshape(pixels, (-1, *feature.image.shape))
        if feature.image.channels_first:
            return ops.transpose(pixels, (0, 3, 1, 2))
        shape = feature.image.shape[: len(self.shape)] if None in self.shape else self.shape
        return ops.reshape(pixels, (-1, *shape))


def _table_tensor(spec: TensorInput, rows: Rows, columns: Sequence[int]) -> Array:
    if len(columns) == 1:
        return spec.shaped(rows.column(columns[0]))
    if len(columns) == len(rows.features) and spec.dtype != "string":
        return spec.shaped(rows.numbers())
    return spec.shaped(np.column_stack([rows.column(column) for column in columns]))


def _image_tensor(spec: TensorInput, rows: Rows, columns: Sequence[int]) -> Array:
    pixels = spec.laid_out(np, stacked_pixels(rows, columns[0]), rows.features[columns[0]])
    takes_integers = "float" not in spec.dtype
    return np.asarray(np.rint(pixels) if takes_integers else pixels, spec.dtype)


def _text_tensor(spec: TensorInput, rows: Rows, columns: Sequence[int]) -> Array:
    kind = media_kind(rows.features[columns[0]])
    if not kind.takes_lists:
        return _table_tensor(spec, rows, columns)
    padded = kind.plain_batch(rows.items(columns[0]))
    return np.array(padded, object if spec.dtype == "string" else spec.dtype)


#: By the kind of an input's features, the function that makes the input's tensor.
_TENSOR_MAKERS = {
    "numeric": _table_tensor,
    "categorical": _table_tensor,
    "image": _image_tensor,
    "text": _text_tensor,
}


def stacked_pixels(rows: Rows, column: int) -> Array:
    """The images of one feature, with the shape (rows, height, width, channels)."""
    return ImageKind(rows.features[column]).stacked(rows.items(column))


def columns_of(inputs: Sequence[TensorInput], features: Sequence[Feature]) -> list[list[int]]:
    """For each input, the positions of the features that go into it."""
    columns = list(range(len(features)))
    if features[0].tensor:
        return [
            [column for column in columns if features[column].tensor == tensor.name]
            for tensor in inputs
        ]
    if len(inputs) == len(features):
        return [[column] for column in columns]
    return [columns]


def input_arrays_by_name(inputs: Sequence[TensorInput], rows: Rows) -> dict[str, Array]:
    """The array for each input, by the input's name."""
    inputs_with_columns = zip(inputs, columns_of(inputs, rows.features), strict=True)
    return {tensor.name: tensor.filled(rows, columns) for tensor, columns in inputs_with_columns}


def plain_batch(rows: Rows) -> Any:
    """Rows for a model that declares no inputs.

    If the only feature is an image, the result is an array. If it is a text, the result is a list.
    In all other cases the result is a data frame.
    """
    if len(rows.features) == 1:
        return media_kind(rows.features[0]).plain_batch(rows.items(0))
    frame = rows.to_pandas()
    for column, feature in enumerate(rows.features):
        if feature.image:
            frame[feature.name] = list(stacked_pixels(rows, column))
    return frame


def is_lone_item(rows: Rows) -> bool:
    """Whether the only feature is an image or a text."""
    return bool(rows.media) and len(rows.features) == 1


def flat_batch(rows: Rows) -> Any:
    """A lone image or text as scikit-learn takes it: rows of pixels, or a list of documents."""
    batch = plain_batch(rows)
    return batch if isinstance(batch, list) else batch.reshape(len(rows), -1)


def bare_name(tensor: str) -> str:
    """The name of an input without TensorFlow's additions.

    >>> bare_name("serving_default_age:0")
    'age'
    """
    return tensor.removesuffix(":0").removeprefix("serving_default_")
