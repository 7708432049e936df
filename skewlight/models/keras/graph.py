"""A Keras model as a flat list of layer calls, so that a part of the model can be run alone.

Nested models are replaced by their layers. This reads private attributes of Keras, which has no
public way to walk through a model's graph.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from skewlight.models.backend import load_keras

#: At prediction time, these operations change at most the shape or the type of their input.
_RESHAPING = {"Reshape", "Flatten", "Identity", "Dropout", "Squeeze", "ExpandDims", "Cast"}


@dataclass(frozen=True, eq=False)
class GraphTensor:
    """A tensor of the flat graph. A nested model that is used twice gets new tensors each time."""

    #: With the batch axis.
    shape: tuple[int | None, ...]
    dtype: str

    @staticmethod
    def like(keras_tensor: Any) -> "GraphTensor":
        return GraphTensor(tuple(keras_tensor.shape), str(keras_tensor.dtype))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def width(self) -> int:
        """How many numbers one row holds. An axis of unknown size counts as 1."""
        return math.prod(size or 1 for size in self.shape[1:])


@dataclass(frozen=True, eq=False)
class LayerCall:
    """One step of the graph: a call of a layer or of a Keras operation."""

    operation: Any
    #: The call's positional and keyword arguments, with a `GraphTensor` in place of each tensor.
    arguments: Any
    inputs: tuple[GraphTensor, ...]
    outputs: tuple[GraphTensor, ...]

    @property
    def kind(self) -> str:
        return type(self.operation).__name__


@dataclass(frozen=True)
class Graph:
    """A whole model. Each step comes after the steps that it depends on."""

    inputs: dict[str, GraphTensor]
    steps: tuple[LayerCall, ...]
    outputs: tuple[GraphTensor, ...]


def flatten(model: Any) -> Graph:
    """The graph of a functional or sequential model."""
    inputs = {tensor.name: GraphTensor.like(tensor) for tensor in model.inputs}
    inputs_by_key = getattr(model, "_inputs_struct", None)
    if isinstance(inputs_by_key, dict) and len(inputs_by_key) == len(inputs):
        # A server feeds a dict by its keys, whatever the Input layers are called.
        inputs = {key: inputs[tensor.name] for key, tensor in sorted(inputs_by_key.items())}
    steps: list[LayerCall] = []
    outputs = _inline(model, list(inputs.values()), steps)
    return Graph(inputs, tuple(steps), tuple(outputs))


def _inline(
    model: Any, model_inputs: list[GraphTensor], steps: list[LayerCall]
) -> list[GraphTensor]:
    """Append the model's layer calls to `steps`, and return the model's outputs."""
    tree = load_keras().tree
    model = getattr(model, "_functional", None) or model
    # The graph's tensor for each Keras tensor, by the id of the Keras tensor.
    by_id = dict(zip(map(id, model.inputs), model_inputs, strict=True))
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if node.is_input or all(id(tensor) in by_id for tensor in node.outputs):
                continue
            inputs = [by_id[id(tensor)] for tensor in node.input_tensors]
            nested = getattr(node.operation, "_functional", None) or node.operation
            if hasattr(nested, "_nodes_by_depth") and len(nested.inputs) == len(inputs):
                outputs = _inline(nested, inputs, steps)
            else:
                outputs = [GraphTensor.like(tensor) for tensor in node.outputs]
                arguments = tree.map_structure(
                    lambda argument: by_id.get(id(argument), argument),
                    (node.arguments.args, node.arguments.kwargs),
                )
                steps.append(LayerCall(node.operation, arguments, tuple(inputs), tuple(outputs)))
            by_id.update(zip(map(id, node.outputs), outputs, strict=True))
    return [by_id[id(tensor)] for tensor in model.outputs]


def run_steps(
    steps: Iterable[LayerCall], input_values: dict[GraphTensor, Any]
) -> dict[GraphTensor, Any]:
    """Run the steps in order, and return the value of every tensor, including the inputs."""
    tree = load_keras().tree
    values = dict(input_values)
    for step in steps:
        args, kwargs = tree.map_structure(
            lambda leaf: values[leaf] if isinstance(leaf, GraphTensor) else leaf, step.arguments
        )
        if getattr(step.operation, "_call_has_training_arg", False):
            # `predict` does the same. Without it, augmentation layers act as in training.
            kwargs = kwargs | {"training": False}
        results = tree.flatten(step.operation(*args, **kwargs))
        values.update(zip(step.outputs, results, strict=True))
    return values


def needed_for(steps: Iterable[LayerCall], wanted: Iterable[GraphTensor]) -> tuple[LayerCall, ...]:
    """The steps that these tensors depend on, in order."""
    tensors = set(wanted)
    kept = []
    for step in reversed(list(steps)):
        if tensors.intersection(step.outputs):
            tensors.update(step.inputs)
            kept.append(step)
    return tuple(reversed(kept))


def single_input_steps(graph: Graph) -> dict[GraphTensor, list[LayerCall]]:
    """For each input, the steps that depend on that input and on no other."""
    steps_by_input: dict[GraphTensor, list[LayerCall]] = {
        tensor: [] for tensor in graph.inputs.values()
    }
    # The one input that each tensor comes from, or None if it comes from several.
    source_of: dict[GraphTensor, GraphTensor | None] = {tensor: tensor for tensor in steps_by_input}
    for step in graph.steps:
        sources = {source_of[tensor] for tensor in step.inputs}
        source = sources.pop() if len(sources) == 1 else None
        source_of.update(dict.fromkeys(step.outputs, source))
        if source:
            steps_by_input[source].append(step)
    return steps_by_input


def before_activation(graph: Graph) -> Graph | None:
    """The graph that ends in logits, if this one ends in a sigmoid or softmax.

    A confident probability is rounded to exactly 0 or 1, so its logit cannot be computed later.
    """
    producer = {tensor: step for step in graph.steps for tensor in step.outputs}
    last = producer.get(graph.outputs[0])
    while last and last.kind in _RESHAPING:
        last = producer.get(last.inputs[0])
    if last is None:
        return None
    activation = getattr(getattr(last.operation, "activation", None), "__name__", last.kind)
    if activation.lower() not in ("sigmoid", "softmax"):
        return None
    if last.kind == "Dense":
        linear = LayerCall(
            partial(_linear, last.operation), (last.inputs, {}), last.inputs, last.outputs
        )
        steps = [linear if step is last else step for step in graph.steps]
        outputs = last.outputs
    elif last.kind in ("Activation", "Softmax", "Sigmoid") and len(last.inputs) == 1:
        steps = list(graph.steps)
        outputs = last.inputs
    else:
        return None
    return Graph(graph.inputs, needed_for(steps, outputs), outputs)


def _linear(dense: Any, inputs: Any) -> Any:
    """What a Dense layer computes before its activation."""
    ops = load_keras().ops
    product = ops.matmul(ops.cast(inputs, dense.kernel.dtype), dense.kernel)
    return product if dense.bias is None else product + dense.bias
