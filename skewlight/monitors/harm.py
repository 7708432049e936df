"""Estimate what a shift of a feature's values does to the model's outputs and decisions.

The model is not run. The bundle holds *backgrounds*: training rows whose outputs are known with
each feature moved to each bin. `stats/transport.py` plays the shift out on them.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.monitors import decision_changes
from skewlight.monitors.constants import MIN_RARE_BACKGROUNDS, MIXED_UP_SHARE
from skewlight.monitors.decision_changes import DecisionChanges
from skewlight.monitors.shift import Shift
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FIRST_VALUE, shares
from skewlight.stats.constants import DRAWS
from skewlight.stats.transport import Movement, mix_up, play_out


@dataclass(frozen=True)
class Harm:
    #: The watched output that moves most. The next three fields are about that output.
    output_index: int
    mean_change: float
    mean_absolute_change: float
    #: The mean absolute change, in standard deviations of the output in training.
    effect_size: float
    #: Rare decisions that are gained and lost, per event of the scope.
    rare_gained: float
    rare_lost: float
    #: Both together, as a share of the rare decisions.
    flipped_share: float
    #: What becomes of all decisions, as shares of the scope's events.
    changes: DecisionChanges


def play_out_shift(bundle: Bundle, shift: Shift, live: Array) -> Movement:
    """Move the backgrounds from the shift's base to the `live` counts, of shape (BINS,)."""
    reference = bundle.reference
    is_mixed_up = bundle.binner.categorical[shift.track] or shift.share_change >= MIXED_UP_SHARE
    if shift.partner is not None and is_mixed_up:
        responses = reference.backgrounds.responses[shift.track]
        sizes = np.abs(responses).mean(axis=0).T @ shares(shift.base)
        output_index = int((sizes / reference.distributions.output_spread).argmax())
        return mix_up(responses, shift.base, shift.share_change, output_index)
    return play_out(
        responses=reference.backgrounds.responses[shift.track],
        background_bins=reference.backgrounds.bins[:, shift.track],
        reference=reference.distributions.counts[shift.scope, shift.track],
        base=shift.base,
        live=live,
        output_index=_most_moved_output(bundle, shift, live),
        unusual_families=shift.families,
        is_numeric=not bundle.binner.categorical[shift.track],
        keeps_order=shift.keeps_order,
    )


def normal_scores(bundle: Bundle, normal_counts: Array) -> Array:
    """The backgrounds' scores in normal traffic, shape (backgrounds, DRAWS, scores).

    `normal_counts` has shape (scopes, tracks, BINS). It differs from the training counts once a
    change has been accepted, and that change is then played out on the backgrounds first.
    """
    reference = bundle.reference
    scores = np.repeat(reference.backgrounds.scores[:, None], DRAWS, axis=1)
    training = reference.distributions.counts[ALL, : len(bundle.schema.features)]
    normal = normal_counts[ALL, : len(training)]
    for track in np.flatnonzero((normal != training).any(axis=1)).tolist():
        accepted = Shift(
            scope=ALL,
            track=track,
            changed_bins=np.ones(BINS, bool),
            share_change=1.0,
            families=np.ones(FIRST_VALUE + 1, bool),
            onset=0,
            window=0,
            has_ended=False,
            base=training[track],
        )
        movement = play_out_shift(bundle, accepted, normal[track])
        scores[:, :, bundle.manifest.watched] += movement.outcomes
    return scores


def harm_of_one(
    bundle: Bundle, scope: int, movement: Movement, scores: Array | None = None
) -> Harm:
    """`scores` are the `normal_scores`. Without them, normal traffic is as in training."""
    weights = _background_weights(bundle, scope)
    size = float(weights @ movement.mean_absolute_change)
    return _harm(bundle, weights, scores, movement.outcomes, movement.output_index, size)


def harm_of_several(
    bundle: Bundle, scope: int, movements: list[Movement], scores: Array | None = None
) -> Harm:
    """The harm of several features' shifts together, whose changes of the output add up."""
    weights = _background_weights(bundle, scope)
    outcomes = np.sum([movement.outcomes for movement in movements], axis=0)
    sizes = weights @ np.abs(outcomes).mean(axis=1)
    output_index = int((sizes / bundle.reference.distributions.output_spread).argmax())
    return _harm(bundle, weights, scores, outcomes, output_index, float(sizes[output_index]))


def _most_moved_output(bundle: Bundle, shift: Shift, live: Array) -> int:
    """The output with the largest Wasserstein-1 distance along the feature's curves."""
    reference = bundle.reference
    curves = reference.tracks.curves[shift.track] / reference.distributions.output_spread
    change = (shares(live) - shares(shift.base))[np.argsort(curves, axis=0)]
    moved = np.abs(np.cumsum(change, axis=0)[:-1])
    return int((moved * np.diff(np.sort(curves, axis=0), axis=0)).sum(axis=0).argmax())


def _background_weights(bundle: Bundle, scope: int) -> Array:
    """A scope without backgrounds of its own borrows those of all the traffic."""
    weights = bundle.reference.backgrounds.weights
    return weights[scope] if weights[scope].any() else weights[ALL]


def _harm(
    bundle: Bundle,
    weights: Array,
    scores: Array | None,
    outcomes: Array,
    output_index: int,
    size: float,
) -> Harm:
    if scores is None:
        scores = normal_scores(bundle, bundle.reference.distributions.counts)
    moved_scores = scores.copy()
    moved_scores[:, :, bundle.manifest.watched] += outcomes
    predictions = bundle.output.predictions(scores)
    moved_predictions = bundle.output.predictions(moved_scores)
    was_rare = _is_rare(bundle, predictions)
    is_rare = _is_rare(bundle, moved_predictions)
    gains = weights * (is_rare & ~was_rare).mean(axis=1)
    gained = gains.sum()
    lost = weights @ (was_rare & ~is_rare).mean(axis=1)
    rare_weights = weights * was_rare.mean(axis=1)
    flipped_share = 0.0
    if np.count_nonzero(rare_weights) >= MIN_RARE_BACKGROUNDS:
        # One common row stands for many, so the largest single gain is not taken on trust.
        flipped_share = (gained - gains.max() + lost) / rare_weights.sum()
    before, after = decision_changes.outcomes(bundle, predictions, moved_predictions)
    return Harm(
        output_index=output_index,
        mean_change=float(weights @ outcomes[:, :, output_index].mean(axis=1)),
        mean_absolute_change=size,
        effect_size=size / float(bundle.reference.distributions.output_spread[output_index]),
        rare_gained=float(gained),
        rare_lost=float(lost),
        flipped_share=float(flipped_share),
        changes=decision_changes.tally(bundle.output, before, after, weights[:, None] / DRAWS),
    )


def _is_rare(bundle: Bundle, predictions: Array) -> Array:
    return bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))
