"""LIME: a sparse linear model of the output, fitted on rows that resemble the one in question.

Ribeiro, Singh and Guestrin (2016), arXiv 1602.04938, with the settings of their `lime` package:
quartiles, an exponential kernel, ridge regression and the highest weights. Its samples do not
depend on the row, so the model scores them once for each bundle.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from skewlight.analysis.conditions import coarse_name
from skewlight.analysis.decision.goals import explained_output
from skewlight.analysis.mixing import scores_of
from skewlight.analysis.space import one_row, per_bundle, space_of, spread_evenly
from skewlight.analysis.variables import Variable
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError, Value
from skewlight.schema.rows import Rows

SEEDS, SAMPLES = 5, 5_000
_FEWEST_ALIKE, _SPARE = 20, 400
_QUARTILES, _KERNEL_WIDTH, _RIDGE, _SELECTION_RIDGE = 4, 0.75, 1.0, 0.01


@dataclass(frozen=True)
class Term:
    feature: str
    condition: str
    #: What meeting the condition adds to the output; the mean over the seeds, and its spread.
    weight: float
    deviation: float
    #: The share of the seeds that would have chosen this term by themselves.
    chosen: float


@dataclass(frozen=True)
class LimeResult:
    terms: list[Term]
    intercept: float
    #: The linear model's value for the row, and the model's own.
    local_output: float
    output: float
    scale: str
    explained_class: Value
    #: The weighted R squared. Where it is low, the terms say little about the model.
    fit: float
    #: The mean overlap (Jaccard) of the terms that two seeds choose.
    stability: float
    seeds: int
    samples: int


@dataclass(frozen=True)
class _Samples:
    #: Shapes (seeds, variables, samples) and (seeds, samples, scores).
    codes: Array
    scores: Array
    #: The levels of the last few, shape (seeds, samples, variables).
    spare: Array


@per_bundle
def _samples(bundle: Bundle) -> _Samples:
    space, parts = space_of(bundle), []
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        levels = np.array([_drawn(variable, random) for variable in space.variables])
        codes = np.array(_coarse(bundle, levels), np.int32)
        parts.append((codes, scores_of(bundle, space.rows(levels.T)), levels.T[-_SPARE:].copy()))
    return _Samples(*map(np.array, zip(*parts, strict=True)))


def _drawn(variable: Variable, random: np.random.Generator) -> Array:
    shares = np.r_[variable.shares, max(1 - variable.shares.sum(), 0)]
    return np.r_[variable.levels, np.nan][random.permutation(spread_evenly(shares, SAMPLES))]


def _neighbourhood(bundle: Bundle, row: Rows, codes: Array) -> tuple[Array, Array]:
    """Where each sample is like the row, shape (seeds, variables, samples); and their scores."""
    samples, space = _samples(bundle), space_of(bundle)
    same = samples.codes == codes[:, None]
    scarce = np.count_nonzero(same[0], axis=1) < _FEWEST_ALIKE
    if not scarce.any():
        return same, samples.scores
    # A value that hardly any sample has would take the row's whole residual for its weight.
    lent = scarce & (np.random.default_rng(0).random(samples.spare.shape) < 0.25)
    levels = np.where(lent, space.levels(row), samples.spare).reshape(-1, len(codes))
    scores = samples.scores.copy()
    scores[:, -_SPARE:] = scores_of(bundle, space.rows(levels, row)).reshape(SEEDS, _SPARE, -1)
    same[:, :, -_SPARE:] |= lent.transpose(0, 2, 1)
    return same, scores


def _coarse(bundle: Bundle, levels: Any) -> list[Array]:
    pairs = zip(space_of(bundle).variables, levels, strict=True)
    return [variable.coarse(own, _QUARTILES) for variable, own in pairs]


def lime(
    bundle: Bundle, row: Any, *, terms: int = defaults.LIME_TERMS, target: Value = None
) -> LimeResult:
    """`target` is the class to explain in place of the predicted (or the positive) one."""
    if terms < 1:
        raise SkewlightError(f"LIME needs at least one term, not {terms}.")
    given, space, output = one_row(bundle, row), space_of(bundle), bundle.output
    own_scores = scores_of(bundle, given)[0]
    index = 1 if output.task == "binary" else int(own_scores.argmax())
    index = index if target is None else output.class_index(target)
    own_output = float(explained_output(output, own_scores, index))
    own = np.array(_coarse(bundle, space.levels(given)[0]), np.int32)
    moments = np.array(
        [
            _moments(same, explained_output(output, scores, index), own_output)
            for same, scores in zip(*_neighbourhood(bundle, given, own), strict=True)
        ]
    )
    everything, count = np.arange(len(own)), min(terms, len(own))
    trial = np.abs(_ridge(moments, everything, _SELECTION_RIDGE)[0])
    by_seed = [set(order[:count].tolist()) for order in np.argsort(-trial, kind="stable")]
    chosen = np.argsort(-trial.mean(axis=0), kind="stable")[:count]
    weights, intercepts, fits = _ridge(moments, chosen, _RIDGE)
    means, deviations = weights.mean(axis=0).tolist(), weights.std(axis=0, ddof=1).tolist()
    found = [
        Term(
            space.names[variable],
            coarse_name(space.variables[variable], own[variable], _QUARTILES, given),
            mean,
            deviation,
            sum(variable in kept for kept in by_seed) / SEEDS,
        )
        for variable, mean, deviation in zip(chosen.tolist(), means, deviations, strict=True)
    ]
    intercept = float(intercepts.mean()) + own_output
    return LimeResult(
        sorted(found, key=lambda term: -abs(term.weight)),
        intercept,
        intercept + sum(means),
        own_output,
        output.scale,
        output.class_value(index),
        float(fits.mean()),
        float(np.mean([len(a & b) / len(a | b) for a, b in combinations(by_seed, 2)])),
        SEEDS,
        SAMPLES,
    )


def _moments(same: Array, outputs: Array, own_output: float) -> Array:
    """Weighted sums of products of the indicators, the output less the row's own, and one."""
    variables = len(same)
    table = np.empty((variables + 2, SAMPLES))
    table[:variables], table[variables], table[-1] = same, outputs - own_output, 1
    # The first sample is the row itself.
    table[:variables, 0], table[variables, 0] = 1, 0
    squared_distances = variables - table[:variables].sum(axis=0)
    # The fourth root of the kernel: the weight is its square root, and enters twice below.
    table *= np.exp(squared_distances / (-4 * _KERNEL_WIDTH**2 * variables))
    return table @ table.T


def _ridge(moments: Array, chosen: Array, penalty: float) -> tuple[Array, Array, Array]:
    """For each seed: the weights of the chosen indicators, the intercept, and R squared."""
    means = moments[:, -1] / moments[:, -1, -1:]
    centred = moments - moments[:, -1, :, None] * means[:, None]
    gram, cross = centred[:, chosen[:, None], chosen], centred[:, chosen, -2]
    weights = np.linalg.solve(gram + penalty * np.eye(len(chosen)), cross[..., None])[..., 0]
    explained = (weights * (cross + penalty * weights)).sum(axis=1)
    fits = explained / np.maximum(centred[:, -2, -2], 1e-300)
    return weights, means[:, -2] - (weights * means[:, chosen]).sum(axis=1), np.clip(fits, 0, 1)
