"""An ONNX model, called whole through ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.untouched.base import UntouchedModel
from skewlight.models.untouched.networks import Inputs, input_arrays
from skewlight.schema.base import Array

_ONNX_TYPES = {"float": "float32", "double": "float64"}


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
        arrays = input_arrays(data, self._inputs)
        count = len(next(iter(arrays.values())))
        size = self._batch or count
        answers: list[Any] = []
        for start in range(0, count, size):
            # A graph with a fixed batch size is filled up with the first rows.
            chosen = np.arange(start, start + size) % count
            batch = {name: array[chosen] for name, array in arrays.items()}
            answers.extend(self._session.run([output], batch)[0])
        return answers[:count]
