"""TensorFlow SavedModel folders, through their serving signature."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models import backend
from skewlight.models.base import (
    Adapter,
    Emits,
    Encoded,
    Model,
    Network,
    black_box,
    require,
    to_scores,
)
from skewlight.models.kernel import Kernel
from skewlight.models.tensors import TensorInput, describe_inputs, feed
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.rows import Rows

_SCORE_NAMES = ("logits", "probabilities", "scores", "predictions")


class SavedModelAdapter(Adapter):
    def __init__(self, path: Path):
        backend.load_keras()
        self._tf = require("tensorflow", "gpu")
        # The signature's variables live only as long as this object.
        self._loaded = self._tf.saved_model.load(str(path))
        signatures = self._loaded.signatures
        if not signatures:
            raise SkewlightError(f"{path} has no serving signature.")
        self._serve = signatures.get("serving_default") or next(iter(signatures.values()))
        specs = self._serve.structured_input_signature[1]
        self._inputs = [
            TensorInput(name, tuple(spec.shape[1:]), spec.dtype.name)
            for name, spec in sorted(specs.items())
        ]
        self._output = _score_output(self._serve.structured_outputs)
        self._numeric, is_logit = self._freeze()
        emits: Emits | None = "logit" if is_logit or self._output == "logits" else None
        self.signature = replace(describe_inputs(self._inputs), emits=emits)

    def _freeze(self) -> tuple[Any, bool]:
        """For a graph of floats alone: a pure function, cut before any last sigmoid or softmax."""
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        if any(tensor.dtype != "float32" for tensor in self._inputs):
            return None, False
        frozen = convert_variables_to_constants_v2(self._serve)
        tensors = (output for op in frozen.graph.get_operations() for output in op.outputs)
        if any(tensor.dtype.name in ("resource", "string") for tensor in tensors):
            return None, False
        last = frozen.outputs[sorted(self._serve.structured_outputs).index(self._output)]
        while last.op.type in ("Identity", "IdentityN"):
            last = last.op.inputs[last.value_index]
        is_logit = last.op.type in ("Sigmoid", "Softmax")
        return frozen.prune(frozen.inputs, last.op.inputs[0] if is_logit else last), is_logit

    def bind(self, examples: Rows, emits: Emits) -> Model:
        if self._numeric is None or backend.uses_jax():
            return black_box(self._predict, examples.features, emits)
        tf, ops = self._tf, backend.load_keras().ops

        def forward(matrix: Any) -> Any:
            pieces = tf.split(matrix, [tensor.width for tensor in self._inputs], axis=1)
            shapes = [(-1, *tensor.shape) for tensor in self._inputs]
            raw = self._numeric(*map(tf.reshape, pieces, shapes))
            return to_scores(tf.reshape(raw, (matrix.shape[0], -1)), emits, ops)

        outputs = (t for op in self._numeric.graph.get_operations() for t in op.outputs)
        activations = sum(t.shape[-1] or 1 for t in outputs if (t.shape.rank or 0) > 1) + 1
        kernel = Kernel(forward, 1, activations)

        def encode(rows: Rows) -> Encoded:
            return Encoded(rows.numbers().astype(np.float32), lambda m: kernel(m).astype(float))

        return Model(encode, np.arange(len(examples.features)), Network(forward, True, activations))

    def _predict(self, rows: Rows) -> Array:
        tensors = {name: self._tf.constant(v) for name, v in feed(self._inputs, rows).items()}
        if self._numeric is not None:
            return np.asarray(self._numeric(*tensors.values()))
        return np.asarray(self._serve(**tensors)[self._output])


def _score_output(outputs: dict[str, Any]) -> str:
    floats = [name for name, tensor in outputs.items() if tensor.dtype.is_floating]
    chosen = floats if len(floats) == 1 else [name for name in _SCORE_NAMES if name in floats]
    if not chosen:
        raise SkewlightError(
            f"The signature's outputs are {quoted(outputs)}. Export it with one float output, "
            f"or with one named {quoted(_SCORE_NAMES)}."
        )
    return chosen[0]
