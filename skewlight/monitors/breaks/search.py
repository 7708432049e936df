"""Search the latest traffic for a break that is not known yet."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors import constants
from skewlight.monitors.breaks import signs
from skewlight.monitors.breaks.comparisons import Comparison
from skewlight.monitors.observation import Observation
from skewlight.monitors.state import Break
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import shares
from skewlight.stats.changes import DISTANCE, NOVEL, PEAK, SHAPE, angle, measure_changes
from skewlight.stats.constants import RECENT_BLOCKS, SWING_CAUTION
from skewlight.stats.g_test import deviance, set_counts
from skewlight.stats.swings import largest_changes


class SoundTraffic(NamedTuple):
    """What a track's latest window may be compared with."""

    #: The block from which its traffic counts as sound.
    start: int = 0
    #: Its counts from before that block. None stands for the normal counts.
    earlier_counts: Array | None = None


def suspects(observation: Observation, comparison: Comparison) -> list[tuple[int, int]]:
    """The scopes and tracks that pass the reference's limits. All are screened at once."""
    history = observation.history
    watched_blocks = history.now - (observation.state.watched_from or 0)
    if comparison.kind == "start" and watched_blocks <= constants.START_BLOCKS:
        base = observation.normal.counts
    elif blocks := comparison.base_blocks(history.now):
        base = history.counts(blocks.start, blocks.stop)
    else:
        return []
    live = history.counts(history.window_start(comparison.window))
    swings = signs.reference_swings(observation, comparison)
    scopes, tracks = np.indices(live.shape[:2]).reshape(2, -1)
    live, base, swings = (array[scopes, tracks] for array in (live, base, swings))
    passes = pass_limits(observation, comparison, scopes, tracks, live, base, swings)
    return list(zip(scopes[passes].tolist(), tracks[passes].tolist(), strict=True))


def pass_limits(
    observation: Observation,
    comparison: Comparison,
    scopes: Array,
    tracks: Array,
    live: Array,
    base: Array,
    swings: Array,
) -> Array:
    """A mask over some histograms. Every array has an entry for each of them."""
    largest = signs.limit_ratios(observation, comparison, tracks, live, base, swings).max(axis=1)
    groups = observation.model.group_tracks
    largest[(groups.start <= tracks) & (tracks < groups.stop)] = 0
    # A step that is not quite sure against the base may be sure against the normal counts.
    near = np.flatnonzero((largest > constants.NEARLY_SURE_STEP) & (largest <= 1))
    if comparison.kind == "step" and len(near):
        normal = observation.normal.counts[scopes[near], tracks[near]]
        ratios = signs.limit_ratios(
            observation, comparison, tracks[near], live[near], normal, swings[near]
        )
        largest[near] = ratios.max(axis=1)
    return np.asarray(largest > 1)


def examine(
    observation: Observation, comparison: Comparison, scope: int, track: int, sound: SoundTraffic
) -> Break | None:
    """Judge one track in full: by its live past too, and by what the other features did."""
    history = observation.history
    start = history.now - comparison.window
    if start < sound.start:
        return None
    swings = signs.reference_swings(observation, comparison)[scope, track]
    normal = observation.normal.counts[scope, track]
    if comparison.kind == "start":
        base = normal if sound.earlier_counts is None else sound.earlier_counts
        base_start = search_start = max(sound.start, observation.state.watched_from or 0)
    elif blocks := comparison.base_blocks(history.now, sound.start):
        base = history.counts(blocks.start, blocks.stop)[scope, track]
        # A base that is shorter than the window may have seen only a part of a week or a season.
        if len(blocks) < comparison.window and not signs.is_like(base, normal):
            return None
        base_start = blocks.start
        search_start = blocks.stop - 1
        past = range(sound.start, blocks.stop)
        swings = np.maximum(swings, _live_swings(observation, comparison, scope, track, past))
    else:
        return None

    live = history.counts(start)[scope, track]
    sign = signs.find_sign(observation, scope, track, live, base, comparison, swings)
    gains = shares(live) - shares(base)
    if sign and signs.may_be_natural(observation, track, sign.index, gains * sign.bins):
        swings[[NOVEL, PEAK, SHAPE]] += _stir(observation, comparison)
        sign = signs.find_sign(observation, scope, track, live, base, comparison, swings)
    if sign is None:
        return None
    if signs.is_like(base, normal):
        # The normal counts are more exact, since there are more of them.
        base = normal
    starts, counts = history.intervals(scope, track, search_start)
    inside = counts[:, sign.bins].sum(axis=1)
    first = change_point.onset(inside, counts.sum(axis=1), base[sign.bins].sum(), base.sum())
    candidate = new_break(observation, comparison, scope, track, sign, base, starts[first])
    if not signs.may_be_natural(observation, track, sign.index, gains * sign.bins):
        return candidate
    is_slight = sign.index == NOVEL and size_of(candidate) < constants.SMALLEST_SLOW_CHANGE[NOVEL]
    is_natural = (
        (candidate.is_restless and is_slight)
        or (comparison.kind == "step" and _has_crept(observation, candidate, base_start))
        or (scope != ALL and _is_everywhere(observation, candidate))
        or _follows_a_mend(observation, candidate, base_start)
    )
    return None if is_natural else candidate


