"""LIME: a sparse linear model of the output, fitted on samples around one row.

Ribeiro, Singh and Guestrin (2016), arXiv 1602.04938, with the settings of their `lime` package:
quartiles, an exponential kernel, ridge regression, and selection of the highest weights.

Each variable becomes an indicator of whether a sample is in the same quartile or category as the
row. The samples do not depend on the row, so the model scores them once for each bundle. The fit
is repeated with several seeds, to show how much of it is chance.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.inputs.conditions import describe_bin
from skewlight.analysis.inputs.mixing import finite_scores
from skewlight.analysis.inputs.sampling import systematic_sample
from skewlight.analysis.inputs.space import InputSpace, cached_per_bundle, read_one_row, space_of
from skewlight.analysis.inputs.variables import Variable
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import Rows

_SEEDS = 5

# These are the defaults of the `lime` package.
_SAMPLES_PER_SEED = 5_000
_QUARTILES = 4
_KERNEL_WIDTH = 0.75  # multiplied by the square root of the number of variables
_SELECTION_PENALTY = 0.01
_FINAL_PENALTY = 1.0

#: A value of the row is scarce if fewer samples than this share its quartile or category.
_MIN_MATCHING_SAMPLES = 20
#: The last samples of each seed can be rewritten to hold a scarce value, each with this chance.
_REWRITABLE_SAMPLES = 400
_REWRITE_PROBABILITY = 0.25

#: In a matrix of moments, these two come after the indicators.
_OUTPUT = -2
_CONSTANT = -1


@dataclass(frozen=True)
class Term:
    """One term of the linear model: a condition that the row meets, and its weight."""

    feature: str
    condition: str
    #: What meeting the condition adds to the output, as the mean over the seeds.
    weight: float
    #: The standard deviation of the weight over the seeds.
    deviation: float
    #: The share of the seeds that would have chosen this term by themselves.
    chosen: float


@dataclass(frozen=True)
class LimeResult:
    """The linear model for one row, with measures of how far it can be trusted."""

    terms: list[Term]
    intercept: float
    #: The linear model's value for the row.
    local_output: float
    #: The real model's value for the row.
    output: float
    scale: str
    explained_class: Value
    #: The weighted R squared. Where it is low, the terms say little about the model.
    fit: float
    #: The mean overlap (Jaccard) of the terms that two seeds choose.
    stability: float
    seeds: int
    samples: int


def lime(
    bundle: Bundle, row: Any, *, terms: int = defaults.LIME_TERMS, target: Value = None
) -> LimeResult:
    """Fit a linear model with up to `terms` terms around one row.

    `target` is the class to explain in place of the predicted (or the positive) one.
    """
    if terms < 1:
        raise SkewlightError(f"LIME needs at least one term, not {terms}.")
    instance = read_one_row(bundle, row)
    space = space_of(bundle)
    output = bundle.output
    row_scores = finite_scores(bundle, instance)[0]
    if target is not None:
        class_index = output.class_index(target)
    else:
        class_index = 1 if output.task == "binary" else int(row_scores.argmax())
    row_output = float(explained_output(output, row_scores, class_index))
    row_codes = _quartile_codes(space, space.levels(instance)[0])

    indicators, sample_scores = _neighbourhood(bundle, instance, row_codes)
    sample_outputs = [explained_output(output, scores, class_index) for scores in sample_scores]
    moments = np.array(
        [_moments(indicators[seed], sample_outputs[seed] - row_output) for seed in range(_SEEDS)]
    )
    selected, selected_by_seed = _select_variables(moments, len(row_codes), terms)
    weights, intercepts, r_squared = _ridge(moments, selected, _FINAL_PENALTY)
    mean_weights = weights.mean(axis=0).tolist()
    deviations = weights.std(axis=0, ddof=1).tolist()
    fitted_terms = [
        Term(
            feature=space.names[index],
            condition=describe_bin(space.variables[index], row_codes[index], _QUARTILES, instance),
            weight=weight,
            deviation=deviation,
            chosen=sum(index in choice for choice in selected_by_seed) / _SEEDS,
        )
        for index, weight, deviation in zip(
            selected.tolist(), mean_weights, deviations, strict=True
        )
    ]
    intercept = float(intercepts.mean()) + row_output
    return LimeResult(
        terms=sorted(fitted_terms, key=lambda term: -abs(term.weight)),
        intercept=intercept,
        local_output=intercept + sum(mean_weights),
        output=row_output,
        scale=output.scale,
        explained_class=output.class_value(class_index),
        fit=float(r_squared.mean()),
        stability=_mean_jaccard_index(selected_by_seed),
        seeds=_SEEDS,
        samples=_SAMPLES_PER_SEED,
    )


@dataclass(frozen=True)
class _LimeSamples:
    #: Each value's quartile or category, shape (seeds, variables, samples).
    codes: Array
    #: Shape (seeds, samples, scores).
    scores: Array
    #: Shape (seeds, rewritable samples, variables).
    rewritable_levels: Array


@cached_per_bundle
def _samples_of(bundle: Bundle) -> _LimeSamples:
    space = space_of(bundle)
    codes = []
    scores = []
    rewritable_levels = []
    for seed in range(_SEEDS):
        random = np.random.default_rng(seed)
        levels = np.array([_draw_levels(variable, random) for variable in space.variables])
        codes.append(_quartile_codes(space, levels))
        scores.append(finite_scores(bundle, space.rows(levels.T)))
        rewritable_levels.append(levels.T[-_REWRITABLE_SAMPLES:].copy())
    return _LimeSamples(np.array(codes), np.array(scores), np.array(rewritable_levels))


def _draw_levels(variable: Variable, random: np.random.Generator) -> Array:
    """A sample of one variable's training distribution, including its missing values."""
    missing_share = max(1 - variable.shares.sum(), 0)
    levels = np.append(variable.levels, np.nan)
    shares = np.append(variable.shares, missing_share)
    return levels[random.permutation(systematic_sample(shares, _SAMPLES_PER_SEED))]


