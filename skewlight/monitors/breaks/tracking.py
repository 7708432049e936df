"""Find new breaks after each block, and follow each one until it ends."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.breaks import signs
from skewlight.monitors.breaks.comparisons import RAMPS, STARTS, STEPS, Comparison
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.state import Break, DetectorState
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import BINS, FIRST_VALUE, MISSING, shares
from skewlight.stats.changes import DISTANCE, NULLS, PEAK, SHAPE, measure_changes
from skewlight.stats.constants import RECENT_BLOCKS, SWING_CAUTION
from skewlight.stats.swings import largest_changes


def find_breaks(observation: Observation) -> tuple[list[Shift], DetectorState]:
    """The breaks that hold, and the state to carry over to the next block."""
    if observation.state.watched_from is None:
        observation = replace(observation, state=_begin_watching(observation))
    breaks = {
        (known.scope, known.track): _follow(observation, known)
        for known in observation.state.breaks
    }
    now = observation.history.now
    due = [
        comparison
        for comparison in (*STEPS, *RAMPS, *STARTS)
        if observation.history.is_due(comparison.window, constants.BREAK_LOOKS_PER_WINDOW)
        and now >= min(comparison.window + comparison.gap, 2 * comparison.window)
    ]
    for comparison in due:
        recovering = [
            key for key, known in breaks.items() if _is_recent(observation, known, comparison)
        ]
        for scope, track in sorted({*_suspects(observation, comparison), *recovering}):
            earlier = breaks.get((scope, track))
            if earlier and _sound_from(observation, earlier) is None:
                continue
            if new_break := _examine(observation, comparison, scope, track, earlier):
                breaks[scope, track] = new_break
    breaks = {key: _with_lasting(observation, known) for key, known in breaks.items()}
    shifts = [
        _as_shift(observation, known)
        for known in breaks.values()
        if _sound_from(observation, known) is None and _cleared_at(observation, known) < now
    ]
    return shifts, replace(observation.state, breaks=tuple(breaks.values()))


def _begin_watching(observation: Observation) -> DetectorState:
    """The state for the first block, or for the first after an upgrade, with its open steps."""
    history = observation.history
    breaks = []
    for track, (onset, counts) in observation.state.anchors.items():
        base = np.array(counts, float)
        gained = shares(history.counts(onset)[ALL, track]) > shares(base)
        sign = signs.Sign(DISTANCE, 1, gained)
        breaks.append(_new_break(observation, STEPS[1], ALL, track, sign, base, onset))
    watched_from = max(history.now - STARTS[0].window, 0)
    return replace(observation.state, breaks=tuple(breaks), anchors={}, watched_from=watched_from)


def _is_accepted(observation: Observation, known: Break) -> bool:
    normal = observation.normal.counts[known.scope, known.track]
    return not np.isclose(normal.sum(), known.normal_events, rtol=1e-12, atol=0)


def _cleared_at(observation: Observation, known: Break) -> int:
    return observation.state.cleared_at(int(observation.model.alert_track[known.track]))


def _sound_from(observation: Observation, known: Break) -> int | None:
    """The block from which the track's traffic counts as sound. None while it is broken."""
    if known.ended is None and _is_accepted(observation, known):
        return max(known.onset + 1, _cleared_at(observation, known) - known.window)
    return known.ended


def _is_recent(observation: Observation, known: Break, comparison: Comparison) -> bool:
    """Whether this comparison would reach back into the break, and so needs other windows."""
    sound_from = _sound_from(observation, known)
    reach = constants.START_BLOCKS if comparison.kind == "start" else sum(comparison.lengths)
    return sound_from is not None and observation.history.now - sound_from <= reach


def _base_window(observation: Observation, comparison: Comparison, sound_from: int) -> range | None:
    """The blocks that the latest window is compared with. None if there are too few yet."""
    end = observation.history.now - comparison.window - comparison.gap
    start = max(end - comparison.before, sound_from)
    return range(start, end) if end - start >= min(comparison.window, RECENT_BLOCKS) else None


def _suspects(observation: Observation, comparison: Comparison) -> list[tuple[int, int]]:
    """The scopes and tracks that pass the reference's limits. All are screened at once."""
    history = observation.history
    if comparison.kind == "start":
        if history.now - (observation.state.watched_from or 0) > constants.START_BLOCKS:
            return []
        base = observation.normal.counts
    elif blocks := _base_window(observation, comparison, 0):
        base = history.counts(blocks.start, blocks.stop)
    else:
        return []
    live = history.counts(history.window_start(comparison.window))
    swings = signs.reference_swings(observation, comparison)
    ratios = signs.limit_ratios(observation, comparison, slice(None), live, base, swings)
    ratios[:, observation.model.group_tracks] = 0
    largest = ratios.max(axis=2)
    if comparison.kind == "step":
        # A step that is not quite sure against the base may be sure against the normal counts.
        scopes, tracks = np.nonzero((largest > constants.CONFIRMATION_SHARE) & (largest <= 1))
        if len(tracks):
            normal = observation.normal.counts[scopes, tracks]
            largest[scopes, tracks] = signs.limit_ratios(
                observation,
                comparison,
                tracks,
                live[scopes, tracks],
                normal,
                swings[scopes, tracks],
            ).max(axis=1)
    return [(scope, track) for scope, track in np.argwhere(largest > 1).tolist()]


