"""What a feature does in the reference's own windows, beyond chance.

Rows in time order are not independent: weather and weekdays move together. Each reference window
is compared with the reference outside it, just as live windows will be. What exceeds chance is
the feature's *allowance*. For independent rows it is zero, and the test is exact.
"""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats import constants
from skewlight.stats.constants import WINDOWS
from skewlight.stats.g_test import FAMILIES, chance_limit, deviance, set_counts


def beyond_the_largest(values: Array) -> float:
    """A level that further values like these will very seldom pass.

    It extends an exponential tail that is fitted to the largest values (Weissman, 1978).

    >>> beyond_the_largest(np.array([1.0, 2.0, 3.0, 4.0]))
    9.0
    """
    tail_size = max(constants.MIN_TAIL_VALUES, len(values) // constants.TAIL_ONE_IN)
    tail = np.sort(values)[-tail_size:]
    extended = tail[-1] + constants.TAIL_SCALES * (tail - tail[0]).mean()
    return float(max(extended, tail[-1] * constants.MIN_TAIL_MARGIN))


def _starts(first: int, last: int, length: int) -> Array:
    stride = max(
        1, length // constants.STARTS_PER_WINDOW, (last - first) // constants.MAX_REFERENCE_WINDOWS
    )
    return np.arange(first, last + 1, stride)


def allowances(blocks: Array, squares: Array) -> Array:
    """Deviance per event beyond chance, shape (WINDOWS, FAMILIES).

    `blocks` holds one feature's weighted counts in order, shape (blocks, BINS), and `squares`
    each block's sum of squared weights. A length that the reference is too short for keeps the
    allowance of the one before, which errs on the quiet side.
    """
    running = np.cumsum(np.pad(np.column_stack([blocks, squares]), ((1, 0), (0, 0))), axis=0)
    result = np.zeros((len(WINDOWS), len(FAMILIES)))
    for index, length in enumerate(WINDOWS):
        if len(blocks) < constants.MIN_REFERENCE_WINDOWS * length:
            break
        starts = _starts(0, len(blocks) - length, length)
        window = _effective(running[starts + length] - running[starts])
        # The neighbours share the window's weather, so they are left out too.
        near = (
            running[np.minimum(starts + 2 * length, len(blocks))]
            - running[np.maximum(starts - length, 0)]
        )
        inside, among = set_counts(window)
        by_set = deviance(inside, among, *set_counts(_effective(running[-1] - near)))
        by_family = np.column_stack([by_set[:, :2], by_set[:, 2:].max(axis=1)])
        sizes = np.maximum(among[:, :3], np.median(among[:, :3], axis=0).clip(1))
        chance = chance_limit(constants.TESTS_PER_REFERENCE_WINDOW * len(starts))
        # A few long windows have seen few seasons, so they lower an allowance only so far.
        inherited = np.clip(
            np.sqrt(constants.TRUSTED_WINDOWS * length / len(blocks)),
            constants.MIN_INHERITED_SHARE,
            1,
        )
        for family, (deviances, size) in enumerate(zip(by_family.T, sizes.T, strict=True)):
            measured = (
                beyond_the_largest((deviances - chance / 2) / size)
                if deviances.max() > chance
                else 0
            )
            result[index:, family] = max(measured, result[index, family] * inherited)
    return result


def _effective(sums: Array) -> Array:
    """Weighted counts, scaled to the number of equal rows that they are worth."""
    counts = np.maximum(sums[:, :-1], 0)
    squares = sums[:, -1:]
    return np.asarray(counts * counts.sum(axis=1, keepdims=True) / np.maximum(squares, 1e-12))
