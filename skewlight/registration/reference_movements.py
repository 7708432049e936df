"""Measuring how the training rows changed over time, so that live changes can be judged by it."""

import numpy as np

from skewlight.bundle.reference import ALL, Binner, Movements
from skewlight.schema.arrays import Array
from skewlight.stats import constants, swings
from skewlight.stats.bins import BINS, count, effective_size
from skewlight.stats.changes import DISTANCE, NOVEL, PEAK, SIGNS, angle


def count_by_block(bins: Array, weights: Array) -> Array:
    """A weighted histogram for each block of consecutive rows, of shape (blocks, BINS)."""
    blocks = np.arange(len(bins)) // constants.BLOCK_EVENTS
    block_count = int(blocks[-1]) + 1
    counts = np.bincount(blocks * BINS + bins, weights, block_count * BINS)
    return counts.reshape(block_count, BINS)


def measure_movements(binner: Binner, values: Array, bins: Array, masses: Array) -> Movements:
    """Measure every track of the rows, which are in time order.

    `values` has shape (rows, features), `bins` (rows, tracks), and `masses` holds each row's weight
    in each scope, shape (scopes, rows).
    """
    # Weighted rows count for as many equal rows as they are worth.
    masses = np.array([mass * effective_size(mass) / max(mass.sum(), 1e-12) for mass in masses])
    track_count = bins.shape[1]
    track_swings = np.empty((len(masses), track_count, swings.SWING_ROWS, len(SIGNS)), np.float32)
    for track in range(track_count):
        is_categorical = binner.categorical[track]
        novelty = swings.novelty(
            np.nan_to_num(values[:, track], nan=-1) if is_categorical else bins[:, track]
        )
        for scope, mass in enumerate(masses):
            block_counts = count_by_block(bins[:, track], mass)
            track_swings[scope, track] = swings.reference_swings(
                block_counts, binner.gaps[track], novelty
            )
        if is_categorical:
            continue
        if novelty > angle(np.array(constants.OPEN_RANGE_SHARE * len(bins)), np.array(len(bins))):
            track_swings[:, track, :, NOVEL] = np.pi
        is_tabular = track < values.shape[1] and track not in binner.schema.media
        if is_tabular and swings.is_counter(values[:, track]):
            track_swings[:, track, :, NOVEL] = np.pi
            track_swings[:, track, :, PEAK:DISTANCE] = np.pi
            track_swings[:, track, :, DISTANCE] = 2
    part = max(1, int(len(bins) * constants.TREND_PART))
    ends = [count(bins[rows], masses[ALL, rows]) for rows in (slice(part), slice(-part, None))]
    return Movements(track_swings, np.array(ends, np.float32))
