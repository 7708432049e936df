"""Comparing what Skewlight computes with the untouched model's own answers."""

import numpy as np

from skewlight.models.base import LINKS, ONE_VS_REST, Emits
from skewlight.models.untouched.base import AnswerKind
from skewlight.schema.base import Array
from skewlight.schema.outputs import unlink
from skewlight.schema.rows import Rows

_MOST_ROWS, _MOST_MEDIA_ROWS = 5_000, 8
#: What arithmetic in 32 bits may change: of a probability's distance from 0 or 1, of a value's
#: size, and of the values' standard deviation.
_PROBABILITY_ERROR, _SIZE_ERROR, _SPREAD_ERROR = 2e-4, 1e-5, 1e-4
_SMALLEST_ERROR = 1e-6


def rows_to_check(rows: Rows) -> Array:
    """An even sample, with each column's extremes, a missing value and each of its categories."""
    most = _MOST_MEDIA_ROWS if rows.media else _MOST_ROWS
    if len(rows) <= most:
        return np.arange(len(rows))
    chosen = [np.linspace(0, len(rows) - 1, most).astype(int)]
    for feature, values in zip(() if rows.media else rows.features, rows.values.T, strict=False):
        filled = np.nan_to_num(values)
        chosen.append(np.array([filled.argmin(), filled.argmax(), np.isnan(values).argmax()]))
        if feature.categorical:
            chosen.append(np.unique(filled, return_index=True)[1][:most])
    return np.unique(np.concatenate(chosen))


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
