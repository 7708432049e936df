"""A Keras model as a flat list of steps that can be cut and run in parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from skewlight.models.backend import load_keras

#: Operations that give the last activation's numbers another shape or type and nothing else.
_RESHAPING = {"Reshape", "Flatten", "Identity", "Dropout", "Squeeze", "ExpandDims", "Cast"}


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor of the flat graph. A nested model used twice gets new slots each time."""

    shape: tuple[int | None, ...]
    dtype: str

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True, eq=False)
class LayerCall:
    operation: Any
    arguments: Any
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]

    @property
    def kind(self) -> str:
        return type(self.operation).__name__


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, Slot]
    steps: tuple[LayerCall, ...]
    outputs: tuple[Slot, ...]


def flatten(model: Any) -> Graph:
    inputs = {t.name: Slot(tuple(t.shape), str(t.dtype)) for t in model.inputs}
    names = getattr(model, "_inputs_struct", None)
    if isinstance(names, dict) and len(names) == len(inputs):
        # A server feeds a dict by its keys, whatever the Input layers are called.
        inputs = {key: inputs[tensor.name] for key, tensor in sorted(names.items())}
    steps: list[LayerCall] = []
    outputs = _inline(model, list(inputs.values()), steps)
    return Graph(inputs, tuple(steps), tuple(outputs))


def _inline(model: Any, given: list[Slot], steps: list[LayerCall]) -> list[Slot]:
    tree = load_keras().tree
    model = getattr(model, "_functional", None) or model
    slots = {id(tensor): slot for tensor, slot in zip(model.inputs, given, strict=True)}
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if node.is_input or all(id(tensor) in slots for tensor in node.outputs):
                continue
            inputs = [slots[id(tensor)] for tensor in node.input_tensors]
            inner = getattr(node.operation, "_functional", None) or node.operation
            if hasattr(inner, "_nodes_by_depth") and len(inner.inputs) == len(inputs):
                outputs = _inline(inner, inputs, steps)
            else:
                outputs = [Slot(tuple(t.shape), str(t.dtype)) for t in node.outputs]
                arguments = tree.map_structure(
                    lambda leaf: slots.get(id(leaf), leaf),
                    (node.arguments.args, node.arguments.kwargs),
                )
                steps.append(LayerCall(node.operation, arguments, tuple(inputs), tuple(outputs)))
            slots.update(zip(map(id, node.outputs), outputs, strict=True))
    return [slots[id(tensor)] for tensor in model.outputs]


def run_steps(steps: Iterable[LayerCall], given: dict[Slot, Any]) -> dict[Slot, Any]:
    tree, values = load_keras().tree, dict(given)
    for step in steps:
        args, kwargs = tree.map_structure(
            lambda leaf: values[leaf] if isinstance(leaf, Slot) else leaf, step.arguments
        )
        if getattr(step.operation, "_call_has_training_arg", False):
            # As in `predict`. Left to themselves, augmentation layers take it to be training.
            kwargs = kwargs | {"training": False}
        results = tree.flatten(step.operation(*args, **kwargs))
        values.update(zip(step.outputs, results, strict=True))
    return values


def needed_for(steps: Iterable[LayerCall], wanted: Iterable[Slot]) -> tuple[LayerCall, ...]:
    """The steps that these slots depend on, in order."""
    slots, kept = set(wanted), []
    for step in reversed(list(steps)):
        if slots.intersection(step.outputs):
            slots.update(step.inputs)
            kept.append(step)
    return tuple(reversed(kept))


def before_activation(graph: Graph) -> Graph | None:
    """The graph that ends in logits, if this one ends in a sigmoid or softmax.

    Taking the logarithm of the probability instead would lose every confident prediction.
    """
    producer = {slot: step for step in graph.steps for slot in step.outputs}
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
        steps, outputs = [linear if step is last else step for step in graph.steps], last.outputs
    elif last.kind in ("Activation", "Softmax", "Sigmoid") and len(last.inputs) == 1:
        steps, outputs = list(graph.steps), last.inputs
    else:
        return None
    return Graph(graph.inputs, needed_for(steps, outputs), outputs)


def _linear(dense: Any, inputs: Any) -> Any:
    ops = load_keras().ops
    product = ops.matmul(ops.cast(inputs, dense.kernel.dtype), dense.kernel)
    return product if dense.bias is None else product + dense.bias
