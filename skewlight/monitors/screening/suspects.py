"""The blocks of a stretch in which one of the tests on counts might find something."""

from collections.abc import Iterator

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors import constants
from skewlight.monitors.breaks import search
from skewlight.monitors.breaks.comparisons import RAMPS, STEPS
from skewlight.monitors.checks import rare_rate
from skewlight.monitors.history import look_interval
from skewlight.monitors.observation import Observation
from skewlight.monitors.screening.stretch import Stretch
from skewlight.schema.arrays import Array
from skewlight.stats.g_test import deviance, set_counts

# Longer windows are due only at blocks that are checked in any case.
_COMPARISONS = [
    comparison
    for comparison in (*STEPS, *RAMPS)
    if comparison.interval < constants.MOST_SKIPPED_BLOCKS
]
_WINDOWS = [
    length
    for length in constants.LIVE_WINDOWS
    if look_interval(length, constants.LOOKS_PER_WINDOW) < constants.MOST_SKIPPED_BLOCKS
]
#: How far back any of those windows reaches.
REACH = max(*_WINDOWS, *(sum(comparison.lengths) for comparison in _COMPARISONS))


def may_break(observation: Observation, stretch: Stretch) -> Iterator[int]:
    """The blocks at which a track passes the reference's limits for a break."""
    model = observation.model
    for comparison in _COMPARISONS:
        bases = {
            block: span
            for block in stretch.blocks
            if comparison.is_due(block) and (span := comparison.base_blocks(block))
        }
        if not bases:
            continue
        blocks = list(bases)
        live = stretch.latest(blocks, comparison.window)
        base = stretch.windows(blocks, list(bases.values()))
        candidates = stretch.changed(live, base, _fewest_errors(observation))
        windows, scopes, tracks = candidates
        if len(windows):
            # Hasty traffic may swing more. Leaving that out only lets more blocks through.
            swings = model.habits.swings[scopes, tracks, comparison.row]
            counts = stretch.counts(live, candidates), stretch.counts(base, candidates)
            passes = search.pass_limits(observation, comparison, scopes, tracks, *counts, swings)
            yield from _picked(blocks, windows[passes])


def may_shift(observation: Observation, stretch: Stretch) -> Iterator[int]:
    """The blocks, of those at which shifts are measured, with more change than chance explains."""
    model = observation.model
    for length, blocks in _due_windows(stretch, constants.REMEASURE_BLOCKS):
        live = stretch.latest(blocks, length)
        candidates = stretch.changed(live, None, _fewest_errors(observation))
        windows, scopes, tracks = candidates
        normal = observation.normal.counts[scopes, tracks]
        deviances = deviance(*set_counts(stretch.counts(live, candidates)), *set_counts(normal))
        limits = model.chance_limit * model.tolerance_factors[tracks].min(axis=1)
        yield from _picked(blocks, windows[deviances.max(axis=1) > limits])


def may_change_rare_rate(observation: Observation, stretch: Stretch) -> Iterator[int]:
    for length, blocks in _due_windows(stretch, 1):
        live = stretch.latest(blocks, length)
        rare = stretch.events(live, RARE)
        passes = rare_rate.may_be_unusual(observation, rare, stretch.events(live, ALL))
        yield from _picked(blocks, np.flatnonzero(passes))


def _due_windows(stretch: Stretch, stride: int) -> Iterator[tuple[int, list[int]]]:
    """Each window's length, and those blocks at which it is due that are multiples of `stride`."""
    for length in _WINDOWS:
        interval = max(look_interval(length, constants.LOOKS_PER_WINDOW), stride)
        if blocks := [block for block in stretch.blocks if block % interval == 0]:
            yield length, blocks


def _fewest_errors(observation: Observation) -> float:
    """By how many standard errors a share must change before any test takes an interest."""
    model = observation.model
    tolerance = min(model.tolerance_factors.min(), 1)
    return float(constants.NEARLY_SURE_STEP * np.sqrt(model.chance_limit) * tolerance)


def _picked(blocks: list[int], indexes: Array) -> list[int]:
    return [blocks[index] for index in indexes.tolist()]
