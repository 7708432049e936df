"""Keras models, from `.keras` and `.h5` files.

The graph is cut in two. Each input's *front* (lookups, embeddings, one-hot encoding) runs once
per row, outside the compiler, which cannot take strings. The *core* takes one float matrix.
"""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models import keras_graph
from skewlight.models.backend import load_keras, uses_jax
from skewlight.models.base import (
    Adapter,
    Emits,
    Encoded,
    Model,
    Network,
    Signature,
    black_box,
    to_scores,
)
from skewlight.models.keras_graph import Graph, Slot, Step
from skewlight.models.kernel import Kernel
from skewlight.models.tensors import TensorInput, describe_inputs, feed
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.rows import Rows

_CODE_READERS = {"IntegerLookup", "Embedding", "CategoryEncoding", "Hashing", "OneHot"}


class KerasAdapter(Adapter):
    def __init__(self, path: Path):
        # The operator named this file, or pinned its bundle's digest; Lambda layers are theirs.
        model = load_keras().saving.load_model(path, compile=False, safe_mode=False)
        if not getattr(model, "inputs", None):
            model = _as_functional(model)
        graph = keras_graph.flatten(model)
        if len(graph.outputs) != 1:
            raise SkewlightError(
                f"The model has {len(graph.outputs)} outputs. Save one with only the output to "
                "watch: keras.Model(model.inputs, model.outputs[0])."
            )
        logits = keras_graph.before_activation(graph)
        self._graph = logits or graph
        self._inputs = [TensorInput(n, s.shape[1:], s.dtype) for n, s in graph.inputs.items()]
        signature = describe_inputs(self._inputs)
        self.signature: Signature = replace(signature, emits="logit" if logits else None)
        if signature.inputs:
            coded = {name for name, slot in graph.inputs.items() if _is_code(graph, slot)}
            inputs = {n: "code" if n in coded else w for n, w in signature.inputs.items()}
            self.signature = replace(self.signature, inputs=inputs)

    def bind(self, examples: Rows, emits: Emits) -> Model:
        graph = self._graph
        named = self.signature.inputs is not None
        front_steps = _front_steps(graph) if named else dict.fromkeys(graph.inputs.values(), ())
        in_front = {step for steps in front_steps.values() for step in steps}
        core = [step for step in graph.steps if step not in in_front]
        if any(slot.dtype == "string" for step in core for slot in step.inputs):
            return black_box(self._call_whole, examples.features, emits)
        used = {slot for step in core for slot in step.inputs} | set(graph.outputs)
        fronts = [
            _Front(j, spec, slot, front_steps[slot], used, examples)
            for j, (spec, slot) in enumerate(zip(self._inputs, graph.inputs.values(), strict=True))
        ]
        cuts = [slot for front in fronts for slot in front.cuts]
        widths = [_width(slot) for slot in cuts]

        def forward(matrix: Any) -> Any:
            ops, given, start = load_keras().ops, {}, 0
            for slot, width in zip(cuts, widths, strict=True):
                piece = ops.reshape(matrix[:, start : start + width], (-1, *slot.shape[1:]))
                given[slot] = ops.cast(piece, slot.dtype if slot.is_float else "int32")
                start += width
            raw = keras_graph.run_steps(core, given)[graph.outputs[0]]
            raw = ops.reshape(ops.cast(raw, "float32"), (-1, _width(graph.outputs[0])))
            return to_scores(raw, emits, ops)

        activations = sum(widths) + sum(_width(slot) for step in core for slot in step.outputs)
        kernel = Kernel(forward, 1, activations)

        def encode(rows: Rows) -> Encoded:
            pieces = [front(rows) for front in fronts] if named else [rows.numbers()]
            matrix = np.concatenate(pieces, axis=1, dtype=np.float32)
            return Encoded(matrix, lambda mixed: kernel(mixed).astype(float))

        owner = [front.column for front in fronts for s in front.cuts for _ in range(_width(s))]
        smooth = all(slot.is_float or slot.dtype == "bool" for s in core for slot in s.inputs)
        network = Network(forward, smooth, activations)
        return Model(encode, np.array(owner) if named else np.arange(sum(widths)), network)

    def _call_whole(self, rows: Rows) -> Array:
        graph = self._graph
        given = map(_as_tensor, feed(self._inputs, rows).values())
        values = keras_graph.run_steps(
            graph.steps, dict(zip(graph.inputs.values(), given, strict=True))
        )
        return np.asarray(values[graph.outputs[0]])


