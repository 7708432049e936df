"""A Keras model, called whole, with none of the adapter's changes to its graph."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.backend import load_keras
from skewlight.models.untouched.base import UntouchedModel
from skewlight.models.untouched.networks import ROUNDING_ERRORS, InputSpecs, input_arrays
from skewlight.schema.arrays import Array


class UntouchedKerasModel(UntouchedModel):
    def __init__(self, path: Path, output: str):
        model = load_keras().saving.load_model(path, compile=False, safe_mode=False)
        self._model = model
        self._output = output
        declared = getattr(model, "inputs", None)
        self._takes_dict = bool(declared) and isinstance(getattr(model, "input", None), dict)
        if self._takes_dict:
            tensors = model.input
        else:
            tensors = {tensor.name: tensor for tensor in declared or ()}
        self._inputs: InputSpecs = {
            name: (str(tensor.dtype), tuple(tensor.shape[1:])) for name, tensor in tensors.items()
        }
        types = {layer.compute_dtype for layer in model._flatten_layers()}
        self.rounding = max(ROUNDING_ERRORS.get(dtype, 0.0) for dtype in types)

    def predict(self, data: Any) -> Array:
        keras = load_keras()
        if self._inputs:
            arrays = input_arrays(data, self._inputs)
        else:
            # A subclassed model declares no inputs, and takes one tensor.
            matrices = data.values() if isinstance(data, Mapping) else [data.to_numpy("float32")]
            arrays = dict(zip(["input"], matrices, strict=True))
        tensors = {name: _keras_tensor(array) for name, array in arrays.items()}
        first_tensor = next(iter(tensors.values()))
        if self._takes_dict:
            model_input: Any = tensors
        elif len(tensors) == 1:
            model_input = first_tensor
        else:
            model_input = list(tensors.values())
        has_strings = any(array.dtype == object for array in arrays.values())
        with _full_precision():
            if has_strings and _on_jax():
                outputs = keras.tree.flatten(_call_layer_by_layer(self._model, model_input))
            else:
                outputs = keras.tree.flatten(self._model(model_input, training=False))
        position = self._output_position() if len(outputs) > 1 else 0
        answer = keras.ops.convert_to_numpy(outputs[position])
        return np.asarray(answer, float).reshape(len(first_tensor), -1)

    def _output_position(self) -> int:
        """The position of the output that a tensor name such as `risk/Sigmoid:0` refers to."""
        names = list(self._model.output_names)
        scopes = self._output.split(":")[0].split("/")
        return [names.index(scope) for scope in scopes if scope in names][-1]


def _call_layer_by_layer(model: Any, inputs: Any) -> Any:
    """Run the layers in turn. On JAX, a model refuses strings although its layers take them."""

    def for_inference(layer: Any) -> Any:
        takes_training = getattr(layer, "_call_has_training_arg", False)
        return partial(layer, training=False) if takes_training else layer

    functional = getattr(model, "_functional", None) or model
    return functional._run_through_graph(inputs, operation_fn=for_inference)


def _on_jax() -> bool:
    return bool(load_keras().backend.backend() == "jax")


def _keras_tensor(array: Array) -> Any:
    if _on_jax() and array.dtype != object:
        return array
    import tensorflow as tf

    return tf.constant(array)


def _full_precision() -> Any:
    """On a GPU, JAX multiplies matrices to only three digits unless it is told otherwise."""
    if not _on_jax():
        return nullcontext()
    import jax

    return jax.default_matmul_precision("highest")
