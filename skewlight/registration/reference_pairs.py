"""Choosing the pairs of features whose values go together, and measuring how well they do.

Each part of the training rows is scored by tables that were made from the other parts. So the
scores are those of new rows, and a relation that holds only in one season counts for little.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import Binner, Pairs
from skewlight.schema.arrays import Array
from skewlight.stats import agreement
from skewlight.stats.bins import BINS, shares
from skewlight.stats.constants import AGREEMENT_COMPARISONS, BLOCK_EVENTS

#: Only the most influential features are paired, and pairs are chosen on this many rows.
_MOST_FEATURES = 32
_CHOOSING_ROWS = 20_000
#: With several partners, a broken feature can be told from the sound ones that it is paired with.
_PARTNERS = 3
_PARTS = 4
#: A shorter table shows too little of how the scores vary.
_FEWEST_BLOCKS = 8
#: A pair's scores must fall by this many of their standard deviations if its values are mixed up.
#: Weaker relations come and go by themselves.
_SMALLEST_STRENGTH = 0.25


class _Fit(NamedTuple):
    scores: Array
    mean: float
    #: How far the mean falls if the two values come from different rows.
    span: float
    spread: float


def measure_pairs(binner: Binner, bins: Array, directions: Array) -> Pairs:
    """`bins` has shape (rows, tracks), in time order. `directions` marks the counters."""
    block_count = len(bins) // BLOCK_EVENTS
    if block_count < _FEWEST_BLOCKS:
        return Pairs()
    level_of_bin = _levels_of_candidates(binner, bins, directions)
    levels = {
        column: table[bins[: block_count * BLOCK_EVENTS, column]].astype(np.uint8)
        for column, table in level_of_bin.items()
    }
    pairs = _strongest_pairs(levels)
    tables = []
    fits = []
    swings = []
    for first, second in pairs:
        table = agreement.score_table(agreement.joint_counts(levels[first], levels[second]))
        tables.append(table[np.ix_(level_of_bin[first], level_of_bin[second])])
        fit = _cross_validate(levels[first], levels[second])
        fits.append(fit)
        series = agreement.mean_of_known(fit.scores.reshape(block_count, -1), axis=1)
        error = fit.spread / np.sqrt(BLOCK_EVENTS)
        swings.append(
            [agreement.largest_change(series, lengths, error) for lengths in AGREEMENT_COMPARISONS]
        )
    return Pairs(
        columns=np.array(pairs, int),
        tables=np.array(tables, np.float16),
        means=np.array([fit.mean for fit in fits]),
        spans=np.array([fit.span for fit in fits]),
        spreads=np.array([fit.spread for fit in fits]),
        swings=np.array(swings),
    )


def _levels_of_candidates(binner: Binner, bins: Array, directions: Array) -> dict[int, Array]:
    """By column, the level of each bin. Counters are left out: they leave every level behind."""
    influences = {}
    levels = {}
    for column, feature in enumerate(binner.schema.features):
        counts = np.bincount(bins[:, column], minlength=BINS)
        if not feature.is_media and not directions[column]:
            curves = binner.tracks.curves[column]
            influences[column] = (shares(counts) @ np.abs(curves - shares(counts) @ curves)).max()
            levels[column] = agreement.levels(counts, feature.categorical)
    by_influence = sorted(influences, key=influences.__getitem__, reverse=True)
    return {column: levels[column] for column in sorted(by_influence[:_MOST_FEATURES])}


def _strongest_pairs(levels: dict[int, Array]) -> list[tuple[int, int]]:
    strengths = {}
    for first, second in combinations(levels, 2):
        stride = 1 + len(levels[first]) // _CHOOSING_ROWS
        fit = _cross_validate(levels[first][::stride], levels[second][::stride])
        if fit.span > _SMALLEST_STRENGTH * fit.spread:
            strengths[first, second] = fit.span / fit.spread
    ranked = sorted(strengths, key=strengths.__getitem__, reverse=True)
    partners = ([pair for pair in ranked if column in pair][:_PARTNERS] for column in levels)
    return sorted({pair for pairs in partners for pair in pairs})


def _cross_validate(first: Array, second: Array) -> _Fit:
    parts = list(zip(np.array_split(first, _PARTS), np.array_split(second, _PARTS), strict=True))
    joints = [agreement.joint_counts(*part) for part in parts]
    total = np.sum(joints, axis=0)
    scores = []
    mixed_up_sum = 0.0
    for part, joint in zip(parts, joints, strict=True):
        table = agreement.score_table(total - joint)
        scores.append(table[part])
        mixed_up_sum += joint.sum(axis=1) @ np.nan_to_num(table) @ shares(joint.sum(axis=0))
    all_scores = np.concatenate(scores)
    known = all_scores[~np.isnan(all_scores)]
    if 2 * len(known) < len(all_scores):
        return _Fit(all_scores, 0, 0, 1)
    mean = float(known.mean())
    span = mean - mixed_up_sum / len(known)
    # Two features that always agree have no spread, but a few odd rows would give them some.
    return _Fit(all_scores, mean, span, max(float(known.std()), span / 4, 1e-3))
