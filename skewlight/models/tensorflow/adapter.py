"""The adapter for TensorFlow's SavedModel folders.

The model is split in two. The *preprocessing* of each input (lookups and embeddings) runs once for
each row, and its results form the encoded matrix. The *core* is the rest of the graph. It is
compiled, and computes scores from that matrix. A model that cannot be split this way is explained
as a black box.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models import blocks
from skewlight.models.backend import load_tensorflow
from skewlight.models.base import Adapter, Emits, Encoded, Model, black_box, describe_inputs
from skewlight.models.kernel import Kernel
from skewlight.models.tensorflow.core import SavedModelCore
from skewlight.models.tensorflow.frozen_graph import FrozenGraph
from skewlight.models.tensorflow.preprocessing import make_preprocessor
from skewlight.models.tensorflow.signatures import choose_output, choose_signature, signature_inputs
from skewlight.models.tensorflow.text import GraphText, find_text, splits_strings
from skewlight.models.tensors import TensorInput, columns_of, input_arrays_by_name
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.media import TextInput
from skewlight.schema.rows import Rows


class SavedModelAdapter(Adapter):
    def __init__(self, path: Path, inputs: tuple[str, ...] = (), output: str = ""):
        """`inputs` and `output` are the tensors that the user's metadata names, if any."""
        self._tf = load_tensorflow()
        # The signature's variables live only as long as this object.
        self._saved_model = self._tf.saved_model.load(str(path))
        if not self._saved_model.signatures:
            raise SkewlightError(f"{path} has no serving signature.")
        self._serve = choose_signature(self._saved_model, inputs, output)
        self._inputs = signature_inputs(self._serve)
        self._output = choose_output(self._serve, output)
        self._takes_only_floats = all(spec.dtype == "float32" for spec in self._inputs)
        self.signature = replace(
            describe_inputs(self._inputs), emits="logit" if self._output == "logits" else None
        )
        self._run_frozen: Callable[..., Any] | None = None
        takes_single_values = all(
            spec.width == 1 and None not in spec.shape for spec in self._inputs
        )
        # A model of single values and categories is called as it is, on rows that are mixed first.
        if (
            inputs
            or self._takes_only_floats
            or not takes_single_values
            or splits_strings(self._serve)
        ):
            self._freeze()

    def _freeze(self) -> None:
        """Freeze the graph, and add what the graph shows to the model's signature."""
        self._graph = FrozenGraph(self._serve, self._output)
        self._run_frozen = self._graph.function(self._graph.inputs, self._graph.output)
        self._texts: dict[str, GraphText] = {}
        for spec, tensor in zip(self._inputs, self._graph.inputs, strict=True):
            if graph_text := find_text(self._graph, tensor):
                self._texts[spec.name] = graph_text
        self.signature = replace(
            self.signature,
            emits="logit" if self._graph.is_logit else self.signature.emits,
            texts={name: graph_text.text for name, graph_text in self._texts.items()},
        )

    def bind(self, examples: Rows, emits: Emits) -> Model:
        features = examples.features
        needs_core = any(feature.is_media or feature.encoded for feature in features)
        model = None
        if self._run_frozen and (self._takes_only_floats or needs_core):
            model = self._bind_core(examples, emits)
        return model or black_box(self._predict, features, emits)

    def _bind_core(self, examples: Rows, emits: Emits) -> Model | None:
        """The model with a compiled core, or None if the graph cannot be split that way."""
        features = examples.features
        inputs = list(
            zip(self._inputs, self._graph.inputs, columns_of(self._inputs, features), strict=True)
        )
        preprocessors = [
            make_preprocessor(self._graph, spec, tensor, columns, examples[:3])
            for spec, tensor, columns in inputs
        ]
        core = SavedModelCore(self._graph, preprocessors)
        if not core.can_compile:
            return None

        readers = {}
        images = {}
        for spec, tensor, columns in inputs:
            feature = features[columns[0]]
            if feature.image:
                images[columns[0]] = tensor
            elif feature.text and (reader := self._reader(spec, tensor, feature.text)):
                readers[columns[0]] = (feature.text.length, reader)
        layout = blocks.lay_out(core.inputs, features, readers)
        if not blocks.has_tokens(features, layout.blocks):
            return None

        output_count = self._predict(examples[:1]).size
        network = core.network(emits, output_count, images, large=bool(examples.media))
        kernel = Kernel(
            network.forward, 1, network.activations, network.large, framework=network.framework
        )
        needs_preprocessing = network.large or any(feature.tensor for feature in features)

        def encode(rows: Rows) -> Encoded:
            if needs_preprocessing:
                parts = [preprocess(rows) for preprocess in preprocessors]
                matrix = np.concatenate(parts, axis=1, dtype=np.float32)
            else:
                matrix = rows.numbers().astype(np.float32)
            return Encoded(matrix, lambda mixed: kernel(mixed).astype(float))

        return Model(encode, layout.owner, network, blocks=layout.blocks, held=layout.held)

    def _reader(self, spec: TensorInput, tensor: Any, text: TextInput) -> blocks.Reader | None:
        """The reader of a text's tokens, or None if the graph does not show its tokens."""
        if text.form != "string":
            return blocks.read_sequences(text)
        graph_text = self._texts.get(spec.name)
        if graph_text is None or graph_text.tokens is None:
            return None
        tokenize = self._graph.function([tensor], graph_text.tokens)

        def split(document: str) -> list[str]:
            tokens = tokenize(self._tf.constant(spec.shaped(np.array([document], object))))
            return [token.decode(errors="replace") for token in tokens.numpy().ravel()]

        return blocks.read_split_strings(
            text, lambda documents: list(map(split, documents)), text.length
        )

    def _predict(self, rows: Rows) -> Array:
        arrays = input_arrays_by_name(self._inputs, rows)
        tensors = {name: self._tf.constant(array) for name, array in arrays.items()}
        if self._run_frozen:
            return np.asarray(self._run_frozen(*tensors.values()))
        return np.asarray(self._serve(**tensors)[self._output])
