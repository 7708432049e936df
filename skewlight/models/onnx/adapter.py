"""ONNX models, run by ONNX Runtime on the CPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, black_box, describe_inputs
from skewlight.models.tensors import TensorInput, bare_name, feed
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.rows import Rows

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class OnnxAdapter(Adapter):
    def __init__(self, path: Path, inputs: tuple[str, ...] = (), output: str = ""):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # The explainer brings its own threads.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs = []
        for node in self._session.get_inputs():
            dtype = node.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple(size if isinstance(size, int) else None for size in node.shape[1:])
            self._inputs.append(TensorInput(node.name, shape, _NUMPY_NAMES.get(dtype, dtype)))
        # Exporters often leave the batch size of their example in the graph.
        batch = self._session.get_inputs()[0].shape[0]
        self._batch = batch if isinstance(batch, int) and batch > 0 else None
        outputs = [
            o for o in self._session.get_outputs() if "float" in o.type or "double" in o.type
        ]
        if not outputs:
            raise SkewlightError(f"{path} has no output of scores or probabilities.")
        if output and not (outputs := [o for o in outputs if o.name == bare_name(output)]):
            raise SkewlightError(f"The output_tensor_name {output!r} is no output of {path}.")
        self._output = outputs[0].name
        self.signature = replace(
            describe_inputs(self._inputs), classes=self._classes(outputs[0].type)
        )

    def _classes(self, output_type: str) -> tuple[str, ...]:
        """A classifier that answers with maps names its classes in them."""
        if not output_type.startswith("seq(map"):
            return ()
        blank = {t.name: t.shaped(np.zeros((self._batch or 1, t.width))) for t in self._inputs}
        return tuple(map(str, self._session.run([self._output], blank)[0][0]))

    def bind(self, examples: Rows, emits: Emits) -> Model:
        return black_box(self._predict, examples.features, emits)

    def _predict(self, rows: Rows) -> Array:
        size, answers = self._batch or len(rows), []
        for start in range(0, len(rows), size):
            batch = rows[np.arange(start, start + size) % len(rows)]
            (answer,) = self._session.run([self._output], feed(self._inputs, batch))
            maps = isinstance(answer, list)
            answers.append([list(row.values()) for row in answer] if maps else answer)
        return np.concatenate(answers)[: len(rows)]
