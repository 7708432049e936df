"""A SavedModel's frozen graph, and how to cut it where gradients begin."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from skewlight.schema.base import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput

#: These read a tensor's size alone.
_MEASURING = ("Shape", "ShapeN", "Size", "Rank")
_PASSING = ("Identity", "Cast", "Reshape")


class FrozenGraph:
    """Variables are constants and calls are inlined. Lookup tables stay what they are."""

    def __init__(self, serve: Any, output: str):
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        self._function = convert_variables_to_constants_v2(serve, lower_control_flow=False)
        whole = self._function.graph.as_graph_def()
        self._library, self._versions = whole.library, whole.versions
        given = len(serve.inputs) - len(serve.captured_inputs)
        names = [tensor.name for tensor in serve.inputs]
        self.inputs = [self._function.graph.get_tensor_by_name(name) for name in names[:given]]
        captured = dict(zip(names[given:], serve.captured_inputs, strict=True))
        self._tables = [(t, captured[t.name]) for t in self._function.inputs if t.name in captured]
        last = self._function.outputs[sorted(serve.structured_outputs).index(output)]
        while last.op.type in ("Identity", "IdentityN"):
            last = last.op.inputs[last.value_index]
        self.is_logit = last.op.type in ("Sigmoid", "Softmax")
        self.output = last.op.inputs[0] if self.is_logit else last

    def function(self, feeds: Sequence[Any], fetches: Any) -> Callable[..., Any]:
        """The part between these tensors. Inlining leaves control edges to the rest, which go."""
        import tensorflow as tf

        wanted = tf.nest.flatten(fetches)
        needed = ancestors(wanted, feeds)
        tables = [(tensor, handle) for tensor, handle in self._tables if tensor.op in needed]
        fed = [*feeds, *(tensor for tensor, _ in tables)]
        names = {tensor.name: f"skewlight_fed_{at}" for at, tensor in enumerate(fed)}
        part = tf.compat.v1.GraphDef(library=self._library, versions=self._versions)
        for tensor in fed:
            dtype = tf.compat.v1.AttrValue(type=tensor.dtype.as_datatype_enum)
            part.node.add(name=names[tensor.name], op="Placeholder", attr={"dtype": dtype})
        for op in ancestors(wanted, fed):
            part.node.append(op.node_def)
            part.node[-1].input[:] = [names.get(tensor.name, tensor.name) for tensor in op.inputs]
            part.node[-1].attr.pop("_class", None)

        def run(*given: Any) -> Any:
            inputs = dict(zip(names.values(), given, strict=True))
            outputs = [names[t.name] + ":0" if t.name in names else t.name for t in wanted]
            found = tf.graph_util.import_graph_def(part, inputs, outputs)
            fed_instead = [
                inputs.get(name[:-2], own) for name, own in zip(outputs, found, strict=True)
            ]
            return tf.nest.pack_sequence_as(fetches, fed_instead)

        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in fed]
        wrapped = tf.compat.v1.wrap_function(run, specs)
        return lambda *given: wrapped(*given, *(handle for _, handle in tables))

    def own_operations(self, tensor: Any) -> list[Any]:
        """Those that depend on this input and on no other, in order."""
        others = descendants(own for own in self.inputs if own is not tensor)
        own = descendants([tensor]) - others
        return [op for op in ancestors([self.output]) if op in own]

    def front(self, tensor: Any, feature: Feature) -> set[Any]:
        """An input's operations up to the last that reads strings or integers, or is named."""
        own, last = self.own_operations(tensor), []
        discrete = {tensor.name} if feature.text or not tensor.dtype.is_floating else set()
        # Token ids may come in as floats, and are still ids after these.
        passing = _PASSING if feature.text and tensor.dtype.is_floating else ()
        for op in own:
            if op.type not in _MEASURING and any(t.name in discrete for t in op.inputs):
                last += op.outputs
                discrete |= {t.name for t in op.outputs if _is_discrete(t) or op.type in passing}
        if feature.encoded:
            last.append(_named(own, feature))
        return {tensor.op} | (set(ancestors(last)) & set(own))

    def leaving(self, front: set[Any]) -> list[Any]:
        """The tensors of a front that the rest of the graph reads."""
        rest = [op for op in ancestors([self.output]) if op not in front]
        read = [tensor for op in rest for tensor in op.inputs] + [self.output]
        return list({tensor.name: tensor for tensor in read if tensor.op in front}.values())

    def text(self, tensor: Any) -> tuple[TextInput, Any] | None:
        """If this input is split into tokens or is a list of them: how, and the tokens' tensor."""
        import tensorflow as tf

        if tensor.dtype != tf.string:
            is_list = tensor.shape.rank == 2 and tensor.shape[1] != 1
            gathers = (
                (op for op in self.own_operations(tensor) if op.type == "GatherV2")
                if is_list
                else ()
            )
            embeds = any(tensor.op in ancestors([op.inputs[1]]) for op in gathers)
            return (TextInput("ids"), None) if embeds else None
        own = self.own_operations(tensor)
        kinds, lookups = (
            {op.type for op in own},
            [op for op in own if op.type == "LookupTableFindV2"],
        )
        splits = bool(kinds & {"StringSplit", "StringSplitV2"})
        if not splits and not (lookups and tensor.shape.rank == 2 and tensor.shape[1] != 1):
            return None
        words: list[str] = []
        if lookups:
            table = self.function([], lookups[0].inputs[0])()
            keys, ids = tf.raw_ops.LookupTableExportV2(
                table_handle=table, Tkeys=tf.string, Tvalues=lookups[0].outputs[0].dtype
            )
            words = [key.decode(errors="replace") for key in keys.numpy()[np.argsort(ids)]]
        padded = [op.outputs[0].shape for op in own if op.type == "RaggedTensorToTensor"]
        shape = padded[-1] if splits and padded else None if splits else tensor.shape
        text = TextInput(
            "string" if splits else "tokens",
            (shape[1] or 0) if shape is not None and shape.rank == 2 else 0,
            tuple(words),
            lowers="StringLower" in kinds,
            strips="StaticRegexReplace" in kinds,
        )
        return text, lookups[0].inputs[1] if lookups else None


