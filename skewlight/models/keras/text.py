"""Reading from a Keras model's layers how it splits a text into tokens."""

from collections.abc import Callable
from typing import Any

from skewlight.models.blocks import Reader, Tokens, read_sequences, read_split_strings
from skewlight.models.keras.graph import LayerCall
from skewlight.schema.errors import SkewlightError
from skewlight.schema.media import TextInput

_DEFAULT_STANDARDIZATION = "lower_and_strip_punctuation"
_KNOWN_STANDARDIZATIONS = ("", "lower", "strip_punctuation", _DEFAULT_STANDARDIZATION)


def _first_layer(steps: list[LayerCall], kind: str) -> Any:
    return next((step.operation for step in steps if step.kind == kind), None)


def declared_text(steps: list[LayerCall], shape: tuple[int | None, ...]) -> TextInput | None:
    """How the model reads an input as a text, or None if the input is not a text.

    `steps` depend on only this input, and `shape` is the input's without the batch axis.
    """
    if layer := _first_layer(steps, "TextVectorization"):
        config = layer.get_config()
        vocabulary = tuple(map(str, layer.get_vocabulary()))
        if config["split"] is None and shape not in ((), (1,)):
            return TextInput("tokens", shape[0] or 0, vocabulary)
        rule = config["standardize"] or ""
        if rule not in _KNOWN_STANDARDIZATIONS:
            # The user's own function cannot be described, so the default stands in for it.
            rule = _DEFAULT_STANDARDIZATION
        length = config["output_sequence_length"] or 0
        return TextInput(
            "string", length, vocabulary, lowers="lower" in rule, strips="strip" in rule
        )
    is_list = len(shape) == 1 and shape[0] != 1
    if is_list and (layer := _first_layer(steps, "StringLookup")):
        return TextInput("tokens", shape[0] or 0, tuple(map(str, layer.get_vocabulary())))
    return None


def prepare_reader(name: str, text: TextInput, steps: list[LayerCall]) -> tuple[int, Reader] | None:
    """The number of a text's units and the reader of its tokens, or None if they are unknown.

    The core needs a fixed shape. So a vectoriser that has no output length is changed here, to
    pad every text to `text.length`.
    """
    if text.form != "string":
        return text.length, read_sequences(text)
    layer = _first_layer(steps, "TextVectorization")
    if layer is None:
        return None

    def split(documents: list[Any]) -> list[list[str]]:
        import tensorflow as tf

        tokens = layer._preprocess(tf.constant(documents, tf.string)[:, None])
        is_ragged = hasattr(tokens, "to_list")
        rows = tokens.to_list() if is_ragged else tokens.numpy().tolist()
        return [[token.decode(errors="replace") for token in row] for row in rows]

    if layer.get_config()["output_mode"] != "int":
        return layer.vocabulary_size(), _read_bag_of_words(text, split)
    if layer._output_sequence_length is None:
        if not getattr(_first_layer(steps, "Embedding"), "mask_zero", False):
            raise SkewlightError(
                f"The model pads {name!r} to the longest text of each batch and has no mask, so "
                "its answer depends on the batch. Set output_sequence_length, or mask_zero=True."
            )
        layer._output_sequence_length = text.length
        # The model may be bound again, and must then still know that it had no length.
        layer.reads_any_length = True
    if getattr(layer, "reads_any_length", False):
        # One token more is read, which shows whether a text is too long.
        read = read_split_strings(text, split, text.length + 1)
        return text.length, _refusing_long_texts(name, read, text)
    return text.length, read_split_strings(text, split, text.length)


def _refusing_long_texts(name: str, read: Reader, text: TextInput) -> Reader:
    """A reader that raises an error for a text with more than `text.length` tokens.

    The served model read the whole text. Explaining only its start would explain another answer.
    """

    def checked(documents: list[Any]) -> list[Tokens]:
        texts = read(documents)
        if any(len(tokens.words) > text.length for tokens in texts):
            raise SkewlightError(
                f"Feature {name!r} has over {text.length:,} tokens, the most that is explained."
            )
        return texts

    return checked


def _read_bag_of_words(text: TextInput, split: Callable[[list[Any]], list[list[str]]]) -> Reader:
    """The reader for a model that counts words. Each unit is one word of the vocabulary.

    The first unit stands for all unknown words.
    """
    unit_of_word = {word: position for position, word in enumerate(text.vocabulary)}

    def read(words: list[str]) -> Tokens:
        units = [unit_of_word.get(word, 0) for word in words]
        return Tokens(words, units, text.unknown_flags(words))

    return lambda documents: list(map(read, split(documents)))
