"""The rows most like a given one, in the features that the model cares about.

Gower's distance (1971), with each feature weighted by its influence.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.space import one_row, space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.base import SkewlightError, Value
from skewlight.schema.rows import concatenate
from skewlight.tables.columns import to_rows

_SHOWN_DIFFERENCES = 3


@dataclass(frozen=True)
class Neighbour:
    #: Its place among the rows that were searched.
    index: int
    #: 0 for the same values; about 0.35 between two unrelated rows.
    distance: float
    features: dict[str, Value]
    #: Its values in the features that add most to the distance.
    differences: dict[str, Value]


def nearest(
    bundle: Bundle, row: Any, among: Any, *, count: int = defaults.SIMILAR_COUNT
) -> list[Neighbour]:
    """The nearest first. Needs no model."""
    if count < 1:
        raise SkewlightError(f"Ask for at least one similar row, not {count}.")
    space = space_of(bundle)
    rows = concatenate([to_rows(among, bundle.schema.features), one_row(bundle, row)])
    levels = space.levels(rows)
    parts = np.array(
        [
            share * variable.distance(own[:-1], own[-1])
            for variable, share, own in zip(space.variables, space.influence, levels.T, strict=True)
        ]
    )
    distances = parts.sum(axis=0)
    chosen = np.argsort(distances, kind="stable")[:count]

    def differences(index: int) -> dict[str, Value]:
        largest = np.argsort(-parts[:, index], kind="stable")[:_SHOWN_DIFFERENCES]
        return {
            space.names[own]: space.variables[own].value(levels[index, own], rows.unseen)
            for own in largest[parts[largest, index] > 0]
        }

    return [
        Neighbour(index, float(distances[index]), features, differences(index))
        for index, features in zip(chosen.tolist(), rows[chosen].to_dicts(), strict=True)
    ]
