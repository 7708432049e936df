"""A SavedModel, called whole through its serving signature."""

from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.backend import load_tensorflow
from skewlight.models.untouched.base import UntouchedModel
from skewlight.models.untouched.networks import ROUNDING_ERRORS, InputSpecs, input_arrays
from skewlight.schema.arrays import Array

#: Of several float outputs, the first that has one of these names is the prediction.
_SCORE_NAMES = ("logits", "probabilities", "scores", "predictions")


def load_signature(path: Path) -> UntouchedModel | None:
    """The SavedModel's serving signature, or None if no signature describes its inputs."""
    loaded = load_tensorflow().saved_model.load(str(path))
    if not loaded.signatures:
        return None
    preferred = ("serving_default", "xai_model", *loaded.signatures)
    signature = next(name for name in preferred if name in loaded.signatures)
    described = loaded.signatures[signature].structured_input_signature
    return UntouchedSavedModel(loaded, signature) if described else None


class UntouchedSavedModel(UntouchedModel):
    def __init__(self, loaded: Any, signature: str):
        # The signature's variables live only as long as the loaded object.
        self._loaded = loaded
        self._serve = loaded.signatures[signature]
        specs = self._serve.structured_input_signature[1]
        self._inputs: InputSpecs = {
            name: (spec.dtype.name, tuple(spec.shape[1:]) if spec.shape.rank else ())
            for name, spec in specs.items()
        }
        graph = self._serve.graph.as_graph_def()
        nodes = [*graph.node, *(node for part in graph.library.function for node in part.node_def)]
        self.rounding = max(map(_cast_rounding, nodes))

    def predict(self, data: Any) -> Array:
        import tensorflow as tf

        arrays = input_arrays(data, self._inputs)
        outputs = self._serve(**{name: tf.constant(array) for name, array in arrays.items()})
        float_outputs = [name for name, tensor in outputs.items() if tensor.dtype.is_floating]
        name = next(name for name in (*_SCORE_NAMES, *float_outputs) if name in float_outputs)
        return np.asarray(outputs[name], float).reshape(len(next(iter(arrays.values()))), -1)


def _cast_rounding(node: Any) -> float:
    """The relative rounding error of a node that casts to 16 bits, and zero for any other node."""
    import tensorflow as tf

    if node.op != "Cast":
        return 0.0
    return ROUNDING_ERRORS.get(tf.as_dtype(node.attr["DstT"].type).name, 0.0)
