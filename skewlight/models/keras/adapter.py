"""The adapter for Keras models, from `.keras` and `.h5` files.

The model is split in two. The *preprocessing* of each input (lookups, embeddings and one-hot
encoding) runs once for each row. It runs outside the compiler, which cannot take strings. Its
results form the encoded matrix. The *core* is the rest of the model. It is compiled, and computes
scores from that matrix. A model that cannot be split this way is explained as a black box.
"""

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
    Model,
    Network,
    Signature,
    black_box,
    describe_inputs,
)
from skewlight.models.keras import graph as keras_graph
from skewlight.models.keras.core import KerasCore
from skewlight.models.keras.framework import keras_framework
from skewlight.models.keras.graph import Graph, GraphTensor, LayerCall
from skewlight.models.keras.preprocessing import (
    CATEGORY_LAYERS,
    as_tensor,
    preprocessor_class,
)
from skewlight.models.keras.text import declared_text, prepare_reader
from skewlight.models.kernel import Kernel
from skewlight.models.tensors import TensorInput, columns_of, input_arrays_by_name
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput
from skewlight.schema.rows import Rows

#: For each input tensor, the positions of the features that go into it.
_InputColumns = dict[GraphTensor, list[int]]


class KerasAdapter(Adapter):
    def __init__(self, path: Path, output: str = ""):
        """`output` names the output to explain, if the model has several."""
        # Lambda layers run code. That is allowed, because the operator named this file or pinned
        # the digest of its bundle.
        model = load_keras().saving.load_model(path, compile=False, safe_mode=False)
        if not getattr(model, "inputs", None):
            model = _as_functional(model)
        graph = _with_one_output(keras_graph.flatten(model), model, output)
        logit_graph = keras_graph.before_activation(graph)
        self._graph = logit_graph or graph
        self._inputs = [
            TensorInput(name, tensor.shape[1:], tensor.dtype)
            for name, tensor in graph.inputs.items()
        ]
        self._steps_by_input = keras_graph.single_input_steps(self._graph)
        self.signature = replace(
            _mark_code_inputs(describe_inputs(self._inputs), graph),
            emits="logit" if logit_graph else None,
            texts=self._find_texts(),
        )

    def bind(self, examples: Rows, emits: Emits) -> Model:
        features = examples.features
        input_tensors = self._graph.inputs.values()
        input_columns = dict(zip(input_tensors, columns_of(self._inputs, features), strict=True))
        preprocessing = self._choose_preprocessing(input_columns, features)
        outside_core = {step for steps in preprocessing.values() for step in steps}
        core_steps = [step for step in self._graph.steps if step not in outside_core]
        if any(tensor.dtype == "string" for step in core_steps for tensor in step.inputs):
            return black_box(self._call_whole, features, emits)

        # This may fix a vectoriser's length, so it comes before the preprocessors measure shapes.
        readers = self._prepare_readers(input_columns, features)
        read_by_core = {tensor for step in core_steps for tensor in step.inputs}
        read_by_core.update(self._graph.outputs)
        preprocessors = [
            preprocessor_class(features, columns)(
                columns, spec, tensor, preprocessing[tensor], read_by_core, examples
            )
            for spec, (tensor, columns) in zip(self._inputs, input_columns.items(), strict=True)
        ]
        core_inputs = [
            tensor for preprocessor in preprocessors for tensor in preprocessor.core_inputs
        ]
        layout = blocks.lay_out(core_inputs, features, readers)
        if not blocks.has_tokens(features, layout.blocks):
            return black_box(self._call_whole, features, emits)

        core = KerasCore(core_steps, self._graph.outputs[0], preprocessors, emits)
        network = self._network(core, layout, input_columns, features)
        kernel = Kernel(
            network.forward, 1, network.activations, network.large, framework=network.framework
        )
        takes_whole_table = self._takes_whole_table(features)

        def encode(rows: Rows) -> Encoded:
            if takes_whole_table:
                parts = [rows.numbers()]
            else:
                parts = [preprocess(rows) for preprocess in preprocessors]
            matrix = np.concatenate(parts, axis=1, dtype=np.float32)
            return Encoded(matrix, lambda mixed: kernel(mixed).astype(float))

        return Model(encode, layout.owner, network, blocks=layout.blocks, held=layout.held)

    def _find_texts(self) -> dict[str, TextInput]:
        """The inputs that the model treats as texts, by name."""
        texts = {}
        for spec in self._inputs:
            steps = self._steps_by_input[self._graph.inputs[spec.name]]
            is_embedded = any("Embedding" in step.kind for step in steps)
            if is_embedded and spec.is_flat and spec.shape != (1,):
                texts[spec.name] = TextInput("ids")
            elif text := declared_text(steps, spec.shape):
                texts[spec.name] = text
        return texts

    def _takes_whole_table(self, features: tuple[Feature, ...]) -> bool:
        """Whether the model's only input is a matrix of all the features."""
        return not self.signature.inputs and not features[0].tensor

    def _choose_preprocessing(
        self, input_columns: _InputColumns, features: tuple[Feature, ...]
    ) -> dict[GraphTensor, tuple[LayerCall, ...]]:
        """For each input, the steps that run before the core."""
        preprocessing: dict[GraphTensor, tuple[LayerCall, ...]] = {}
        for tensor, columns in input_columns.items():
            feature = features[columns[0]]
            preprocessor = preprocessor_class(features, columns)
            if preprocessor.runs_steps and not self._takes_whole_table(features):
                steps = self._steps_by_input[tensor]
                preprocessing[tensor] = preprocessor.choose_steps(tensor, steps, feature)
            else:
                preprocessing[tensor] = ()
        return preprocessing

    def _prepare_readers(
        self, input_columns: _InputColumns, features: tuple[Feature, ...]
    ) -> dict[int, tuple[int, blocks.Reader]]:
        """The number of units and the reader of each text, by the text's position."""
        readers = {}
        for tensor, columns in input_columns.items():
            feature = features[columns[0]]
            steps = self._steps_by_input[tensor]
            if feature.text and (reader := prepare_reader(feature.name, feature.text, steps)):
                readers[columns[0]] = reader
        return readers

    def _network(
        self,
        core: KerasCore,
        layout: blocks.ColumnLayout,
        input_columns: _InputColumns,
        features: tuple[Feature, ...],
    ) -> Network:
        images = {tensor for tensor, columns in input_columns.items() if features[columns[0]].image}
        feature_maps = {}
        for image in images:
            if feature_map := _last_feature_map(self._steps_by_input[image]):
                feature_maps[input_columns[image][0]] = core.split_at(feature_map)
        return Network(
            forward=core.forward,
            framework=keras_framework(),
            differentiable=core.is_differentiable(images),
            activations=core.count_activations(layout),
            large=any(feature.is_media for feature in features),
            feature_maps=feature_maps,
        )

    def _call_whole(self, rows: Rows) -> Array:
        graph = self._graph
        input_values = map(as_tensor, input_arrays_by_name(self._inputs, rows).values())
        values = keras_graph.run_steps(
            graph.steps, dict(zip(graph.inputs.values(), input_values, strict=True))
        )
        return np.asarray(values[graph.outputs[0]])


