"""TensorFlow SavedModel folders, through a signature or between the tensors that metadata names."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models import blocks
from skewlight.models.backend import load_tensorflow
from skewlight.models.base import (
    Adapter,
    Emits,
    Encoded,
    FeatureMap,
    Model,
    Network,
    black_box,
    describe_inputs,
    to_scores,
)
from skewlight.models.blocks import Reader
from skewlight.models.kernel import Kernel
from skewlight.models.tensorflow.framework import tensorflow_framework
from skewlight.models.tensorflow.frozen_graph import FrozenGraph, ancestors
from skewlight.models.tensorflow.preprocessing import make_front
from skewlight.models.tensors import TensorInput, bare_name, columns_of, feed
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows

_SCORE_NAMES = ("logits", "probabilities", "scores", "predictions")
#: The second is where Vertex AI looks when the first takes encoded images.
_SIGNATURES = ("serving_default", "xai_model")


class SavedModelAdapter(Adapter):
    def __init__(self, path: Path, inputs: tuple[str, ...] = (), output: str = ""):
        self._tf = load_tensorflow()
        # The signature's variables live only as long as this object.
        self._loaded = self._tf.saved_model.load(str(path))
        if not self._loaded.signatures:
            raise SkewlightError(f"{path} has no serving signature.")
        self._serve = _choose_signature(self._loaded, inputs, output)
        self._inputs = _describe(self._serve)
        self._output = _score_output(self._serve, output)
        self._floats = all(tensor.dtype == "float32" for tensor in self._inputs)
        self.signature = replace(
            describe_inputs(self._inputs), emits="logit" if self._output == "logits" else None
        )
        self._whole: Callable[..., Any] | None = None
        plain = all(t.width == 1 and None not in t.shape for t in self._inputs) and not inputs
        if plain and not self._floats and not _splits_text(self._serve):
            # Single values and categories are mixed before the model, which is called as it is.
            return
        self._graph = FrozenGraph(self._serve, self._output)
        self._whole = self._graph.function(self._graph.inputs, self._graph.output)
        found = map(self._graph.text, self._graph.inputs)
        self._texts = {t.name: text for t, text in zip(self._inputs, found, strict=True) if text}
        self.signature = replace(
            self.signature,
            emits="logit" if self._graph.is_logit else self.signature.emits,
            texts={name: text for name, (text, _) in self._texts.items()},
        )

    def bind(self, examples: Rows, emits: Emits) -> Model:
        features = examples.features
        wanted = self._whole and (self._floats or any(f.is_media or f.encoded for f in features))
        network = self._cut(examples, emits) if wanted else None
        return network or black_box(self._predict, features, emits)

    def _cut(self, examples: Rows, emits: Emits) -> Model | None:
        """None if no cut leaves a core that takes numbers alone, a fixed count for each row."""
        tf = self._tf
        framework = tensorflow_framework()
        graph = self._graph
        features = examples.features
        columns = columns_of(self._inputs, features)
        fronts = [
            make_front(graph, *own, examples[:3])
            for own in zip(self._inputs, graph.inputs, columns, strict=True)
        ]
        tensors = [tensor for front in fronts for tensor in front.tensors]
        inner = [t for op in ancestors([graph.output], tensors) for t in op.outputs]
        if any(t.dtype.name in ("resource", "string") for t in inner + tensors):
            return None
        if not all(front.is_even for front in fronts):
            return None
        cuts = [cut for front in fronts for cut in front.cuts]
        readers = {
            own[0]: self._reader(spec, tensor, features[own[0]])
            for spec, tensor, own in zip(self._inputs, graph.inputs, columns, strict=True)
            if features[own[0]].text
        }
        owner, found, held = blocks.lay_out(cuts, features, {j: r for j, r in readers.items() if r})
        if not blocks.has_tokens(features, found):
            return None

        def given(matrix: Any) -> list[Any]:
            pieces = iter(tf.split(matrix, [cut.width for cut in cuts], axis=1))
            return [tensor for front in fronts for tensor in front.give(tf, pieces)]

        width = self._predict(examples[:1]).size

        def scores(raw: Any, matrix: Any) -> Any:
            return to_scores(
                tf.reshape(tf.cast(raw, "float32"), (matrix.shape[0], width)), emits, framework.ops
            )

        def halves(middle: Any) -> FeatureMap:
            before = graph.function(tensors, middle)
            after = graph.function([*tensors, middle], graph.output)
            return FeatureMap(
                lambda matrix: before(*given(matrix)),
                lambda matrix, map: scores(after(*given(matrix), map), matrix),
            )

        core, large = graph.function(tensors, graph.output), bool(examples.media)
        sizes = [t.shape[1:] if large else t.shape[-1:] for t in inner if _is_counted(t, large)]
        network = Network(
            lambda matrix: scores(core(*given(matrix)), matrix),
            framework,
            all(t.dtype.is_floating or cut.held for t, cut in zip(tensors, cuts, strict=True)),
            sum(math.prod(size or 1 for size in shape) for shape in sizes) + len(owner),
            large,
            {
                own[0]: halves(middle)
                for tensor, own in zip(graph.inputs, columns, strict=True)
                if features[own[0]].image and (middle := _last_spatial(graph, tensor)) is not None
            },
        )
        kernel = Kernel(network.forward, 1, network.activations, large, framework=framework)

        def encode(rows: Rows) -> Encoded:
            if large or any(feature.tensor for feature in features):
                matrix = np.concatenate([front(rows) for front in fronts], axis=1, dtype=np.float32)
            else:
                matrix = rows.numbers().astype(np.float32)
            return Encoded(matrix, lambda mixed: kernel(mixed).astype(float))

        return Model(encode, owner, network, blocks=found, held=held)

    def _reader(
        self, spec: TensorInput, tensor: Any, feature: Feature
    ) -> tuple[int, Reader] | None:
        text = feature.text
        assert text
        if text.form != "string":
            return text.length, blocks.read_sequences(text)
        if spec.name not in self._texts or (tokens := self._texts[spec.name][1]) is None:
            return None
        look_up = self._graph.function([tensor], tokens)

        def split(document: str) -> list[str]:
            found = look_up(self._tf.constant(spec.shaped(np.array([document], object))))
            return [token.decode(errors="replace") for token in found.numpy().ravel()]

        return text.length, blocks.in_sequence(text, lambda all: list(map(split, all)), text.length)

    def _predict(self, rows: Rows) -> Array:
        tensors = {name: self._tf.constant(v) for name, v in feed(self._inputs, rows).items()}
        if self._whole:
            return np.asarray(self._whole(*tensors.values()))
        return np.asarray(self._serve(**tensors)[self._output])


def _splits_text(serve: Any) -> bool:
    graph = serve.graph.as_graph_def()
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    return any(node.op.startswith("StringSplit") for node in nodes)


def _is_counted(tensor: Any, large: bool) -> bool:
    return (tensor.shape.rank or 0) > 1 and (not large or tensor.shape[0] is None)


def _last_spatial(graph: FrozenGraph, tensor: Any) -> Any:
    own = graph.own_operations(tensor)
    floats = [t for op in own for t in op.outputs[:1] if t.dtype.is_floating and t.shape.rank == 4]
    spatial = [t for t in floats if tuple(t.shape[1:3]) != (1, 1)]
    return spatial[-1] if spatial and any("Conv" in op.type for op in own) else None


def _describe(serve: Any) -> list[TensorInput]:
    given = serve.inputs[: len(serve.inputs) - len(serve.captured_inputs)]
    names = serve._arg_keywords or [bare_name(tensor.name) for tensor in given]
    return [
        TensorInput(name, tuple(t.shape[1:]) if t.shape.rank else (), t.dtype.name, (t.op.name,))
        for name, t in zip(names, given, strict=True)
    ]


def _choose_signature(loaded: Any, inputs: tuple[str, ...], output: str) -> Any:
    """The first that has the named inputs. A TensorFlow 1 graph can also be cut at any tensor."""
    keys = [
        key for key in dict.fromkeys([*_SIGNATURES, *loaded.signatures]) if key in loaded.signatures
    ]
    if inputs and output and hasattr(loaded, "prune"):
        known = {t.name: t for op in loaded.graph.get_operations() for t in op.outputs}
        if all(name in known for name in (*inputs, output)):
            serve = loaded.prune([known[name] for name in inputs], {output: known[output]})
            serve._arg_keywords = list(map(bare_name, inputs))
            return serve
    for key in keys:
        names = {name for t in _describe(loaded.signatures[key]) for name in (t.name, *t.aliases)}
        if names.issuperset(map(bare_name, inputs)):
            return loaded.signatures[key]
    return loaded.signatures[keys[0]]


def _score_output(serve: Any, named: str) -> str:
    outputs = serve.structured_outputs
    floats = [name for name, tensor in outputs.items() if tensor.dtype.is_floating]
    if named and len(floats) != 1:
        in_graph = dict(
            zip(sorted(outputs), (tensor.name for tensor in serve.outputs), strict=True)
        )
        if not (
            chosen := [name for name in floats if named in (name, f"{name}:0", in_graph[name])]
        ):
            raise SkewlightError(
                f"The output_tensor_name {named!r} is not one of the outputs {quoted(floats)}."
            )
        return chosen[0]
    chosen = floats if len(floats) == 1 else [name for name in _SCORE_NAMES if name in floats]
    if not chosen:
        raise SkewlightError(
            f"The signature's outputs are {quoted(outputs)}. Export it with one float output, "
            f"or with one named {quoted(_SCORE_NAMES)}."
        )
    return chosen[0]