def _examine(
    observation: Observation, comparison: Comparison, scope: int, track: int, earlier: Break | None
) -> Break | None:
    """Judge one track, by its own live past too. `earlier` is its last break, which is over."""
    history = observation.history
    sound_from = (earlier and _sound_from(observation, earlier)) or 0
    start = history.now - comparison.window
    if start < sound_from:
        return None
    swings = signs.reference_swings(observation, comparison)[scope, track]
    normal = observation.normal.counts[scope, track]
    if comparison.kind == "start":
        base = normal
        if earlier and not _is_accepted(observation, earlier):
            base = np.array(earlier.base)
        search_start = max(sound_from, observation.state.watched_from or 0)
    elif blocks := _base_window(observation, comparison, sound_from):
        base = history.counts(blocks.start, blocks.stop)[scope, track]
        # A base that is shorter than the window may have seen only a part of a week or a season.
        if len(blocks) < comparison.window and not signs.is_like(base, normal):
            return None
        search_start = blocks.stop - 1
        past = range(sound_from, blocks.stop)
        swings = np.maximum(swings, _live_swings(observation, comparison, scope, track, past))
    else:
        return None
    live = history.counts(start)[scope, track]
    sign = signs.find_sign(observation, scope, track, live, base, comparison, swings)
    if sign and sign.index >= PEAK:
        swings = swings.copy()
        swings[PEAK:DISTANCE] += constants.STIR_WEIGHT * _stir(observation, comparison)
        sign = signs.find_sign(observation, scope, track, live, base, comparison, swings)
    if sign is None:
        return None
    if signs.is_like(base, normal):
        # The normal counts are more exact, since there are more of them.
        base = normal
    starts, counts = history.intervals(scope, track, search_start)
    inside = counts[:, sign.bins].sum(axis=1)
    first = change_point.onset(inside, counts.sum(axis=1), base[sign.bins].sum(), base.sum())
    new_break = _new_break(observation, comparison, scope, track, sign, base, starts[first])
    if (
        comparison.kind == "step"
        and sign.index >= PEAK
        and _has_crept(observation, new_break, blocks.start)
    ):
        return None
    if scope != ALL and sign.index >= PEAK and _is_everywhere(observation, new_break):
        return None
    return new_break


def _is_everywhere(observation: Observation, change: Break) -> bool:
    """Whether the traffic outside the scope has changed alike. All the traffic then decides."""
    live = observation.history.counts(change.onset)[:, change.track]
    normal = observation.normal.counts[:, change.track]
    inside, outside = (
        shares(counts)[change.bins].sum() - shares(usual)[change.bins].sum()
        for counts, usual in (
            (live[change.scope], normal[change.scope]),
            (live[ALL] - live[change.scope], normal[ALL]),
        )
    )
    return bool(outside > inside * constants.HOLD_SHARE > 0)


def _has_crept(observation: Observation, step: Break, start: int) -> bool:
    """Whether a moderate change between two windows came gradually, as a population's does."""
    base_share = shares(np.array(step.base))[step.bins].sum()
    size = 2 * (np.arcsin(np.sqrt(min(step.share, 1))) - np.arcsin(np.sqrt(min(base_share, 1))))
    if size >= constants.SMALLEST_SLOW_CHANGE[SHAPE]:
        return False
    starts, counts = observation.history.intervals(step.scope, step.track, start)
    return not change_point.is_abrupt(
        counts[:, step.bins].sum(axis=1),
        counts.sum(axis=1),
        first=bisect_left(starts, step.onset),
        last_creep_start=bisect_left(starts, step.onset - step.window),
    )


def _stir(observation: Observation, comparison: Comparison) -> float:
    """How far the population as a whole has moved, beyond chance and the features' own swings."""
    history = observation.history
    model = observation.model
    features = slice(model.feature_count)
    blocks = _base_window(observation, comparison, 0) if comparison.before else None
    base = history.counts(blocks.start, blocks.stop) if blocks else observation.normal.counts
    live = history.counts(history.window_start(comparison.window))
    sizes, errors = measure_changes(
        live[ALL, features], base[ALL, features], model.bundle.binner.gaps[features]
    )
    swings = signs.reference_swings(observation, comparison)[ALL, features]
    excess = (sizes - SWING_CAUTION * errors - swings)[:, PEAK:DISTANCE].max(axis=1)
    ranked = np.sort(np.r_[excess, np.zeros(constants.STIRRED_PLACE)])
    return float(ranked[-constants.STIRRED_PLACE])


