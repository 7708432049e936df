"""A Keras model, called whole."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.backend import load_keras
from skewlight.models.untouched.base import UntouchedModel
from skewlight.models.untouched.networks import ROUNDING, Inputs, input_arrays
from skewlight.schema.base import Array


class KerasModel(UntouchedModel):
    def __init__(self, path: Path, output: str):
        self._model = model = load_keras().saving.load_model(path, compile=False, safe_mode=False)
        self._output = output
        declared = getattr(model, "inputs", None)
        self._takes_dict = bool(declared) and isinstance(getattr(model, "input", None), dict)
        tensors = model.input if self._takes_dict else {t.name: t for t in declared or ()}
        self._inputs: Inputs = {n: (str(t.dtype), tuple(t.shape[1:])) for n, t in tensors.items()}
        types = {layer.compute_dtype for layer in model._flatten_layers()}
        self.rounding = max(ROUNDING.get(dtype, 0.0) for dtype in types)

    def predict(self, data: Any) -> Array:
        keras = load_keras()
        if self._inputs:
            arrays = input_arrays(data, self._inputs)
        else:
            # A subclassed model declares no inputs, and takes one tensor.
            lone = data.values() if isinstance(data, Mapping) else [data.to_numpy("float32")]
            arrays = dict(zip("x", lone, strict=True))
        tensors = {name: _keras_tensor(array) for name, array in arrays.items()}
        listed = list(tensors.values())
        given = tensors if self._takes_dict else listed[0] if len(listed) == 1 else listed
        has_strings = any(array.dtype == object for array in arrays.values())
        with _full_precision():
            if has_strings and _on_jax():
                outputs = keras.tree.flatten(_call_layer_by_layer(self._model, given))
            else:
                outputs = keras.tree.flatten(self._model(given, training=False))
        position = 0
        if len(outputs) > 1:
            names = list(self._model.output_names)
            parts = self._output.split(":")[0].split("/")
            position = [names.index(part) for part in parts if part in names][-1]
        answer = keras.ops.convert_to_numpy(outputs[position])
        return np.asarray(answer, float).reshape(len(listed[0]), -1)


def _call_layer_by_layer(model: Any, inputs: Any) -> Any:
    """Keras's own walk through a model. On JAX a model refuses strings that its layers take."""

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
    """On a GPU, JAX multiplies with three digits unless it is told otherwise."""
    if not _on_jax():
        return nullcontext()
    import jax

    return jax.default_matmul_precision("highest")
