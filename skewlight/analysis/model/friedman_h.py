"""Friedman's H: the share of a joint effect that is interaction. Friedman and Popescu (2008)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.mixing import Mixer
from skewlight.analysis.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows

#: Effects this much smaller than the output are 32-bit rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Strength:
    #: The root of H squared.
    h: float
    #: The interaction's standard deviation, in units of the output: two weak features can have a
    #: high H and still not matter.
    size: float


def friedman_h(
    bundle: Bundle, rows: Rows, variables: Sequence[int], index: int
) -> tuple[dict[int, Strength], dict[tuple[int, int], Strength]]:
    """Of each variable with all others, and of each pair. Costs rows squared for each of those."""
    space, mixer, every = space_of(bundle), Mixer(bundle, rows), np.arange(len(rows))

    def crossed(*these: int) -> Array:
        """At (i, k), row k with row i's values of these variables."""
        columns = [column for own in these for column in space.variables[own].columns]
        # Rows with the same values need the model only once.
        _, firsts, inverse = np.unique(
            np.nan_to_num(rows.values[:, columns], nan=np.inf), True, True, axis=0
        )
        scores = mixer.scores(every, (columns, firsts[:, None]))
        return explained_output(bundle.output, scores, index)[inverse.ravel()]

    outputs = explained_output(bundle.output, mixer.scores(every), index)
    floor = _ROUNDING * np.abs(outputs).max()

    def strength(joint: Array, *parts: Array) -> Strength:
        size = float((joint - sum(parts)).std())
        if size <= floor:
            return Strength(0.0, 0.0)
        return Strength(size / max(float(joint.std()), size), size)

    alone, overall = {}, {}
    for variable in variables:
        table = crossed(variable)
        alone[variable] = table.mean(axis=1)
        overall[variable] = strength(outputs, alone[variable], table.mean(axis=0))
    return overall, {
        (a, b): strength(crossed(a, b).mean(axis=1), alone[a], alone[b])
        for a, b in combinations(variables, 2)
    }
