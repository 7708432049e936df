"""Find the features whose values jumped, by comparing a window with the traffic just before it.

A summer in Celsius looks like a winter in Fahrenheit, so the reference cannot show such a fault.
But it does not look like last week. The counts from before a step are kept as its *anchor*, and
the step is reported for as long as the traffic stays far from them.
"""

from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.history import CountHistory
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.state import DetectorState
from skewlight.schema.arrays import Array
from skewlight.stats import change_point
from skewlight.stats.bins import FIRST_VALUE, shares
from skewlight.stats.constants import RECENT_BLOCKS, WINDOWS
from skewlight.stats.g_test import (
    FAMILIES,
    deviance,
    largest_value_deviance,
    most_moved,
    set_counts,
    step_sizes,
)


def find_steps(observation: Observation) -> tuple[list[Shift], DetectorState]:
    """The steps that still hold, and the state with their anchors."""
    model = observation.model
    history = observation.history
    features = slice(model.feature_count)
    steps: dict[int, Shift] = {}
    for start in observation.due_windows():
        length = history.now - start
        before_start = start - max(length, RECENT_BLOCKS)
        if length not in WINDOWS or before_start < 0 or observation.is_too_brief(start, length):
            continue
        limits = model.training.step_limits[features, WINDOWS.index(length)]
        limits = limits * model.tolerance_factors[features, -1]
        live = history.counts(start)[ALL, features]
        before = history.counts(before_start, start)[ALL, features]
        state = _update_anchors(observation, live, before, before_start, limits)
        observation = replace(observation, state=state)
        for track, (onset, counts) in state.anchors.items():
            base = np.array(counts, float)
            size = step_sizes(live[track], base, model.bundle.binner.gaps[track])
            if track not in steps and size > limits[track] * constants.STEP_HOLD_SHARE:
                steps[track] = _as_shift(track, live[track], base, onset, length)
    return list(steps.values()), observation.state


def _update_anchors(
    observation: Observation, live: Array, before: Array, before_start: int, limits: Array
) -> DetectorState:
    """Anchor each new step, and clear each feature that has stepped back."""
    model = observation.model
    state = observation.state
    features = slice(model.feature_count)
    jumped = step_sizes(live, before, model.bundle.binner.gaps[features]) > limits
    jumped &= observation.testable_tracks(before_start)[features]
    jumped[list(model.media)] = False
    for track in np.flatnonzero(jumped).tolist():
        if track in state.anchors:
            anchored_onset, _ = state.anchors[track]
            if anchored_onset <= before_start:
                # A second step means that the fault is mended, even if the season has moved on.
                state = state.with_cleared([track], observation.history.now)
        elif _is_sure(live[track], before[track], model.chance_limit):
            onset = _onset(observation.history, track, before_start, before[track])
            state = state.with_anchor(track, onset, before[track].tolist())
    return state


def _is_sure(live: Array, before: Array, chance_limit: float) -> bool:
    """A change of unit moves nearly every value. A downpour only moves some values far."""
    return largest_value_deviance(live, before) > chance_limit and most_moved(live, before)


def _onset(history: CountHistory, track: int, search_start: int, before: Array) -> int:
    """The change point of the set of values that differs most in the latest block."""
    blocks, counts = history.intervals(ALL, track, search_start)
    inside, among = set_counts(counts)
    base_inside, base_among = set_counts(before)
    latest = deviance(inside[-1], among[-1], base_inside, base_among)
    chosen = FIRST_VALUE + int(latest[FIRST_VALUE:].argmax())
    first = change_point.onset(
        inside[:, chosen], among[:, chosen], base_inside[chosen], base_among[chosen]
    )
    return blocks[first]


def _as_shift(track: int, live: Array, base: Array, onset: int, window: int) -> Shift:
    gained = shares(live) > shares(base)
    gained[:FIRST_VALUE] = False
    return Shift(
        scope=ALL,
        track=track,
        changed_bins=gained,
        share_change=1.0,
        families=np.arange(len(FAMILIES)) == FIRST_VALUE,
        onset=onset,
        window=window,
        has_ended=False,
        base=base,
        is_step=True,
    )
