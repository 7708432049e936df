"""Finds where a response states the order of its classes, and applies that order to the scores.

A list of the model's classes states the order, whatever its name and wherever it is in the
response. If the list could also mean something else, the response is refused.
"""

import re
from collections.abc import Iterator
from typing import Any

from skewlight.consumer.class_labels import as_number
from skewlight.consumer.formats import answer_parts
from skewlight.consumer.formats.answer_parts import AnswerParts, unwrapped
from skewlight.consumer.formats.class_names import (
    class_at,
    find_class,
    find_classes,
    is_class_name,
)
from skewlight.consumer.formats.tensors import is_tensor_list
from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import quoted
from skewlight.schema.outputs import Output

#: By its name, each list that may state the order of the classes.
ClassLists = dict[str, list[Any]]

_ABOUT_CLASSES = re.compile(r"class|label|categories|displaynames", re.IGNORECASE)
_ABOUT_POSITIONS = re.compile(r"ind(ex|ices)|idx|ids?$", re.IGNORECASE)
_ABOUT_RANKS = re.compile(r"rank|top|sort", re.IGNORECASE)
#: These names say that a list of small integers is not about the order of the classes.
_ABOUT_OTHER_THINGS = re.compile(
    r"shape|feature|input|instances|one_?hot|mask|counts|votes|weights|ndarray|^tensor$",
    re.IGNORECASE,
)
#: A column with such a name holds each instance's own label.
_LABEL_COLUMN = re.compile(r"pred|decision|^(output_)?(label|class|class_name|class_id)$")


def find_class_lists(value: Any, output: Output) -> ClassLists:
    """The lists of classes in a response or an answer. A list of several rows is not searched."""
    class_lists: ClassLists = {}
    for name, content in named_values(value):
        labels = _as_labels(name, content, output)
        if labels is None or answer_parts.holds_scores(name) or _ABOUT_OTHER_THINGS.search(name):
            continue
        is_foreign = _ABOUT_CLASSES.search(name) and all(type(label) is str for label in labels)
        if find_classes(labels, output) or (is_foreign and len(set(labels)) == len(labels)):
            is_name_taken = class_lists.get(name, labels) != labels
            class_lists[f"{name} (again)" if is_name_taken else name] = labels
    return class_lists


def named_values(value: Any) -> Iterator[tuple[str, Any]]:
    """Each name and its value, at any depth of nested objects and tensors."""
    if is_tensor_list(value):
        for tensor in value:
            yield tensor["name"], unwrapped(tensor.get("data"))
            yield from named_values(tensor.get("parameters"))
    elif isinstance(value, list) and len(value) == 1:
        yield from named_values(value[0])
    elif isinstance(value, dict):
        for name, content in value.items():
            yield name, unwrapped(content)
            if isinstance(content, list | dict) and not _ABOUT_OTHER_THINGS.search(name):
                yield from named_values(content)


def _as_labels(name: str, content: Any, output: Output) -> list[Any] | None:
    """The value as a flat list that is short enough to hold classes, or None."""
    if isinstance(content, str) and "," in content and _ABOUT_CLASSES.search(name):
        content = [label.strip() for label in content.split(",")]
    elif isinstance(content, dict) and _ABOUT_CLASSES.search(name):
        content = _labels_by_position(content)
    if not isinstance(content, list) or not 1 < len(content) <= len(output.classes):
        return None
    labels = [unwrapped(label) for label in content]
    # A list of booleans holds flags, unless its name says that they are classes.
    types = (str, int, float, bool) if _ABOUT_CLASSES.search(name) else (str, int, float)
    return labels if all(type(label) in types for label in labels) else None


def _labels_by_position(mapping: dict[str, Any]) -> list[Any] | None:
    """The labels of {"0": "spam", "1": "ham"} or of {"spam": 0, "ham": 1}, in order."""
    positions = [str(position) for position in range(len(mapping))]
    for labels in (mapping, {str(position): label for label, position in mapping.items()}):
        if labels.keys() == set(positions):
            return [labels[position] for position in positions]
    return None


def without_label_columns(
    class_lists: ClassLists, answers: list[AnswerParts], output: Output
) -> ClassLists:
    """Leave out the lists that hold one label for each instance of a batch.

    Two instances with different labels look just like a list of two classes. Raises Refused where
    both readings fit and give different probabilities.
    """
    orders = {}
    for name, labels in class_lists.items():
        if len(labels) != len(answers):
            orders[name] = labels
            continue
        is_general = name.lower() in answer_parts.GENERAL_NAMES
        if is_general or _LABEL_COLUMN.search(name.lower()) or not all(map(_needs_order, answers)):
            continue
        classes = find_classes(labels, output)
        if name.lower() in ("id", "ids", "index") and classes != _model_order(output):
            raise _unclear(name, "could also number the instances")
        is_named_as_order = name != "labels" and name in answer_parts.CLASS_LIST_NAMES
        if classes and not is_named_as_order and _could_be_labels(classes, answers, output):
            if classes != _model_order(output) and len(classes) == len(answers[0].scores):
                raise _unclear(name, "could also be each instance's label", other_role="label")
            continue
        orders[name] = labels
        if [parts.label for parts in answers] == labels:
            for parts in answers:
                parts.label = None
    return orders


def _could_be_labels(classes: list[int], answers: list[AnswerParts], output: Output) -> bool:
    """Whether a server could have decided on these classes, if its scores are in model order."""
    if output.task != "binary":
        return classes == [_ranking(parts.scores, output)[0] for parts in answers]
    # The server may have any threshold, but the higher probability must get the positive label.
    first, second = (float(output.positive_probability(parts.scores)) for parts in answers)
    return first >= second if classes[0] == 1 else second >= first


