"""The swap set: the decisions on which two versions differ, and which of them was right."""

from collections import defaultdict
from typing import Any

import numpy as np

from skewlight.analysis.challenger.paired_metrics import Answers
from skewlight.bundle.bundle import Bundle
from skewlight.drawing import formats
from skewlight.monitors import decision_changes
from skewlight.monitors.decision_changes import TOO_LOW
from skewlight.schema.arrays import Array

_COUNTS = ("events", "labelled", "champion_right", "challenger_right")


class Swaps:
    """For a regression, a swap is a difference beyond a tolerance, and the nearer one is right."""

    def __init__(self, champion: Bundle):
        self._bundle = champion
        #: By the champion's decision and the challenger's, the `_COUNTS`.
        self._counts: dict[tuple[int, int], Array] = defaultdict(
            lambda: np.zeros(len(_COUNTS), int)
        )

    def add(self, champion: Answers, challenger: Answers, labels: Array) -> Array:
        """Count these rows, and return which of them are swapped. A label may be NaN."""
        if self._bundle.output.classes:
            first = champion[1]
            second = challenger[1]
            are_right = [first == labels, second == labels]
        else:
            first, second = decision_changes.outcomes(self._bundle, champion[0], challenger[0])
            errors = [np.abs(answers[0][:, 0] - labels) for answers in (champion, challenger)]
            are_right = [errors[0] < errors[1], errors[1] < errors[0]]
        is_swapped = first != second
        flags = np.array([np.ones(len(labels)), ~np.isnan(labels), *are_right])[:, is_swapped]
        size = int(second.max()) + 1
        cells, cell_of_row = np.unique((first * size + second)[is_swapped], return_inverse=True)
        counts = np.array([np.bincount(cell_of_row, flag, len(cells)) for flag in flags], int)
        for cell, cell_counts in zip(cells.tolist(), counts.T, strict=True):
            self._counts[divmod(cell, size)] += cell_counts
        return np.asarray(is_swapped)

    def lines(self) -> list[dict[str, Any]]:
        """A line for each kind of swap, the commonest first."""
        commonest = sorted(self._counts.items(), key=lambda item: (-item[1][0], item[0]))
        return [
            self._decisions(*pair) | dict(zip(_COUNTS, counts.tolist(), strict=True))
            for pair, counts in commonest
        ]

    def _decisions(self, first: int, second: int) -> dict[str, Any]:
        output = self._bundle.output
        if output.classes:
            return {"champion": output.class_value(first), "challenger": output.class_value(second)}
        tolerance = formats.number(decision_changes.regression_tolerance(self._bundle))
        direction = "lower" if second == TOO_LOW else "higher"
        return {"champion": "any", "challenger": f"{direction} by more than {tolerance}"}
