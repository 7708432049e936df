"""Ranking what argues for one row's decision, and refining it until the order is sure.

Shapley values are exact for trees and for few players. Otherwise the row is explained several times
with independent seeds. Two reasons are in a sure order if a paired t-test tells them apart.
"""

from dataclasses import dataclass, replace

import numpy as np

from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.explanations import Explanations
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.schema.seeds import split_seeds

#: Lenders in the United States are told that more than four reasons do not help an applicant.
MOST_REASONS = 4
#: What has a smaller share of all that argues for a decision is no principal reason.
_SMALLEST_SHARE = 0.01
#: All coalitions of this many players take no more evaluations than the default budget.
_MOST_EXACT_PLAYERS = 16
_REPLICATES = 8
#: The 99.95th percentile of Student's t with 7 degrees of freedom.
_T_LIMIT = 5.41
#: Each round divides the error bound by this, which takes about nine times the evaluations.
_REFINEMENT_FACTOR = 3
_MOST_ROUNDS = 5


@dataclass(frozen=True)
class Ranking:
    #: The first explanation of the last round.
    explanation: Explanations
    #: Shape (players,). A positive attribution argues for the decision.
    attributions: Array
    #: The indexes of the reasons that surely argue for the decision, the strongest first.
    order: list[int]
    #: Whether the first `MOST_REASONS` are surely the strongest, and surely in this order.
    is_sure: bool


def rank_reasons(
    explainer: Explainer, row: Rows, config: ExplainConfig, seed: Array, reason_of: Array
) -> Ranking:
    """`seed` has shape (1,). `reason_of` gives each player's reason, as an index."""
    membership = np.eye(reason_of.max() + 1)[reason_of]
    if explainer.schema.media:
        # Pixels and tokens are too many to refine, so the bundle's own method and bound stay.
        return _rank(explainer.explain(row, config, seed), membership)
    is_small = len(reason_of) <= _MOST_EXACT_PLAYERS
    if explainer.model.forests or is_small:
        exact = replace(config, method="exact-shapley")
        return _rank(explainer.explain(row, exact, seed), membership)
    config = replace(config, method="shapley")
    copies = row[np.zeros(_REPLICATES, int)]
    seeds = split_seeds(seed, _REPLICATES).ravel()
    for _ in range(_MOST_ROUNDS):
        explanations = explainer.explain(copies, config, seeds)
        ranking = _rank(explanations, membership)
        if ranking.is_sure or not explanations.converged.any():
            break
        config = replace(config, max_error=config.max_error / _REFINEMENT_FACTOR)
    return ranking


def _rank(explanations: Explanations, membership: Array) -> Ranking:
    attributions = _direction(explanations) * explanations.attributions
    replicates = attributions @ membership
    strengths = replicates.mean(axis=0)

    def is_surely_positive(values: Array) -> bool:
        if len(values) > 1:
            margin = _T_LIMIT * values.std(ddof=1) / np.sqrt(len(values))
        else:
            margin = explanations.error[0] * np.abs(attributions).sum()
        return bool(values.mean() >= margin)

    ranked = np.argsort(-strengths, kind="stable").tolist()
    least = _SMALLEST_SHARE * strengths.clip(min=0).sum()
    notable = [reason for reason in ranked if strengths[reason] > 0 and strengths[reason] >= least]
    notable = notable or [reason for reason in ranked[:1] if strengths[reason] > 0]
    order = [reason for reason in notable if is_surely_positive(replicates[:, reason])]
    is_sure = order[:MOST_REASONS] == notable[:MOST_REASONS] and all(
        is_surely_positive(replicates[:, reason] - replicates[:, weaker])
        for place, reason in enumerate(notable[:MOST_REASONS])
        for weaker in ranked[place + 1 :]
    )
    return Ranking(explanations[:1], attributions.mean(axis=0), order, is_sure)


def _direction(explanations: Explanations) -> int:
    """A regression's reasons argue for the side of the baseline on which its value lies."""
    is_regression = explanations.model_output.task == "regression"
    return -1 if is_regression and explanations.output[0] < explanations.baseline_output[0] else 1
