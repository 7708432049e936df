"""Each Keras input's way from its features to the columns of the core."""

import math
from abc import ABC, abstractmethod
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


class Front(ABC):
    """The steps that run once for each row, and the tensors (`cuts`) that they give the core."""

    def __init__(
        self,
        columns: list[int],
        spec: TensorInput,
        slot: Slot,
        steps: tuple[LayerCall, ...],
        used: set[Slot],
        examples: Rows,
    ):
        self._columns = columns
        self._spec = spec
        self._slot = slot
        self._steps = steps
        self._feature = examples.features[columns[0]]
        made = [slot] + [output for step in steps for output in step.outputs]
        #: Each cut's slot, and whether it is the mask that Keras hangs on that slot's tensor.
        self._slots = [(candidate, False) for candidate in made if candidate in used]
        self.cuts = self._find_cuts(examples)

    @abstractmethod
    def __call__(self, rows: Rows) -> Array:
        """This front's columns of the core's matrix."""

    def give(self, pieces: Sequence[Any], given: dict[Slot, Any]) -> None:
        """Turn this front's columns into the core's tensors."""
        ops = keras_framework().ops
        for (slot, is_mask), cut, piece in zip(self._slots, self.cuts, pieces, strict=True):
            piece = ops.reshape(piece, (-1, *cut.shape))
            if is_mask:
                _masking().set_keras_mask(given[slot], piece > 0.5)
            elif cut.held:
                given[slot] = piece > 0.5
            else:
                given[slot] = ops.cast(piece, slot.dtype if slot.is_float else "int32")

    def _find_cuts(self, examples: Rows) -> list[Cut]:
        shapes = [tuple(size or 1 for size in slot.shape[1:]) for slot, _ in self._slots]
        return [Cut(self._columns, shape) for shape in shapes]

    def _results(self, tensor: Array) -> dict[Slot, Any]:
        given = {self._slot: as_tensor(tensor) if self._steps else tensor}
        return keras_graph.run_steps(self._steps, given)

    def _pieces(self, results: dict[Slot, Any]) -> list[Array]:
        return [np.asarray(_mask(results[s]) if mask else results[s]) for s, mask in self._slots]

    def _run(self, tensor: Array) -> Array:
        pieces = [piece.reshape(len(tensor), -1) for piece in self._pieces(self._results(tensor))]
        return np.concatenate([np.empty((len(tensor), 0)), *pieces], axis=1, dtype=np.float32)


class _MatrixFront(Front):
    """Several features that go into one input, as they are."""

    def __call__(self, rows: Rows) -> Array:
        if len(self._columns) == len(rows.features):
            return rows.numbers()
        return np.column_stack([rows.column(column).astype(float) for column in self._columns])


class _NumberFront(Front):
    def __call__(self, rows: Rows) -> Array:
        return self._run(self._spec.shaped(rows.values[:, self._columns[0]]))


class _CategoryFront(Front):
    def __call__(self, rows: Rows) -> Array:
        column = self._columns[0]
        values = rows.values[:, column]
        known = values < len(self._feature.categories)
        result = self._known[np.where(known, values, 0).astype(int)]
        if not known.all():
            result[~known] = self._run(self._spec.shaped(rows[~known].column(column)))
        return result

    @cached_property
    def _known(self) -> Array:
        """The front's result for each category that training had."""
        categories = list(map(self._feature.typed, self._feature.categories))
        return self._run(self._spec.shaped(np.array(categories, dtype=object)))


class _ImageFront(Front):
    def __call__(self, rows: Rows) -> Array:
        width = sum(cut.width for cut in self.cuts)
        return stacked_pixels(rows, self._columns[0]).reshape(len(rows), -1)[:, :width]

    def give(self, pieces: Sequence[Any], given: dict[Slot, Any]) -> None:
        ops = keras_framework().ops
        for (slot, _), piece in zip(self._slots, pieces, strict=True):
            pixels = self._spec.laid_out(ops, piece, self._feature)
            given[slot] = ops.cast(pixels, slot.dtype) if slot.is_float else pixels

    def _find_cuts(self, examples: Rows) -> list[Cut]:
        assert self._feature.image
        return [Cut(self._columns, self._feature.image.shape) for _ in self._slots]


class _TextFront(Front):
    def __call__(self, rows: Rows) -> Array:
        # The mean over no tokens at all is no number.
        return np.nan_to_num(self._run(self._spec.filled(rows, self._columns)))

    def _find_cuts(self, examples: Rows) -> list[Cut]:
        """Only a trial shows a text's shapes and masks. Each mask becomes one more cut."""
        results = self._results(self._spec.filled(examples[:1], self._columns))
        self._slots += [(slot, True) for slot, _ in self._slots if _mask(results[slot]) is not None]
        pieces = self._pieces(results)
        return [Cut(self._columns, piece.shape[1:], piece.dtype == bool) for piece in pieces]


_FRONTS: dict[str, type[Front]] = {
    "numeric": _NumberFront,
    "categorical": _CategoryFront,
    "image": _ImageFront,
    "text": _TextFront,
}


def front_class(features: Sequence[Feature], columns: list[int]) -> type[Front]:
    """The front for an input that takes these columns of the features."""
    return _MatrixFront if len(columns) > 1 else _FRONTS[features[columns[0]].kind]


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
