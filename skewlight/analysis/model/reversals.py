"""Where a difference has the other sign within slices, as in Simpson's paradox (1951)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.analysis.conditions import coarse_name
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.analysis.space import space_of
from skewlight.schema.base import Array
from skewlight.stats.intervals import Estimates, Interval, estimate

LEVEL = 0.05
_RANGES, _MOST_SLICES, _MOST_VARIABLES, _FEWEST_ROWS, _MOST_REVERSALS = 4, 24, 24, 20, 12


@dataclass(frozen=True)
class Reversal:
    measure: str
    feature: str | None
    #: The feature whose values make the slices.
    by: str
    overall: float
    #: The difference at an equal mix of the slices, given where that has the other sign.
    like_for_like: Interval | None
    #: The slices in which the difference clearly has the other sign.
    slices: dict[str, Interval]


def find_reversals(
    explained: ExplainedCases,
    measures: Sequence[tuple[str, str | None]],
    values: Array,
    overall: Array,
    sides: tuple[Array, Array | None],
    blocks: Array | None,
) -> list[Reversal]:
    """For the differences `overall` in columns of `values`, between the two sides' weights."""
    space, (second, first), found = space_of(explained.bundle), sides, []
    schema, variables = explained.bundle.schema, space.strongest(_MOST_VARIABLES)
    for index in variables if measures else ():
        variable = space.variables[index]
        codes, groups = _slices(variable.coarse(explained.levels[:, index], _RANGES))
        within = estimate(values, second, groups, blocks, first)
        masses = np.array([np.bincount(groups, own) for own in sides if own is not None])
        rows = np.array([np.bincount(groups, own > 0) for own in sides if own is not None])
        usable = (rows.min(axis=0) >= _FEWEST_ROWS)[:, None] & ~np.isnan(within.error)
        # Mantel and Haenszel's weights.
        pooled = _pooled(within, usable / (1 / np.maximum(masses, 1e-300)).sum(axis=0)[:, None])
        # Every look at a slice is one more chance of a false find.
        level = LEVEL / len(variables) / len(measures)
        against = usable & (within.value * overall < 0) & (within.p < level / len(codes))
        turned = ((pooled.value * overall < 0) & (pooled.p < level))[0] & (usable.sum(axis=0) > 1)
        for n, (measure, feature) in enumerate(measures):
            itself = feature == schema.players[schema.player_of[variable.columns[0]]]
            places = np.flatnonzero(against[: len(codes), n]).tolist()
            # One slice that goes the other way in one feature's influence is nothing unusual.
            if itself or not (turned[n] or (places and feature is None)):
                continue
            slices = {
                coarse_name(variable, codes[at], _RANGES, explained.rows): within.interval(at, n)
                for at in places
            }
            like = pooled.interval(0, n) if turned[n] else None
            found.append(Reversal(measure, feature, variable.name, float(overall[n]), like, slices))
    found.sort(key=lambda own: (own.feature is not None, own.like_for_like is None))
    return found[:_MOST_REVERSALS]


def _slices(codes: Array) -> tuple[Array, Array]:
    """The most frequent codes, and each row's place among them; the rest share the next place."""
    distinct, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return distinct[order[:_MOST_SLICES]], np.minimum(np.argsort(order), _MOST_SLICES)[inverse]


def _pooled(within: Estimates, weights: Array) -> Estimates:
    shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
    value, error, freedom = (np.nan_to_num(own, nan=1) for own in vars(within).values())
    parts = (shares * error) ** 2 + 1e-150
    return Estimates(
        (shares * value).sum(axis=0)[None],
        np.sqrt(parts.sum(axis=0))[None],
        (parts.sum(axis=0) ** 2 / (parts**2 / freedom).sum(axis=0))[None],
    )
