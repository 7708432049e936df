"""What a Keras graph says about its texts."""

from typing import Any

from skewlight.models.blocks import Reader, Tokens, in_sequence, read_sequences
from skewlight.models.keras.graph import LayerCall
from skewlight.schema.base import SkewlightError
from skewlight.schema.media import TextInput

_RULES = ("lower", "strip_punctuation", "lower_and_strip_punctuation")


def _layer(steps: list[LayerCall], kind: str) -> Any:
    return next((step.operation for step in steps if step.kind == kind), None)


def declared_text(steps: list[LayerCall], shape: tuple[int | None, ...]) -> TextInput | None:
    """From the steps that depend on one input alone."""
    if layer := _layer(steps, "TextVectorization"):
        config, words = layer.get_config(), tuple(map(str, layer.get_vocabulary()))
        if config["split"] is None and shape not in ((), (1,)):
            return TextInput("tokens", shape[0] or 0, words)
        rule = config["standardize"] or ""
        rule = rule if rule in ("", *_RULES) else _RULES[-1]
        length = config["output_sequence_length"] or 0
        return TextInput("string", length, words, lowers="lower" in rule, strips="strip" in rule)
    if len(shape) == 1 and shape[0] != 1 and (layer := _layer(steps, "StringLookup")):
        return TextInput("tokens", shape[0] or 0, tuple(map(str, layer.get_vocabulary())))
    return None


def prepare_reader(name: str, text: TextInput, steps: list[LayerCall]) -> tuple[int, Reader] | None:
    """A text's units and how to find its tokens. Gives a vectoriser without a length the text's."""
    if text.form != "string":
        return text.length, read_sequences(text)
    if (layer := _layer(steps, "TextVectorization")) is None:
        return None

    def split(documents: list[Any]) -> list[list[str]]:
        import tensorflow as tf

        found = layer._preprocess(tf.constant(documents, tf.string)[:, None])
        rows = found.to_list() if hasattr(found, "to_list") else found.numpy().tolist()
        return [[token.decode(errors="replace") for token in row] for row in rows]

    if layer.get_config()["output_mode"] != "int":
        return layer.vocabulary_size(), _in_bag(text, split)
    if layer._output_sequence_length is None:
        if not getattr(_layer(steps, "Embedding"), "mask_zero", False):
            raise SkewlightError(
                f"The model pads {name!r} to the longest text of each batch and has no mask, so "
                "its answer depends on the batch. Set output_sequence_length, or mask_zero=True."
            )
        layer._output_sequence_length, layer.reads_any_length = text.length, True
    if getattr(layer, "reads_any_length", False):
        return text.length, _whole(name, in_sequence(text, split, text.length + 1), text)
    return text.length, in_sequence(text, split, text.length)


def _whole(name: str, read: Reader, text: TextInput) -> Reader:
    """The server read all of a longer text, and an explanation of its start would be another's."""

    def checked(documents: list[Any]) -> list[Tokens]:
        found = read(documents)
        if any(len(own.words) > text.length for own in found):
            raise SkewlightError(
                f"Feature {name!r} has over {text.length:,} tokens, the most that is explained."
            )
        return found

    return checked


def _in_bag(text: TextInput, split: Any) -> Reader:
    """Each unit counts one word of the vocabulary, and the first all unknown ones."""
    index = {word: at for at, word in enumerate(text.vocabulary)}

    def read(words: list[str]) -> Tokens:
        return Tokens(words, [index.get(word, 0) for word in words], text.unknown_flags(words))

    return lambda documents: list(map(read, split(documents)))
