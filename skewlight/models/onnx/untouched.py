"""An ONNX model, called whole through ONNX Runtime.

Some of this repeats the adapter on purpose: a check must share no code with what it checks.
"""

from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.untouched.base import UntouchedModel
from skewlight.models.untouched.networks import InputSpecs, input_arrays
from skewlight.schema.arrays import Array

_NUMPY_TYPE_NAMES = {"float": "float32", "double": "float64"}


class OnnxSession(UntouchedModel):
    def __init__(self, path: Path, output: str):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs: InputSpecs = {}
        for node in self._session.get_inputs():
            dtype = node.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple(size if isinstance(size, int) else None for size in node.shape[1:])
            self._inputs[node.name] = _NUMPY_TYPE_NAMES.get(dtype, dtype), shape
        batch = self._session.get_inputs()[0].shape[0]
        self._fixed_batch_size = batch if isinstance(batch, int) and batch > 0 else None
        types = {node.name: node.type for node in self._session.get_outputs()}
        float_outputs = [
            name for name, kind in types.items() if "float" in kind or "double" in kind
        ]
        self._output = output.removesuffix(":0") or float_outputs[0]
        self._label_output = next(
            (name for name in types if "label" in name and name not in float_outputs), None
        )

    def predict(self, data: Any) -> Array:
        answers = self._run(self._output, data)
        numbers = [list(row.values()) if isinstance(row, dict) else row for row in answers]
        return np.asarray(numbers, float).reshape(len(answers), -1)

    def decide(self, data: Any) -> Array | None:
        return np.ravel(self._run(self._label_output, data)) if self._label_output else None

    def _run(self, output: str, data: Any) -> list[Any]:
        arrays = input_arrays(data, self._inputs)
        row_count = len(next(iter(arrays.values())))
        size = self._fixed_batch_size or row_count
        answers: list[Any] = []
        for start in range(0, row_count, size):
            # A graph with a fixed batch size is filled up with the first rows.
            row_indexes = np.arange(start, start + size) % row_count
            batch = {name: array[row_indexes] for name, array in arrays.items()}
            answers.extend(self._session.run([output], batch)[0])
        return answers[:row_count]
