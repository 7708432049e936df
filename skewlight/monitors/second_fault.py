"""Tell when a feature that is already broken breaks in another way.

The checks compare traffic with what is normal, so to them both faults are one long change. Here
the latest blocks are compared with the fault so far. Values are *new* if they are far more common
than they were in normal traffic, during the fault and just before. More of the same fault, or a
return to normal, brings no new values.
"""

from collections.abc import Iterable

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.findings import Finding
from skewlight.monitors.observation import Observation
from skewlight.schema.arrays import Array
from skewlight.stats.bins import shares
from skewlight.stats.constants import RECENT_BLOCKS


def tracks_with_second_fault(observation: Observation, faults: Iterable[Finding]) -> set[int]:
    """The tracks of those faults whose values have changed in the last SECOND_FAULT_BLOCKS."""
    return {
        fault.track
        for fault in faults
        if fault.track is not None and _has_changed(observation, fault)
    }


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
            )
            for live in latest
        )
        for track in np.flatnonzero(model.alert_track == fault.track)
    )


def _has_new_values(
    live: Array, normal: Array, during: Array, just_before: Array, is_seasonal: bool
) -> bool:
    """All four are one track's counts, shape (BINS,)."""
    if not (live.sum() and just_before.sum()):
        return False
    normal_shares = shares(normal)
    known_shares = np.max([normal_shares, shares(during), shares(just_before)], axis=0)
    is_faulty = _excess(during, normal_shares) > 0
    new_counts = _excess(live, known_shares) * ~is_faulty
    still_faulty = shares(live)[is_faulty].sum() / max(shares(just_before)[is_faulty].sum(), 1e-9)
    if is_seasonal and not _has_stopped(still_faulty, is_faulty, normal_shares):
        # The season brings other values by itself, but only such as training had.
        new_counts = new_counts * (normal == 0)
    return bool(new_counts.sum() >= constants.SECOND_FAULT_SHARE * live.sum())


def _has_stopped(still_faulty: float, is_faulty: Array, normal_shares: Array) -> bool:
    """Whether the fault's values are gone. Values that training had also go with the season."""
    is_distinct = normal_shares[is_faulty].sum() < constants.SMALLEST_SHARE
    return bool(is_faulty.any() and is_distinct and still_faulty < constants.HOLD_SHARE)


def _excess(counts: Array, expected_shares: Array) -> Array:
    """The counts beyond the expected ones, in the bins where chance does not explain them."""
    expected = expected_shares * counts.sum()
    beyond = counts - expected
    is_sure = beyond > constants.SECOND_FAULT_ERRORS * np.sqrt(expected + 1)
    return beyond * (is_sure & (counts > constants.SECOND_FAULT_FACTOR * expected))
