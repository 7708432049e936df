"""Keep track of the breaks: take in new ones after each block, and follow each until it ends."""

from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.breaks import search, signs
from skewlight.monitors.breaks.comparisons import RAMPS, STARTS, STEPS, Comparison
from skewlight.monitors.breaks.disagreement import find_disagreements
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.state import Break, DetectorState
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import BINS, FIRST_VALUE, MISSING, UNSEEN, shares
from skewlight.stats.changes import DISTANCE, FAR, NOVEL, NULLS, PEAK, SHAPE, STUCK


def find_breaks(observation: Observation) -> tuple[list[Shift], DetectorState]:
    """The breaks that hold, and the state to carry over to the next block."""
    if observation.state.watched_from is None:
        observation = replace(observation, state=_begin_watching(observation))
    now = observation.history.now
    breaks = {
        (known.scope, known.track): _follow(observation, known)
        for known in observation.state.breaks
    }
    for comparison in (*STEPS, *RAMPS, *STARTS):
        if comparison.is_due(now):
            breaks |= _new_breaks(observation, comparison, breaks)
    state = replace(
        observation.state,
        breaks=tuple(_with_lasting(observation, known) for known in breaks.values()),
    )
    shifts = [
        _as_shift(observation, known)
        for known in state.breaks
        if _sound_from(observation, known) is None and known.cleared < now
    ]
    broken_tracks = {
        shift.track for shift in shifts if shift.scope == ALL and not shift.is_doubtful
    }
    disagreeing, state = find_disagreements(replace(observation, state=state), broken_tracks)
    # A disagreement settles the doubt about a small break.
    settled = {(ALL, shift.track) for shift in disagreeing}
    others = [shift for shift in shifts if (shift.scope, shift.track) not in settled]
    return others + disagreeing, state


def needs_every_block(observation: Observation) -> bool:
    """Whether the traffic has only just begun, or a break is open or has ended lately."""
    state = observation.state
    if state.watched_from is None or state.disagreements:
        return True
    starts = [state.watched_from, *(_sound_from(observation, known) for known in state.breaks)]
    reach = max(constants.START_BLOCKS, sum(RAMPS[0].lengths))
    return any(start is None or observation.history.now - start <= reach for start in starts)


def _begin_watching(observation: Observation) -> DetectorState:
    """The state for the first block, or for the first after an upgrade, with its open steps."""
    history = observation.history
    breaks = []
    for track, (onset, counts) in observation.state.anchors.items():
        base = np.array(counts, float)
        gained = shares(history.counts(onset)[ALL, track]) > shares(base)
        sign = signs.Sign(DISTANCE, 1, gained)
        breaks.append(search.new_break(observation, STEPS[1], ALL, track, sign, base, onset))
    watched_from = history.window_start(STARTS[0].window)
    return replace(observation.state, breaks=tuple(breaks), anchors={}, watched_from=watched_from)


def _new_breaks(
    observation: Observation, comparison: Comparison, breaks: dict[tuple[int, int], Break]
) -> dict[tuple[int, int], Break]:
    """By scope and track, the breaks that this comparison shows and that `breaks` lacks."""
    # The screening's windows reach back into a break that ended lately, so it cannot judge those.
    reach = constants.START_BLOCKS if comparison.kind == "start" else sum(comparison.lengths)
    keys = set(search.suspects(observation, comparison))
    for key, known in breaks.items():
        sound_from = _sound_from(observation, known)
        if sound_from is not None and observation.history.now - sound_from <= reach:
            keys.add(key)
    new_breaks = {}
    for key in sorted(keys):
        if new := _examine(observation, comparison, key, breaks.get(key)):
            new_breaks[key] = new
    return new_breaks


def _examine(
    observation: Observation, comparison: Comparison, key: tuple[int, int], earlier: Break | None
) -> Break | None:
    """A new break of this scope and track, whose last one was `earlier`."""
    if earlier is None:
        # An accept covers every scope, including those in which the change made no break.
        training_events = float(observation.model.training.counts[key].sum())
        is_accepted = observation.normal.has_changed(*key, training_events)
        start = observation.cleared_at(key[1]) if is_accepted else 0
        return search.examine(observation, comparison, *key, search.SoundTraffic(start))
    sound_from = _sound_from(observation, earlier)
    if sound_from is not None:
        has_base = earlier.base and not _is_accepted(observation, earlier)
        sound = search.SoundTraffic(sound_from, np.array(earlier.base) if has_base else None)
        return search.examine(observation, comparison, *key, sound)
    larger = search.examine(observation, comparison, *key, search.SoundTraffic())
    if larger is None or search.size_of(larger) < constants.DOUBTFUL_CHANGE:
        return None
    return _replacement(earlier, larger)


