"""Finds the label, the scores and the order of the classes in one answer of a classifier.

An answer is the part of a response that belongs to one instance. Every server has its own layout
for it. This module only finds the parts; `served_answers.py` decides what they mean.
A list of classes beside the scores is found by `class_order.py`.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from skewlight.consumer.class_labels import SUM_TOLERANCE, as_number
from skewlight.consumer.formats.class_names import (
    class_at,
    class_of_output,
    find_class,
    lists_all_classes,
    may_mean_another_class,
)
from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import quoted
from skewlight.schema.outputs import Output

# The names under which servers give each part. Within a list, an earlier name wins.
SCORE_NAMES = (
    "probabilities",
    "predict_proba",
    "output_probability",
    "scores",
    "confidences",
    "probs",
    "probability",
    "score",
    "proba",
    "prob",
    "logistic",
    "confidence",
)
LABEL_NAMES = (
    "decision",
    "predicted_label",
    "predicted_class",
    "output_label",
    "label",
    "class",
    "class_name",
    "classes",
    "labels",
    "class_id",
    "class_ids",
)
CLASS_LIST_NAMES = ("all_classes", "classes", "labels", "class_names", "displayNames")
#: These may hold anything: a label, a probability, a value, or further outputs by name.
GENERAL_NAMES = ("predictions", "prediction", "predict", "outputs", "output", "results", "result")

_KNOWN_NAMES = frozenset((*SCORE_NAMES, *LABEL_NAMES, *CLASS_LIST_NAMES, *GENERAL_NAMES))
_RAW_SCORE_NAME = re.compile(r"logit|raw_score|decision_function|margin|log_proba")
#: A pair that holds an exact 0 or 1 may be a label and a score, so its sum must be closer to 1.
_STRICT_SUM_TOLERANCE = 1e-4


@dataclass
class AnswerParts:
    """What was found in one answer. A part that the answer lacks is None."""

    label: Any = None
    #: One number, or a list of them.
    scores: Any = None
    #: The class of each of the scores, if the answer says so.
    classes: list[Any] | None = None
    #: Which class a single score is the probability of, if that is known.
    score_of: Literal["positive", "negative", "second class", "label"] | None = None
    #: A lone value, which may be a label or a probability.
    lone_value: Any = None
    #: Whether the answer says that the label is what was acted on.
    is_decision: bool = False


def is_known_name(name: str) -> bool:
    """Whether servers use this name for a part of an answer."""
    return name.lower() in _KNOWN_NAMES


def holds_scores(name: str) -> bool:
    """Whether an output of this name holds probabilities or raw scores."""
    return name.lower() in SCORE_NAMES or bool(_RAW_SCORE_NAME.search(name.lower()))


def unwrapped(value: Any) -> Any:
    """Take a lone value out of its lists, and parse a CSV cell such as "[0.8, 0.2]" as a list."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = [item.strip("'\" ") for item in value[1:-1].split(",")]
    while isinstance(value, list) and len(value) == 1:
        (value,) = value
    return value


def find_parts(answer: Any, output: Output) -> AnswerParts:
    """Find the parts of an answer in any known layout. Raises Refused if the layout is unclear."""
    answer = unwrapped(answer)
    if isinstance(answer, dict):
        return _named_parts(answer, output)
    if not isinstance(answer, list):
        return AnswerParts(lone_value=answer)
    if all(isinstance(entry, dict) for entry in answer):
        # One object for each class, such as [{"label": "spam", "score": 0.2}, ...].
        ranked = [_named_parts(entry, output) for entry in answer]
        return _scores_by_class([(entry.label, entry.scores) for entry in ranked])
    if all(isinstance(pair, list) and len(pair) == 2 and type(pair[0]) is str for pair in answer):
        # One pair for each class, such as [["spam", 0.2], ["ham", 0.8]].
        return _scores_by_class(answer)
    return _unnamed_parts([unwrapped(cell) for cell in answer], output)


def _scores_by_class(pairs: list[Any]) -> AnswerParts:
    classes = [name for name, _ in pairs]
    # TF Serving's classify API leaves the names empty if the model has none.
    has_names = any(name != "" for name in classes)
    return AnswerParts(scores=[score for _, score in pairs], classes=classes if has_names else None)


def _named_parts(answer: dict[str, Any], output: Output) -> AnswerParts:
    """The parts of an answer that is a JSON object."""
    outputs = {
        name.lower(): unwrapped(value) for name, value in answer.items() if value is not None
    }
    general_value = next((outputs[name] for name in GENERAL_NAMES if name in outputs), None)
    score_name = next((name for name in SCORE_NAMES if name in outputs), None)
    if isinstance(general_value, dict) or (score_name is None and isinstance(general_value, list)):
        return find_parts(general_value, output)
    label = _label(outputs, score_name is not None, output)
    parts = AnswerParts(label, is_decision="decision" in outputs)
    by_class = probabilities_named_by_class(answer, output)
    if score_name is None and by_class and len(by_class) in (len(answer), len(output.classes)):
        return _scores_by_class(by_class)
    if (
        score_name is None
        and by_class
        and output.task == "binary"
        and not is_fraction(general_value)
    ):
        named = _scores_by_class(by_class)
        named.label = general_value if label is None else label
        named.is_decision = parts.is_decision
        return named
    if is_fraction(general_value) and score_name in (None, "confidence"):
        parts.scores = general_value
    elif score_name is not None:
        if label is None and not isinstance(general_value, list):
            parts.label = general_value
        _add_scores(parts, score_name, outputs, output)
    elif label is None:
        return _only_output(answer, general_value, output)
    return parts


