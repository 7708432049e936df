"""Find a gross fault in the latest few events, without waiting for them to fill a block.

At 300 events a day a block takes 20 hours, and the end of a nightly batch fills none. So the last
30 and 120 events are looked at after every tenth event. A look depends only on the events up to
it, so a replay finds the same run at the same event.

A cheap screen picks the looks at which a feature is unlike both its normal and the recent traffic.
The check of tabular features then judges the run as if it were a block.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.consumer.histograms import count_events
from skewlight.monitors.cell_reader import block_of
from skewlight.monitors.checks import tabular_features
from skewlight.monitors.findings import Finding
from skewlight.monitors.history import CountHistory
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.run_screen import RunScreen
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import BINS, FIRST_VALUE
from skewlight.stats.constants import BLOCK_EVENTS, RECENT_BLOCKS, WINDOWS
from skewlight.stats.g_test import FAMILIES, FAMILY_OF_SET, bins_of_set, deviance, set_counts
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
    model = observation.model
    history = observation.history
    first = max(len(events) - length, 0)
    if observation.state.cleared_at(track) >= max(history.now, 1) and first < earlier:
        return None
    bins = events["bins"][:, track]
    base = observation.normal.counts[ALL, track]
    inside, among = set_counts(np.bincount(bins[first:], minlength=BINS))
    base_inside, base_among = set_counts(base)
    # A burst that training had is at most as unusual as the shortest window that was measured.
    allowances = model.training.allowances[ALL, track, 0, FAMILY_OF_SET] * model.range_relief[track]
    limits = model.chance_limit + allowances * WINDOWS[0] * BLOCK_EVENTS
    ratios = deviance(inside, among, base_inside, base_among) / limits
    ratios /= model.tolerance_factors[track, FAMILY_OF_SET]
    changed_set = int(ratios.argmax())
    if ratios[changed_set] <= 1:
        return None

    by_event = set_counts(np.eye(BINS))
    is_inside, is_among = (by_bin[bins[first:], changed_set] for by_bin in by_event)
    onset = change_point.onset(
        is_inside, is_among, base_inside[changed_set], base_among[changed_set]
    )
    base_share = base_inside[changed_set] / max(base_among[changed_set], 1e-9)
    run_inside = is_inside[onset:].sum()
    run_among = is_among[onset:].sum()
    share_change = run_inside / run_among - base_share
    affected = run_inside if share_change > 0 else run_among - run_inside
    before = history.counts(history.window_start(RECENT_BLOCKS))[ALL, track]
    before_inside, before_among = (by_set[changed_set] for by_set in set_counts(before))
    is_new = deviance(run_inside, run_among, before_inside, before_among) > model.confirmation_limit
    if affected < constants.MIN_RUN_EVENTS or (before_among and not is_new):
        return None
    seconds = events["time"][-1] - events["time"][first + onset]
    has_had_outages = changed_set < FIRST_VALUE and allowances[changed_set] > 0
    if has_had_outages and seconds < constants.SHORT_OUTAGE_SECONDS:
        return None
    shift = Shift(
        scope=ALL,
        track=track,
        changed_bins=bins_of_set(changed_set),
        share_change=float(share_change),
        families=np.isin(np.arange(len(FAMILIES)), FAMILY_OF_SET[ratios > 1]),
        onset=history.now,
        window=1,
        has_ended=False,
        base=base,
    )
    return _Suspect(first + onset, shift)


def _ending_with_run(
    observation: Observation, events: Array, earlier: int, start: int
) -> CountHistory:
    history = observation.history
    before_run = history.totals[-1] - count_events(events[:earlier]) + count_events(events[:start])
    return history.followed_by(block_of(observation.model.bundle, events[start:]), before_run)


def _is_urgent(observation: Observation, finding: Finding, run: Array) -> bool:
    if finding.severity != "page":
        return False
    if run["time"][-1] - run["time"][0] >= constants.LASTING_RUN_SECONDS:
        return True
    floor = observation.model.policy.tolerance("floor", finding.feature)
    return finding.effect * len(run) / BLOCK_EVENTS >= floor
