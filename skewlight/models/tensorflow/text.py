"""Reading from a SavedModel's operations how it splits a text into tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.models.backend import load_tensorflow
from skewlight.models.tensorflow.frozen_graph import FrozenGraph, ancestors
from skewlight.schema.media import TextInput


@dataclass(frozen=True)
class GraphText:
    """An input that the graph treats as a text."""

    text: TextInput
    #: The tensor of the tokens that the graph looks up in its vocabulary, if it has one.
    tokens: Any = None


def splits_strings(signature: Any) -> bool:
    """Whether any operation splits a string. This does not need the slow step of freezing."""
    graph = signature.graph.as_graph_def()
    nested_nodes = [node for function in graph.library.function for node in function.node_def]
    return any(node.op.startswith("StringSplit") for node in [*graph.node, *nested_nodes])


def find_text(graph: FrozenGraph, input_tensor: Any) -> GraphText | None:
    """How the graph reads this input as a text, or None if the input is not a text."""
    is_list = input_tensor.shape.rank == 2 and input_tensor.shape[1] != 1
    if input_tensor.dtype.name != "string":
        return (
            GraphText(TextInput("ids")) if is_list and _is_embedded(graph, input_tensor) else None
        )
    operations = graph.operations_only_from(input_tensor)
    kinds = {op.type for op in operations}
    lookup = next((op for op in operations if op.type == "LookupTableFindV2"), None)
    is_split = bool(kinds & {"StringSplit", "StringSplitV2"})
    if not is_split and not (lookup and is_list):
        return None
    text = TextInput(
        "string" if is_split else "tokens",
        _padded_length(operations) if is_split else input_tensor.shape[1] or 0,
        _vocabulary(graph, lookup) if lookup else (),
        lowers="StringLower" in kinds,
        strips="StaticRegexReplace" in kinds,
    )
    return GraphText(text, lookup.inputs[1] if lookup else None)


def _is_embedded(graph: FrozenGraph, input_tensor: Any) -> bool:
    """Whether the input's values choose the rows of a table, as token ids do in an embedding."""
    gathers = [op for op in graph.operations_only_from(input_tensor) if op.type == "GatherV2"]
    return any(input_tensor.op in ancestors([gather.inputs[1]]) for gather in gathers)


def _padded_length(operations: list[Any]) -> int:
    """How many tokens the graph pads a split string to, or 0 if there is no fixed number."""
    shapes = [op.outputs[0].shape for op in operations if op.type == "RaggedTensorToTensor"]
    if not shapes or shapes[-1].rank != 2:
        return 0
    return shapes[-1][1] or 0


def _vocabulary(graph: FrozenGraph, lookup: Any) -> tuple[str, ...]:
    """The words in the table of a lookup operation, in the order of their ids."""
    tf = load_tensorflow()
    table = graph.function([], lookup.inputs[0])()
    words, ids = tf.raw_ops.LookupTableExportV2(
        table_handle=table, Tkeys=tf.string, Tvalues=lookup.outputs[0].dtype
    )
    return tuple(word.decode(errors="replace") for word in words.numpy()[np.argsort(ids)])
