"""Find a feature that is broken in one segment, however small, and follow it until it ends.

The signs of a break are those of `monitors/breaks`. A segment is compared with its own past, so a
population of its own is no break. It is also compared with the normal counts, for values that no
population has. That finds a new app version which is broken from its first event.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants as monitor_constants
from skewlight.monitors.breaks import signs
from skewlight.monitors.breaks.comparisons import STARTS, STEPS, Comparison
from skewlight.monitors.observation import Observation
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.segment_window import SegmentWindow, impossible_bins
from skewlight.monitors.traffic.short_runs import has_had_bursts
from skewlight.monitors.traffic.state import SegmentBreak
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import BINS, shares
from skewlight.stats.changes import FAR, NOVEL, NULLS, STUCK
from skewlight.stats.constants import RECENT_BLOCKS, STEP_COMPARISONS

#: Its window is long enough for a stuck value to count.
_WITH_NORMAL = next(start for start in STARTS if start.window >= monitor_constants.STUCK_BLOCKS)


class _Look(NamedTuple):
    #: All rows of a segment, and how many of the last ones are judged.
    rows: Array
    length: int
    #: Shape (features, BINS).
    live: Array
    base: Array
    comparison: Comparison


def update_breaks(
    observation: Observation, window: SegmentWindow, known: list[SegmentBreak]
) -> list[SegmentBreak]:
    """One field's breaks after the latest block. `known` holds those from before."""
    followed = (_follow(observation, window, entry) for entry in known)
    breaks = {(entry.value, entry.track): entry for entry in followed if entry}
    looks = [look for due in _due_segments(window) for look in _looks(observation, window, *due)]
    for look, track in _suspects(observation, looks):
        key = window.value(look.rows[-1]), track
        earlier = breaks.get(key)
        if track == window.track or (earlier and earlier.ended is None):
            continue
        if new_break := _examine(observation, window, look, track, earlier):
            breaks[key] = new_break
    return list(breaks.values())