def _is_discrete(tensor: Any) -> bool:
    return not (tensor.dtype.is_floating or tensor.dtype.is_bool)


def _named(operations: list[Any], feature: Feature) -> Any:
    """A tensor by its name, or the last of a layer. Inlining puts more scopes around both."""
    name, _, index = feature.encoded.partition(":")
    exact = [op for op in operations if f"/{op.name}".endswith(f"/{name}")]
    within = [op for op in operations if f"/{name}/" in f"/{op.name}"]
    found = [op.outputs[int(index or 0)] for op in exact] or [
        t for op in within for t in op.outputs
    ]
    if not (floats := [tensor for tensor in found if tensor.dtype.is_floating]):
        raise SkewlightError(
            f"The encoded_tensor_name {feature.encoded!r} of {feature.name!r} is neither a float "
            "tensor nor a layer that depends on this input alone."
        )
    return floats[-1]


def ancestors(tensors: Iterable[Any], given: Sequence[Any] = ()) -> dict[Any, None]:
    """The operations that these tensors need beyond the given ones, each after its own inputs."""
    found: dict[Any, None] = {}
    seen, known = set(), {tensor.name for tensor in given}
    stack = [(tensor.op, False) for tensor in tensors if tensor.name not in known]
    while stack:
        op, ready = stack.pop()
        if ready:
            found[op] = None
        elif op not in seen:
            seen.add(op)
            stack += [(op, True), *((t.op, False) for t in op.inputs if t.name not in known)]
    return found


def descendants(tensors: Iterable[Any]) -> set[Any]:
    found, stack = set(), list(tensors)
    while stack:
        for op in stack.pop().consumers():
            if op not in found:
                found.add(op)
                stack += op.outputs
    return found
