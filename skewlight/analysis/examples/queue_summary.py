"""Summarises a long review queue with a few of its records.

The records are chosen by their attributions alone, so no model is needed. There are three kinds
of pick: varied ones (`submodular_pick.py`), and prototypes and criticisms (`mmd_critic.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from skewlight.analysis.examples.mmd_critic import mmd_critic
from skewlight.analysis.examples.submodular_pick import main_reasons, submodular_pick
from skewlight.analysis.inputs.space import refuse_media
from skewlight.explainers.explanations import Explanations
from skewlight.schema import defaults
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError

MAX_PICKS = 50
#: A prototype or a criticism is shown with this many of its largest attributions.
_SHOWN_REASONS = 3


@dataclass(frozen=True)
class Pick:
    """One record of a summary."""

    #: Its position in the queue.
    index: int
    #: Attributions by feature. A varied pick has the reasons that no earlier pick showed. A
    #: prototype or a criticism has its largest ones.
    reasons: dict[str, float]
    #: For a varied pick, the share of the queue's reasons that is covered so far. For a prototype,
    #: the share of the queue that is nearer to it than to any other prototype. For a criticism,
    #: the share that is nearer to it than to any prototype or other criticism.
    share: float


@dataclass(frozen=True)
class QueueSummary:
    """The picks of each kind, from a queue of `records` records."""

    records: int
    varied: list[Pick]
    prototypes: list[Pick]
    criticisms: list[Pick]


def summarise(explanations: Explanations, *, count: int = defaults.SUMMARY_COUNT) -> QueueSummary:
    """Summarise the rows that `Bundle.explain` has explained, with up to `count` of each kind."""
    refuse_media(feature.name for feature in explanations.rows.features if feature.is_media)
    return summarise_queue(explanations.names, explanations.attributions, count=count)


def summarise_queue(
    names: Sequence[str], attributions: Array, *, count: int = defaults.SUMMARY_COUNT
) -> QueueSummary:
    """Up to `count` records of each kind, from attributions of shape (records, names)."""
    if not 0 < count <= MAX_PICKS:
        raise SkewlightError(f"Ask for 1 to {MAX_PICKS} records of each kind, not {count}.")
    if not len(attributions):
        return QueueSummary(0, [], [], [])
    prototypes, criticisms = mmd_critic(attributions, count, count)
    both_kinds = _representatives(names, attributions, np.concatenate([prototypes, criticisms]))
    return QueueSummary(
        records=len(attributions),
        varied=_varied_picks(names, attributions, count),
        prototypes=_largest_share_first(_representatives(names, attributions, prototypes)),
        criticisms=_largest_share_first(both_kinds[len(prototypes) :]),
    )


def _varied_picks(names: Sequence[str], attributions: Array, count: int) -> list[Pick]:
    reasons = main_reasons(attributions)
    indexes, coverages = submodular_pick(reasons, count)
    already_shown = np.zeros(reasons.shape[1], bool)
    picks = []
    for index, coverage in zip(indexes, coverages, strict=True):
        new_reasons = (reasons[index] > 0) & ~already_shown
        already_shown |= new_reasons
        # Each feature has two reasons: it raises the output, or it lowers the output.
        new_features = new_reasons.reshape(2, -1).any(axis=0)
        shown = [j for j in _largest_first(attributions[index]) if new_features[j]]
        picks.append(Pick(index, _named(names, attributions[index], shown), coverage))
    return picks


def _representatives(names: Sequence[str], attributions: Array, chosen: Array) -> list[Pick]:
    """The chosen records, each with the share of the queue that is nearest to it."""
    nearest = cdist(attributions, attributions[chosen], "sqeuclidean").argmin(axis=1)
    shares = np.bincount(nearest, minlength=len(chosen)) / len(nearest)
    picks = []
    for index, share in zip(chosen.tolist(), shares.tolist(), strict=True):
        shown = _largest_first(attributions[index])[:_SHOWN_REASONS]
        picks.append(Pick(index, _named(names, attributions[index], shown), share))
    return picks


def _largest_first(attribution: Array) -> list[int]:
    """The columns of one record's attributions, by descending absolute value."""
    return np.argsort(-np.abs(attribution), kind="stable").tolist()


def _named(names: Sequence[str], attribution: Array, columns: list[int]) -> dict[str, float]:
    """One record's attributions in these columns, by name and without zeros."""
    return {names[j]: float(attribution[j]) for j in columns if attribution[j] != 0}


def _largest_share_first(picks: list[Pick]) -> list[Pick]:
    return sorted(picks, key=lambda pick: -pick.share)
