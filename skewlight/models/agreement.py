"""Comparing the scores that Skewlight computes with the answers of the untouched model.

Registration uses these checks to decide whether it can trust an adapter.
"""

import numpy as np

from skewlight.models.base import LINKS, ONE_VS_REST, Emits
from skewlight.models.untouched.base import AnswerKind
from skewlight.schema.arrays import Array
from skewlight.schema.features import class_name
from skewlight.schema.outputs import Output, unlink

# Arithmetic in 32 bits changes an answer a little. These tolerances allow for that.
#: For a probability, as a share of its distance from 0 or 1.
_PROBABILITY_RELATIVE_TOLERANCE = 2e-4
#: For a probability, however near it is to 0 or 1.
_PROBABILITY_ABSOLUTE_TOLERANCE = 1e-6
#: For any other number, as a share of its size.
_VALUE_RELATIVE_TOLERANCE = 1e-5
#: For any other number, in standard deviations of all the answers. This covers numbers near zero.
_VALUE_TOLERANCE_IN_DEVIATIONS = 1e-4
#: A probability that is this near to a threshold may be rounded to either side of it.
_THRESHOLD_TOLERANCE = 1e-6


def differing_rows(
    scores: Array, emits: Emits, answers: Array, kind: AnswerKind, rounding: float
) -> Array:
    """A mask of the rows whose scores do not lead to the untouched model's answers.

    `scores` has the shape (rows, scores), and `answers` has the shape (rows, outputs). Answers of
    an unknown kind may be predictions or logits, so both are tried and the better match counts.
    `rounding` is the extra relative error of a model that computes in 16 bits.
    """
    classifies = emits not in ("value", "log")
    every_row = np.ones(len(scores), bool)
    # A binary classifier has one score, but may answer with a column for each class.
    answers_both_classes = answers.shape[1] == 2 and scores.shape[1] == 1
    if not answers_both_classes and answers.shape != scores.shape:
        return every_row
    masks = [every_row]
    if kind in ("unknown", "probability" if classifies else "value"):
        with np.errstate(over="ignore"):
            predictions = unlink(scores, LINKS[emits], emits in ONE_VS_REST)
        expected = answers[:, 1:] if answers_both_classes else answers
        masks.append(_differ(predictions, expected, classifies, rounding))
    if kind in ("unknown", "margin") and emits == "logit":
        expected = np.diff(answers, axis=1) if answers_both_classes else answers
        masks.append(_differ(scores, expected, are_probabilities=False, rounding=rounding))
    return min(masks, key=np.count_nonzero)


def _differ(computed: Array, expected: Array, are_probabilities: bool, rounding: float) -> Array:
    """A mask of the rows in which any number is beyond its tolerance, or is NaN."""
    if are_probabilities:
        distance_from_certainty = np.minimum(expected, 1 - expected)
        relative_part = _PROBABILITY_RELATIVE_TOLERANCE * distance_from_certainty
        tolerance = _PROBABILITY_ABSOLUTE_TOLERANCE + relative_part + rounding
    else:
        finite = expected[np.isfinite(expected)]
        deviation = np.std(finite) if finite.size else 0
        relative_part = (_VALUE_RELATIVE_TOLERANCE + rounding) * np.abs(expected)
        tolerance = relative_part + (_VALUE_TOLERANCE_IN_DEVIATIONS + rounding) * deviation
    is_close = np.abs(computed - expected) <= tolerance + 1e-12
    return np.asarray(~is_close.all(axis=1))


def decided_classes(decisions: Array | None, classes: tuple[str, ...]) -> Array | None:
    """The position of each decision among `classes`, or None if any decision is not a class."""
    if decisions is None:
        return None
    position = {name: index for index, name in enumerate(classes)}
    positions = [position.get(class_name(decision)) for decision in decisions.tolist()]
    return None if None in positions else np.array(positions)


def count_disagreements(output: Output, predictions: Array, decided: Array) -> int:
    """How many rows `output` puts in another class than the model does, other than by rounding.

    `predictions` has the shape (rows, outputs). `decided` is the result of `decided_classes`.
    """
    differs = output.decisions(predictions) != decided
    if output.task == "binary":
        distance = np.abs(predictions[:, 0] - output.threshold)
        return int(np.sum(differs & ((distance > _THRESHOLD_TOLERANCE) | (distance == 0))))
    chosen = predictions[np.arange(len(decided)), decided]
    return int(np.sum(predictions.max(axis=1) - chosen > _THRESHOLD_TOLERANCE))


def in_unit_range(numbers: Array) -> bool:
    """Whether the numbers could be probabilities, allowing for rounding."""
    return bool(numbers.min() >= 0 and numbers.max() <= 1 + _PROBABILITY_ABSOLUTE_TOLERANCE)
