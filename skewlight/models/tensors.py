"""Turning rows into the input tensors of a Keras model, a SavedModel or an ONNX model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.aspects import pixels_of
from skewlight.schema.features import Feature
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
        feature = rows.features[columns[0]]
        if feature.image:
            pixels = self.laid_out(np, stacked_pixels(rows, columns[0]), feature)
            takes_integers = "float" not in self.dtype
            return np.asarray(np.rint(pixels) if takes_integers else pixels, self.dtype)
        if feature.text and feature.text.form != "string":
            padded = [feature.text.padded(document) for document in rows.items(columns[0])]
            return np.array(padded, object if self.dtype == "string" else self.dtype)
        if len(columns) == 1:
            return self.shaped(rows.column(columns[0]))
        if len(columns) == len(rows.features) and self.dtype != "string":
            return self.shaped(rows.numbers())
        return self.shaped(np.column_stack([rows.column(column) for column in columns]))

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


def stacked_pixels(rows: Rows, column: int) -> Array:
    """The images of one feature, with the shape (rows, height, width, channels)."""
    feature = rows.features[column]
    pictures = rows.items(column)
    # Mixed rows repeat the same few pictures, so each is decoded only once.
    decoded = {picture: pixels_of(feature, picture) for picture in dict.fromkeys(pictures)}
    return np.stack([decoded[picture] for picture in pictures])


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
    feature = rows.features[0]
    if len(rows.features) == 1:
        if feature.text:
            return [
                document if isinstance(document, str) else feature.text.padded(document)
                for document in rows.items(0)
            ]
        pixels = stacked_pixels(rows, 0)
        return pixels[..., 0] if pixels.shape[-1] == 1 else pixels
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
