"""Choosing which signature of a SavedModel, and which of its outputs, the adapter explains."""

from typing import Any

from skewlight.models.tensors import TensorInput, bare_name
from skewlight.schema.errors import SkewlightError, quoted

#: Of several float outputs, the first that has one of these names is explained.
_SCORE_NAMES = ("logits", "probabilities", "scores", "predictions")
#: These are tried first. Vertex AI uses "xai_model" if the default takes encoded images.
_PREFERRED_SIGNATURES = ("serving_default", "xai_model")


def signature_inputs(signature: Any) -> list[TensorInput]:
    """The inputs that a caller gives, without the variables and tables that the model adds."""
    tensors = signature.inputs[: len(signature.inputs) - len(signature.captured_inputs)]
    names = signature._arg_keywords or [bare_name(tensor.name) for tensor in tensors]
    return [
        TensorInput(
            name,
            shape=tuple(tensor.shape[1:]) if tensor.shape.rank else (),
            dtype=tensor.dtype.name,
            aliases=(tensor.op.name,),
        )
        for name, tensor in zip(names, tensors, strict=True)
    ]


def choose_signature(saved_model: Any, input_names: tuple[str, ...], output_name: str) -> Any:
    """The first signature that has all the named inputs, or else the first of all.

    In a TensorFlow 1 graph the names may be those of any tensors. The result is then the part of
    the graph between these tensors.
    """
    if input_names and output_name and hasattr(saved_model, "prune"):
        operations = saved_model.graph.get_operations()
        tensors = {tensor.name: tensor for op in operations for tensor in op.outputs}
        if all(name in tensors for name in (*input_names, output_name)):
            feeds = [tensors[name] for name in input_names]
            pruned = saved_model.prune(feeds, {output_name: tensors[output_name]})
            pruned._arg_keywords = list(map(bare_name, input_names))
            return pruned
    keys = dict.fromkeys([*_PREFERRED_SIGNATURES, *saved_model.signatures])
    signatures = [saved_model.signatures[key] for key in keys if key in saved_model.signatures]
    for signature in signatures:
        names = {
            name for spec in signature_inputs(signature) for name in (spec.name, *spec.aliases)
        }
        if names.issuperset(map(bare_name, input_names)):
            return signature
    return signatures[0]


def choose_output(signature: Any, requested: str) -> str:
    """The key of the output to explain. `requested` is the user's name for it, or is empty."""
    outputs = signature.structured_outputs
    float_keys = [key for key, tensor in outputs.items() if tensor.dtype.is_floating]
    if len(float_keys) == 1:
        return float_keys[0]
    if requested:
        tensors = dict(zip(sorted(outputs), signature.outputs, strict=True))
        for key in float_keys:
            if requested in (key, f"{key}:0", tensors[key].name):
                return key
        raise SkewlightError(
            f"The output_tensor_name {requested!r} is not one of the outputs {quoted(float_keys)}."
        )
    for key in _SCORE_NAMES:
        if key in float_keys:
            return key
    raise SkewlightError(
        f"The signature's outputs are {quoted(outputs)}. Export it with one float output, "
        f"or with one named {quoted(_SCORE_NAMES)}."
    )
