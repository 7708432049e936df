"""A SavedModel's graph with its variables made constant, from which parts can be taken and run.

The adapter uses this to split the model into preprocessing and a core that has gradients.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature

#: These operations read only the size of a tensor, and not its values.
_SIZE_OPERATIONS = ("Shape", "ShapeN", "Size", "Rank")
#: Token ids may come in as floats. They are still ids after these operations.
_VALUE_KEEPING_OPERATIONS = ("Identity", "Cast", "Reshape")


class FrozenGraph:
    """The graph of a signature, with function calls inlined. Lookup tables are not frozen.

    If the signature ends in a sigmoid or a softmax, `output` is the tensor before it, and
    `is_logit` is true.
    """

    def __init__(self, signature: Any, output: str):
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        self._frozen = convert_variables_to_constants_v2(signature, lower_control_flow=False)
        graph_def = self._frozen.graph.as_graph_def()
        self._library = graph_def.library
        self._versions = graph_def.versions
        # A signature lists the caller's inputs first, and then the variables and tables it uses.
        input_count = len(signature.inputs) - len(signature.captured_inputs)
        names = [tensor.name for tensor in signature.inputs]
        self.inputs = [self._frozen.graph.get_tensor_by_name(name) for name in names[:input_count]]
        handles = dict(zip(names[input_count:], signature.captured_inputs, strict=True))
        self._tables = [
            (tensor, handles[tensor.name])
            for tensor in self._frozen.inputs
            if tensor.name in handles
        ]
        # TensorFlow orders the outputs by their names.
        last = self._frozen.outputs[sorted(signature.structured_outputs).index(output)]
        while last.op.type in ("Identity", "IdentityN"):
            last = last.op.inputs[last.value_index]
        self.is_logit = last.op.type in ("Sigmoid", "Softmax")
        self.output = last.op.inputs[0] if self.is_logit else last

    def function(self, feeds: Sequence[Any], fetches: Any) -> Callable[..., Any]:
        """A function that computes `fetches` (a tensor or a list) from values for `feeds`."""
        import tensorflow as tf

        targets = tf.nest.flatten(fetches)
        operations = ancestors(targets, feeds)
        tables = [(tensor, handle) for tensor, handle in self._tables if tensor.op in operations]
        sources = [*feeds, *(tensor for tensor, _ in tables)]
        placeholders = {
            tensor.name: f"skewlight_fed_{index}" for index, tensor in enumerate(sources)
        }
        subgraph = self._subgraph(sources, targets, placeholders)
        target_names = [
            f"{placeholders[tensor.name]}:0" if tensor.name in placeholders else tensor.name
            for tensor in targets
        ]

        def run(*values: Any) -> Any:
            inputs = dict(zip(placeholders.values(), values, strict=True))
            imported = tf.graph_util.import_graph_def(subgraph, inputs, target_names)
            # A target that is also fed is the fed value itself.
            results = [
                inputs.get(name.removesuffix(":0"), tensor)
                for name, tensor in zip(target_names, imported, strict=True)
            ]
            return tf.nest.pack_sequence_as(fetches, results)

        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in sources]
        wrapped = tf.compat.v1.wrap_function(run, specs)
        table_handles = [handle for _, handle in tables]
        return lambda *values: wrapped(*values, *table_handles)

    def _subgraph(
        self, sources: list[Any], targets: list[Any], placeholders: dict[str, str]
    ) -> Any:
        """The GraphDef from `sources` to `targets`. `placeholders` has each source's new name."""
        import tensorflow as tf

        subgraph = tf.compat.v1.GraphDef(library=self._library, versions=self._versions)
        for tensor in sources:
            dtype = tf.compat.v1.AttrValue(type=tensor.dtype.as_datatype_enum)
            subgraph.node.add(
                name=placeholders[tensor.name], op="Placeholder", attr={"dtype": dtype}
            )
        for op in ancestors(targets, sources):
            subgraph.node.append(op.node_def)
            node = subgraph.node[-1]
            # Control edges and placement hints may name nodes outside the subgraph, so both go.
            node.input[:] = [placeholders.get(tensor.name, tensor.name) for tensor in op.inputs]
            node.attr.pop("_class", None)
        return subgraph

    def operations_only_from(self, input_tensor: Any) -> list[Any]:
        """The operations that depend on this input and on no other, in the order that they run."""
        other_inputs = [tensor for tensor in self.inputs if tensor is not input_tensor]
        exclusive = _descendants([input_tensor]) - _descendants(other_inputs)
        return [op for op in ancestors([self.output]) if op in exclusive]

    def preprocessing_operations(self, input_tensor: Any, feature: Feature) -> set[Any]:
        """The input's placeholder and the operations that preprocess it.

        Preprocessing ends after the last operation that reads strings or integers, since such an
        operation has no gradient. It also includes the tensor that the user named as the encoding.
        """
        operations = self.operations_only_from(input_tensor)
        is_float = input_tensor.dtype.is_floating
        discrete_names = {input_tensor.name} if feature.text or not is_float else set()
        # Token ids may come as floats. They are still ids after an operation such as a reshape.
        keeps_token_ids = _VALUE_KEEPING_OPERATIONS if feature.text and is_float else ()
        required = []
        for op in operations:
            reads_discrete = any(tensor.name in discrete_names for tensor in op.inputs)
            if reads_discrete and op.type not in _SIZE_OPERATIONS:
                required += op.outputs
                discrete_names |= {
                    tensor.name
                    for tensor in op.outputs
                    if _is_discrete(tensor) or op.type in keeps_token_ids
                }
        if feature.encoded:
            required.append(_encoded_tensor(operations, feature))
        return {input_tensor.op} | (set(ancestors(required)) & set(operations))

    def outputs_of(self, operations: set[Any]) -> list[Any]:
        """The tensors that these operations make and that the rest of the graph reads."""
        other_operations = [op for op in ancestors([self.output]) if op not in operations]
        read_tensors = [tensor for op in other_operations for tensor in op.inputs] + [self.output]
        by_name = {tensor.name: tensor for tensor in read_tensors if tensor.op in operations}
        return list(by_name.values())


