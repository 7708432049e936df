"""Whether the change between two histograms is a break.

A change is a break if one of its signs (`stats/changes.py`) passes a limit. The limit is what
chance can give, plus a multiple of the largest such change that the feature has made by itself.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.breaks.comparisons import STARTS, STEPS, Comparison
from skewlight.monitors.observation import Observation
from skewlight.schema.arrays import Array
from skewlight.stats.bins import (
    BINS,
    FIRST_ABOVE,
    FIRST_INSIDE,
    FIRST_VALUE,
    LADDER,
    MISSING,
    UNSEEN,
    out_of_range_within,
    shares,
)
from skewlight.stats.changes import (
    DISTANCE,
    FAR,
    MAY_STICK,
    NOVEL,
    NULLS,
    PEAK,
    SHAPE,
    STUCK,
    angles,
    beyond_trend,
    measure_changes,
    onward_trend,
)
from skewlight.stats.g_test import deviance, set_counts

#: For each sign, the tolerance that multiplies its limit: missing, unseen or values.
_FAMILY_OF_SIGN = np.array([MISSING, UNSEEN, *[FIRST_VALUE] * 5])
#: The bins that may be novel. Values just past the training range are not: ranges grow.
_MAY_BE_NOVEL = ~np.isin(np.arange(BINS), [MISSING, FIRST_INSIDE - 1, FIRST_ABOVE])
#: Where each rung of a ladder ends, after an entry for the training range itself.
_RUNG_ENDS = np.r_[LADDER, np.inf]


@dataclass(frozen=True)
class Sign:
    #: The index in `stats.changes.SIGNS`.
    index: int
    #: The size of the change over its limit. It is above 1.
    ratio: float
    #: A mask over the bins: those that gained.
    bins: Array


def find_sign(
    observation: Observation,
    scope: int,
    track: int,
    live: Array,
    base: Array,
    comparison: Comparison = STEPS[0],
    swings: Array | None = None,
) -> Sign | None:
    """The plainest sign that `live` is broken, if it has one. Both counts have shape (BINS,).

    `swings`, of shape (SIGNS,), replaces those of the reference.
    """
    if swings is None:
        swings = reference_swings(observation, comparison)[scope, track]
    ratios = limit_ratios(observation, comparison, track, live, base, swings)
    normal = observation.normal.counts[scope, track]
    # A step back to normal is a mend. So the values must differ from the normal ones too.
    from_normal = limit_ratios(observation, comparison, track, live, normal, swings)
    if comparison.kind == "step" and is_like(base, normal):
        # The normal counts are more exact, so they decide. The base only has to confirm.
        ratios = np.maximum(ratios, from_normal * (ratios > constants.NEARLY_SURE_STEP))
    from_normal[PEAK:] = from_normal[PEAK:].max()
    from_normal[STUCK] *= from_normal[STUCK] > 1
    is_new = from_normal > constants.CONFIRMATION_SHARE
    # A summer in Celsius looks like a winter in Fahrenheit, and a counter that went back is normal.
    is_new[DISTANCE] |= swings[DISTANCE] > 0
    is_new[SHAPE:] |= bool(observation.model.habits.directions[track])
    ratios = ratios * is_new
    # A change of unit moves nearly every value. A downpour only moves some values far.
    moved = np.cumsum(shares(live[FIRST_VALUE:]) - shares(base[FIRST_VALUE:]))
    ratios[DISTANCE] *= np.abs(moved).max() > constants.MOST_VALUES_SHARE
    if ratios.max() <= 1:
        return None
    # The plainer signs come first. Of a peak and a change of shape, the clearer one is taken.
    index = int((ratios > 1).argmax())
    if index == PEAK and ratios[SHAPE] > ratios[PEAK]:
        index = SHAPE
    if index == NULLS:
        bins = np.arange(BINS) == MISSING
    elif index == NOVEL:
        bins = _novel_bins(observation.normal.counts[ALL, track], base)
    elif index == FAR:
        bins = _far_bins(observation, track, base, swings)
    else:
        bins = _gaining_bins(live, base, index, observation.model.habits.directions[track])
    return Sign(index, float(ratios[index]), bins)


def may_be_natural(observation: Observation, track: int, sign: int, gains: Array) -> bool:
    """Whether a population could show this sign. `gains` has the share that each bin gained.

    Its values may move, its range may grow a little, and it may go on finding new categories.
    """
    if sign != NOVEL:
        return sign >= PEAK
    model = observation.model
    if model.bundle.binner.categorical[track]:
        return bool(model.habits.swings[ALL, track, STARTS[0].row, NOVEL] > 0)
    near_bins = out_of_range_within(
        constants.BURST_RANGES if model.habits.has_wild_bursts[track] else 1
    )
    return bool(gains[near_bins].sum() > gains.sum() / 2)


def is_like(counts: Array, normal: Array) -> bool:
    """Whether chance explains all that differs between two histograms of shape (BINS,)."""
    return bool(deviance(*set_counts(counts), *set_counts(normal)).max() < constants.ALIKE_DEVIANCE)


def reference_swings(observation: Observation, comparison: Comparison) -> Array:
    """The swings that apply to the latest window, shape (scopes, tracks, SIGNS)."""
    swings = observation.model.habits.swings[:, :, comparison.row].copy()
    swings[..., STUCK:] *= observation.haste(comparison.window)
    return swings


def limit_ratios(
    observation: Observation,
    comparison: Comparison,
    tracks: int | slice | Array,
    live: Array,
    base: Array,
    swings: Array,
) -> Array:
    """Each sign's size over its limit, shape (..., SIGNS), from counts of shape (..., BINS).

    If there are several `tracks`, the counts' last axis but one runs over those tracks.
    """
    model = observation.model
    is_step = comparison.kind == "step"
    by_bin, by_edge = onward_trend(model.habits.directions) if is_step else model.habits.trend
    novel_bins = _novel_bins(observation.normal.counts[ALL, tracks], base)
    # Given time, the trend leads to values that were never seen.
    is_off_trend = is_step or ~model.habits.trend_bins[tracks]
    sizes, errors = measure_changes(
        live,
        base,
        model.bundle.binner.gaps[tracks],
        novel_bins & is_off_trend,
        _far_bins(observation, tracks, base, swings) & is_off_trend,
        (by_bin[tracks], by_edge[tracks]),
    )
    sizes[..., STUCK] *= comparison.window >= constants.STUCK_BLOCKS and _may_be_stuck(
        live, base, novel_bins, swings
    )
    margins = swings * constants.SWING_FACTOR
    margins[..., DISTANCE] = swings[..., DISTANCE] * constants.JUMP_SWING_FACTOR
    if not is_step:
        margins[..., PEAK:] = swings[..., PEAK:] * constants.SLOW_SWING_FACTOR
    # However freely a value goes missing, it is broken once it gets halfway to the greatest change.
    margins[..., NULLS] = np.minimum(margins[..., NULLS], (swings[..., NULLS] + np.pi) / 2)
    margins[..., STUCK] = (swings[..., STUCK] + np.pi) / 2
    smallest = constants.SMALLEST_STEP if is_step else constants.SMALLEST_SLOW_CHANGE
    limits = np.maximum(np.sqrt(model.chance_limit) * errors + margins, smallest)
    factors = model.tolerance_factors[tracks][..., _FAMILY_OF_SIGN]
    if is_step:
        factors[..., PEAK:] *= model.tolerance_factors[tracks][..., -1:]
    # A tolerance multiplies a deviance, which is the square of a change of angle.
    ratios = sizes / (limits * np.sqrt(factors))
    if comparison.kind == "creep":
        ratios[..., PEAK:] = 0
    return np.asarray(ratios)


def _may_be_stuck(live: Array, base: Array, novel_bins: Array, swings: Array) -> Array:
    """Whether the fullest bin is an odd one to rest in. A sluggish number rests in its range."""
    is_fullest = np.arange(BINS) == (live * MAY_STICK).argmax(axis=-1, keepdims=True)
    is_new = (shares(base) * is_fullest).sum(axis=-1) < constants.STUCK_EARLIER_SHARE
    is_odd = (is_fullest & novel_bins).any(axis=-1) | is_fullest[..., MISSING]
    return np.asarray(is_new & (is_odd | (swings[..., PEAK] < np.pi)))


def _novel_bins(normal: Array, base: Array) -> Array:
    """Unseen categories, and bins that neither the normal traffic nor the base has."""
    bins = (normal == 0) & (shares(base) < constants.STRAY_SHARE) & _MAY_BE_NOVEL
    bins[..., UNSEEN] = True
    return np.asarray(bins)


def _far_bins(
    observation: Observation, tracks: int | slice | Array, base: Array, swings: Array
) -> Array:
    """The bins beyond the training range that a wide empty stretch parts from the base's values."""
    is_occupied = shares(base) >= constants.STRAY_SHARE
    model = observation.model
    stride = np.maximum(swings[..., DISTANCE], np.abs(model.habits.directions[tracks]))
    least = np.where(
        model.habits.has_wild_bursts[tracks], constants.BURST_RANGES, constants.FAR_RANGES
    )
    width = np.maximum(least, constants.FAR_SWINGS * stride)[..., None]
    bins = np.zeros(base.shape, bool)
    for rungs in slice(FIRST_INSIDE - 1, FIRST_VALUE - 1, -1), slice(FIRST_ABOVE, None):
        reach = (is_occupied[..., rungs] * np.arange(1, len(_RUNG_ENDS))).max(axis=-1)
        bins[..., rungs] = _RUNG_ENDS[reach][..., None] + width <= LADDER
    return np.asarray(bins & ~model.bundle.binner.categorical[tracks, None])


def _gaining_bins(live: Array, base: Array, sign: int, direction: Array) -> Array:
    """The bin that gained most for a peak, and else the side of the edge that gained most."""
    by_bin, by_edge = (now - before for now, before in zip(angles(live), angles(base), strict=True))
    positions = np.arange(BINS) - FIRST_VALUE
    if sign == STUCK:
        return np.asarray(np.arange(BINS) == live.argmax())
    if sign == PEAK:
        return np.asarray(positions == by_bin[FIRST_VALUE:].argmax())
    by_edge = beyond_trend(by_edge, onward_trend(direction)[1])
    edge = int(np.abs(by_edge).argmax())
    return np.asarray((positions >= 0) & ((positions <= edge) == (by_edge[edge] > 0)))
