"""Find a gross fault in the latest few events, without waiting for them to fill a block.

At 300 events a day a block takes 20 hours, and the end of a nightly batch fills none. So the last
30 and 120 events are looked at after every tenth event. A look depends only on the events up to
it, so a replay finds the same run at the same event.

A cheap screen picks the looks at which a feature is unlike both its normal and the recent traffic.
Such a run needs one of the signs of a break, and is then judged as if it were a block.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.consumer.histograms import count_events
from skewlight.monitors.breaks import signs
from skewlight.monitors.breaks.comparisons import STARTS, STEPS
from skewlight.monitors.cell_reader import block_of
from skewlight.monitors.checks import tabular_features
from skewlight.monitors.constants import BURSTY_SWING
from skewlight.monitors.findings import Finding
from skewlight.monitors.history import CountHistory
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.run_screen import RunScreen
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import BINS, FIRST_VALUE, shares
from skewlight.stats.changes import FAR, PEAK, SHAPE, STUCK
from skewlight.stats.constants import BLOCK_EVENTS, RECENT_BLOCKS
from skewlight.store import binned_events


class Run(NamedTuple):
    #: It ends with the run's last event, and has the run as its latest block.
    history: CountHistory
    findings: list[Finding]


class _Suspect(NamedTuple):
    #: The index of the run's first event.
    start: int
    shift: Shift


def find_runs(
    observation: Observation,
    screen: RunScreen,
    new_events: Array,
    searched: int,
    skipped_tracks: Collection[int],
) -> Iterator[Run]:
    """The runs that page, among the binned events that follow the history's last block.

    Looks within the first `searched` events of all traffic have been taken already.
    """
    history = observation.history
    earlier = history.binned[-1] if history.binned else new_events[:0]
    events = binned_events.concatenate([earlier, new_events], new_events.dtype)
    offset = history.events - len(earlier)
    first_end = max(searched - offset, len(earlier)) + 1
    skipped = set(skipped_tracks)
    looks = screen.suspect_looks(observation, events, len(earlier), first_end, offset, skipped)
    for end, windows in looks:
        suspects = [
            suspect
            for track, length in windows.items()
            if track not in skipped
            and (suspect := _confirm(observation, events[:end], len(earlier), length, track))
        ]
        if not suspects:
            continue
        start = min(suspect.start for suspect in suspects)
        run_history = _ending_with_run(observation, events[:end], len(earlier), start)
        shifts = [suspect.shift for suspect in suspects]
        findings = tabular_features.check(
            replace(observation, history=run_history), shifts
        ).findings
        if any(_is_urgent(observation, finding, events[start:end]) for finding in findings):
            skipped.update(shift.track for shift in shifts)
            yield Run(run_history, list(findings))


def _confirm(
    observation: Observation, events: Array, earlier: int, length: int, track: int
) -> _Suspect | None:
    """Test one feature in the last `length` events. The first `earlier` ones are in the history."""
    history = observation.history
    first = max(len(events) - length, 0)
    if observation.state.cleared_at(track) >= max(history.now, 1) and first < earlier:
        return None
    bins = events["bins"][:, track]
    normal = observation.normal.counts[ALL, track]
    base = normal
    comparison = STARTS[0]
    if history.now:
        comparison = STEPS[0]
        base = history.counts(history.window_start(RECENT_BLOCKS))[ALL, track]
        base = base - np.bincount(bins[first:earlier], minlength=BINS)
    # Few events swing more than the shortest window that was measured: a burst there fills them.
    swings = signs.reference_swings(observation, comparison)[ALL, track]
    swings = np.minimum(swings * np.sqrt(comparison.window * BLOCK_EVENTS / length), np.pi)
    live = np.bincount(bins[first:], minlength=BINS)
    sign = signs.find_sign(observation, ALL, track, live, base, comparison, swings)
    if sign is None:
        return None
    base = normal if signs.is_like(base, normal) else base

    is_inside = sign.bins[bins[first:]].astype(float)
    onset = change_point.onset(
        is_inside, np.ones(len(is_inside)), base[sign.bins].sum(), base.sum()
    )
    affected = is_inside[onset:].sum()
    share = is_inside[onset:].mean()
    gain = share - shares(base)[sign.bins].sum()
    if affected < constants.MIN_RUN_EVENTS:
        return None
    gains = (shares(live) - shares(base)) * sign.bins
    if signs.may_be_natural(observation, track, sign.index, gains):
        # A population finds values just past its range too, so they count as any others do.
        sign = replace(sign, index=max(sign.index, PEAK))
    if sign.index >= STUCK and share < constants.CROWDED_SHARE:
        # By the time of day alone, one category may have most of a few events.
        is_steady_number = not observation.model.bundle.binner.categorical[track] and not any(
            swings[PEAK:]
        )
        if not is_steady_number or gain < constants.RUN_STEP_SHARE:
            return None
    if _may_be_a_glitch(observation, track, sign, affected):
        return None
    run = np.bincount(bins[first + onset :], minlength=BINS)
    return _Suspect(first + onset, shift_of_run(track, sign.bins, run, base, history.now))


def has_had_bursts(observation: Observation, track: int, sign: int) -> bool:
    """Whether the feature showed this sign of a break by itself in training, for short whiles."""
    swings = observation.model.habits.swings[ALL, track, STEPS[0].row]
    swing = swings[[PEAK, SHAPE]].max() if sign >= STUCK else swings[sign]
    return bool(sign != FAR and swing > BURSTY_SWING)


def _may_be_a_glitch(observation: Observation, track: int, sign: signs.Sign, events: float) -> bool:
    """A feature that comes in bursts must stay broken for some hours' worth of traffic."""
    if not has_had_bursts(observation, track, sign.index):
        return False
    history = observation.history
    start = history.window_start(RECENT_BLOCKS)
    recent_events = history.counts(start)[ALL, track].sum()
    seconds = events * history.seconds_since(start) / max(recent_events, 1)
    return bool(sign.index >= STUCK or seconds < constants.GLITCH_SECONDS)


def shift_of_run(track: int, bins: Array, live: Array, base: Array, onset: int) -> Shift:
    """A break in which these `bins` gained. `live` and `base` are counts of shape (BINS,)."""
    gains = (shares(live) - shares(base)) * bins
    return Shift(
        scope=ALL,
        track=track,
        changed_bins=bins,
        share_change=float(gains.sum()),
        families=np.r_[gains[:FIRST_VALUE], gains[FIRST_VALUE:].sum()] > 0,
        onset=onset,
        window=1,
        has_ended=False,
        base=base,
    )


def _ending_with_run(
    observation: Observation, events: Array, earlier: int, start: int
) -> CountHistory:
    history = observation.history
    before_run = history.totals[-1] - count_events(events[:earlier]) + count_events(events[:start])
    with_run = history.followed_by(block_of(observation.model.bundle, events[start:]), before_run)
    binned = (*history.binned[:-1], events[:start], events[start:])
    return replace(with_run, binned=binned)


def _is_urgent(observation: Observation, finding: Finding, run: Array) -> bool:
    if finding.severity != "page":
        return False
    if run["time"][-1] - run["time"][0] >= constants.LASTING_RUN_SECONDS:
        return True
    floor = observation.model.policy.tolerance("floor", finding.feature)
    return finding.effect * len(run) / BLOCK_EVENTS >= floor
