"""A long queue in a few records, judged by their attributions. Needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from skewlight.analysis.examples.mmd_critic import mmd_critic
from skewlight.analysis.examples.submodular_pick import main_reasons, submodular_pick
from skewlight.analysis.space import refuse_media
from skewlight.explainers.explanations import Explanations
from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError

MOST_PICKS = 50
_SHOWN_REASONS = 3


@dataclass(frozen=True)
class Pick:
    #: Its place in the queue.
    index: int
    #: For a varied pick the reasons that it adds; otherwise its largest.
    reasons: dict[str, float]
    #: Varied: of the queue's reasons, the share covered so far. Otherwise the share of the queue
    #: that is nearest to it: among the prototypes, or for a criticism among both kinds.
    share: float


@dataclass(frozen=True)
class QueueSummary:
    records: int
    varied: list[Pick]
    prototypes: list[Pick]
    criticisms: list[Pick]


def summarise(explanations: Explanations, *, count: int = defaults.SUMMARY_COUNT) -> QueueSummary:
    """Of the rows that `Bundle.explain` has explained."""
    refuse_media(own.name for own in explanations.rows.features if own.is_media)
    return summarise_queue(explanations.names, explanations.attributions, count=count)


def summarise_queue(
    names: Sequence[str], attributions: Array, *, count: int = defaults.SUMMARY_COUNT
) -> QueueSummary:
    """Up to `count` records of each kind, from attributions of shape (records, names)."""
    if not 0 < count <= MOST_PICKS:
        raise SkewlightError(f"Ask for 1 to {MOST_PICKS} records of each kind, not {count}.")
    if not len(attributions):
        return QueueSummary(0, [], [], [])

    def pick(index: int, share: float, among: Array) -> Pick:
        own = attributions[index]
        largest = [j for j in np.argsort(-np.abs(own), kind="stable") if among[j] and own[j]]
        return Pick(index, {names[j]: float(own[j]) for j in largest}, float(share))

    def nearest_to(chosen: Array, first: int) -> list[Pick]:
        nearest = cdist(attributions, attributions[chosen], "sqeuclidean").argmin(axis=1)
        shares = np.bincount(nearest, minlength=len(chosen)) / len(nearest)
        ranks = np.argsort(np.argsort(-np.abs(attributions[chosen]), kind="stable"))
        found = [
            pick(index, share, own < _SHOWN_REASONS)
            for index, share, own in zip(chosen.tolist(), shares, ranks, strict=True)
        ]
        return sorted(found[first:], key=lambda own: -own.share)

    reasons, varied = main_reasons(attributions), []
    seen = np.zeros(reasons.shape[1], bool)
    for index, covered in zip(*submodular_pick(reasons, count), strict=True):
        new = (reasons[index] > 0) & ~seen
        varied.append(pick(index, covered, new.reshape(2, -1).any(axis=0)))
        seen |= new
    prototypes, criticisms = mmd_critic(attributions, count, count)
    return QueueSummary(
        len(attributions),
        varied,
        nearest_to(prototypes, 0),
        nearest_to(np.r_[prototypes, criticisms], len(prototypes)),
    )
