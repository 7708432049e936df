"""Estimate what a shift of a feature's values does to the model's outputs and decisions.

The model is not run. The bundle holds *backgrounds*: training rows whose outputs are known with
each feature moved to each bin. `stats/transport.py` plays the shift out on them.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.monitors.constants import MIN_RARE_BACKGROUNDS
from skewlight.monitors.shift import Shift
from skewlight.schema.arrays import Array
from skewlight.stats.bins import shares
from skewlight.stats.transport import Movement, play_out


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


def play_out_shift(bundle: Bundle, shift: Shift, live: Array) -> Movement:
    """Move the backgrounds from the shift's base to the `live` counts, of shape (BINS,)."""
    reference = bundle.reference
    return play_out(
        responses=reference.backgrounds.responses[shift.track],
        background_bins=reference.backgrounds.bins[:, shift.track],
        reference=reference.distributions.counts[shift.scope, shift.track],
        base=shift.base,
        live=live,
        output_index=_most_moved_output(bundle, shift, live),
        unusual_families=shift.families,
        is_numeric=not bundle.binner.categorical[shift.track],
    )


def harm_of_one(bundle: Bundle, scope: int, movement: Movement) -> Harm:
    weights = _background_weights(bundle, scope)
    size = float(weights @ movement.mean_absolute_change)
    return _harm(bundle, weights, movement.outcomes, movement.output_index, size)


def harm_of_several(bundle: Bundle, scope: int, movements: list[Movement]) -> Harm:
    """The harm of several features' shifts together, whose changes of the output add up."""
    weights = _background_weights(bundle, scope)
    outcomes = np.sum([movement.outcomes for movement in movements], axis=0)
    sizes = weights @ np.abs(outcomes).mean(axis=1)
    output_index = int((sizes / bundle.reference.distributions.output_spread).argmax())
    return _harm(bundle, weights, outcomes, output_index, float(sizes[output_index]))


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


def _harm(bundle: Bundle, weights: Array, outcomes: Array, output_index: int, size: float) -> Harm:
    scores = bundle.reference.backgrounds.scores
    moved_scores = np.repeat(scores[:, None], outcomes.shape[1], axis=1)
    moved_scores[:, :, bundle.manifest.watched] += outcomes
    was_rare = _is_rare(bundle, scores)
    rare_chance = _is_rare(bundle, moved_scores).mean(axis=1)
    gained = weights @ (rare_chance * ~was_rare)
    lost = weights @ ((1 - rare_chance) * was_rare)
    flipped_share = 0.0
    if np.count_nonzero(weights * was_rare) >= MIN_RARE_BACKGROUNDS:
        # One common row stands for many, so the largest single gain is not taken on trust.
        largest_gain = (weights * rare_chance * ~was_rare).max()
        flipped_share = (gained - largest_gain + lost) / (weights @ was_rare)
    return Harm(
        output_index=output_index,
        mean_change=float(weights @ outcomes[:, :, output_index].mean(axis=1)),
        mean_absolute_change=size,
        effect_size=size / float(bundle.reference.distributions.output_spread[output_index]),
        rare_gained=float(gained),
        rare_lost=float(lost),
        flipped_share=float(flipped_share),
    )


def _is_rare(bundle: Bundle, scores: Array) -> Array:
    predictions = bundle.output.predictions(scores)
    return bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))
