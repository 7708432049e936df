"""Each Keras input's way from its features to the columns of the core."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from skewlight.models.backend import load_keras
from skewlight.models.blocks import Cut
from skewlight.models.keras import graph as keras_graph
from skewlight.models.keras.framework import keras_framework
from skewlight.models.keras.graph import Graph, LayerCall, Slot
from skewlight.models.tensors import TensorInput, stacked_pixels
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows

CODE_READERS = {"IntegerLookup", "Embedding", "CategoryEncoding", "Hashing", "OneHot"}


class Front:
    def __init__(
        self,
        columns: list[int],
        spec: TensorInput,
        slot: Slot,
        steps: tuple[LayerCall, ...],
        used: set[Slot],
        examples: Rows,
    ):
        self._columns, self._spec, self._slot, self._steps = columns, spec, slot, steps
        self.feature = examples.features[columns[0]]
        made = [slot] + [output for step in steps for output in step.outputs]
        #: Each cut's slot, and whether it is the mask that Keras hangs on that slot's tensor.
        self._slots = [(candidate, False) for candidate in made if candidate in used]
        self.cuts = [Cut(columns, tuple(n or 1 for n in own.shape[1:])) for own, _ in self._slots]
        if self.feature.image:
            self.cuts = [Cut(columns, self.feature.image.shape) for _ in self._slots]
        elif self.feature.text:
            results = self._results(spec.filled(examples[:1], columns))
            self._slots += [(s, True) for s, _ in self._slots if _mask(results[s]) is not None]
            self.cuts = [
                Cut(columns, piece.shape[1:], piece.dtype == bool)
                for piece in self._pieces(results)
            ]

    def __call__(self, rows: Rows) -> Array:
        column, feature = self._columns[0], self.feature
        if feature.image:
            return stacked_pixels(rows, column).reshape(len(rows), -1)[:, : self._width]
        if len(self._columns) == len(rows.features) > 1:
            return rows.numbers()
        if len(self._columns) > 1:
            return np.column_stack([rows.column(j).astype(float) for j in self._columns])
        if feature.text:
            # The mean over no tokens at all is no number.
            return np.nan_to_num(self._run(self._spec.filled(rows, self._columns)))
        values = rows.values[:, column]
        if not feature.categorical:
            return self._run(self._spec.shaped(values))
        known = values < len(feature.categories)
        result = self._known[np.where(known, values, 0).astype(int)]
        if not known.all():
            result[~known] = self._run(self._spec.shaped(rows[~known].column(column)))
        return result

    def give(self, pieces: Sequence[Any], given: dict[Slot, Any]) -> None:
        """Turn this front's columns into the core's tensors."""
        ops, feature = load_keras().ops, self.feature
        for (slot, is_mask), cut, piece in zip(self._slots, self.cuts, pieces, strict=True):
            if feature.image:
                piece = self._spec.laid_out(ops, piece, feature)
                given[slot] = ops.cast(piece, slot.dtype) if slot.is_float else piece
                continue
            piece = ops.reshape(piece, (-1, *cut.shape))
            if is_mask:
                _masking().set_keras_mask(given[slot], piece > 0.5)
            elif cut.held:
                given[slot] = piece > 0.5
            else:
                given[slot] = ops.cast(piece, slot.dtype if slot.is_float else "int32")

    @property
    def _width(self) -> int:
        return sum(cut.width for cut in self.cuts)

    @cached_property
    def _known(self) -> Array:
        values = np.array([self.feature.typed(c) for c in self.feature.categories], dtype=object)
        return self._run(self._spec.shaped(values))

    def _results(self, tensor: Array) -> dict[Slot, Any]:
        given = {self._slot: as_tensor(tensor) if self._steps else tensor}
        return keras_graph.run_steps(self._steps, given)

    def _pieces(self, results: dict[Slot, Any]) -> list[Array]:
        return [np.asarray(_mask(results[s]) if mask else results[s]) for s, mask in self._slots]

    def _run(self, tensor: Array) -> Array:
        pieces = [piece.reshape(len(tensor), -1) for piece in self._pieces(self._results(tensor))]
        return np.concatenate([np.empty((len(tensor), 0)), *pieces], axis=1, dtype=np.float32)


def _mask(tensor: Any) -> Any:
    return _masking().get_keras_mask(tensor)


def _masking() -> Any:
    return load_keras().src.backend.common.masking


def as_tensor(array: Array) -> Any:
    if array.dtype == object:
        import tensorflow as tf

        return tf.constant(array)
    return keras_framework().as_input(array)


def slot_width(slot: Slot) -> int:
    return math.prod(size or 1 for size in slot.shape[1:])


def own_steps(graph: Graph) -> dict[Slot, list[LayerCall]]:
    """For each input, the steps that depend on no other input."""
    source: dict[Slot, Slot | None] = {slot: slot for slot in graph.inputs.values()}
    own: dict[Slot, list[LayerCall]] = {slot: [] for slot in graph.inputs.values()}
    for step in graph.steps:
        sources = {source[slot] for slot in step.inputs}
        only = sources.pop() if len(sources) == 1 else None
        source.update(dict.fromkeys(step.outputs, only))
        if only:
            own[only].append(step)
    return own


def front_steps(slot: Slot, steps: list[LayerCall], feature: Feature) -> tuple[LayerCall, ...]:
    """An input's own steps up to the last one that handles strings or integers, or is named."""

    def is_discrete(step: LayerCall) -> bool:
        whole = any(not s.is_float and s.dtype != "bool" for s in step.inputs + step.outputs)
        return whole or step.kind in CODE_READERS or step.kind == "Discretization"

    last = [step for step in steps if is_discrete(step) or (feature.text and slot in step.inputs)]
    if feature.encoded:
        layers = {getattr(step.operation, "name", ""): step for step in steps}
        parts = feature.encoded.split(":")[0].split("/")
        if not (named := [layers[part] for part in parts if part in layers]):
            raise SkewlightError(
                f"The encoded_tensor_name {feature.encoded!r} of {feature.name!r} is not a layer "
                f"that depends on this input alone. Those are {quoted(filter(None, layers))}."
            )
        last += named
    return keras_graph.needed_for(steps, (output for step in last for output in step.outputs))