def _with_one_output(graph: Graph, model: Any, name: str) -> Graph:
    """The graph of only the output `name`, which may be a tensor name such as `risk/Sigmoid:0`."""
    if len(graph.outputs) == 1:
        return graph
    output_names = list(getattr(model, "output_names", ()))
    if not name:
        raise SkewlightError(
            f"The model has {len(graph.outputs)} outputs. Save one with only the output to "
            "watch: keras.Model(model.inputs, model.outputs[0])."
        )
    matches = [scope for scope in name.split(":")[0].split("/") if scope in output_names]
    if not matches:
        raise SkewlightError(
            f"The output_tensor_name {name!r} is not one of the outputs {quoted(output_names)}."
        )
    outputs = (graph.outputs[output_names.index(matches[-1])],)
    return Graph(graph.inputs, keras_graph.needed_for(graph.steps, outputs), outputs)


def _mark_code_inputs(signature: Signature, graph: Graph) -> Signature:
    """Say in the signature which numeric inputs the model treats as codes of categories."""
    if not signature.inputs:
        return signature
    inputs = dict(signature.inputs)
    for name, tensor in graph.inputs.items():
        layer_kinds = {step.kind for step in graph.steps if tensor in step.inputs}
        if tensor.dtype != "string" and layer_kinds & CATEGORY_LAYERS:
            inputs[name] = "code"
    return replace(signature, inputs=inputs)


def _last_feature_map(steps: list[LayerCall]) -> GraphTensor | None:
    """The last tensor that still has a height and a width, if the steps include a convolution."""
    if not any("Conv" in step.kind for step in steps):
        return None
    outputs = [step.outputs[0] for step in steps if len(step.outputs) == 1]
    for tensor in reversed(outputs):
        if len(tensor.shape) == 4 and tensor.is_float and tensor.shape[1:3] != (1, 1):
            return tensor
    return None


def _as_functional(model: Any) -> Any:
    """Give a subclassed model a graph, in which the whole model is one step."""
    keras = load_keras()
    shape = (model.get_build_config() or {}).get("input_shape")
    if not shape or not all(size is None or isinstance(size, int) for size in shape):
        raise SkewlightError(
            "The model does not say what its inputs are. Wrap it before saving: "
            "keras.Model(inputs, model(inputs))."
        )
    inputs = keras.Input(tuple(shape[1:]))
    return keras.Model(inputs, model(inputs))