def _live_swings(
    observation: Observation, comparison: Comparison, scope: int, track: int, past: range
) -> Array:
    """The largest changes of the values in the live past, as far as it is remembered."""
    history = observation.history
    starts, counts = history.intervals(scope, track, past.start)
    blocks = np.array([*starts, history.now])
    totals = np.cumsum(np.pad(counts, ((1, 0), (0, 0))), axis=0)
    is_past = blocks <= past.stop
    gaps = observation.model.bundle.binner.gaps[track]
    is_past[0] = True
    direction = observation.model.habits.directions[track]
    return largest_changes(blocks[is_past], totals[is_past], gaps, direction, comparison.lengths)


def _new_break(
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
    )


def _follow(observation: Observation, known: Break) -> Break:
    """The break as it stands after the latest block: it may have ended."""
    if _sound_from(observation, known) is not None:
        return known
    history = observation.history
    base = np.array(known.base)
    if known.sign == DISTANCE:
        has_ended = _has_moved_back(observation, known)
    else:
        # A feature that follows the clock looks mended every night, so it must stay so for longer.
        is_seasonal = known.sign >= PEAK and _comes_in_bursts(observation, known)
        quiet_blocks = constants.SEASONAL_QUIET_BLOCKS if is_seasonal else 1
        start = max(known.onset, history.window_start(max(4 * known.window, quiet_blocks)))
        _, counts = history.intervals(known.scope, known.track, start)
        has_ended = history.now - known.onset >= quiet_blocks and change_point.has_ended(
            counts[:, known.bins].sum(axis=1),
            counts.sum(axis=1),
            base_share=float(shares(base)[known.bins].sum()),
            min_blocks=min(quiet_blocks, len(counts)),
            changed_share=known.share,
        )
    return replace(known, ended=history.now) if has_ended else known


def _comes_in_bursts(observation: Observation, known: Break) -> bool:
    swings = observation.model.habits.swings[ALL, known.track, STEPS[0].row]
    return bool(swings[[NULLS, PEAK, SHAPE]].max() > constants.BURSTY_SWING)


def _with_lasting(observation: Observation, known: Break) -> Break:
    """Mark a break that has proved to be more than a glitch."""
    if known.lasting is not None or known.ended is not None:
        return known
    history = observation.history
    if not _comes_in_bursts(observation, known):
        return replace(known, lasting=history.now)
    base_share = shares(np.array(known.base))[known.bins].sum()

    def excess(start: int) -> tuple[float, float]:
        """The share of events since `start` that the break has moved, and all those events."""
        counts = history.counts(start)[known.scope, known.track]
        return shares(counts)[known.bins].sum() - base_share, counts.sum()

    share, events = excess(known.onset)
    latest_share, _ = excess(history.window_start(max(1, known.window // 4)))
    is_gross = (
        share * events >= constants.LASTING_EVENTS and latest_share >= constants.LASTING_SHARE
    )
    is_old = history.now - known.onset >= constants.LASTING_BLOCKS
    goes_on = latest_share >= constants.HOLD_SHARE * (known.share - base_share)
    return replace(known, lasting=history.now) if goes_on and (is_gross or is_old) else known


def _has_moved_back(observation: Observation, known: Break) -> bool:
    """Whether values that jumped are near their base again, or have jumped towards it.

    The season may have moved on in the meantime, so a mend need not bring them back to the base.
    """
    history = observation.history
    scope = known.scope
    track = known.track
    comparison = next((step for step in STEPS if step.window >= known.window), STEPS[-1])
    start = history.now - comparison.window
    if start <= known.onset:
        return False
    live = history.counts(start)[scope, track]
    swings = signs.reference_swings(observation, comparison)[scope, track]

    def distance_ratio(base: Array) -> float:
        return float(
            signs.limit_ratios(observation, comparison, track, live, base, swings)[DISTANCE]
        )

    if distance_ratio(np.array(known.base)) < constants.STEP_HOLD_SHARE:
        return True
    blocks = _base_window(observation, comparison, known.onset + 1)
    if not blocks:
        return False
    before = history.counts(blocks.start, blocks.stop)[scope, track]
    has_lost = shares(live)[known.bins].sum() <= shares(before)[known.bins].sum()
    return bool(has_lost and distance_ratio(before) > 1)


def _as_shift(observation: Observation, known: Break) -> Shift:
    history = observation.history
    onset = max(known.onset, _cleared_at(observation, known))
    base = np.array(known.base)
    live = history.counts(onset)[known.scope, known.track]
    changed_bins = np.isin(np.arange(BINS), known.bins)
    change = shares(live) - shares(base)
    # Only what broke is played out, so a few new nulls are not blamed for a change of season.
    gains = change * changed_bins
    families = np.r_[gains[:FIRST_VALUE], gains[FIRST_VALUE:].sum()] > 0
    if families[FIRST_VALUE]:
        # The new values may stand where nulls did.
        families[MISSING] = change[MISSING] < 0
    return Shift(
        scope=known.scope,
        track=known.track,
        changed_bins=changed_bins,
        share_change=float(gains.sum()),
        families=families,
        onset=onset,
        window=known.window,
        has_ended=False,
        base=base,
        is_step=known.sign == DISTANCE,
        is_brief=known.lasting is None,
    )
