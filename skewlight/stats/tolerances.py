"""What a feature does in the reference's own windows, beyond chance.

Rows in time order are not independent: weather and weekdays move together. Each reference window
is compared with the reference outside it, just as live windows will be. What exceeds chance is
the feature's *allowance*. For independent rows it is zero, and the test is exact.
"""

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.g_test import FAMILIES, chance_limit, deviance, set_counts, step_sizes

BLOCK_EVENTS = 250
#: Window lengths in blocks: a gross fault shows in the first, a subtle one in the last.
WINDOWS = (2, 8, 32, 128)
#: A window's step is measured from this many blocks before it, or its own length if that is more.
RECENT_BLOCKS = 8
_FEWEST_WINDOWS, _TRUSTED_WINDOWS = 5, 8
_MOST_WINDOWS = 1024
#: The largest of N windows is passed once in N + 1. An exponential tail, fitted to the largest
#: tenth, is followed this many of its scales further: each makes that e times rarer.
_TAIL_SCALES = 5.0
_LEAST_MARGIN = 1.15


def beyond_the_largest(values: Array) -> float:
    """A level that further values like these will very seldom pass."""
    top = np.sort(values)[-max(3, len(values) // 10) :]
    return float(max(top[-1] + _TAIL_SCALES * (top - top[0]).mean(), top[-1] * _LEAST_MARGIN))


def _starts(first: int, last: int, length: int) -> Array:
    return np.arange(first, last + 1, max(1, length // 8, (last - first) // _MOST_WINDOWS))


def allowances(blocks: Array, squares: Array) -> Array:
    """Deviance per event beyond chance, shape (WINDOWS, FAMILIES).

    `blocks` holds one feature's weighted counts in order, shape (blocks, BINS), and `squares`
    each block's sum of squared weights. A length that the reference is too short for keeps the
    allowance of the one before, which errs on the quiet side.
    """
    running = np.cumsum(np.pad(np.column_stack([blocks, squares]), ((1, 0), (0, 0))), axis=0)
    result = np.zeros((len(WINDOWS), len(FAMILIES)))
    for index, length in enumerate(WINDOWS):
        if len(blocks) < _FEWEST_WINDOWS * length:
            break
        starts = _starts(0, len(blocks) - length, length)
        window = _effective(running[starts + length] - running[starts])
        # The neighbours share the window's weather, so they are left out too.
        near = (
            running[np.minimum(starts + 2 * length, len(blocks))]
            - running[np.maximum(starts - length, 0)]
        )
        inside, among = set_counts(window)
        surprise = deviance(inside, among, *set_counts(_effective(running[-1] - near)))
        by_family = np.column_stack([surprise[:, :2], surprise[:, 2:].max(axis=1)])
        sizes = np.maximum(among[:, :3], np.median(among[:, :3], axis=0).clip(1))
        # Chance is judged a little sooner here than live, so that live tests have that to spare.
        chance = chance_limit(1e3 * len(starts))
        # A few long windows have seen few seasons, so they lower an allowance only so far.
        inherited = np.clip(np.sqrt(_TRUSTED_WINDOWS * length / len(blocks)), 0.25, 1)
        for family, (own, size) in enumerate(zip(by_family.T, sizes.T, strict=True)):
            measured = beyond_the_largest((own - chance / 2) / size) if own.max() > chance else 0
            result[index:, family] = max(measured, result[index, family] * inherited)
    return result


def step_limits(blocks: Array, gaps: Array) -> Array:
    """The size of step that the reference's windows stay under, shape (WINDOWS,)."""
    running = np.cumsum(np.pad(blocks, ((1, 0), (0, 0))), axis=0)
    limits = np.full(len(WINDOWS), np.inf)
    for index, length in enumerate(WINDOWS):
        recent = max(length, RECENT_BLOCKS)
        if len(blocks) >= 2 * _FEWEST_WINDOWS * recent:
            starts = _starts(recent, len(blocks) - length, length)
            window, before = (running[starts + length], running[starts - recent])
            steps = step_sizes(window - running[starts], running[starts] - before, gaps)
            limits[index] = beyond_the_largest(steps)
    return limits


def _effective(sums: Array) -> Array:
    """Weighted counts, scaled to the number of equal rows that they are worth."""
    counts, squares = np.maximum(sums[:, :-1], 0), sums[:, -1:]
    return np.asarray(counts * counts.sum(axis=1, keepdims=True) / np.maximum(squares, 1e-12))
