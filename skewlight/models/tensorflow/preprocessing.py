"""Each SavedModel input's way from its features to the columns of the core."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.backend import load_tensorflow
from skewlight.models.blocks import Cut
from skewlight.models.tensorflow.frozen_graph import FrozenGraph
from skewlight.models.tensors import TensorInput, stacked_pixels
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows


class Front:
    """An input that goes to the core as it is. `tensors` are the graph's tensors at the `cuts`."""

    #: Whether every row gives the same count of numbers.
    is_even = True

    def __init__(self, spec: TensorInput, columns: list[int], tensors: list[Any]):
        self._spec = spec
        self._columns = columns
        self.tensors = tensors
        self.cuts = [Cut(columns, tuple(size or 1 for size in spec.shape)) for _ in tensors]

    def __call__(self, rows: Rows) -> Array:
        """This front's columns of the core's matrix."""
        pieces = [piece.reshape(len(rows), -1) for piece in self._pieces(rows)]
        return np.hstack([np.empty((len(rows), 0), "f4"), *pieces])

    def give(self, tf: Any, pieces: Iterator[Any]) -> list[Any]:
        """Turn the next of the matrix's pieces into the core's tensors."""
        return [
            tf.cast(self._shaped(tf, next(pieces), cut), tensor.dtype)
            for cut, tensor in zip(self.cuts, self.tensors, strict=True)
        ]

    def _pieces(self, rows: Rows) -> list[Array]:
        return [self._spec.filled(rows, self._columns)] * len(self.cuts)

    def _shaped(self, tf: Any, piece: Any, cut: Cut) -> Any:
        return tf.reshape(piece, (-1, *cut.shape))


class _ImageFront(Front):
    def __init__(self, spec: TensorInput, columns: list[int], tensors: list[Any], probe: Rows):
        super().__init__(spec, columns, tensors)
        self._feature = probe.features[columns[0]]
        assert self._feature.image
        self.cuts = [Cut(columns, self._feature.image.shape) for _ in tensors]

    def _pieces(self, rows: Rows) -> list[Array]:
        return [stacked_pixels(rows, self._columns[0])] * len(self.cuts)

    def _shaped(self, tf: Any, piece: Any, cut: Cut) -> Any:
        return self._spec.laid_out(tf, piece, self._feature)


class _GraphFront(Front):
    """An input that passes through a part of the graph first, such as a lookup or an embedding."""

    def __init__(
        self, spec: TensorInput, columns: list[int], tensors: list[Any], probe: Rows, run: Any
    ):
        super().__init__(spec, columns, tensors)
        self._run = run
        pieces = self._pieces(probe)
        self.is_even = self._are_even(pieces, probe)
        self.cuts = [Cut(columns, piece.shape[1:], self._is_held(piece)) for piece in pieces]

    def _pieces(self, rows: Rows) -> list[Array]:
        given = load_tensorflow().constant(self._spec.filled(rows, self._columns))
        return list(map(np.asarray, self._run(given)))

    def _are_even(self, pieces: list[Array], probe: Rows) -> bool:
        return all(piece.shape[:1] == (len(probe),) and piece.dtype != object for piece in pieces)

    def _is_held(self, piece: Array) -> bool:
        return False


class _TextFront(_GraphFront):
    def __call__(self, rows: Rows) -> Array:
        # The mean over no tokens at all is no number.
        return np.nan_to_num(super().__call__(rows))

    def _are_even(self, pieces: list[Array], probe: Rows) -> bool:
        """An empty text must also give the same shapes as the others."""
        if not super()._are_even(pieces, probe):
            return False
        column = self._columns[0]
        text = probe.features[column].text
        assert text
        empty = (text.read(None),) * len(probe.media[column])
        blanks = self._pieces(replace(probe, media=probe.media | {column: empty}))
        return [piece.shape[1:] for piece in pieces] == [blank.shape[1:] for blank in blanks]

    def _is_held(self, piece: Array) -> bool:
        return piece.dtype.kind != "f"


def make_front(
    graph: FrozenGraph, spec: TensorInput, tensor: Any, columns: list[int], probe: Rows
) -> Front:
    """The front of the input `tensor`. `probe` holds a few rows that the model takes."""
    feature = probe.features[columns[0]]
    operations = graph.front(tensor, feature) if len(columns) == 1 else {tensor.op}
    tensors = graph.leaving(operations)
    if feature.image:
        return _ImageFront(spec, columns, tensors, probe)
    if len(operations) == 1:
        return Front(spec, columns, tensors)
    front_class = _TextFront if feature.text else _GraphFront
    return front_class(spec, columns, tensors, probe, graph.function([tensor], tensors))
