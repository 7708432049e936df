"""The report's curves: what each feature does to the output, alone and in pairs.

This module chooses the rows and the grids. Each method has its own module beside this one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewlight.analysis.inputs.mixing import sample_size_factor
from skewlight.analysis.inputs.sampling import shuffled_sample
from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.inputs.variables import Variable, levels_and_shares
from skewlight.analysis.model.ale import ale
from skewlight.analysis.model.friedman_h import friedman_h
from skewlight.analysis.model.partial_dependence import ice
from skewlight.analysis.model.pd_interaction import joint_dependence, pd_interaction
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.schema.arrays import Array, Value
from skewlight.schema.rows import Rows

_CURVE_GRID_SIZE = 24
#: A pair's surface costs the square of this for each row, so its grids are coarser.
_PAIR_GRID_SIZE = 10
#: More ICE curves than this would hide each other in a chart.
_SHOWN_ICE_CURVES = 24
#: Eight variables make 28 pairs.
_MAX_PAIRED_VARIABLES = 8
#: The outer half percent at each end would squeeze the rest of a curve into a corner.
_TAIL_QUANTILES = np.array([0.005, 0.995])

# Each method's rows for a cheap model, and the fewest that a costly model gets. ALE scores a row
# only twice, so it can afford the most.
_ICE_ROWS = 4_000
_MIN_ICE_ROWS = 300
_ALE_ROWS = 40_000
_MIN_ALE_ROWS = 4_000
_FRIEDMAN_ROWS = 300
_MIN_FRIEDMAN_ROWS = 60
_SURFACE_ROWS = 300
_MIN_SURFACE_ROWS = 30


@dataclass(frozen=True)
class Effect:
    """One feature's curves over `grid`, on the scale of the output."""

    feature: str
    categorical: bool
    grid: list[Value]
    partial_dependence: list[float]
    ale: list[float]
    #: The curves of a few single rows.
    ice: list[list[float]]
    centred_ice: list[list[float]]
    #: Both derivatives are empty for a categorical feature.
    derivative_ice: list[list[float]]
    mean_derivative: list[float]


@dataclass(frozen=True)
class Pair:
    """How two features interact."""

    features: tuple[str, str]
    #: Friedman's H, from 0 to 1.
    h: float
    #: The interaction's standard deviation, in units of the output.
    size: float
    #: The measure of `pd_interaction`.
    by_partial_dependence: float
    grids: tuple[list[Value], list[Value]]
    #: Shape (first grid, second grid).
    partial_dependence: list[list[float]]


@dataclass(frozen=True)
class Interactions:
    """The interactions among the most influential features."""

    #: Friedman's H of each feature with all the others.
    overall: dict[str, float]
    #: The pair with the largest size comes first.
    pairs: list[Pair]


def effects(
    explained: ExplainedCases, variable_indexes: Sequence[int], class_index: int
) -> list[Effect]:
    """The curves of each of these variables that has more than one value in the cases."""
    bundle = explained.bundle
    factor = sample_size_factor(bundle)
    ice_rows = _sample_rows(explained, _ICE_ROWS * factor, _MIN_ICE_ROWS)
    ale_rows = _sample_rows(explained, _ALE_ROWS * factor, _MIN_ALE_ROWS)
    all_effects = []
    for index in variable_indexes:
        variable = _observed_variable(explained, index)
        grid = variable.grid(_CURVE_GRID_SIZE)
        if len(grid) < 2:
            continue
        curves = ice(bundle, ice_rows, index, grid, class_index)
        slopes = np.empty((0, 0)) if variable.categorical else curves.derivative
        effect = Effect(
            feature=variable.name,
            categorical=variable.categorical,
            grid=_grid_values(explained, variable, grid),
            partial_dependence=curves.partial_dependence.tolist(),
            ale=ale(bundle, ale_rows, index, grid, class_index).tolist(),
            ice=curves.outputs[:_SHOWN_ICE_CURVES].tolist(),
            centred_ice=curves.centred[:_SHOWN_ICE_CURVES].tolist(),
            derivative_ice=slopes[:_SHOWN_ICE_CURVES].tolist(),
            mean_derivative=(slopes.sum(axis=0) / len(ice_rows)).tolist(),
        )
        all_effects.append(effect)
    return all_effects


def interactions(
    explained: ExplainedCases, variable_indexes: Sequence[int], class_index: int
) -> Interactions:
    """The interactions among the first few of these variables."""
    bundle = explained.bundle
    variables = {}
    grids = {}
    for index in variable_indexes[:_MAX_PAIRED_VARIABLES]:
        variable = _observed_variable(explained, index)
        grid = variable.grid(_PAIR_GRID_SIZE)
        if len(grid) > 1:
            variables[index] = variable
            grids[index] = grid
    factor = sample_size_factor(bundle)
    # The cost of Friedman's H grows with the square of the rows.
    friedman_rows = _sample_rows(explained, _FRIEDMAN_ROWS * np.sqrt(factor), _MIN_FRIEDMAN_ROWS)
    surface_rows = _sample_rows(explained, _SURFACE_ROWS * factor, _MIN_SURFACE_ROWS)
    overall, pairwise = friedman_h(bundle, friedman_rows, list(grids), class_index)
    pairs = []
    for (i, j), strength in pairwise.items():
        first = variables[i]
        second = variables[j]
        surface = joint_dependence(bundle, surface_rows, {i: grids[i], j: grids[j]}, class_index)
        pair = Pair(
            features=(first.name, second.name),
            h=strength.h,
            size=strength.size,
            by_partial_dependence=pd_interaction(surface, (first.categorical, second.categorical)),
            grids=(
                _grid_values(explained, first, grids[i]),
                _grid_values(explained, second, grids[j]),
            ),
            partial_dependence=surface.tolist(),
        )
        pairs.append(pair)
    return Interactions(
        overall={variables[index].name: strength.h for index, strength in overall.items()},
        pairs=sorted(pairs, key=lambda pair: -pair.size),
    )


def _sample_rows(explained: ExplainedCases, size: float, min_size: int) -> Rows:
    """A shuffled sample of the cases, in which all rows have the same weight."""
    weights = explained.cases.weights
    count = max(int(size), min_size)
    random = np.random.default_rng(0)
    if len(weights) <= count and np.ptp(weights) == 0:
        return explained.rows[random.permutation(len(weights))]
    return explained.rows[shuffled_sample(weights, count, random)]


def _observed_variable(explained: ExplainedCases, index: int) -> Variable:
    """The variable with its distribution in the cases. A number's tails are cut off."""
    levels, shares = levels_and_shares(explained.levels[:, index], explained.cases.weights)
    variable = replace(space_of(explained.bundle).variables[index], levels=levels, shares=shares)
    if variable.discrete:
        return variable
    ends = variable.quantiles(_TAIL_QUANTILES)
    if len(ends) < 2:
        # Nearly all rows have one value, so the tails are all that there is to draw.
        return variable
    inside = (ends[0] <= levels) & (levels <= ends[1])
    return replace(variable, levels=levels[inside], shares=shares[inside])


def _grid_values(explained: ExplainedCases, variable: Variable, grid: Array) -> list[Value]:
    return [variable.value(level, explained.rows.unseen) for level in grid]
