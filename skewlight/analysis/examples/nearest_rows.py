"""Finds the rows that are most like one row, in the features that the model relies on.

The distance is Gower's (1971), with each variable weighted by its influence.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.inputs.space import read_one_row, space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.arrays import Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import concatenate
from skewlight.tables.columns import to_rows

_SHOWN_DIFFERENCES = 3


@dataclass(frozen=True)
class Neighbour:
    """A row that resembles the row in question."""

    #: Its position among the rows that were searched.
    index: int
    #: 0 for the same values, and about 0.35 between unrelated rows.
    distance: float
    features: dict[str, Value]
    #: Its values in the features that add most to the distance.
    differences: dict[str, Value]


def nearest_rows(
    bundle: Bundle, row: Any, candidates: Any, *, count: int = defaults.SIMILAR_COUNT
) -> list[Neighbour]:
    """The `count` rows of the table `candidates` that are nearest to `row`, the nearest first."""
    if count < 1:
        raise SkewlightError(f"Ask for at least one similar row, not {count}.")
    space = space_of(bundle)
    # The row is appended to the candidates, so that an unseen category has one code in both.
    rows = concatenate([to_rows(candidates, bundle.schema.features), read_one_row(bundle, row)])
    levels = space.levels(rows)
    # The shape is (variables, candidates).
    contributions = np.array(
        [
            space.influence[j] * variable.distance(levels[:-1, j], levels[-1, j])
            for j, variable in enumerate(space.variables)
        ]
    )
    distances = contributions.sum(axis=0)
    nearest = np.argsort(distances, kind="stable")[:count]

    def largest_differences(index: int) -> dict[str, Value]:
        largest = np.argsort(-contributions[:, index], kind="stable")[:_SHOWN_DIFFERENCES]
        return {
            space.names[j]: space.variables[j].value(levels[index, j], rows.unseen)
            for j in largest
            if contributions[j, index] > 0
        }

    return [
        Neighbour(index, float(distances[index]), features, largest_differences(index))
        for index, features in zip(nearest.tolist(), rows[nearest].to_dicts(), strict=True)
    ]