def new_break(
    observation: Observation,
    comparison: Comparison,
    scope: int,
    track: int,
    sign: signs.Sign,
    base: Array,
    onset: int,
) -> Break:
    history = observation.history
    live = history.counts(max(onset, history.window_start(comparison.window)))[scope, track]
    return Break(
        scope=scope,
        track=track,
        sign=sign.index,
        window=comparison.window,
        onset=onset,
        base=base.astype(float).tolist(),
        bins=np.flatnonzero(sign.bins).tolist(),
        share=float(shares(live)[sign.bins].sum()),
        normal_events=float(observation.normal.counts[scope, track].sum()),
        cleared=observation.cleared_at(track),
        is_restless=_is_restless(observation, track, onset),
    )


def size_of(change: Break, share: float | None = None) -> float:
    """A break's change of angle when it was found, or if its bins hold this share of the events."""
    base = np.array(change.base)
    inside = min(change.share if share is None else share, 1) * base.sum()
    return float(angle(inside, base.sum()) - angle(base[change.bins].sum(), base.sum()))


def _live_swings(
    observation: Observation, comparison: Comparison, scope: int, track: int, past: range
) -> Array:
    """The track's swings in these live blocks, as far as they are remembered."""
    model = observation.model
    starts, counts = observation.history.intervals(scope, track, past.start)
    kept = max(bisect_left(starts, past.stop + 1), 1)
    totals = np.cumsum(np.pad(counts, ((1, 0), (0, 0))), axis=0)
    return largest_changes(
        np.array(starts[:kept]),
        totals[:kept],
        model.bundle.binner.gaps[track],
        model.habits.directions[track],
        comparison.lengths,
    )


def _stir(observation: Observation, comparison: Comparison) -> float:
    """How far the population as a whole has moved, beyond chance and the features' own swings."""
    history = observation.history
    model = observation.model
    features = slice(model.feature_count)
    blocks = comparison.base_blocks(history.now)
    base = history.counts(blocks.start, blocks.stop) if blocks else observation.normal.counts
    live = history.counts(history.window_start(comparison.window))
    sizes, errors = measure_changes(
        live[ALL, features], base[ALL, features], model.bundle.binner.gaps[features]
    )
    swings = signs.reference_swings(observation, comparison)[ALL, features]
    excess = (sizes - SWING_CAUTION * errors - swings)[:, PEAK:DISTANCE].max(axis=1)
    ranked = np.sort(np.r_[excess, np.zeros(constants.STIRRED_PLACE)])
    return float(ranked[-constants.STIRRED_PLACE])


def _has_crept(observation: Observation, step: Break, start: int) -> bool:
    """Whether a moderate change between two windows came gradually, as a population's does."""
    if size_of(step) >= constants.SMALLEST_SLOW_CHANGE[SHAPE]:
        return False
    starts, counts = observation.history.intervals(step.scope, step.track, start)
    return not change_point.is_abrupt(
        counts[:, step.bins].sum(axis=1),
        counts.sum(axis=1),
        first=bisect_left(starts, step.onset),
        last_creep_start=bisect_left(starts, step.onset - step.window),
    )


def _is_everywhere(observation: Observation, change: Break) -> bool:
    """Whether the traffic outside the scope has changed alike. All the traffic then decides."""
    live = observation.history.counts(change.onset)[:, change.track]
    normal = observation.normal.counts[:, change.track]
    inside = (shares(live[change.scope]) - shares(normal[change.scope]))[change.bins].sum()
    outside = (shares(live[ALL] - live[change.scope]) - shares(normal[ALL]))[change.bins].sum()
    return bool(outside > inside * constants.HOLD_SHARE > 0)


def _follows_a_mend(observation: Observation, change: Break, base_start: int) -> bool:
    """Whether it is a change of the predictions, or among the rare ones, since a feature's mend."""
    model = observation.model
    is_side_effect = change.scope == RARE or change.track == model.prediction_track
    return is_side_effect and any(
        known.scope == ALL
        and known.track != model.prediction_track
        and (known.ended or observation.history.now) > base_start
        and known.onset < change.onset - constants.SAME_ONSET_BLOCKS
        for known in observation.state.breaks
    )


def _is_restless(observation: Observation, track: int, onset: int) -> bool:
    """Whether any feature swung in the reference, or another has left its normal since."""
    model = observation.model
    history = observation.history
    features = np.arange(model.feature_count)
    if model.habits.swings[ALL, features, :, PEAK:DISTANCE].any():
        return True
    others = features[features != track]
    end = onset if onset >= RECENT_BLOCKS else history.now
    earlier = history.counts(max(end - constants.START_BLOCKS, 0), end)[ALL, others]
    deviances = deviance(*set_counts(earlier), *set_counts(observation.normal.counts[ALL, others]))
    return bool(deviances.max(initial=0) > model.chance_limit)
