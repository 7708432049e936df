"""Find the tracks whose histograms differ from the accepted reference.

One G-test (`stats/g_test.py`) serves every kind of track: numbers, categories, the aspects of
images and texts, and the prediction.
"""

from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import RARE
from skewlight.monitors import constants
from skewlight.monitors.breaks.tracking import find_breaks
from skewlight.monitors.findings import finding_key
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.state import DetectorState
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import FIRST_VALUE
from skewlight.stats.constants import RECENT_BLOCKS
from skewlight.stats.g_test import (
    FAMILIES,
    FAMILY_OF_SET,
    bins_of_set,
    deviance,
    pearson,
    set_counts,
)


class _UnusualWindow(NamedTuple):
    start: int
    #: One track's `limit_ratios`, shape (SETS,).
    ratios: Array


def find_shifts(observation: Observation) -> tuple[list[Shift], DetectorState]:
    """The current shifts and breaks, and the state to carry over to the next block."""
    unusual = _unusual_windows(observation)
    breaks, state = find_breaks(observation)
    broken = {(shift.scope, shift.track) for shift in breaks}
    located = [
        _locate(observation, scope, track, windows)
        for (scope, track), windows in unusual.items()
        if (scope, track) not in broken and _is_due_for_measuring(observation, scope, track)
    ]
    shifts = [
        shift for shift in located if not shift.has_ended or shift.window <= constants.SPIKE_BLOCKS
    ]
    # A break may begin while a shift of its track is known, so its own age counts too.
    now = observation.history.now
    young = {
        (known.scope, known.track)
        for known in state.breaks
        if now - max(known.lasting or now, known.onset) < RECENT_BLOCKS
    }
    due_breaks = [
        shift
        for shift in breaks
        if (shift.scope, shift.track) in young
        or now - shift.onset < RECENT_BLOCKS
        or _is_due_for_measuring(observation, shift.scope, shift.track)
    ]
    return due_breaks + shifts, state


def limit_ratios(observation: Observation, start: int) -> Array:
    """Each set's deviance in this window over its limit, shape (scopes, tracks, SETS).

    A ratio above 1 is unusual. Sets that are clearly far from their limits get 0.
    """
    inside, among = set_counts(observation.history.counts(start))
    base_inside, base_among = set_counts(observation.normal.counts)
    ratios = np.zeros(inside.shape)
    suspects = np.nonzero(
        pearson(inside, among, base_inside, base_among) > constants.PEARSON_SCREEN
    )
    inside, among, base_inside, base_among = (
        counts[suspects] for counts in (inside, among, base_inside, base_among)
    )
    # Where the reference is in doubt, traffic is compared with the nearest count that it allows.
    doubts = _doubts(observation, *suspects)
    nearest = base_inside + np.clip(inside / among * base_among - base_inside, -doubts, doubts)
    limits = _limits(observation, start, among, *suspects)
    ratios[suspects] = deviance(inside, among, nearest, base_among) / limits
    return ratios


def _doubts(observation: Observation, scopes: Array, tracks: Array, sets: Array) -> Array:
    """How far the normal count of each of these sets may be off."""
    training = observation.model.training
    if not training.doubts.any():
        return np.zeros(len(sets))
    # Counts that an operator accepted were observed. Only those from training are a forecast.
    is_forecast = (observation.normal.counts == training.counts).all(axis=2)
    by_set, _ = set_counts(training.doubts * is_forecast[:, :, None])
    return np.abs(by_set[scopes, tracks, sets])


def _limits(
    observation: Observation, start: int, events: Array, scopes: Array, tracks: Array, sets: Array
) -> Array:
    """The deviance that chance and the season can explain in each of these sets."""
    model = observation.model
    families = FAMILY_OF_SET[sets]
    relief = model.range_relief[tracks, sets]
    by_window = model.training.allowances[scopes, tracks, :, families]
    allowance = observation.seasonal_allowance(by_window, start) * relief
    in_range = relief == 1
    if observation.is_too_brief(start):
        # In so short a time, a feature that follows the clock may show one value only.
        allowance[(allowance > 0) & in_range] = np.inf
    if model.training.rate_allowances[RARE].any():
        # Where rare predictions come in bursts, each burst has values of its own.
        varies = (families == FIRST_VALUE) | (allowance > 0)
        allowance[(scopes == RARE) & in_range & varies] = np.inf
    is_far_out = relief < constants.FAR_OUT_RELIEF
    chance = np.where(is_far_out, model.confirmation_limit, model.chance_limit)
    return (chance + events * allowance) * model.tolerance_factors[tracks, families]


def _unusual_windows(observation: Observation) -> dict[tuple[int, int], list[_UnusualWindow]]:
    """By scope and track, the windows in which it is unusual, the shortest first."""
    unusual: dict[tuple[int, int], list[_UnusualWindow]] = {}
    for start in observation.due_windows():
        ratios = limit_ratios(observation, start) * observation.testable_tracks(start)[:, None]
        ratios[:, observation.model.group_tracks] = 0
        for scope, track in np.argwhere(ratios.max(axis=2) > 1).tolist():
            window = _UnusualWindow(start, ratios[scope, track])
            unusual.setdefault((scope, track), []).append(window)
    return unusual


def _is_due_for_measuring(observation: Observation, scope: int, track: int) -> bool:
    """A shift that has been known for a while is measured again only now and then."""
    model = observation.model
    now = observation.history.now
    kind = "output" if track == model.prediction_track else "skew"
    key = finding_key(kind, model.alert_track[track], model.scope_names[scope])
    first_seen = observation.state.known.get(key, now)
    return now - first_seen < RECENT_BLOCKS or now % constants.REMEASURE_BLOCKS == 0


def _locate(
    observation: Observation, scope: int, track: int, windows: list[_UnusualWindow]
) -> Shift:
    """Find which set of bins changed most surely, when it did, and whether it has changed back."""
    model = observation.model
    history = observation.history
    clearest = max(windows, key=lambda window: window.ratios.max())
    changed_set = int(clearest.ratios.argmax())
    lookback = max(constants.LOOKBACK_WINDOWS * (history.now - clearest.start), RECENT_BLOCKS)
    cleared = observation.cleared_at(track)
    blocks, counts = history.intervals(scope, track, max(history.now - lookback, cleared))

    base = observation.normal.counts[scope, track]
    inside, among = (by_set[:, changed_set] for by_set in set_counts(counts))
    base_inside, base_among = (float(by_set[changed_set]) for by_set in set_counts(base))
    base_share = base_inside / max(base_among, 1e-9)
    first = change_point.onset(inside, among, base_inside, base_among)

    # A feature that follows the clock looks mended every night, so it must stay normal for longer.
    is_seasonal = model.training.allowances[scope, track, 0, FAMILY_OF_SET[changed_set]] > 0
    quiet_blocks = RECENT_BLOCKS if is_seasonal else 1
    unusual_sets = np.max([window.ratios for window in windows], axis=0) > 1
    families = np.zeros(len(FAMILIES), bool)
    families[FAMILY_OF_SET[unusual_sets]] = True
    return Shift(
        scope=scope,
        track=track,
        changed_bins=bins_of_set(changed_set),
        share_change=float(inside[first:].sum() / max(among[first:].sum(), 1) - base_share),
        families=families,
        onset=blocks[first],
        window=history.now - windows[0].start,
        has_ended=change_point.has_ended(inside[first:], among[first:], base_share, quiet_blocks),
        base=base,
        is_break=False,
    )
