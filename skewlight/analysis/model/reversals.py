"""Finds differences that have the opposite sign within slices: Simpson's paradox (1951).

For example, one airport can have more delays overall but fewer in each kind of weather, because
its weather is worse. Each influential variable is tried in turn as the one that makes the slices.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.analysis.inputs.conditions import describe_bin
from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.schema.arrays import Array
from skewlight.stats.intervals import Estimates, Interval, estimate

SIGNIFICANCE_LEVEL = 0.05
#: A number is sliced into its quartiles.
_SLICES_PER_NUMBER = 4
#: These two bound the number of tests, since each test makes the others stricter.
_MAX_SLICES = 24
_MAX_SLICING_VARIABLES = 24
#: A slice is used only if each side of the comparison has this many rows in it.
_MIN_ROWS_PER_SIDE = 20
_MAX_REPORTED_REVERSALS = 12

#: A measure's name and its feature. Outcomes, such as the loss, have no feature.
Measure = tuple[str, str | None]


@dataclass(frozen=True)
class Reversal:
    """A difference whose sign changes when the rows are sliced by one feature."""

    measure: str
    feature: str | None
    #: The feature whose values make the slices.
    by: str
    #: The difference over all rows.
    overall: float
    #: The difference at an equal mix of the slices. None unless it has the opposite sign.
    like_for_like: Interval | None
    #: The slices in which the difference clearly has the opposite sign.
    slices: dict[str, Interval]


def find_reversals(
    explained: ExplainedCases,
    *,
    measures: Sequence[Measure],
    values: Array,
    overall: Array,
    weights: Array,
    subtracted_weights: Array | None,
    blocks: Array | None,
) -> list[Reversal]:
    """Search for reversals of the differences `overall`, which has shape (measures,).

    A difference is the mean of a column of `values` (rows, measures) under `weights`, minus its
    mean under `subtracted_weights`. In a paired comparison nothing is subtracted, because the
    values are already differences.
    """
    if not measures:
        return []
    space = space_of(explained.bundle)
    schema = explained.bundle.schema
    variable_indexes = space.most_influential(_MAX_SLICING_VARIABLES)
    sides = [weights] if subtracted_weights is None else [weights, subtracted_weights]
    # Bonferroni's correction: each test is one more chance of a false finding.
    alpha = SIGNIFICANCE_LEVEL / len(variable_indexes) / len(measures)
    reversals = []
    for index in variable_indexes:
        variable = space.variables[index]
        slicing_player = schema.players[schema.player_of[variable.columns[0]]]
        row_codes = variable.bin_codes(explained.levels[:, index], _SLICES_PER_NUMBER)
        codes, slice_of_row = _frequent_slices(row_codes)
        by_slice = estimate(values, weights, slice_of_row, blocks, subtracted_weights)
        usable, pooled = _pool_usable_slices(by_slice, slice_of_row, sides)
        slice_reversed = usable & _is_reversed(by_slice, overall, alpha / len(codes))
        pooled_reversed = _is_reversed(pooled, overall, alpha)[0] & (usable.sum(axis=0) > 1)
        for n, (measure, feature) in enumerate(measures):
            # A feature's influence is bound to vary between slices of that same feature.
            if feature == slicing_player:
                continue
            slices = {}
            for position in np.flatnonzero(slice_reversed[: len(codes), n]).tolist():
                name = describe_bin(variable, codes[position], _SLICES_PER_NUMBER, explained.rows)
                slices[name] = by_slice.interval(position, n)
            # Single reversed slices are reported for outcomes only. For influence they are common.
            if pooled_reversed[n] or (slices and feature is None):
                adjusted = pooled.interval(0, n) if pooled_reversed[n] else None
                reversals.append(
                    Reversal(measure, feature, variable.name, float(overall[n]), adjusted, slices)
                )
    # Outcomes come before influences, and reversals of the pooled difference before the others.
    reversals.sort(key=lambda each: (each.feature is not None, each.like_for_like is None))
    return reversals[:_MAX_REPORTED_REVERSALS]


def _is_reversed(differences: Estimates, overall: Array, alpha: float) -> Array:
    return (differences.value * overall < 0) & (differences.p < alpha)


def _frequent_slices(codes: Array) -> tuple[Array, Array]:
    """The most frequent codes, and each row's slice. Rows with other codes share a last slice."""
    distinct, code_of_row, counts = np.unique(codes, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    slice_of_code = np.minimum(np.argsort(order), _MAX_SLICES)
    return distinct[order[:_MAX_SLICES]], slice_of_code[code_of_row]


def _pool_usable_slices(
    by_slice: Estimates, slice_of_row: Array, sides: list[Array]
) -> tuple[Array, Estimates]:
    """Which slices have enough rows, shape (slices, measures), and their pooled difference.

    `sides` holds each side's row weights. The slices get the weights of Mantel and Haenszel
    (1959), which are in proportion to the harmonic mean of the sides' sizes.
    """
    sizes = np.array([np.bincount(slice_of_row, weights) for weights in sides])
    row_counts = np.array([np.bincount(slice_of_row, weights > 0) for weights in sides])
    usable = (row_counts.min(axis=0) >= _MIN_ROWS_PER_SIDE)[:, None] & ~np.isnan(by_slice.error)
    inverse_sizes = (1 / np.maximum(sizes, 1e-300)).sum(axis=0)[:, None]
    return usable, _weighted_mean(by_slice, np.where(usable, 1 / inverse_sizes, 0))


def _weighted_mean(estimates: Estimates, weights: Array) -> Estimates:
    """Combine independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
    # An estimate that is NaN has no weight, so any finite number can stand in for it.
    values = np.nan_to_num(estimates.value, nan=1)
    errors = np.nan_to_num(estimates.error, nan=1)
    freedoms = np.nan_to_num(estimates.freedom, nan=1)
    variances = (shares * errors) ** 2 + 1e-150
    mean = (shares * values).sum(axis=0)
    variance = variances.sum(axis=0)
    freedom = variance**2 / (variances**2 / freedoms).sum(axis=0)
    return Estimates(mean[None], np.sqrt(variance)[None], freedom[None])