def _is_discrete(tensor: Any) -> bool:
    return not (tensor.dtype.is_floating or tensor.dtype.is_bool)


def _encoded_tensor(operations: list[Any], feature: Feature) -> Any:
    """The tensor that `feature.encoded` names. A layer's name stands for its last float tensor."""
    name, _, output_index = feature.encoded.partition(":")
    # Inlining puts more scopes in front of every name.
    candidates = [
        op.outputs[int(output_index or 0)]
        for op in operations
        if f"/{op.name}".endswith(f"/{name}")
    ]
    if not candidates:
        layer_operations = [op for op in operations if f"/{name}/" in f"/{op.name}"]
        candidates = [tensor for op in layer_operations for tensor in op.outputs]
    float_tensors = [tensor for tensor in candidates if tensor.dtype.is_floating]
    if not float_tensors:
        raise SkewlightError(
            f"The encoded_tensor_name {feature.encoded!r} of {feature.name!r} is neither a float "
            "tensor nor a layer that depends on this input alone."
        )
    return float_tensors[-1]


def ancestors(tensors: Iterable[Any], feeds: Sequence[Any] = ()) -> dict[Any, None]:
    """The operations that compute `tensors` from `feeds`, in an order in which they can run.

    The result is a dict only because Python has no ordered set.
    """
    ordered: dict[Any, None] = {}
    visited = set()
    fed_names = {tensor.name for tensor in feeds}
    # This is a depth-first search. An operation comes up a second time when its inputs are done.
    stack = [(tensor.op, False) for tensor in tensors if tensor.name not in fed_names]
    while stack:
        op, inputs_are_done = stack.pop()
        if inputs_are_done:
            ordered[op] = None
        elif op not in visited:
            visited.add(op)
            stack.append((op, True))
            stack += [(tensor.op, False) for tensor in op.inputs if tensor.name not in fed_names]
    return ordered


def _descendants(tensors: Iterable[Any]) -> set[Any]:
    """All the operations that depend on these tensors."""
    operations = set()
    stack = list(tensors)
    while stack:
        for op in stack.pop().consumers():
            if op not in operations:
                operations.add(op)
                stack += op.outputs
    return operations