def _due_segments(window: SegmentWindow) -> Iterator[tuple[Array, int]]:
    """The rows of each segment that has had enough new events, and the number of this look."""
    now = int(window.blocks[-1])
    look_blocks = constants.SEGMENT_LOOK_BLOCKS
    latest = window.segment_of_row[window.first_row_after(now - look_blocks) :]
    latest_sizes = np.bincount(latest, minlength=len(window.sizes))
    per_look = np.maximum(window.sizes * len(latest) / len(window.blocks), latest_sizes)
    # A power of two stays the same while a segment's size wavers.
    periods = 2 ** np.ceil(np.log2(np.maximum(constants.SEGMENT_LOOK_EVENTS / per_look, 1)))
    is_due = (now // look_blocks % periods == 0) & (window.sizes >= constants.SEGMENT_WINDOWS[0])
    # A segment with all the traffic has no rest to be told from.
    is_due &= window.sizes <= len(window.blocks) - constants.MIN_REST_EVENTS
    for segment in np.flatnonzero(is_due).tolist():
        rows = window.rows_of(segment)
        if window.blocks[rows[-1]] > now - periods[segment] * look_blocks:
            yield rows, int(now // look_blocks // periods[segment])


def _looks(
    observation: Observation, window: SegmentWindow, rows: Array, number: int
) -> Iterator[_Look]:
    features = observation.model.feature_count
    now = observation.history.now
    in_shortest = int((window.blocks[rows] > now - constants.SEGMENT_LOOK_BLOCKS).sum())
    fewest, most = constants.SEGMENT_BASE_EVENTS
    due = constants.SEGMENT_WINDOWS[: 1 if number % constants.LONG_WINDOW_LOOKS else None]
    lengths = {min(max(length, in_shortest), len(rows)) for length in due}
    for length in sorted(lengths):
        live = window.counts(rows[-length:], features)
        past = rows[-length - most : -length]
        if len(past) >= fewest:
            # The further back the base reaches, the more the features swing by themselves.
            reach = now - int(window.blocks[past[len(past) // 2]])
            measured = STEPS[: len(STEP_COMPARISONS)]
            step = next((step for step in measured if sum(step.lengths) >= reach), measured[-1])
            yield _Look(rows, length, live, window.counts(past, features), step)
        yield _Look(rows, length, live, observation.normal.counts[ALL, :features], _WITH_NORMAL)


def _swings(observation: Observation, comparison: Comparison) -> Array:
    """Shape (tracks, SIGNS). A segment's events may be as brief as the shortest window."""
    shortest, longest = (
        signs.reference_swings(observation, compared)[ALL] for compared in (STEPS[0], comparison)
    )
    return np.maximum(shortest, longest)


def _suspects(observation: Observation, looks: list[_Look]) -> Iterator[tuple[_Look, int]]:
    """The looks and tracks that are worth a test. All looks of a kind are screened at once."""
    model = observation.model
    features = slice(model.feature_count)
    for comparison in (*STEPS, _WITH_NORMAL):
        alike = [look for look in looks if look.comparison is comparison]
        if not alike:
            continue
        live = np.array([look.live for look in alike])
        if comparison is _WITH_NORMAL:
            is_suspect = _has_odd_values(observation, live)
        else:
            base = np.array([look.base for look in alike])
            swings = np.tile(_swings(observation, comparison)[features], (len(alike), 1, 1))
            ratios = signs.limit_ratios(observation, comparison, features, live, base, swings)
            is_suspect = ratios.max(axis=2) > 1
        is_suspect[:, list(model.media)] = False
        for index, track in np.argwhere(is_suspect).tolist():
            yield alike[index], track


def _has_odd_values(observation: Observation, live: Array) -> Array:
    """From counts of shape (looks, features, BINS): where impossible values stand out."""
    history = observation.history
    features = slice(observation.model.feature_count)
    bins = impossible_bins(observation, features, live)
    overall = shares(history.counts(history.window_start(RECENT_BLOCKS))[ALL, features])
    odd_events = (live * bins).sum(axis=2)
    expected = (overall * bins).sum(axis=2) * live.sum(axis=2)
    return np.asarray(odd_events >= np.maximum(constants.MIN_ODD_EVENTS, 2 * expected))


def _examine(
    observation: Observation,
    window: SegmentWindow,
    look: _Look,
    track: int,
    earlier: SegmentBreak | None,
) -> SegmentBreak | None:
    """`earlier` is this segment's last break of this track, which is over."""
    live = look.live[track]
    base = look.base[track]
    has_past = look.comparison is not _WITH_NORMAL
    if earlier:
        # The segment's past holds the earlier break, so the base from before that is used.
        if window.blocks[look.rows[-look.length]] <= (earlier.ended or 0):
            return None
        base = np.array(earlier.base)
    bins = None if has_past else impossible_bins(observation, track, live)
    if bins is not None:
        if _has_room(observation, window, look, track, bins):
            return None
        # Only the impossible values are tested, and not the population around them.
        live = np.where(bins, live, shares(base * ~bins) * live[~bins].sum())
    swings = _swings(observation, look.comparison)[track]
    sign = signs.find_sign(observation, ALL, track, live, base, look.comparison, swings)
    if sign is None:
        return None
    bins = sign.bins if bins is None else bins
    if not _is_gross(observation, track, sign, shares(live)[bins].sum(), shares(base)[bins].sum()):
        return None

    is_inside = bins[window.events["bins"][:, track]]
    searched = look.rows[-2 * look.length :] if has_past else look.rows
    onset = change_point.onset(
        is_inside[searched].astype(float), np.ones(len(searched)), base[bins].sum(), base.sum()
    )
    run = searched[onset:]
    share = float(is_inside[run].mean())
    change = share - shares(base)[bins].sum()
    if len(run) < constants.MIN_RUN_EVENTS:
        return None
    if not _is_rest_sound(window, look, is_inside, run, change):
        return None
    return SegmentBreak(
        field=window.field,
        value=window.value(run[0]),
        track=track,
        sign=sign.index,
        onset=int(window.blocks[run[0]]) - 1,
        since=float(window.events["time"][run[0]]),
        base=base.astype(float).tolist(),
        bins=np.flatnonzero(bins).tolist(),
        share=share,
        normal_events=float(observation.normal.counts[ALL, track].sum()),
        block=observation.history.now,
    )


def _is_gross(
    observation: Observation, track: int, sign: signs.Sign, share: float, base_share: float
) -> bool:
    """A small population can change quickly, as when a route gets a new airline or a storm."""
    is_categorical = observation.model.bundle.binner.categorical[track]
    if sign.index in (NULLS, FAR) or (is_categorical and sign.index == NOVEL):
        return True
    if sign.index >= STUCK and has_had_bursts(observation, track, sign.index):
        return False
    is_large = share - base_share >= constants.SEGMENT_STEP_SHARE
    return is_large and (share >= constants.CROWDED_SHARE or not is_categorical)


def _has_room(
    observation: Observation, window: SegmentWindow, look: _Look, track: int, bins: Array
) -> bool:
    """Whether such values were known before: in training, or else in another segment.

    Training may have had 5% nulls because one channel never sends the feature.
    """
    share = shares(look.live[track])[bins].sum()
    first = look.rows[0]
    traffic_share = len(look.rows) / (len(window.blocks) - first)
    normal_share = shares(observation.normal.counts[ALL, track])[bins].sum()
    if share * traffic_share > constants.ROOM_FACTOR * normal_share:
        return False
    if first * traffic_share < constants.NEW_SEGMENT_EVENTS:
        return True
    segments = window.segment_of_row[:first]
    sizes = np.bincount(segments)
    inside = np.bincount(segments, bins[window.events["bins"][:first, track]])
    return bool(((sizes >= constants.MIN_REST_EVENTS) & (inside >= sizes * share / 2)).any())


def _is_rest_sound(
    window: SegmentWindow, look: _Look, is_inside: Array, run: Array, change: float
) -> bool:
    """Whether the other segments did not change with this one. If they did, it is not its own."""
    is_rest = np.ones(len(is_inside), bool)
    is_rest[look.rows] = False
    during = is_inside[run[0] :][is_rest[run[0] :]]
    if len(during) < constants.MIN_REST_EVENTS:
        return False
    if look.comparison is not _WITH_NORMAL:
        past = slice(look.rows[-look.length - constants.SEGMENT_BASE_EVENTS[1] :][0], run[0])
        before = is_inside[past][is_rest[past]]
        rest_before = before.mean() if len(before) else 0
    else:
        rest_before = is_inside[run].mean() - change
    return bool(during.mean() - rest_before < constants.SOUND_REST_SHARE * change)


def _follow(
    observation: Observation, window: SegmentWindow, known: SegmentBreak
) -> SegmentBreak | None:
    """The break as it stands now. None once the latest events hold nothing of it."""
    now = observation.history.now
    if known.ended is not None:
        return known if known.ended >= window.blocks[0] else None
    rows = window.rows_with(known.value)
    rows = rows[window.blocks[rows] > known.onset]
    if not len(rows):
        return None
    bins = window.events["bins"][rows, known.track]
    if not np.isclose(
        observation.normal.counts[ALL, known.track].sum(), known.normal_events, 1e-12
    ):
        return replace(known, ended=now, base=np.bincount(bins, minlength=BINS).tolist())
    is_inside = np.isin(bins[-constants.SEGMENT_WINDOWS[-1] :], known.bins).astype(float)
    has_ended = change_point.has_ended(
        is_inside,
        np.ones(len(is_inside)),
        base_share=float(shares(np.array(known.base))[known.bins].sum()),
        min_blocks=min(constants.SEGMENT_WINDOWS[0], len(is_inside)),
        changed_share=known.share,
    )
    return replace(known, ended=now) if has_ended else known
