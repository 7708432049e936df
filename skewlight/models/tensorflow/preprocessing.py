"""Turning the features of each SavedModel input into columns of the matrix that the core takes.

`adapter.py` explains the split into preprocessing and core.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.backend import load_tensorflow
from skewlight.models.blocks import CoreInput
from skewlight.models.tensorflow.frozen_graph import FrozenGraph
from skewlight.models.tensors import TensorInput, stacked_pixels
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows


class SavedModelPreprocessor:
    """Passes one input to the core unchanged. Subclasses compute something first.

    `tensors` are the graph's tensors that the core reads, and `core_inputs` describes each of them.
    """

    #: Whether every row gives numbers of the same shape, as the compiled core needs.
    has_fixed_shape = True

    def __init__(self, spec: TensorInput, columns: list[int], tensors: list[Any]):
        self._spec = spec
        self._columns = columns
        self.tensors = tensors
        self.core_inputs = [
            CoreInput(columns, tuple(size or 1 for size in spec.shape)) for _ in tensors
        ]

    def __call__(self, rows: Rows) -> Array:
        """This input's columns of the encoded matrix, with the shape (rows, columns)."""
        arrays = [array.reshape(len(rows), -1) for array in self._core_arrays(rows)]
        # An input that the model does not use has no arrays, and gives no columns.
        no_columns = np.empty((len(rows), 0), np.float32)
        return np.hstack([no_columns, *arrays])

    def restore(self, tf: Any, slices: Iterator[Any]) -> list[Any]:
        """Take the next slice of the matrix for each core input, and turn it back into a tensor."""
        return [
            tf.cast(self._shaped(tf, next(slices), core_input), tensor.dtype)
            for core_input, tensor in zip(self.core_inputs, self.tensors, strict=True)
        ]

    def _core_arrays(self, rows: Rows) -> list[Array]:
        return [self._spec.filled(rows, self._columns)] * len(self.core_inputs)

    def _shaped(self, tf: Any, array: Any, core_input: CoreInput) -> Any:
        return tf.reshape(array, (-1, *core_input.shape))


class _PixelPreprocessor(SavedModelPreprocessor):
    """For an image. The matrix holds its pixels in the order height, width, channel."""

    def __init__(self, spec: TensorInput, columns: list[int], tensors: list[Any], examples: Rows):
        super().__init__(spec, columns, tensors)
        self._feature = examples.features[columns[0]]
        assert self._feature.image
        self.core_inputs = [CoreInput(columns, self._feature.image.shape) for _ in tensors]

    def _core_arrays(self, rows: Rows) -> list[Array]:
        return [stacked_pixels(rows, self._columns[0])] * len(self.core_inputs)

    def _shaped(self, tf: Any, array: Any, core_input: CoreInput) -> Any:
        return self._spec.laid_out(tf, array, self._feature)


class _SubgraphPreprocessor(SavedModelPreprocessor):
    """For an input that first passes through a part of the graph, such as an embedding."""

    def __init__(
        self,
        spec: TensorInput,
        columns: list[int],
        tensors: list[Any],
        examples: Rows,
        run: Callable[..., Any],
    ):
        super().__init__(spec, columns, tensors)
        self._run = run
        arrays = self._core_arrays(examples)
        self.has_fixed_shape = self._shapes_are_fixed(arrays, examples)
        self.core_inputs = [
            CoreInput(columns, array.shape[1:], self._is_held(array)) for array in arrays
        ]

    def _core_arrays(self, rows: Rows) -> list[Array]:
        batch = load_tensorflow().constant(self._spec.filled(rows, self._columns))
        return list(map(np.asarray, self._run(batch)))

    def _shapes_are_fixed(self, arrays: list[Array], examples: Rows) -> bool:
        return all(
            array.shape[:1] == (len(examples),) and array.dtype != object for array in arrays
        )

    def _is_held(self, array: Array) -> bool:
        return False


class _TextSubgraphPreprocessor(_SubgraphPreprocessor):
    def __call__(self, rows: Rows) -> Array:
        # Pooling an empty text takes a mean over no tokens, which gives NaN.
        return np.nan_to_num(super().__call__(rows))

    def _shapes_are_fixed(self, arrays: list[Array], examples: Rows) -> bool:
        """An empty text must give the same shapes as the examples do."""
        if not super()._shapes_are_fixed(arrays, examples):
            return False
        column = self._columns[0]
        text = examples.features[column].text
        assert text
        empty_texts = (text.read(None),) * len(examples.media[column])
        empty_arrays = self._core_arrays(
            replace(examples, media=examples.media | {column: empty_texts})
        )
        row_shapes = [array.shape[1:] for array in arrays]
        return row_shapes == [array.shape[1:] for array in empty_arrays]

    def _is_held(self, array: Array) -> bool:
        """A tensor that is not of floats, such as a padding mask, cannot be interpolated."""
        return array.dtype.kind != "f"


def make_preprocessor(
    graph: FrozenGraph, spec: TensorInput, tensor: Any, columns: list[int], examples: Rows
) -> SavedModelPreprocessor:
    """The preprocessor of the input `tensor`. `examples` holds a few rows that the model takes."""
    feature = examples.features[columns[0]]
    operations = {tensor.op}
    if len(columns) == 1:
        operations = graph.preprocessing_operations(tensor, feature)
    tensors = graph.outputs_of(operations)
    if feature.image:
        return _PixelPreprocessor(spec, columns, tensors, examples)
    if len(operations) == 1:
        return SavedModelPreprocessor(spec, columns, tensors)
    preprocessor_class = _TextSubgraphPreprocessor if feature.text else _SubgraphPreprocessor
    return preprocessor_class(spec, columns, tensors, examples, graph.function([tensor], tensors))
