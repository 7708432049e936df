"""Comparing what Skewlight computes with the untouched model's own answers."""

import numpy as np

from skewlight.models.base import LINKS, ONE_VS_REST, Emits
from skewlight.models.untouched.base import AnswerKind
from skewlight.schema.base import Array
from skewlight.schema.features import class_name
from skewlight.schema.outputs import Output, unlink

#: What arithmetic in 32 bits may change: of a probability's distance from 0 or 1, of a value's
#: size, and of the values' standard deviation.
_PROBABILITY_ERROR, _SIZE_ERROR, _SPREAD_ERROR = 2e-4, 1e-5, 1e-4
_SMALLEST_ERROR = 1e-6
#: Rounding may put a probability this near a threshold on either side of it.
_ROUNDING = 1e-6


def differing_rows(
    scores: Array, emits: Emits, answers: Array, kind: AnswerKind, rounding: float
) -> Array:
    """A mask of the rows whose scores do not lead to the model's own answers.

    `scores` has the shape (rows, scores) and `answers` (rows, outputs). A model that does not say
    what its answers are may give predictions or logits.
    """
    classifies = emits not in ("value", "log")
    candidates = [np.ones(len(scores), bool)]
    pairs = answers.shape[1] == 2 and scores.shape[1] == 1
    if not pairs and answers.shape != scores.shape:
        return candidates[0]
    if kind in ("unknown", "probability" if classifies else "value"):
        with np.errstate(over="ignore"):
            predictions = unlink(scores, LINKS[emits], emits in ONE_VS_REST)
        expected = answers[:, 1:] if pairs else answers
        candidates.append(_differ(predictions, expected, classifies, rounding))
    if kind in ("unknown", "margin") and emits == "logit":
        expected = np.diff(answers, axis=1) if pairs else answers
        candidates.append(_differ(scores, expected, False, rounding))
    return min(candidates, key=np.count_nonzero)


def _differ(computed: Array, expected: Array, are_probabilities: bool, rounding: float) -> Array:
    if are_probabilities:
        nearness = np.minimum(expected, 1 - expected)
        allowed = _SMALLEST_ERROR + _PROBABILITY_ERROR * nearness + rounding
    else:
        spread = np.std(expected[np.isfinite(expected)]) if np.isfinite(expected).any() else 0
        allowed = (_SIZE_ERROR + rounding) * np.abs(expected) + (_SPREAD_ERROR + rounding) * spread
    return np.asarray(~(np.abs(computed - expected) <= allowed + 1e-12).all(axis=1))


def decided_classes(decisions: Array | None, classes: tuple[str, ...]) -> Array | None:
    """A model's own decisions as positions among its classes, if that is what they are."""
    if decisions is None:
        return None
    position = {name: index for index, name in enumerate(classes)}
    positions = [position.get(class_name(decision)) for decision in decisions.tolist()]
    return None if None in positions else np.array(positions)


def count_disagreements(output: Output, predictions: Array, decided: Array) -> int:
    """How many rows the output decides otherwise than the model, other than by rounding."""
    differs = output.decisions(predictions) != decided
    if output.task == "binary":
        distance = np.abs(predictions[:, 0] - output.threshold)
        return int(np.sum(differs & ((distance > _ROUNDING) | (distance == 0))))
    chosen = predictions[np.arange(len(decided)), decided]
    return int(np.sum(predictions.max(axis=1) - chosen > _ROUNDING))


def in_unit_range(numbers: Array) -> bool:
    return bool(numbers.min() >= 0 and numbers.max() <= 1 + 1e-6)
