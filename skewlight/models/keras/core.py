"""The compiled part of a Keras model, which computes scores from the encoded matrix.

`adapter.py` explains the split into preprocessing and core.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skewlight.models.base import Emits, FeatureMap, to_scores
from skewlight.models.blocks import ColumnLayout
from skewlight.models.keras.framework import keras_framework
from skewlight.models.keras.graph import GraphTensor, LayerCall, run_steps
from skewlight.models.keras.preprocessing import KerasPreprocessor


@dataclass(frozen=True)
class KerasCore:
    """The steps of a model that follow its preprocessing."""

    steps: Sequence[LayerCall]
    output: GraphTensor
    preprocessors: Sequence[KerasPreprocessor]
    emits: Emits

    def forward(self, matrix: Any, overrides: dict[GraphTensor, Any] | None = None) -> Any:
        """The scores, with the shape (rows, outputs). A tensor in `overrides` is not computed."""
        ops = keras_framework().ops
        raw = ops.cast(self._run(matrix, overrides or {})[self.output], "float32")
        return to_scores(ops.reshape(raw, (-1, self.output.width)), self.emits, ops)

    def split_at(self, tensor: GraphTensor) -> FeatureMap:
        return FeatureMap(
            before=lambda matrix: self._run(matrix, {})[tensor],
            after=lambda matrix, feature_map: self.forward(matrix, {tensor: feature_map}),
        )

    def is_differentiable(self, images: set[GraphTensor]) -> bool:
        """Whether no step reads integers. An image may be of integers, since it comes as floats."""
        return all(
            tensor.is_float or tensor.dtype == "bool" or tensor in images
            for step in self.steps
            for tensor in step.inputs
        )

    def count_activations(self, layout: ColumnLayout) -> int:
        """Roughly how many numbers the evaluation of one row holds."""
        # An axis of unknown size is at most as long as the largest image or text.
        unknown_size = max((block.units for block in layout.blocks), default=1)
        count = len(layout.owner)
        for step in self.steps:
            for tensor in step.outputs:
                count += tensor.width * (unknown_size if None in tensor.shape[1:] else 1)
        return count

    def _run(self, matrix: Any, overrides: dict[GraphTensor, Any]) -> dict[GraphTensor, Any]:
        values = dict(overrides)
        start = 0
        for preprocessor in self.preprocessors:
            slices = []
            for core_input in preprocessor.core_inputs:
                slices.append(matrix[:, start : start + core_input.width])
                start += core_input.width
            preprocessor.restore(slices, values)
        return run_steps((step for step in self.steps if step.outputs[0] not in overrides), values)
