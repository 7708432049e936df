"""Keras models, from `.keras` and `.h5` files.

The graph is cut in two. Each input's *front* (lookups, embeddings, one-hot encoding) runs once
per row, outside the compiler, which cannot take strings. The *core* takes one float matrix.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models import blocks
from skewlight.models.backend import load_keras
from skewlight.models.base import (
    Adapter,
    Emits,
    Encoded,
    FeatureMap,
    Model,
    Network,
    Signature,
    black_box,
    describe_inputs,
    to_scores,
)
from skewlight.models.keras import graph as keras_graph
from skewlight.models.keras import text as keras_text
from skewlight.models.keras.framework import keras_framework
from skewlight.models.keras.graph import Graph, LayerCall, Slot
from skewlight.models.keras.preprocessing import (
    CODE_READERS,
    as_tensor,
    front_class,
    front_steps,
    own_steps,
    slot_width,
)
from skewlight.models.kernel import Kernel
from skewlight.models.tensors import TensorInput, columns_of, feed
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.media import TextInput
from skewlight.schema.rows import Rows


class KerasAdapter(Adapter):
    def __init__(self, path: Path, inputs: tuple[str, ...] = (), output: str = ""):
        # The operator named this file, or pinned its bundle's digest; Lambda layers are theirs.
        model = load_keras().saving.load_model(path, compile=False, safe_mode=False)
        if not getattr(model, "inputs", None):
            model = _as_functional(model)
        graph = _with_one_output(keras_graph.flatten(model), model, output)
        logits = keras_graph.before_activation(graph)
        self._graph = logits or graph
        self._inputs = [TensorInput(n, s.shape[1:], s.dtype) for n, s in graph.inputs.items()]
        self._own = own_steps(self._graph)
        texts = {
            name: keras_text.declared_text(self._own[slot], slot.shape[1:])
            for name, slot in graph.inputs.items()
        }
        coded = {name for name, slot in graph.inputs.items() if _is_code(graph, slot)}
        for tensor in self._inputs:
            embeds = any("Embedding" in step.kind for step in self._own[graph.inputs[tensor.name]])
            if embeds and tensor.is_flat and tensor.shape != (1,):
                texts[tensor.name] = TextInput("ids")
        self.signature: Signature = replace(
            describe_inputs(self._inputs),
            emits="logit" if logits else None,
            texts={name: text for name, text in texts.items() if text},
        )
        if self.signature.inputs:
            wanted = {n: "code" if n in coded else w for n, w in self.signature.inputs.items()}
            self.signature = replace(self.signature, inputs=wanted)

    def bind(self, examples: Rows, emits: Emits) -> Model:
        graph = self._graph
        features = examples.features
        framework = keras_framework()
        ops = framework.ops
        columns = dict(zip(graph.inputs.values(), columns_of(self._inputs, features), strict=True))
        leading = {slot: features[own[0]] for slot, own in columns.items()}
        whole = not (self.signature.inputs or features[0].tensor)
        steps = {
            slot: ()
            if whole or len(own) > 1 or leading[slot].image
            else front_steps(slot, self._own[slot], leading[slot])
            for slot, own in columns.items()
        }
        in_front = {step for own in steps.values() for step in own}
        core = [step for step in graph.steps if step not in in_front]
        if any(slot.dtype == "string" for step in core for slot in step.inputs):
            return black_box(self._call_whole, features, emits)
        readers = {
            columns[slot][0]: reader
            for slot, f in leading.items()
            if f.text and (reader := keras_text.prepare_reader(f.name, f.text, self._own[slot]))
        }
        used = {slot for step in core for slot in step.inputs} | set(graph.outputs)
        fronts = [
            front_class(features, own)(own, spec, slot, steps[slot], used, examples)
            for spec, (slot, own) in zip(self._inputs, columns.items(), strict=True)
        ]
        cuts = [cut for front in fronts for cut in front.cuts]
        owner, found, held = blocks.lay_out(cuts, features, readers)
        if not blocks.has_tokens(features, found):
            return black_box(self._call_whole, features, emits)

        def run(matrix: Any, known: dict[Slot, Any]) -> dict[Slot, Any]:
            given, start = dict(known), 0
            for front in fronts:
                pieces = []
                for cut in front.cuts:
                    pieces.append(matrix[:, start : start + cut.width])
                    start += cut.width
                front.give(pieces, given)
            return keras_graph.run_steps((s for s in core if s.outputs[0] not in known), given)

        def forward(matrix: Any, known: dict[Slot, Any] | None = None) -> Any:
            raw = ops.cast(run(matrix, known or {})[graph.outputs[0]], "float32")
            return to_scores(ops.reshape(raw, (-1, slot_width(graph.outputs[0]))), emits, ops)

        pixels = {slot for slot, feature in leading.items() if feature.image}
        network = Network(
            forward,
            framework,
            all(s.is_float or s.dtype == "bool" or s in pixels for c in core for s in c.inputs),
            len(owner) + sum(_activations(slot, found) for step in core for slot in step.outputs),
            any(feature.is_media for feature in features),
            {
                columns[slot][0]: _feature_map(last, run, forward)
                for slot in pixels
                if (last := _last_spatial(self._own[slot]))
            },
        )
        kernel = Kernel(forward, 1, network.activations, network.large, framework=framework)

        def encode(rows: Rows) -> Encoded:
            pieces = [rows.numbers()] if whole else [front(rows) for front in fronts]
            matrix = np.concatenate(pieces, axis=1, dtype=np.float32)
            return Encoded(matrix, lambda mixed: kernel(mixed).astype(float))

        return Model(encode, owner, network, blocks=found, held=held)

    def _call_whole(self, rows: Rows) -> Array:
        graph = self._graph
        given = map(as_tensor, feed(self._inputs, rows).values())
        values = keras_graph.run_steps(
            graph.steps, dict(zip(graph.inputs.values(), given, strict=True))
        )
        return np.asarray(values[graph.outputs[0]])


def _with_one_output(graph: Graph, model: Any, name: str) -> Graph:
    if len(graph.outputs) == 1:
        return graph
    names = list(getattr(model, "output_names", ()))
    if not name:
        raise SkewlightError(
            f"The model has {len(graph.outputs)} outputs. Save one with only the output to "
            "watch: keras.Model(model.inputs, model.outputs[0])."
        )
    if not (named := [part for part in name.split(":")[0].split("/") if part in names]):
        raise SkewlightError(
            f"The output_tensor_name {name!r} is not one of the outputs {quoted(names)}."
        )
    outputs = (graph.outputs[names.index(named[-1])],)
    return Graph(graph.inputs, keras_graph.needed_for(graph.steps, outputs), outputs)


def _activations(slot: Slot, found: tuple[blocks.ColumnBlock, ...]) -> int:
    """A size that the graph leaves open is at most that of the largest image or text."""
    return slot_width(slot) * (
        max(b.units for b in found) if found and None in slot.shape[1:] else 1
    )


def _last_spatial(steps: list[LayerCall]) -> Slot | None:
    slots = [step.outputs[0] for step in steps if len(step.outputs) == 1]
    spatial = [s for s in slots if len(s.shape) == 4 and s.is_float and s.shape[1:3] != (1, 1)]
    return spatial[-1] if spatial and any("Conv" in step.kind for step in steps) else None


def _feature_map(slot: Slot, run: Callable[..., Any], forward: Callable[..., Any]) -> FeatureMap:
    return FeatureMap(
        lambda matrix: run(matrix, {})[slot], lambda matrix, map: forward(matrix, {slot: map})
    )


def _is_code(graph: Graph, slot: Slot) -> bool:
    readers = [step.kind for step in graph.steps if slot in step.inputs]
    return slot.dtype != "string" and any(kind in CODE_READERS for kind in readers)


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
