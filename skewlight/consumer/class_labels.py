"""Decides whether a classifier's answer is a class label or a probability.

The answer 1 may be the class 1 or the probability 100%, and its spelling does not say which. A
model that was fitted on floats answers the class 1.0. JavaScript and Go write the probability 1.0
as 1.
"""

from typing import Any

import numpy as np

from skewlight.consumer.refusals import Refused
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.outputs import Output

#: A server may round a probability to two decimals, which moves it by up to this much.
ROUNDING = 0.0051
#: Probabilities that were rounded to two decimals still sum to 1 within this much.
SUM_TOLERANCE = 0.02
#: A stream with more than this many answers of exactly 0 or 1 in a row holds classes.
_LONGEST_RUN = 100


def class_index(output: Output, label: Any) -> int:
    """The index of the class with this name, or else at this position. May raise Refused."""
    try:
        return output.class_index(label)
    except SkewlightError:
        raise Refused(
            f"{str(label)[:40]!r} is not a class of this model: its classes are "
            f"{quoted(output.classes)}. Register the model with --classes as the server names them."
        ) from None


def is_class(output: Output, label: Any) -> bool:
    """Whether a value is a class's name or position."""
    try:
        output.class_index(label)
    except SkewlightError:
        return False
    return True


def as_number(value: Any) -> Any:
    """Convert a text that spells a number to an int or a float. Other values stay as they are."""
    if type(value) is not str:
        return value
    try:
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    except ValueError:
        return value


class ZeroOneReader:
    """Decides whether the exact 0s and 1s among a binary model's answers are classes.

    They count as probabilities only if they form a short run next to answers that are surely
    probabilities. In doubt they count as classes, which keeps the decision and invents no number.
    """

    def __init__(self, training_predictions: Array | None = None):
        #: How many answers came since the last sure probability. None has come yet.
        self._run_length = _LONGEST_RUN + 1
        #: The integers that this model could give as rounded probabilities.
        self._reachable = [0, 1]
        if training_predictions is not None:
            self._reachable = [
                end for end in (0, 1) if (np.abs(training_predictions - end) <= ROUNDING).any()
            ]

    def labels(self, answers: Array, doubtful: dict[int, int | float]) -> list[int]:
        """Return the rows of `doubtful` that hold classes rather than probabilities.

        `answers` has shape (events,) and is in the stream's order. `doubtful` maps each row whose
        answer is exactly 0 or 1 to that answer, with the type that it had in the JSON.
        """
        sure = np.isfinite(answers)
        sure[list(doubtful)] = False
        # The last sure probability of earlier batches lies before the first row.
        bounds = np.r_[-1 - self._run_length, np.flatnonzero(sure), len(answers)]
        run_lengths = np.diff(bounds) - 1
        if sure.any() and self._run_length > _LONGEST_RUN:
            # Probabilities begin in this batch, so the earlier batches do not lengthen the run.
            run_lengths[0] = bounds[1]
        self._run_length = int(run_lengths[-1])
        in_long_run = run_lengths[np.searchsorted(bounds, list(doubtful)) - 1] > _LONGEST_RUN
        return [
            row
            for (row, answer), is_label in zip(doubtful.items(), in_long_run.tolist(), strict=True)
            if is_label or (type(answer) is int and answer not in self._reachable)
        ]
