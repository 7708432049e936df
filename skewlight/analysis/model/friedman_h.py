"""Friedman's H statistic: how much of a joint effect is interaction.

Friedman and Popescu (2008), "Predictive learning via rule ensembles", section 8.1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.inputs.mixing import RowMixer
from skewlight.analysis.inputs.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

#: An interaction below this fraction of the largest output is only 32-bit rounding.
_ROUNDING_ERROR = 1e-6


@dataclass(frozen=True)
class InteractionStrength:
    """One interaction, in relative and in absolute terms."""

    #: From 0 where the effects simply add up, to 1 where there is only interaction.
    h: float
    #: The interaction's standard deviation, in units of the output. Two weak features can have a
    #: high H and still not matter.
    size: float


def friedman_h(
    bundle: Bundle, rows: Rows, variable_indexes: Sequence[int], class_index: int
) -> tuple[dict[int, InteractionStrength], dict[tuple[int, int], InteractionStrength]]:
    """The interaction of each variable with all the others, and that of each pair.

    For each variable and each pair, the model scores up to the square of the number of rows.
    """
    space = space_of(bundle)
    mixer = RowMixer(bundle, rows)
    all_rows = np.arange(len(rows))

    def crossed_outputs(*indexes: int) -> Array:
        """At (i, k), the output for row k with row i's values of these variables."""
        columns = [column for index in indexes for column in space.variables[index].columns]
        # Donors with equal values are scored only once. Infinity stands in for NaN, because NaN
        # is not equal to itself.
        values = np.nan_to_num(rows.values[:, columns], nan=np.inf)
        _, donors, donor_of_row = np.unique(values, return_index=True, return_inverse=True, axis=0)
        scores = mixer.scores(all_rows, (columns, donors[:, None]))
        return explained_output(bundle.output, scores, class_index)[donor_of_row.ravel()]

    outputs = explained_output(bundle.output, mixer.scores(all_rows), class_index)
    noise_floor = _ROUNDING_ERROR * np.abs(outputs).max()
    dependence = {}
    overall = {}
    for index in variable_indexes:
        crossed = crossed_outputs(index)
        dependence[index] = crossed.mean(axis=1)
        dependence_on_others = crossed.mean(axis=0)
        overall[index] = _strength(outputs, dependence[index] + dependence_on_others, noise_floor)
    pairwise = {}
    for i, j in combinations(variable_indexes, 2):
        joint = crossed_outputs(i, j).mean(axis=1)
        pairwise[i, j] = _strength(joint, dependence[i] + dependence[j], noise_floor)
    return overall, pairwise


def _strength(joint: Array, additive: Array, noise_floor: float) -> InteractionStrength:
    """Compare a joint partial dependence with the sum of its parts. Both have shape (rows,).

    >>> x = np.array([-1.0, -1.0, 1.0, 1.0])
    >>> y = np.array([-1.0, 1.0, -1.0, 1.0])
    >>> _strength(4 * x + 3 * x * y, 4 * x, noise_floor=0)
    InteractionStrength(h=0.6, size=3.0)
    """
    size = float((joint - additive).std())
    if size <= noise_floor:
        return InteractionStrength(0.0, 0.0)
    # Sampling noise can make the interaction larger than the joint effect, so H is limited to 1.
    return InteractionStrength(size / max(float(joint.std()), size), size)
