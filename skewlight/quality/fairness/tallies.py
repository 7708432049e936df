"""Counts and sums for each group. Their size does not grow with the rows."""

from dataclasses import dataclass

import numpy as np

from skewlight.quality.summary import row_losses
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output

#: What a classifier's row is known to be, for the judged class. These index a tally's second axis.
NEGATIVE, POSITIVE, UNLABELLED = range(3)
#: Scores fall into ten bins of equal width. Rows without a score have one more bin.
SCORE_BINS = 10
_CLASS_SHAPE = (2, 3, SCORE_BINS + 1)
#: A regression's tally has the number, the sum and the sum of squares of each of these.
REGRESSION_MEASURES = ("prediction", "mae", "mse", "bias")


@dataclass(frozen=True)
class ClassRows:
    """A classifier's rows, as they are tallied for one class against the rest.

    A group's tally has shape (2, 2, 3, bins). Its first axis has the number of rows and the sum of
    their scores. The others are the decision, the outcome and the score's bin.
    """

    cells: Array
    scores: Array

    @staticmethod
    def of(scores: Array, is_decided: Array, outcomes: Array) -> "ClassRows":
        """All three have shape (rows,). A score is NaN where only a class was served."""
        known_scores = np.nan_to_num(scores)
        edges = np.linspace(0, 1, SCORE_BINS + 1)[1:-1]
        bins = np.where(np.isnan(scores), SCORE_BINS, np.searchsorted(edges, known_scores))
        cells = np.ravel_multi_index((is_decided.astype(int), outcomes, bins), _CLASS_SHAPE)
        return ClassRows(np.asarray(cells), known_scores)

    def tally(self, groups: Array, group_count: int) -> Array:
        cell_count = int(np.prod(_CLASS_SHAPE))
        places = groups * cell_count + self.cells
        sums = [
            np.bincount(places, weights, group_count * cell_count).reshape(-1, *_CLASS_SHAPE)
            for weights in (None, self.scores)
        ]
        return np.stack(sums, axis=1)


@dataclass(frozen=True)
class RegressionRows:
    """A regression's rows. A group's tally has shape (measures, 3)."""

    #: Shape (measures, rows). A loss is NaN where there is no label.
    measures: Array

    @staticmethod
    def of(output: Output, predictions: Array, labels: Array) -> "RegressionRows":
        values = row_losses(output, predictions, labels) | {"prediction": predictions[:, 0]}
        return RegressionRows(np.array([values[name] for name in REGRESSION_MEASURES]))

    def tally(self, groups: Array, group_count: int) -> Array:
        moments = [
            [
                np.bincount(groups, weights, group_count)
                for weights in (~np.isnan(values), np.nan_to_num(values), np.nan_to_num(values**2))
            ]
            for values in self.measures
        ]
        return np.moveaxis(np.array(moments), -1, 0)


class GroupTallies:
    """A tally for each group of one column, or for each combination of two columns' groups."""

    def __init__(self) -> None:
        #: By the group's index in each column.
        self.by_group: dict[tuple[int, ...], Array] = {}
        self.events: dict[tuple[int, ...], int] = {}

    def add(self, rows: ClassRows | RegressionRows, groups_by_column: list[Array]) -> None:
        """Each array has every row's group in one column."""
        shape = tuple(int(groups.max()) + 1 for groups in groups_by_column)
        combined = np.asarray(np.ravel_multi_index(tuple(groups_by_column), shape))
        events = np.bincount(combined)
        tallies = rows.tally(combined, len(events))
        for place in np.flatnonzero(events).tolist():
            key = tuple(map(int, np.unravel_index(place, shape)))
            self.by_group[key] = self.by_group.get(key, 0) + tallies[place]
            self.events[key] = self.events.get(key, 0) + int(events[place])
