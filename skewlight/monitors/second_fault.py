"""Tell when a feature that is already broken breaks in another way.

The checks compare traffic with what is sound, so to them both faults are one long change. Here the
latest blocks are compared with the fault so far. Values are *new* if they are far more common than
they were in normal traffic, during the fault and just before. More of the same fault, or a return
to normal, brings no new values. The population may move under a fault, though. So new values that
a population could have count only if they are many and cannot be the season's.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.findings import Finding
from skewlight.monitors.observation import Observation
from skewlight.monitors.state import Break, DetectorState
from skewlight.schema.arrays import Array
from skewlight.stats.bins import (
    BINS,
    FAR_OUT,
    FIRST_ABOVE,
    FIRST_INSIDE,
    FIRST_VALUE,
    LADDER,
    shares,
)
from skewlight.stats.changes import STUCK
from skewlight.stats.constants import RECENT_BLOCKS

_NEAR_BINS = int(np.searchsorted(LADDER, constants.SECOND_FAULT_SEASON_REACH))
_BEYOND_SEASONS = np.r_[FIRST_VALUE : FIRST_INSIDE - _NEAR_BINS, FIRST_ABOVE + _NEAR_BINS : BINS]


def tracks_with_second_fault(observation: Observation, faults: Iterable[Finding]) -> set[int]:
    """The tracks of those faults whose values have changed in the last SECOND_FAULT_BLOCKS."""
    return {
        fault.track
        for fault in faults
        if fault.track is not None and _has_changed(observation, fault)
    }


def restarted(observation: Observation, tracks: set[int]) -> DetectorState:
    """The detectors' state in which these tracks begin anew with their second fault."""
    change = observation.history.now - constants.SECOND_FAULT_BLOCKS
    state = observation.state.with_cleared(tracks, change)
    breaks = [
        _as_stuck(observation, known, change) if known.track in tracks else known
        for known in state.breaks
    ]
    return replace(state, breaks=tuple(breaks))


def _as_stuck(observation: Observation, known: Break, change: int) -> Break:
    """If one value has taken over, that is the new break. No sound traffic precedes its step."""
    live_shares = shares(observation.history.counts(change + 1)[known.scope, known.track])
    stuck_bin = int(live_shares.argmax())
    share = float(live_shares[stuck_bin])
    if share < constants.SECOND_FAULT_STUCK_SHARE or not FIRST_INSIDE <= stuck_bin < FIRST_ABOVE:
        return known
    window = constants.SECOND_FAULT_BLOCKS
    return replace(
        known, sign=STUCK, window=window, onset=change, bins=[stuck_bin], share=share, ended=None
    )


def _has_changed(observation: Observation, fault: Finding) -> bool:
    model = observation.model
    history = observation.history
    change = history.now - constants.SECOND_FAULT_BLOCKS
    # The block before the change may hold some of both faults.
    before = change - 1
    if fault.onset is None or before - fault.onset < constants.FIRST_FAULT_BLOCKS:
        return False
    scope = model.scope_names.index(fault.scope) if fault.scope in model.scope_names else ALL
    during = history.counts(fault.onset, before)[scope]
    just_before = history.counts(max(before - RECENT_BLOCKS, fault.onset), before)[scope]
    latest = [history.counts(block, block + 1)[scope] for block in range(change, history.now)]
    return any(
        all(
            _has_new_values(
                live[track],
                observation.normal.counts[scope, track],
                during[track],
                just_before[track],
                is_seasonal=bool(model.training.allowances[scope, track, 0, -1]),
                may_stick=bool(
                    model.habits.swings[scope, track, 0, STUCK] >= constants.STUCK_EARLIER_SHARE
                ),
                is_categorical=bool(model.bundle.binner.categorical[track]),
            )
            for live in latest
        )
        for track in np.flatnonzero(model.alert_track == fault.track)
    )


def _has_new_values(
    live: Array,
    normal: Array,
    during: Array,
    just_before: Array,
    is_seasonal: bool,
    may_stick: bool,
    is_categorical: bool,
) -> bool:
    """The first four are one track's counts, shape (BINS,).

    With `may_stick`, the track kept one value for long stretches in training, as a month does.
    """
    if not (live.sum() and just_before.sum()):
        return False
    normal_shares = shares(normal)
    known_shares = np.max([normal_shares, shares(during), shares(just_before)], axis=0)
    is_faulty = _excess(during, normal_shares) > 0
    is_impossible = _impossible_bins(normal_shares, is_seasonal, is_categorical)
    if not is_categorical:
        # A value in the wrong unit moves with the population, by a bin or two.
        is_out = is_faulty & is_impossible & (np.arange(BINS) >= FIRST_VALUE)
        is_faulty[FIRST_VALUE:] |= np.convolve(is_out, np.ones(3), "same")[FIRST_VALUE:] > 0
    new_shares = _excess(live, known_shares) * ~is_faulty / live.sum()
    if new_shares[is_impossible].sum() >= constants.SECOND_FAULT_SHARE:
        return True
    is_stuck = shares(live)[new_shares > 0].max(initial=0) >= constants.SECOND_FAULT_STUCK_SHARE
    if is_stuck and not may_stick:
        return True

    # Values that training had also go with the season, so their going proves no end of the fault.
    is_distinct = is_faulty & (is_impossible | (is_faulty.sum() == 1))
    share_before = shares(just_before)[is_distinct].sum()
    has_stopped = shares(live)[is_distinct].sum() < constants.HOLD_SHARE * share_before
    if has_stopped and share_before >= constants.SMALLEST_SHARE:
        return bool(new_shares.sum() >= constants.SECOND_FAULT_SHARE)
    return not is_seasonal and bool(new_shares.sum() >= constants.SECOND_FAULT_PLAUSIBLE_SHARE)


def _impossible_bins(normal_shares: Array, is_seasonal: bool, is_categorical: bool) -> Array:
    """A mask of the nulls, unseen categories and far values, as far as they are not normal."""
    is_odd = np.arange(BINS) < FIRST_VALUE
    is_odd[_BEYOND_SEASONS if is_seasonal else FAR_OUT] = not is_categorical
    return is_odd & (normal_shares < constants.SMALLEST_SHARE)


def _excess(counts: Array, expected_shares: Array) -> Array:
    """The counts beyond the expected ones, in the bins where chance does not explain them."""
    expected = expected_shares * counts.sum()
    beyond = counts - expected
    is_sure = beyond > constants.SECOND_FAULT_ERRORS * np.sqrt(expected + 1)
    return beyond * (is_sure & (counts > constants.SECOND_FAULT_FACTOR * expected))
