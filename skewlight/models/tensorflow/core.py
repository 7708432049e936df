"""The compiled part of a SavedModel, which computes scores from the encoded matrix.

`adapter.py` explains the split into preprocessing and core.
"""

import math
from collections.abc import Sequence
from typing import Any

from skewlight.models.backend import load_tensorflow
from skewlight.models.base import Emits, FeatureMap, Network, to_scores
from skewlight.models.tensorflow.framework import tensorflow_framework
from skewlight.models.tensorflow.frozen_graph import FrozenGraph, ancestors
from skewlight.models.tensorflow.preprocessing import SavedModelPreprocessor


class SavedModelCore:
    """The operations of a graph that follow its preprocessing."""

    def __init__(self, graph: FrozenGraph, preprocessors: Sequence[SavedModelPreprocessor]):
        self._graph = graph
        self._preprocessors = preprocessors
        self.inputs = [core_input for step in preprocessors for core_input in step.core_inputs]
        self._input_tensors = [tensor for step in preprocessors for tensor in step.tensors]
        operations = ancestors([graph.output], self._input_tensors)
        self._inner_tensors = [tensor for op in operations for tensor in op.outputs]

    @property
    def can_compile(self) -> bool:
        """Whether the core works only on numbers, of the same shape for every row."""
        tensors = self._inner_tensors + self._input_tensors
        if any(tensor.dtype.name in ("resource", "string") for tensor in tensors):
            return False
        return all(preprocessor.has_fixed_shape for preprocessor in self._preprocessors)

    def network(
        self, emits: Emits, output_count: int, images: dict[int, Any], large: bool
    ) -> Network:
        """The core as a network. `images` has each image's input tensor, by feature position."""
        tf = load_tensorflow()
        framework = tensorflow_framework()
        graph = self._graph
        widths = [core_input.width for core_input in self.inputs]

        def restore(matrix: Any) -> list[Any]:
            slices = iter(tf.split(matrix, widths, axis=1))
            return [tensor for step in self._preprocessors for tensor in step.restore(tf, slices)]

        def scores(raw: Any, matrix: Any) -> Any:
            raw = tf.reshape(tf.cast(raw, "float32"), (matrix.shape[0], output_count))
            return to_scores(raw, emits, framework.ops)

        def split_at(tensor: Any) -> FeatureMap:
            before = graph.function(self._input_tensors, tensor)
            after = graph.function([*self._input_tensors, tensor], graph.output)
            return FeatureMap(
                before=lambda matrix: before(*restore(matrix)),
                after=lambda matrix, values: scores(after(*restore(matrix), values), matrix),
            )

        run = graph.function(self._input_tensors, graph.output)
        feature_maps = {}
        for position, image in images.items():
            feature_map = _last_feature_map(graph.operations_only_from(image))
            if feature_map is not None:
                feature_maps[position] = split_at(feature_map)
        return Network(
            forward=lambda matrix: scores(run(*restore(matrix)), matrix),
            framework=framework,
            differentiable=all(
                tensor.dtype.is_floating or core_input.held
                for tensor, core_input in zip(self._input_tensors, self.inputs, strict=True)
            ),
            activations=sum(widths) + self._count_inner_activations(large),
            large=large,
            feature_maps=feature_maps,
        )

    def _count_inner_activations(self, large: bool) -> int:
        """Roughly how many numbers the core computes for one row."""
        shapes = [tensor.shape for tensor in self._inner_tensors if (tensor.shape.rank or 0) > 1]
        if large:
            # Weights are tensors too, but they have no batch axis of unknown size.
            row_shapes = [shape[1:] for shape in shapes if shape[0] is None]
        else:
            row_shapes = [shape[-1:] for shape in shapes]
        return sum(math.prod(size or 1 for size in shape) for shape in row_shapes)


def _last_feature_map(operations: list[Any]) -> Any:
    """The last tensor that still has a height and a width, or None if there is no convolution."""
    if not any("Conv" in op.type for op in operations):
        return None
    first_outputs = [tensor for op in operations for tensor in op.outputs[:1]]
    for tensor in reversed(first_outputs):
        is_spatial = tensor.shape.rank == 4 and tuple(tensor.shape[1:3]) != (1, 1)
        if is_spatial and tensor.dtype.is_floating:
            return tensor
    return None
