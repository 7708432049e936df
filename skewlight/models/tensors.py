"""Feeding rows to models that declare tensors: Keras, SavedModel and ONNX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.aspects import pixels_of
from skewlight.schema.base import Array
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class TensorInput:
    name: str
    #: Without the batch axis.
    shape: tuple[int | None, ...]
    dtype: str
    #: What a graph or its layers call it.
    aliases: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return math.prod(size or 1 for size in self.shape)

    @property
    def is_flat(self) -> bool:
        return self.dtype != "string" and len(self.shape) == 1

    def shaped(self, values: Array) -> Array:
        """Real values as this input's tensor. A missing string is the empty one."""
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
        """This input's tensor from the features that go into it."""
        feature = rows.features[columns[0]]
        if feature.image:
            pixels = self.laid_out(np, stacked_pixels(rows, columns[0]), feature)
            whole = "float" not in self.dtype
            return np.asarray(np.rint(pixels) if whole else pixels, self.dtype)
        if feature.text and feature.text.form != "string":
            padded = [feature.text.padded(document) for document in rows.items(columns[0])]
            return np.array(padded, object if self.dtype == "string" else self.dtype)
        if len(columns) == 1:
            return self.shaped(rows.column(columns[0]))
        if len(columns) == len(rows.features) and self.dtype != "string":
            return self.shaped(rows.numbers())
        return self.shaped(np.column_stack([rows.column(j) for j in columns]))

    def laid_out(self, xp: Any, pixels: Any, feature: Feature) -> Any:
        """From pixels in the order height, width, channel to this input's shape."""
        assert feature.image
        pixels = xp.reshape(pixels, (-1, *feature.image.shape))
        if feature.image.channels_first:
            return xp.transpose(pixels, (0, 3, 1, 2))
        shape = feature.image.shape[: len(self.shape)] if None in self.shape else self.shape
        return xp.reshape(pixels, (-1, *shape))


def stacked_pixels(rows: Rows, column: int) -> Array:
    """Shape (rows, height, width, channels). A picture that repeats is decoded once."""
    feature, pictures = rows.features[column], rows.items(column)
    decoded = {picture: pixels_of(feature, picture) for picture in dict.fromkeys(pictures)}
    return np.stack([decoded[picture] for picture in pictures])


def columns_of(inputs: Sequence[TensorInput], features: Sequence[Feature]) -> list[list[int]]:
    """For each input, the features that go into it."""
    if features[0].tensor:
        return [[j for j, f in enumerate(features) if f.tensor == own.name] for own in inputs]
    every = list(range(len(features)))
    return [[j] for j in every] if len(inputs) == len(features) else [every]


def feed(inputs: Sequence[TensorInput], rows: Rows) -> dict[str, Array]:
    both = zip(inputs, columns_of(inputs, rows.features), strict=True)
    return {tensor.name: tensor.filled(rows, columns) for tensor, columns in both}


def plain_batch(rows: Rows) -> Any:
    """For a model that declares nothing: a lone image's array, a lone text's list, or a frame."""
    feature = rows.features[0]
    if len(rows.features) == 1:
        if feature.text:
            return [d if isinstance(d, str) else feature.text.padded(d) for d in rows.items(0)]
        pixels = stacked_pixels(rows, 0)
        return pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    frame = rows.to_pandas()
    for j, feature in enumerate(rows.features):
        if feature.image:
            frame[feature.name] = list(stacked_pixels(rows, j))
    return frame


def is_lone_item(rows: Rows) -> bool:
    """Whether the only feature is an image or a text."""
    return bool(rows.media) and len(rows.features) == 1


def flat_batch(rows: Rows) -> Any:
    """A lone image or text as scikit-learn takes it: rows of pixels, or a list of documents."""
    batch = plain_batch(rows)
    return batch if isinstance(batch, list) else batch.reshape(len(rows), -1)


def bare_name(tensor: str) -> str:
    """`age:0` and `serving_default_age:0` are the input `age`."""
    return tensor.removesuffix(":0").removeprefix("serving_default_")
