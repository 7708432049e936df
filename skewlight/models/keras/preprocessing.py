"""Turning the features of each Keras input into columns of the matrix that the core takes.

`adapter.py` explains the split into preprocessing and core. There is one preprocessor for each of
the model's inputs, and its class depends on the kind of feature.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from skewlight.models.backend import load_keras
from skewlight.models.blocks import CoreInput
from skewlight.models.keras.framework import keras_framework
from skewlight.models.keras.graph import GraphTensor, LayerCall, needed_for, run_steps
from skewlight.models.tensors import TensorInput, stacked_pixels
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows

#: Layers that treat a number as the code of a category, and not as a quantity.
CATEGORY_LAYERS = {"IntegerLookup", "Embedding", "CategoryEncoding", "Hashing", "OneHot"}


class KerasPreprocessor(ABC):
    """Runs the preprocessing steps of one input. `core_inputs` describes the results.

    `columns` holds the positions of the input's features, and `read_by_core` holds every tensor
    that the core needs.
    """

    #: Whether layers may run before the core. If not, the core takes the input as it is.
    runs_steps = True

    def __init__(
        self,
        columns: list[int],
        spec: TensorInput,
        input_tensor: GraphTensor,
        steps: tuple[LayerCall, ...],
        read_by_core: set[GraphTensor],
        examples: Rows,
    ):
        self._columns = columns
        self._spec = spec
        self._input_tensor = input_tensor
        self._steps = steps
        self._feature = examples.features[columns[0]]
        tensors = [input_tensor] + [output for step in steps for output in step.outputs]
        #: For each core input: a tensor, and whether the core input is that tensor's Keras mask.
        self._outputs = [(tensor, False) for tensor in tensors if tensor in read_by_core]
        self.core_inputs = self._find_core_inputs(examples)

    @classmethod
    def choose_steps(
        cls, input_tensor: GraphTensor, steps: list[LayerCall], feature: Feature
    ) -> tuple[LayerCall, ...]:
        """Choose the preprocessing from `steps`, which depend on only this input.

        It includes the layer that the user named as the feature's encoding.
        """
        required = [step for step in steps if cls._must_precede_core(step, input_tensor)]
        if feature.encoded:
            required += _named_steps(steps, feature)
        return needed_for(steps, (output for step in required for output in step.outputs))

    @staticmethod
    def _must_precede_core(step: LayerCall, input_tensor: GraphTensor) -> bool:
        """A step that handles strings or integers has no gradient, so it cannot be in the core."""
        return _is_discrete(step)

    @abstractmethod
    def __call__(self, rows: Rows) -> Array:
        """This input's columns of the encoded matrix, with the shape (rows, columns)."""

    def restore(self, slices: Sequence[Any], values: dict[GraphTensor, Any]) -> None:
        """Turn slices of the matrix, one for each core input, back into tensors in `values`."""
        ops = keras_framework().ops
        for (tensor, is_mask), core_input, flat in zip(
            self._outputs, self.core_inputs, slices, strict=True
        ):
            shaped = ops.reshape(flat, (-1, *core_input.shape))
            # The matrix holds a boolean as 0.0 or 1.0.
            if is_mask:
                _masking().set_keras_mask(values[tensor], shaped > 0.5)
            elif core_input.held:
                values[tensor] = shaped > 0.5
            else:
                values[tensor] = ops.cast(shaped, tensor.dtype if tensor.is_float else "int32")

    def _find_core_inputs(self, examples: Rows) -> list[CoreInput]:
        shapes = [tuple(size or 1 for size in tensor.shape[1:]) for tensor, _ in self._outputs]
        return [CoreInput(self._columns, shape) for shape in shapes]

    def _run_steps(self, batch: Array) -> dict[GraphTensor, Any]:
        input_value = as_tensor(batch) if self._steps else batch
        return run_steps(self._steps, {self._input_tensor: input_value})

    def _core_arrays(self, values: dict[GraphTensor, Any]) -> list[Array]:
        return [
            np.asarray(_mask(values[tensor]) if is_mask else values[tensor])
            for tensor, is_mask in self._outputs
        ]

    def _encode(self, batch: Array) -> Array:
        arrays = self._core_arrays(self._run_steps(batch))
        flat_arrays = [array.reshape(len(batch), -1) for array in arrays]
        # An input that the model does not use has no arrays, and gives no columns.
        no_columns = np.empty((len(batch), 0))
        return np.concatenate([no_columns, *flat_arrays], axis=1, dtype=np.float32)


class _MatrixPreprocessor(KerasPreprocessor):
    """For several features that go into one input unchanged."""

    runs_steps = False

    def __call__(self, rows: Rows) -> Array:
        if len(self._columns) == len(rows.features):
            return rows.numbers()
        return np.column_stack([rows.column(column).astype(float) for column in self._columns])


