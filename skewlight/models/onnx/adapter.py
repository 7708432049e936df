"""The adapter for ONNX models, which ONNX Runtime runs on the CPU as black boxes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, black_box, describe_inputs
from skewlight.models.tensors import TensorInput, bare_name, input_arrays_by_name
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import Rows

_NUMPY_TYPE_NAMES = {"float": "float32", "double": "float64"}


class OnnxAdapter(Adapter):
    def __init__(self, path: Path, output: str = ""):
        """`output` names the tensor to explain. By default it is the first that holds floats."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Only fatal errors are printed.
        # The explainer already runs several threads.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs = [_describe_input(node) for node in self._session.get_inputs()]
        # Exporters often leave the batch size of their example in the graph.
        batch_size = self._session.get_inputs()[0].shape[0]
        is_fixed = isinstance(batch_size, int) and batch_size > 0
        self._fixed_batch_size = batch_size if is_fixed else None
        output_node = _choose_output(self._session.get_outputs(), output, path)
        self._output = output_node.name
        self.signature = replace(
            describe_inputs(self._inputs), classes=self._classes(output_node.type)
        )

    def _classes(self, output_type: str) -> tuple[str, ...]:
        """The class names, if the model answers each row with a map from class to probability."""
        if not output_type.startswith("seq(map"):
            return ()
        row_count = self._fixed_batch_size or 1
        zeros = {
            tensor.name: tensor.shaped(np.zeros((row_count, tensor.width)))
            for tensor in self._inputs
        }
        (maps,) = self._session.run([self._output], zeros)
        return tuple(map(str, maps[0]))

    def bind(self, examples: Rows, emits: Emits) -> Model:
        return black_box(self._predict, examples.features, emits)

    def _predict(self, rows: Rows) -> Array:
        size = self._fixed_batch_size or len(rows)
        answers = []
        for start in range(0, len(rows), size):
            # A short last batch is filled up with the first rows.
            batch = rows[np.arange(start, start + size) % len(rows)]
            (answer,) = self._session.run([self._output], input_arrays_by_name(self._inputs, batch))
            holds_maps = isinstance(answer, list)
            answers.append([list(row.values()) for row in answer] if holds_maps else answer)
        return np.concatenate(answers)[: len(rows)]


def _describe_input(node: Any) -> TensorInput:
    dtype = node.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in node.shape[1:])
    return TensorInput(node.name, shape, _NUMPY_TYPE_NAMES.get(dtype, dtype))


def _choose_output(nodes: list[Any], name: str, path: Path) -> Any:
    candidates = [node for node in nodes if "float" in node.type or "double" in node.type]
    if not candidates:
        raise SkewlightError(f"{path} has no output of scores or probabilities.")
    if name:
        candidates = [node for node in candidates if node.name == bare_name(name)]
    if not candidates:
        raise SkewlightError(f"The output_tensor_name {name!r} is no output of {path}.")
    return candidates[0]
