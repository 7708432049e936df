"""Recognises a model's classes in a response: as labels, in lists, and in the names of outputs."""

import re
from functools import lru_cache
from typing import Any

from skewlight.consumer.class_labels import as_number, is_class
from skewlight.schema.outputs import Output

_NUMBERED_LABEL = re.compile(r"LABEL_(\d+)")
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|(?<![^\W_])-?\d+|\d+")
_SCORE_WORD = r"(?:p|prob[a-z]*|scores?|conf|confidence|likelihood|class)"
_FILLER_WORD = r"(?:predict[a-z]*|pred|label|of|for|is|y|target)"
#: The name of one class's probability, such as `p1`, `P(spam)` or `class_0_score`.
_PROBABILITY_OF_CLASS = re.compile(
    rf"(?:(?:{_SCORE_WORD}|{_FILLER_WORD}) )*(?P<label>.+?)(?: (?:{_SCORE_WORD}|{_FILLER_WORD}))*"
)
#: TensorFlow appends ":0" to the name of a tensor. That number is not a class.
_TENSOR_SUFFIX = re.compile(r":0$")
_SIDES = {"negative": 0, "neg": 0, "positive": 1, "pos": 1}
_NEGATIONS = frozenset(("not", "non", "no", "negative", "neg", "complement"))


def find_class(label: Any, output: Output) -> int | None:
    """The index of a class, or None. The label is its name, or a position such as "LABEL_1"."""
    if not isinstance(label, str | int | float):
        return None
    if is_class(output, label):
        return output.class_index(label)
    if numbered := _NUMBERED_LABEL.fullmatch(str(label)):
        return class_at(int(numbered[1]), output)
    number = as_number(label)
    return output.class_index(number) if is_class(output, number) else None


def class_at(position: Any, output: Output) -> int | None:
    """The index of the class at this position in the model's own order, or None."""
    if position not in range(len(output.classes)):
        return None
    return output.index_at(int(position))


def is_class_name(label: Any, output: Output) -> bool:
    """Whether the label is the name of a class, and not merely a position."""
    return is_class(output, str(label))


def find_classes(labels: list[Any], output: Output) -> list[int] | None:
    """The index of each label's class. None unless the labels are different classes."""
    indexes = [find_class(label, output) for label in labels]
    if not all(is_class_name(label, output) for label in labels):
        # If the classes are 1 and 2, the 0 in [1, 0] shows that the 1 is a position too.
        by_position = [class_at(as_number(label), output) for label in labels]
        indexes = indexes if None in by_position else by_position
    classes = [index for index in indexes if index is not None]
    return classes if len(set(classes)) == len(labels) else None


def lists_all_classes(values: Any, output: Output) -> bool:
    """Whether `values` is a list that names each of the model's classes exactly once."""
    if not isinstance(values, list) or not 0 < len(values) == len(output.classes):
        return False
    return find_classes(values, output) is not None


def class_of_output(name: str, output: Output) -> str | None:
    """The class whose probability an output of this name surely holds, or None.

    Examples are `spam`, `probability_spam`, `p1` and `negativeScore`.
    """
    if _is_class_or_position(name, output):
        return name
    label = _label_beside_score_word(name)
    if label is None:
        return None
    for class_name in output.classes:
        if _words(class_name) == _words(label):
            return class_name
    # The label is in lower case here, so look for the spelling that the name has.
    spelling = re.search(r"[\W_]*".join(map(re.escape, label.split())), name, re.IGNORECASE)
    if spelling and _is_class_or_position(spelling[0], output):
        return spelling[0]
    # After --positive chose the first class, the server may call either class the positive one.
    if label in _SIDES and output.task == "binary" and not output.positive_first:
        return output.classes[_SIDES[label]]
    return None


def may_mean_another_class(name: str, output: Output) -> bool:
    """Whether a name, such as `not_spam` or `is_ham`, points away from the positive class."""
    if output.task != "binary":
        return False
    # The positive class's own name may hold a negation, as "no claim" does.
    other_words = f" {_words(name)} ".replace(f" {_words(output.classes[1])} ", " ")
    is_negated = not _NEGATIONS.isdisjoint(other_words.split())
    return is_negated or 0 in classes_mentioned(name, output)


def classes_mentioned(name: str, output: Output) -> set[int]:
    """The classes that occur as words in a name. Numbers do not count, as in `dense_1`."""
    words = f" {_words(name)} "
    spellings = [*output.classes, *_WORD.findall(name)]
    indexes = {
        find_class(spelling, output)
        for spelling in spellings
        if isinstance(as_number(spelling), str) and f" {_words(spelling)} " in words
    }
    return {index for index in indexes if index is not None}


def _is_class_or_position(label: str, output: Output) -> bool:
    return find_classes([label], output) is not None


@lru_cache(maxsize=1024)
def _label_beside_score_word(name: str) -> str | None:
    """What is left of a name without words such as "probability". None if it has no such word."""
    words = _words(_TENSOR_SUFFIX.sub("", name))
    match = _PROBABILITY_OF_CLASS.fullmatch(words)
    if match is None:
        return None
    other_words = (words[: match.start("label")] + words[match.end("label") :]).split()
    has_score_word = any(re.fullmatch(_SCORE_WORD, word) for word in other_words)
    return match["label"] if has_score_word else None


def _words(name: str) -> str:
    """The words of a name in lower case, with one space between them."""
    return " ".join(_WORD.findall(name[:200])).lower()