class _NumberPreprocessor(KerasPreprocessor):
    def __call__(self, rows: Rows) -> Array:
        return self._encode(self._spec.shaped(rows.values[:, self._columns[0]]))


class _CategoryPreprocessor(KerasPreprocessor):
    """Looks known categories up in a table, and runs the steps only for the other values."""

    def __call__(self, rows: Rows) -> Array:
        column = self._columns[0]
        codes = rows.values[:, column]
        is_known = codes < len(self._feature.categories)
        encoded = self._encoded_categories[np.where(is_known, codes, 0).astype(int)]
        if not is_known.all():
            encoded[~is_known] = self._encode(self._spec.shaped(rows[~is_known].column(column)))
        return encoded

    @cached_property
    def _encoded_categories(self) -> Array:
        """The columns for each category of the training data."""
        categories = list(map(self._feature.typed, self._feature.categories))
        return self._encode(self._spec.shaped(np.array(categories, dtype=object)))


class _ImagePreprocessor(KerasPreprocessor):
    """The matrix holds the pixels themselves, in the order height, width, channel."""

    runs_steps = False

    def __call__(self, rows: Rows) -> Array:
        # The width is zero if the model does not use the image.
        width = sum(core_input.width for core_input in self.core_inputs)
        return stacked_pixels(rows, self._columns[0]).reshape(len(rows), -1)[:, :width]

    def restore(self, slices: Sequence[Any], values: dict[GraphTensor, Any]) -> None:
        ops = keras_framework().ops
        for (tensor, _), flat in zip(self._outputs, slices, strict=True):
            pixels = self._spec.laid_out(ops, flat, self._feature)
            values[tensor] = ops.cast(pixels, tensor.dtype) if tensor.is_float else pixels

    def _find_core_inputs(self, examples: Rows) -> list[CoreInput]:
        assert self._feature.image
        return [CoreInput(self._columns, self._feature.image.shape) for _ in self._outputs]


class _TextPreprocessor(KerasPreprocessor):
    @staticmethod
    def _must_precede_core(step: LayerCall, input_tensor: GraphTensor) -> bool:
        """Token ids are not quantities, even where the model takes them as floats."""
        return _is_discrete(step) or input_tensor in step.inputs

    def __call__(self, rows: Rows) -> Array:
        # Pooling an empty text takes a mean over no tokens, which gives NaN.
        return np.nan_to_num(self._encode(self._spec.filled(rows, self._columns)))

    def _find_core_inputs(self, examples: Rows) -> list[CoreInput]:
        """Run one example to learn the shapes and masks. Each mask becomes one more core input."""
        values = self._run_steps(self._spec.filled(examples[:1], self._columns))
        masked = [tensor for tensor, _ in self._outputs if _mask(values[tensor]) is not None]
        self._outputs += [(tensor, True) for tensor in masked]
        return [
            CoreInput(self._columns, array.shape[1:], held=array.dtype == bool)
            for array in self._core_arrays(values)
        ]


_PREPROCESSORS: dict[str, type[KerasPreprocessor]] = {
    "numeric": _NumberPreprocessor,
    "categorical": _CategoryPreprocessor,
    "image": _ImagePreprocessor,
    "text": _TextPreprocessor,
}


def preprocessor_class(features: Sequence[Feature], columns: list[int]) -> type[KerasPreprocessor]:
    """The preprocessor for an input that takes the features at the positions `columns`."""
    return _MatrixPreprocessor if len(columns) > 1 else _PREPROCESSORS[features[columns[0]].kind]


def _is_discrete(step: LayerCall) -> bool:
    if step.kind in CATEGORY_LAYERS or step.kind == "Discretization":
        return True
    return any(
        not tensor.is_float and tensor.dtype != "bool" for tensor in step.inputs + step.outputs
    )


def _named_steps(steps: list[LayerCall], feature: Feature) -> list[LayerCall]:
    """The layers that appear in the feature's encoded tensor name, such as `embedding/Gather:0`."""
    steps_by_name = {getattr(step.operation, "name", ""): step for step in steps}
    scopes = feature.encoded.split(":")[0].split("/")
    named_steps = [steps_by_name[scope] for scope in scopes if scope in steps_by_name]
    if not named_steps:
        raise SkewlightError(
            f"The encoded_tensor_name {feature.encoded!r} of {feature.name!r} is not a layer "
            f"that depends on this input alone. Those are {quoted(filter(None, steps_by_name))}."
        )
    return named_steps


def as_tensor(array: Array) -> Any:
    """An array in the form that layers take. Strings need TensorFlow, even when Keras is on JAX."""
    if array.dtype == object:
        import tensorflow as tf

        return tf.constant(array)
    return keras_framework().as_input(array)


def _mask(tensor: Any) -> Any:
    return _masking().get_keras_mask(tensor)


def _masking() -> Any:
    return load_keras().src.backend.common.masking
