"""Keras models, SavedModel signatures and ONNX sessions, each called whole."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.backend import load_keras
from skewlight.models.untouched.base import UntouchedModel
from skewlight.schema.base import Array

#: A few times the spacing of 16-bit floats, since every layer rounds.
_ROUNDING = {"float16": 2.0**-8, "bfloat16": 2.0**-5}
_SCORE_NAMES = ("logits", "probabilities", "scores", "predictions")
_ONNX_TYPES = {"float": "float32", "double": "float64"}

#: By name, each input's type and its shape without the batch axis.
Inputs = dict[str, tuple[str, tuple[Any, ...]]]


def _arrays(data: Any, inputs: Inputs) -> dict[str, Array]:
    """From a frame, each input takes the column of its name, or a lone input takes them all."""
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


class KerasModel(UntouchedModel):
    def __init__(self, path: Path, output: str):
        self._model = model = load_keras().saving.load_model(path, compile=False, safe_mode=False)
        self._output = output
        declared = getattr(model, "inputs", None)
        self._takes_dict = bool(declared) and isinstance(getattr(model, "input", None), dict)
        tensors = model.input if self._takes_dict else {t.name: t for t in declared or ()}
        self._inputs: Inputs = {n: (str(t.dtype), tuple(t.shape[1:])) for n, t in tensors.items()}
        types = {layer.compute_dtype for layer in model._flatten_layers()}
        self.rounding = max(_ROUNDING.get(dtype, 0.0) for dtype in types)

    def predict(self, data: Any) -> Array:
        keras = load_keras()
        if self._inputs:
            arrays = _arrays(data, self._inputs)
        else:
            # A subclassed model declares no inputs, and takes one tensor.
            lone = data.values() if isinstance(data, Mapping) else [data.to_numpy("float32")]
            arrays = dict(zip("x", lone, strict=True))
        tensors = {name: _keras_tensor(array) for name, array in arrays.items()}
        listed = list(tensors.values())
        given = tensors if self._takes_dict else listed[0] if len(listed) == 1 else listed
        with _full_precision():
            outputs = keras.tree.flatten(self._model(given, training=False))
        position = 0
        if len(outputs) > 1:
            names = list(self._model.output_names)
            parts = self._output.split(":")[0].split("/")
            position = [names.index(part) for part in parts if part in names][-1]
        answer = keras.ops.convert_to_numpy(outputs[position])
        return np.asarray(answer, float).reshape(len(listed[0]), -1)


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


class SavedModel(UntouchedModel):
    def __init__(self, loaded: Any, signature: str):
        # The signature's variables live only as long as the loaded object.
        self._loaded = loaded
        self._serve = loaded.signatures[signature]
        specs = self._serve.structured_input_signature[1]
        self._inputs: Inputs = {
            name: (spec.dtype.name, tuple(spec.shape[1:]) if spec.shape.rank else ())
            for name, spec in specs.items()
        }
        graph = self._serve.graph.as_graph_def()
        nodes = [*graph.node, *(node for part in graph.library.function for node in part.node_def)]
        self.rounding = max(map(_cast_rounding, nodes))

    def predict(self, data: Any) -> Array:
        import tensorflow as tf

        arrays = _arrays(data, self._inputs)
        outputs = self._serve(**{name: tf.constant(array) for name, array in arrays.items()})
        floats = [name for name, tensor in outputs.items() if tensor.dtype.is_floating]
        name = next(name for name in (*_SCORE_NAMES, *floats) if name in floats)
        return np.asarray(outputs[name], float).reshape(len(next(iter(arrays.values()))), -1)


def _cast_rounding(node: Any) -> float:
    import tensorflow as tf

    if node.op != "Cast":
        return 0.0
    return _ROUNDING.get(tf.as_dtype(node.attr["DstT"].type).name, 0.0)


class OnnxSession(UntouchedModel):
    def __init__(self, path: Path, output: str):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs: Inputs = {}
        for node in self._session.get_inputs():
            dtype = node.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple(size if isinstance(size, int) else None for size in node.shape[1:])
            self._inputs[node.name] = _ONNX_TYPES.get(dtype, dtype), shape
        batch = self._session.get_inputs()[0].shape[0]
        self._batch = batch if isinstance(batch, int) and batch > 0 else None
        types = {node.name: node.type for node in self._session.get_outputs()}
        floats = [name for name, kind in types.items() if "float" in kind or "double" in kind]
        self._output = output.removesuffix(":0") or floats[0]
        self._label = next((name for name in types if "label" in name and name not in floats), None)

    def predict(self, data: Any) -> Array:
        answers = self._run(self._output, data)
        numbers = [list(row.values()) if isinstance(row, dict) else row for row in answers]
        return np.asarray(numbers, float).reshape(len(answers), -1)

    def decide(self, data: Any) -> Array | None:
        return np.ravel(self._run(self._label, data)) if self._label else None

    def _run(self, output: str, data: Any) -> list[Any]:
        arrays = _arrays(data, self._inputs)
        count = len(next(iter(arrays.values())))
        size = self._batch or count
        answers: list[Any] = []
        for start in range(0, count, size):
            # A graph with a fixed batch size is filled up with the first rows.
            chosen = np.arange(start, start + size) % count
            batch = {name: array[chosen] for name, array in arrays.items()}
            answers.extend(self._session.run([output], batch)[0])
        return answers[:count]