def apply_order(parts: AnswerParts, class_lists: ClassLists, output: Output) -> None:
    """Set `parts.classes` to the order that the lists state. Raises Refused if that is unclear."""
    if parts.classes is not None or not class_lists:
        return
    if not _needs_order(parts):
        _check_single_value(parts, class_lists, output)
        return
    for name, labels in class_lists.items():
        classes = _stated_order(name, labels, parts.scores, output)
        if classes is None:
            continue
        names = [output.classes[index] for index in classes]
        if parts.classes not in (None, names):
            raise _unclear(name, "differs from another list of classes in the response")
        parts.classes = names


def _stated_order(
    name: str, labels: list[Any], scores: list[Any], output: Output
) -> list[int] | None:
    """The class of each score according to one list, or None if the list does not say."""
    if labels == scores and not _ABOUT_CLASSES.search(name):
        # These are the scores themselves, which happen to be exactly 0 and 1.
        return None
    classes = find_classes(labels, output)
    if classes is None:
        raise Refused(
            f"The response lists the classes {quoted(labels)}, but the model has "
            f"{quoted(output.classes)}. Register the model with --classes as the server names "
            f"them, or pass --response-fields probability=NAME,skip={name}."
        )
    ranking = _ranking(scores, output)
    if len(classes) != len(scores):
        has_all_scores = len(scores) == len(output.classes)
        if classes == _model_order(output) or (
            has_all_scores and classes == ranking[: len(classes)]
        ):
            return None
        raise _unclear(name, f"has {len(classes)} classes for {len(scores)} scores")
    if classes == _model_order(output):
        return classes
    if _ABOUT_RANKS.search(name) and ranking != _model_order(output)[: len(scores)]:
        raise _unclear(name, "ranks the classes, but the scores are not sorted")
    if name.lower() in answer_parts.GENERAL_NAMES and set(labels) == {0, 1}:
        raise _unclear(name, "could also mark the predicted class with a 1")
    if _ABOUT_POSITIONS.search(name) and len(classes) < len(output.classes):
        by_position = [class_at(as_number(label), output) for label in labels]
        if None not in by_position and by_position != classes:
            raise _unclear(name, "could hold the names of classes or their positions")
    return classes


def _check_single_value(parts: AnswerParts, class_lists: ClassLists, output: Output) -> None:
    """Refuse one number whose meaning depends on an order that is not the model's."""
    value = as_number(parts.label if parts.lone_value is None else parts.lone_value)
    if parts.scores is None:
        depends_on_order = type(value) in (int, float) and not is_class_name(value, output)
    else:
        depends_on_order = parts.score_of is None and output.task == "binary"
    for name, labels in class_lists.items():
        is_reordered = find_classes(labels, output) not in (None, _model_order(output))
        if depends_on_order and is_reordered:
            raise Refused(
                f"The response's {name!r} is not in the model's order, so it is unclear which "
                "class its one number is about. Pass --response-fields probability=NAME, "
                "complement=NAME or label=NAME."
            )


def check_single_score(parts: AnswerParts, answer: Any, output: Output) -> None:
    """Refuse a binary model's only score if the answer hints that it is the negative class's."""
    score = as_number(parts.lone_value if parts.scores is None else parts.scores)
    if output.task != "binary" or type(score) is not float or parts.score_of is not None:
        return
    for name, content in named_values(answer):
        if _hints_at_negative_class(name, content, score, output) and content != parts.label:
            raise Refused(
                f"The response's {name!r} suggests that {score:.4g} is the probability of the "
                f"class {output.classes[0]!r}. Pass --response-fields complement=NAME if it is, "
                "or probability=NAME if it is not."
            )


def _hints_at_negative_class(name: str, content: Any, score: float, output: Output) -> bool:
    if answer_parts.is_fraction(content):
        named = answer_parts.probabilities_named_by_class({name: content}, output)
        positives = [
            float(value) if find_class(label, output) == 1 else 1 - float(value)
            for label, value in named
        ]
        return any(abs(1 - positive - score) < abs(positive - score) for positive in positives)
    if answer_parts.is_known_name(name) or _ABOUT_OTHER_THINGS.search(name):
        return False
    is_word = isinstance(as_number(content), str) and content in (
        *output.classes,
        *output.original_classes,
    )
    is_about_class = is_word or _ABOUT_CLASSES.search(name) or name.lower() == "indices"
    if not is_about_class or find_class(content, output) != 0:
        return False
    return name.lower().startswith("pos") or score > max(output.threshold, 0.5)


def _needs_order(parts: AnswerParts) -> bool:
    return isinstance(parts.scores, list) and parts.classes is None


def _model_order(output: Output) -> list[int]:
    """The index of each class, in the order in which the model lists them."""
    return [output.index_at(position) for position in range(len(output.classes))]


def _ranking(scores: list[Any], output: Output) -> list[int]:
    """The classes from the highest score to the lowest, if the scores are in the model's order."""
    by_class = dict(zip(_model_order(output), map(float, scores), strict=False))
    return sorted(by_class, key=by_class.__getitem__, reverse=True)


def _unclear(name: str, problem: str, other_role: str = "skip") -> Refused:
    return Refused(
        f"The order of the classes is unclear: the response's {name!r} {problem}. Pass "
        f"--response-fields probability=NAME,classes={name} if it gives the class of each score, "
        f"or probability=NAME,{other_role}={name} if it does not."
    )
