"""What each feature does to the output, alone and in pairs, as the report holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewlight.analysis.mixing import affordable
from skewlight.analysis.model.ale import ale
from skewlight.analysis.model.friedman_h import friedman_h
from skewlight.analysis.model.partial_dependence import ice
from skewlight.analysis.model.pd_interaction import joint_dependence, pd_interaction
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.analysis.space import draw, space_of
from skewlight.analysis.variables import Variable, tally
from skewlight.schema.base import Array, Value
from skewlight.schema.rows import Rows

_GRID, _PAIR_GRID, _ICE_LINES, _PAIRED_VARIABLES = 24, 10, 24, 8
#: The outer half percent at each end would squeeze the rest of a curve into a corner.
_TAILS = np.array([0.005, 0.995])


@dataclass(frozen=True)
class Effect:
    """Curves over `grid`, on the scale of the output. The ICE curves are those of a few rows."""

    feature: str
    categorical: bool
    grid: list[Value]
    partial_dependence: list[float]
    ale: list[float]
    ice: list[list[float]]
    centred_ice: list[list[float]]
    #: Empty for categories.
    derivative_ice: list[list[float]]
    mean_derivative: list[float]


@dataclass(frozen=True)
class Pair:
    features: tuple[str, str]
    h: float
    size: float
    by_partial_dependence: float
    grids: tuple[list[Value], list[Value]]
    partial_dependence: list[list[float]]


@dataclass(frozen=True)
class Interactions:
    #: Friedman's H of each feature with all the others.
    overall: dict[str, float]
    #: The largest first.
    pairs: list[Pair]


def _sample(explained: ExplainedCases, size: float, fewest: int) -> Rows:
    """Equally weighted rows; all of them where they are few and equal already."""
    weights, count = explained.cases.weights, max(int(size), fewest)
    random = np.random.default_rng(0)
    if len(weights) <= count and not np.ptp(weights):
        return explained.rows[random.permutation(len(weights))]
    return explained.rows[draw(weights, count, random)]


def _as_seen(explained: ExplainedCases, index: int) -> Variable:
    """The variable with the levels of these rows, less a number's tails."""
    levels, shares = tally(explained.levels[:, index], explained.cases.weights)
    variable = space_of(explained.bundle).variables[index]
    seen = replace(variable, levels=levels, shares=shares)
    if not seen.discrete and len(ends := seen.quantiles(_TAILS)) == 2:
        inside = (ends[0] <= levels) & (levels <= ends[1])
        return replace(variable, levels=levels[inside], shares=shares[inside])
    return seen


def _values(explained: ExplainedCases, variable: Variable, grid: Array) -> list[Value]:
    return [variable.value(level, explained.rows.unseen) for level in grid]


def effects(explained: ExplainedCases, variables: Sequence[int], index: int) -> list[Effect]:
    """Of those variables that take more than one value here."""
    bundle, share, found = explained.bundle, affordable(explained.bundle), []
    few, many = _sample(explained, 4_000 * share, 300), _sample(explained, 40_000 * share, 4_000)
    for own in variables:
        variable = _as_seen(explained, own)
        if len(grid := variable.grid(_GRID)) < 2:
            continue
        curves = ice(bundle, few, own, grid, index)
        slopes = np.empty((0, 0)) if variable.categorical else curves.derivative
        found.append(
            Effect(
                variable.name,
                variable.categorical,
                _values(explained, variable, grid),
                curves.partial_dependence.tolist(),
                ale(bundle, many, own, grid, index).tolist(),
                curves.plain[:_ICE_LINES].tolist(),
                curves.centred[:_ICE_LINES].tolist(),
                slopes[:_ICE_LINES].tolist(),
                (slopes.sum(axis=0) / len(few)).tolist(),
            )
        )
    return found


def interactions(explained: ExplainedCases, variables: Sequence[int], index: int) -> Interactions:
    """Among the first few of the variables."""
    bundle, share = explained.bundle, affordable(explained.bundle)
    seen = {own: _as_seen(explained, own) for own in variables[:_PAIRED_VARIABLES]}
    grids = {own: grid for own in seen if len(grid := seen[own].grid(_PAIR_GRID)) > 1}
    rows = _sample(explained, 300 * np.sqrt(share), 60)
    overall, strengths = friedman_h(bundle, rows, list(grids), index)
    pairs, backgrounds = [], _sample(explained, 300 * share, 30)
    for (a, b), strength in strengths.items():
        surface = joint_dependence(bundle, backgrounds, {a: grids[a], b: grids[b]}, index)
        pairs.append(
            Pair(
                (seen[a].name, seen[b].name),
                strength.h,
                strength.size,
                pd_interaction(surface, (seen[a].categorical, seen[b].categorical)),
                (_values(explained, seen[a], grids[a]), _values(explained, seen[b], grids[b])),
                surface.tolist(),
            )
        )
    return Interactions(
        {seen[own].name: strength.h for own, strength in overall.items()},
        sorted(pairs, key=lambda pair: -pair.size),
    )
