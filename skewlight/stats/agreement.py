"""How well the values of two features in one row agree with each other.

A row's *score* for a pair of features is the pointwise mutual information of its two values (Fano,
1961): the logarithm of how much more often they occur together than chance would have it. Rows of a
population that has moved still score well. A broken column scores as if it came from other rows.
"""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats import constants
from skewlight.stats.bins import BINS, FIRST_VALUE, shares


def levels(counts: Array, is_categorical: bool) -> Array:
    """Each bin's level, from a feature's counts. Numbers are pooled, so that tables fill up."""
    if is_categorical:
        return np.arange(BINS)
    values = shares(counts[FIRST_VALUE:])
    midranks = np.clip(np.cumsum(values) - values / 2, *_outermost_midranks(values))
    pooled = np.minimum(midranks * constants.AGREEMENT_LEVELS, constants.AGREEMENT_LEVELS - 1)
    return np.r_[np.arange(FIRST_VALUE), FIRST_VALUE + pooled.astype(int)]


def _outermost_midranks(values: Array) -> tuple[float, float]:
    """Values beyond the training range go with the lowest or the highest values in it."""
    filled = values[values > 0]
    return (filled[0] / 2, 1 - filled[-1] / 2) if len(filled) else (0, 0)


def joint_counts(first: Array, second: Array) -> Array:
    """How many rows have each pair of levels, shape (BINS, BINS). Both must be known values."""
    cells = first.astype(int) * BINS + second
    joint = np.bincount(cells, minlength=BINS * BINS).reshape(BINS, BINS).astype(float)
    joint[:FIRST_VALUE] = 0
    joint[:, :FIRST_VALUE] = 0
    return joint


def score_table(joint: Array) -> Array:
    """The score of each pair of levels. It is NaN where a value is missing or unseen.

    >>> same = np.arange(1000) % 2 + FIRST_VALUE
    >>> score_table(joint_counts(same, same))[2, 2:4].round(1)
    array([ 0.7, -3. ])
    """
    by_chance = np.outer(joint.sum(axis=1), joint.sum(axis=0)) / max(joint.sum(), 1)
    prior = constants.AGREEMENT_PRIOR_ROWS
    scores = np.log((joint + prior) / (by_chance + prior))
    scores[:FIRST_VALUE] = np.nan
    scores[:, :FIRST_VALUE] = np.nan
    return np.asarray(np.clip(scores, *constants.AGREEMENT_SCORE_RANGE))


def mean_of_known(scores: Array, axis: int) -> Array:
    """The mean along an axis. It is NaN unless at least half of the scores are known."""
    is_known = ~np.isnan(scores)
    known = is_known.sum(axis=axis)
    means = np.where(is_known, scores, 0).sum(axis=axis) / np.maximum(known, 1)
    return np.where(2 * known >= max(scores.shape[axis], 1), means, np.nan)


def largest_change(series: Array, comparison: tuple[int, int, int], block_error: float) -> float:
    """The largest change beyond chance in a series of the blocks' mean scores.

    `comparison` is a window, a gap and a base in blocks. Without a base, each window is compared
    with the whole series. `block_error` is the standard error of one block's mean.
    """
    window, gap, before = comparison
    series = series[~np.isnan(series)]
    totals = np.r_[0, np.cumsum(series)]
    ends = np.arange(2 * window + gap if before else window, len(totals))
    base_ends = ends - window - gap if before else np.full(len(ends), len(series))
    base_starts = np.maximum(base_ends - before, 0) if before else np.zeros(len(ends), int)
    base_lengths = base_ends - base_starts
    changes = (totals[ends] - totals[ends - window]) / window
    changes -= (totals[base_ends] - totals[base_starts]) / base_lengths
    errors = block_error * np.sqrt(1 / window + 1 / base_lengths)
    return float((np.abs(changes) - constants.AGREEMENT_CAUTION * errors).max(initial=0))