class _Front:
    """One input's way from its values to the core's columns."""

    def __init__(
        self,
        column: int,
        spec: TensorInput,
        slot: Slot,
        steps: tuple[Step, ...],
        used: set[Slot],
        examples: Rows,
    ):
        self.column, self._spec, self._slot, self._steps = column, spec, slot, steps
        self._examples = examples
        made = [slot] + [output for step in steps for output in step.outputs]
        self.cuts = [candidate for candidate in made if candidate in used]

    def __call__(self, rows: Rows) -> Array:
        feature, values = rows.features[self.column], rows.values[:, self.column]
        if not feature.categorical:
            return self._run(values)
        known = values < len(feature.categories)
        result = self._known[np.where(known, values, 0).astype(int)]
        if not known.all():
            result[~known] = self._run(rows[~known].column(self.column))
        return result

    @cached_property
    def _known(self) -> Array:
        feature = self._examples.features[self.column]
        return self._run(np.array([feature.typed(c) for c in feature.categories], dtype=object))

    def _run(self, values: Array) -> Array:
        tensor = self._spec.shaped(values)
        given = {self._slot: _as_tensor(tensor) if self._steps else tensor}
        results = keras_graph.run_steps(self._steps, given)
        pieces = [np.asarray(results[slot]).reshape(len(values), -1) for slot in self.cuts]
        return np.concatenate([np.empty((len(values), 0)), *pieces], axis=1, dtype=np.float32)


def _as_tensor(array: Array) -> Any:
    if array.dtype == object:
        import tensorflow as tf

        return tf.constant(array)
    # JAX would narrow 64-bit ids to 32 bits.
    return array if uses_jax() else load_keras().ops.convert_to_tensor(array)


def _width(slot: Slot) -> int:
    return math.prod(size or 1 for size in slot.shape[1:])


def _own_steps(graph: Graph) -> dict[Slot, list[Step]]:
    """For each input, the steps that depend on no other input."""
    source: dict[Slot, Slot | None] = {slot: slot for slot in graph.inputs.values()}
    own: dict[Slot, list[Step]] = {slot: [] for slot in graph.inputs.values()}
    for step in graph.steps:
        sources = {source[slot] for slot in step.inputs}
        only = sources.pop() if len(sources) == 1 else None
        source.update(dict.fromkeys(step.outputs, only))
        if only:
            own[only].append(step)
    return own


def _front_steps(graph: Graph) -> dict[Slot, tuple[Step, ...]]:
    """For each input, its own steps up to the last one that handles strings or integers."""

    def is_discrete(step: Step) -> bool:
        whole = any(not s.is_float and s.dtype != "bool" for s in step.inputs + step.outputs)
        return whole or step.kind in _CODE_READERS or step.kind == "Discretization"

    return {
        slot: keras_graph.needed_for(steps, (o for s in steps if is_discrete(s) for o in s.outputs))
        for slot, steps in _own_steps(graph).items()
    }


def _is_code(graph: Graph, slot: Slot) -> bool:
    readers = [step.kind for step in graph.steps if slot in step.inputs]
    return slot.dtype != "string" and any(kind in _CODE_READERS for kind in readers)


def _as_functional(model: Any) -> Any:
    """Give a subclassed model a graph, in which it is one opaque step."""
    keras = load_keras()
    shape = (model.get_build_config() or {}).get("input_shape")
    if not shape or not all(size is None or isinstance(size, int) for size in shape):
        raise SkewlightError(
            "The model does not say what its inputs are. Wrap it before saving: "
            "keras.Model(inputs, model(inputs))."
        )
    inputs = keras.Input(tuple(shape[1:]))
    return keras.Model(inputs, model(inputs))
