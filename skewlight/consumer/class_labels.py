"""Telling a classifier's labels from its probabilities.

The answer 1 may be a class or a certainty, and its spelling does not say which. A model that was
fitted on floats answers the class 1.0, and JavaScript and Go write the probability 1.0 as 1.
"""

from typing import Any

import numpy as np

from skewlight.consumer.refusals import Refused
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.outputs import Output

#: A server may round a probability to two decimals.
ROUNDING = 0.0051
#: A stream with more than this many answers of exactly 0 or 1 in a row holds classes.
_LONGEST_RUN = 100


def class_index(output: Output, label: Any) -> int:
    """The class with this name, or failing that at this position."""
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
    """The number that a text spells, as an integer if it is written as one; else the value."""
    if type(value) is not str:
        return value
    try:
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    except ValueError:
        return value


class ZeroOneReader:
    """Decides what the exact 0s and 1s among one binary model's answers are.

    They are probabilities only in a short run beside answers that are surely probabilities. In
    doubt they are classes: that keeps the decision, and invents no number.
    """

    def __init__(self, training_predictions: Array | None = None):
        self._run_length = _LONGEST_RUN + 1
        #: The integers that this model could give as rounded probabilities.
        self._reachable = [0, 1]
        if training_predictions is not None:
            self._reachable = [
                end for end in (0, 1) if (np.abs(training_predictions - end) <= ROUNDING).any()
            ]

    def labels(self, answers: Array, doubtful: dict[int, int | float]) -> list[int]:
        """Which of the `doubtful` rows hold classes. The answers are in the stream's order."""
        sure = np.isfinite(answers)
        sure[list(doubtful)] = False
        # The last sure probability of earlier batches lies before the first row.
        bounds = np.r_[-1 - self._run_length, np.flatnonzero(sure), len(answers)]
        run_lengths = np.diff(bounds) - 1
        if sure.any() and self._run_length > _LONGEST_RUN:
            run_lengths[0] = bounds[1]
        self._run_length = int(run_lengths[-1])
        in_long_run = run_lengths[np.searchsorted(bounds, list(doubtful)) - 1] > _LONGEST_RUN
        return [
            row
            for (row, answer), is_label in zip(doubtful.items(), in_long_run.tolist(), strict=True)
            if is_label or (type(answer) is int and answer not in self._reachable)
        ]
