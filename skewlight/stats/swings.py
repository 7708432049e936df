"""The largest changes that a feature makes by itself, when nothing is broken.

A feature's *swing* is the largest change beyond chance that its own past shows, for one way of
comparing two stretches of traffic and for each of the signs in `changes.py`. Independent rows have
no swings. The hour of the day has the largest possible ones, unless the windows span whole days.
"""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats import constants
from skewlight.stats.bins import FIRST_VALUE, shares
from skewlight.stats.changes import (
    FAR,
    NOVEL,
    PEAK,
    SIGNS,
    Changes,
    angle,
    measure_changes,
    onward_trend,
)
from skewlight.stats.constants import RAMP_COMPARISON, START_WINDOWS, STEP_COMPARISONS

#: The rows of a feature's swings: the steps, then the ramp, then the starts.
RAMP_ROW = len(STEP_COMPARISONS)
FIRST_START_ROW = RAMP_ROW + 1
WINDOW_OF_ROW = np.r_[
    [lengths[0] for lengths in (*STEP_COMPARISONS, RAMP_COMPARISON)], START_WINDOWS
]
SWING_ROWS = len(WINDOW_OF_ROW)
SHORT_ROWS = WINDOW_OF_ROW.max() > WINDOW_OF_ROW


def largest_changes(
    blocks: Array, totals: Array, gaps: Array, direction: Array, comparison: tuple[int, int, int]
) -> Array:
    """The swings of one comparison, shape (SIGNS,). They are 0 if the series is too short for it.

    `totals`, of shape (checkpoints, BINS), holds the counts up to each of the ascending `blocks`.
    Where checkpoints are sparse, the windows grow to reach them.
    """
    window, gap, before = comparison

    def checkpoint(block_numbers: Array) -> Array:
        return np.maximum(np.searchsorted(blocks, block_numbers, side="right") - 1, 0)

    ends = np.flatnonzero(blocks >= blocks[0] + 2 * window + gap)
    ends = ends[:: 1 + len(ends) // constants.MAX_REFERENCE_WINDOWS]
    starts = checkpoint(blocks[ends] - window)
    base_ends = checkpoint(blocks[starts] - gap)
    base_starts = checkpoint(blocks[base_ends] - before)
    live = totals[ends] - totals[starts]
    base = totals[base_ends] - totals[base_starts]
    return _largest(measure_changes(live, base, gaps, trend=onward_trend(direction)))


def reference_swings(block_counts: Array, gaps: Array, direction: Array, novelty: float) -> Array:
    """A feature's swings in the reference, shape (SWING_ROWS, SIGNS).

    `block_counts` has shape (blocks, BINS). `direction` and `novelty` are the results of
    `counting_direction` and `novelty`.
    """
    totals = np.cumsum(np.pad(block_counts, ((1, 0), (0, 0))), axis=0)
    blocks = np.arange(len(totals))
    swings = np.zeros((SWING_ROWS, len(SIGNS)))
    for row, window in enumerate(START_WINDOWS, FIRST_START_ROW):
        # A reference that is too short for a window lends its longest one, which swings more.
        length = max(1, min(window, len(block_counts) // 4))
        starts = blocks[: -length : 1 + len(blocks) // constants.MAX_REFERENCE_WINDOWS]
        live = totals[starts + length] - totals[starts]
        swings[row] = _largest(measure_changes(live, totals[-1] - live, gaps))
    for row, comparison in enumerate([*STEP_COMPARISONS, RAMP_COMPARISON]):
        swings[row] = largest_changes(blocks, totals, gaps, direction, comparison)
        if len(block_counts) < 2 * sum(comparison) and not direction:
            like = int(np.abs(np.array(START_WINDOWS) - comparison[0]).argmin())
            swings[row] = np.maximum(swings[row], swings[FIRST_START_ROW + like])
    swings[:, FAR] = 0
    swings[:, NOVEL] = novelty
    # New values that creep in make no larger steps than the known values do.
    swings[:RAMP_ROW, NOVEL] = np.minimum(novelty, swings[:RAMP_ROW, PEAK])
    return swings


def novelty(codes: Array) -> float:
    """How freely a feature takes on new values over time, as a change of angle.

    `codes` has each row's category or bin, in time order. Values are new in one part of the rows if
    the other part lacks them. Rare values are new in any order, so that much is taken off.

    >>> novelty(np.arange(1000) % 7), round(novelty(np.arange(1000) // 125))
    (0.0, 3)
    """
    positions = np.arange(len(codes)) / max(len(codes), 1)
    shuffled = np.random.default_rng(0).permutation(codes)

    def new_angle(values: Array, part: Array) -> float:
        return float(angle(np.isin(values[part], values[~part], invert=True).sum(), part.sum()))

    changes = [
        new_angle(codes, part) - new_angle(shuffled, part) - 2 / np.sqrt(max(part.sum(), 1))
        for part in (positions < 1 / 4, positions >= 1 / 2, positions >= 3 / 4)
    ]
    return float(max(0, *changes))


def counting_direction(values: Array) -> int:
    """1 if a number in time order only rises, as a year or an id does, -1 if it only falls, or 0.

    >>> counting_direction(np.repeat([2023, 2024], [900, 100]))
    1
    >>> counting_direction(np.arange(1000) % 24)
    0
    """
    present = values[~np.isnan(values)]
    if len(present) < constants.COUNTER_PARTS * constants.MIN_COUNTER_ROWS:
        return 0
    levels = [constants.COUNTER_STRAY_SHARE, 0.5, 1 - constants.COUNTER_STRAY_SHARE]
    for direction in 1, -1:
        parts = np.array_split(direction * present, constants.COUNTER_PARTS)
        lows, medians, highs = np.transpose([np.quantile(part, levels) for part in parts])
        if highs[0] < lows[-1] and (np.diff(medians) >= 0).all():
            return direction
    return 0


def is_sluggish(block_counts: Array) -> bool:
    """Whether a number moves so slowly that a block seldom has more than a few of its bins.

    Such a number, like the price of the day, may rest in any bin for a while.
    """
    block_peak = np.median(shares(block_counts[:, FIRST_VALUE:]).max(axis=1))
    overall_peak = shares(block_counts[:, FIRST_VALUE:].sum(axis=0)).max()
    return bool(block_peak - overall_peak > constants.SLUGGISH_SHARE)


def _largest(changes: Changes) -> Array:
    beyond_chance = changes.sizes - constants.SWING_CAUTION * changes.errors
    is_sure = (changes.sizes > constants.SURE_SWING_ERRORS * changes.errors).any(axis=0)
    return np.asarray(beyond_chance.max(axis=0, initial=0) * is_sure)