def _replacement(known: Break, larger: Break) -> Break | None:
    """What takes the place of an open break when a large change shows in the same track.

    A harmless break may last for good. It must not hide a later one, nor its own growth.
    """
    overlaps = bool(set(larger.bins) & set(known.bins))
    delay = larger.onset - known.onset
    if search.size_of(known) >= constants.DOUBTFUL_CHANGE:
        is_another = known.sign >= PEAK or not overlaps
        return larger if larger.sign < PEAK and is_another and delay > known.window else None
    if larger.sign == known.sign and overlaps and delay <= constants.START_BLOCKS:
        return replace(larger, onset=known.onset, base=known.base, lasting=known.lasting)
    return larger


def _is_accepted(observation: Observation, known: Break) -> bool:
    return observation.normal.has_changed(known.scope, known.track, known.normal_events)


def _sound_from(observation: Observation, known: Break) -> int | None:
    """The block from which the track's traffic counts as sound. None while it is broken."""
    if known.ended is None and _is_accepted(observation, known):
        return max(known.onset + 1, observation.cleared_at(known.track) - known.window)
    return known.ended


def _follow(observation: Observation, known: Break) -> Break:
    """The break as it stands after the latest block: it may have ended."""
    history = observation.history
    if known.ended is not None and history.now - known.ended > constants.START_BLOCKS:
        # The traffic since then serves as the base now.
        return replace(known, base=[], bins=[])
    if _sound_from(observation, known) is not None:
        return known
    if (cleared := observation.cleared_at(known.track)) > known.cleared:
        # Its alert is over. Whatever is still wrong is found anew.
        return replace(known, ended=cleared)
    base = np.array(known.base)
    if known.sign == DISTANCE:
        has_ended = _has_moved_back(observation, known)
    else:
        # A feature that follows the clock looks mended every night, so it must stay so for longer.
        is_seasonal = _may_come_and_go(observation, known)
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


def _may_come_and_go(observation: Observation, known: Break) -> bool:
    """Whether the break may show only at some times of day. A storm's new values do not return."""
    is_wild = observation.model.habits.has_wild_bursts[known.track]
    follows_values = known.sign >= PEAK or (known.sign != NULLS and not is_wild)
    return follows_values and _comes_in_bursts(observation, known)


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
    if history.now - known.onset >= constants.RECURRING_BLOCKS:
        latest_share = max(latest_share, share)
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
    blocks = comparison.base_blocks(history.now, known.onset + 1)
    if not blocks:
        return False
    before = history.counts(blocks.start, blocks.stop)[scope, track]
    has_lost = shares(live)[known.bins].sum() <= shares(before)[known.bins].sum()
    return bool(has_lost and distance_ratio(before) > 1)


def _as_shift(observation: Observation, known: Break) -> Shift:
    base = np.array(known.base)
    live = observation.history.counts(known.onset)[known.scope, known.track]
    changed_bins = np.isin(np.arange(BINS), known.bins)
    change = shares(live) - shares(base)
    gains = change * changed_bins
    # A break may have grown since it was found, or have shown only a part of itself then.
    swings = signs.reference_swings(observation, RAMPS[0])[known.scope, known.track]
    ratios = signs.limit_ratios(observation, STEPS[1], known.track, live, base, swings)
    # Only what broke is played out, so a few new nulls are not blamed for a change of season.
    families = np.r_[gains[:FIRST_VALUE], gains[FIRST_VALUE:].sum()] > 0
    families[MISSING] |= ratios[NULLS] > 1
    families[UNSEEN] |= ratios[NOVEL] > 1
    families[FIRST_VALUE] |= ratios[PEAK:].max() > 1
    # New values may stand where nulls did.
    families[MISSING] |= families[FIRST_VALUE] and change[MISSING] < 0
    size = search.size_of(known, max(known.share, shares(live)[changed_bins].sum()))
    may_be_natural = bool(
        known.is_restless
        and signs.may_be_natural(observation, known.track, known.sign, gains)
        and ratios[[NULLS, FAR, STUCK]].max() <= 1
    )
    return Shift(
        scope=known.scope,
        track=known.track,
        changed_bins=changed_bins,
        share_change=float(gains.sum()),
        families=families,
        onset=known.onset,
        window=known.window,
        has_ended=False,
        base=base,
        is_step=known.sign == DISTANCE,
        is_brief=known.lasting is None,
        may_be_natural=may_be_natural,
        is_doubtful=may_be_natural and size < constants.DOUBTFUL_CHANGE,
        keeps_order=known.sign in (NOVEL, SHAPE, DISTANCE),
    )