def _quartile_codes(space: InputSpace, levels: Array) -> Array:
    """The quartile or category of each level. The first axis of `levels` is the variables."""
    pairs = zip(space.variables, levels, strict=True)
    codes = [variable.bin_codes(values, _QUARTILES) for variable, values in pairs]
    return np.array(codes, np.int32)


def _neighbourhood(bundle: Bundle, row: Rows, row_codes: Array) -> tuple[Array, Array]:
    """The samples' indicators (seeds, variables, samples), and scores (seeds, samples, scores)."""
    samples = _samples_of(bundle)
    space = space_of(bundle)
    indicators = samples.codes == row_codes[:, None]
    scarce = np.count_nonzero(indicators[0], axis=1) < _MIN_MATCHING_SAMPLES
    if not scarce.any():
        return indicators, samples.scores
    # If only the row itself has a value, that value's weight absorbs the row's whole residual.
    # So the value is written into some of the samples, and those are scored again.
    uniforms = np.random.default_rng(0).random(samples.rewritable_levels.shape)
    rewritten = scarce & (uniforms < _REWRITE_PROBABILITY)
    levels = np.where(rewritten, space.levels(row), samples.rewritable_levels)
    new_scores = finite_scores(bundle, space.rows(levels.reshape(-1, len(row_codes)), row))
    scores = samples.scores.copy()
    scores[:, -_REWRITABLE_SAMPLES:] = new_scores.reshape(_SEEDS, _REWRITABLE_SAMPLES, -1)
    indicators[:, :, -_REWRITABLE_SAMPLES:] |= rewritten.transpose(0, 2, 1)
    return indicators, scores


def _moments(indicators: Array, output_changes: Array) -> Array:
    """The kernel-weighted sums of products of the indicators, the output's change, and 1.

    They are all that a ridge regression needs. The shape is (variables + 2, variables + 2).
    """
    variable_count = len(indicators)
    table = np.empty((variable_count + 2, _SAMPLES_PER_SEED))
    table[:variable_count] = indicators
    table[_OUTPUT] = output_changes
    table[_CONSTANT] = 1
    # As in the `lime` package, the first sample is the row itself.
    table[:variable_count, 0] = 1
    table[_OUTPUT, 0] = 0
    squared_distances = variable_count - table[:variable_count].sum(axis=0)
    # A sample's weight is the square root of exp(-distance^2 / width^2). Both factors of the
    # product below carry the square root of that weight, which gives the 4.
    table *= np.exp(squared_distances / (-4 * _KERNEL_WIDTH**2 * variable_count))
    return table @ table.T


def _select_variables(
    moments: Array, variable_count: int, count: int
) -> tuple[Array, list[set[int]]]:
    """The `count` variables with the highest weights: over all seeds, and for each seed alone."""
    weights, _, _ = _ridge(moments, np.arange(variable_count), _SELECTION_PENALTY)
    sizes = np.abs(weights)
    by_seed = [set(order[:count].tolist()) for order in np.argsort(-sizes, kind="stable")]
    return np.argsort(-sizes.mean(axis=0), kind="stable")[:count], by_seed


def _ridge(moments: Array, selected: Array, penalty: float) -> tuple[Array, Array, Array]:
    """Ridge regression (Hoerl and Kennard, 1970) of the output on the selected indicators.

    `moments` has one matrix from `_moments` for each seed. Returns the weights, shape (seeds,
    selected), and each seed's intercept and R squared.
    """
    sums = moments[:, _CONSTANT]
    means = sums / sums[:, _CONSTANT, None]
    centred = moments - sums[:, :, None] * means[:, None]
    gram = centred[:, selected[:, None], selected]
    with_output = centred[:, selected, _OUTPUT]
    penalised_gram = gram + penalty * np.eye(len(selected))
    weights = np.linalg.solve(penalised_gram, with_output[..., None])[..., 0]
    intercepts = means[:, _OUTPUT] - (weights * means[:, selected]).sum(axis=1)
    explained_squares = (weights * (with_output + penalty * weights)).sum(axis=1)
    r_squared = explained_squares / np.maximum(centred[:, _OUTPUT, _OUTPUT], 1e-300)
    return weights, intercepts, np.clip(r_squared, 0, 1)


def _mean_jaccard_index(sets: list[set[int]]) -> float:
    """The size of the intersection over the size of the union, as a mean over all pairs.

    >>> _mean_jaccard_index([{1, 2, 3}, {2, 3, 4}])
    0.5
    """
    pairs = combinations(sets, 2)
    return float(np.mean([len(first & second) / len(first | second) for first, second in pairs]))