def _label(outputs: dict[str, Any], has_scores: bool, output: Output) -> Any:
    """The label among an answer's outputs, or None."""
    for name in LABEL_NAMES:
        label = outputs.get(name)
        if label is None or isinstance(label, list | dict):
            continue
        # If the classes are 1 and 2, the id 1 could be either. The scores then decide.
        is_unclear = class_at(label, output) not in (None, find_class(label, output))
        if not (is_unclear and has_scores and name.startswith("class_id")):
            return label
    return None


def _add_scores(
    parts: AnswerParts, score_name: str, outputs: dict[str, Any], output: Output
) -> None:
    """Fill in the scores, and the class or classes that they belong to."""
    scores = outputs[score_name]
    if isinstance(scores, dict) or (
        isinstance(scores, list) and isinstance(scores[0], list | dict)
    ):
        by_class = find_parts(scores, output)
        parts.scores = by_class.scores
        parts.classes = by_class.classes
        return
    parts.scores = scores
    if isinstance(scores, list):
        return
    if "displaynames" in outputs:
        parts.label = outputs["displaynames"]
        parts.score_of = "label"
    elif score_name == "confidence":
        parts.score_of = "label"
    elif score_name == "score" and "predicted_label" in outputs:
        # SageMaker's Linear Learner, whose label follows a threshold of its own.
        parts.score_of = "second class"
    elif outputs.keys() == {"label", "score"} and isinstance(as_number(parts.label), str):
        # Hugging Face's pipelines give the top class with its probability.
        parts.score_of = "label" if float(scores) >= 0.5 else None


def probabilities_named_by_class(answer: dict[str, Any], output: Output) -> list[tuple[Any, Any]]:
    """The class and the probability of each output that is named after a class.

    Examples are {"no": 0.8, "yes": 0.2}, and names such as `probability_yes` and `p1`.
    """
    pairs = []
    for name, value in answer.items():
        number = as_number(unwrapped(value))
        if type(number) in (int, float) and 0 <= number <= 1 and not is_known_name(name):
            label = class_of_output(name, output)
            if label is not None:
                pairs.append((label, number))
    return pairs


def _only_output(answer: dict[str, Any], general_value: Any, output: Output) -> AnswerParts:
    """The parts of an answer that has no output with the name of a label or a score."""
    if general_value is not None:
        return AnswerParts(lone_value=general_value)
    if len(answer) != 1:
        raise Refused(
            f"Cannot tell which of the outputs {quoted(answer)} is the prediction. Pass "
            "--response-fields probability=NAME or label=NAME."
        )
    ((name, value),) = answer.items()
    if _RAW_SCORE_NAME.search(name.lower()):
        raise Refused(f"The output {name!r} holds raw scores. Serve probabilities or classes.")
    parts = find_parts(value, output)
    if parts.classes is None and may_mean_another_class(name, output):
        raise Refused(
            f"Cannot tell which class the output {name!r} is about. Pass --response-fields "
            f"complement={name} if it is the probability of {output.classes[0]!r}, or "
            f"probability={name} if it is of {output.classes[1]!r}."
        )
    return parts


def _unnamed_parts(cells: list[Any], output: Output) -> AnswerParts:
    """The parts of a plain list: probabilities, or a label and scores as in SageMaker's CSV."""
    lists = [cell for cell in cells if isinstance(cell, list)]
    if lists:
        class_lists = [cell for cell in lists if _is_class_list(cell, output)]
        vectors = [cell for cell in lists if cell not in class_lists[:1]]
        labels = [cell for cell in cells if _is_label(cell, output)]
        if len(vectors) == 1:
            classes = class_lists[0] if class_lists else None
            return AnswerParts(labels[0] if labels else None, vectors[0], classes)
    elif _is_probability_vector(cells, output):
        return AnswerParts(scores=cells)
    elif len(cells) in (2, len(output.classes) + 1):
        # If both ends could be a class, a word or an integer is more likely one than 1.0 is.
        ends = sorted((0, -1), key=lambda end: type(as_number(cells[end])) is float)
        for end in ends:
            if _is_label(cells[end], output):
                return AnswerParts(cells[end], unwrapped(cells[1:] if end == 0 else cells[:-1]))
    raise Refused(
        f"The answer's {len(cells)} values are not the probabilities of the model's "
        f"{len(output.classes)} classes. Say what each is, as in --response-fields "
        "label,probability,skip."
    )


def _is_probability_vector(cells: list[Any], output: Output) -> bool:
    """Whether the cells are one probability for each class, rather than a label and a score."""
    numbers = [as_number(cell) for cell in cells]
    if len(cells) != len(output.classes) or any(
        type(number) not in (int, float) for number in numbers
    ):
        return False
    if output.task == "multiclass" or output.one_vs_rest:
        return True
    lower, higher = sorted(numbers)
    if type(lower) is int and type(higher) is float:
        # "0,0.99" is the label 0 and its probability, though the two nearly sum to 1.
        return False
    tolerance = SUM_TOLERANCE if lower > 0 and higher < 1 else _STRICT_SUM_TOLERANCE
    return bool(abs(lower + higher - 1) <= tolerance)


def _is_class_list(cells: list[Any], output: Output) -> bool:
    has_floats = any(type(as_number(cell)) is float for cell in cells)
    return not has_floats and (
        lists_all_classes(cells, output) or all(isinstance(as_number(name), str) for name in cells)
    )


def _is_label(cell: Any, output: Output) -> bool:
    """A word is a label even if the model has no such class, so that the reason can name it."""
    return isinstance(as_number(cell), str) or find_class(cell, output) is not None


def is_fraction(value: Any) -> bool:
    """Whether the value is a float strictly between 0 and 1, which is taken as a probability."""
    number = as_number(value)
    return type(number) is float and 0 < number < 1
