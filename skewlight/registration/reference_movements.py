"""Measuring how the training rows changed over time, so that live changes can be judged by it."""

import numpy as np

from skewlight.bundle.reference import ALL, Binner, Movements
from skewlight.schema.arrays import Array
from skewlight.stats import constants, swings
from skewlight.stats.bins import BINS, count, effective_size
from skewlight.stats.changes import NOVEL, PEAK, SHAPE, SIGNS, STUCK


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
    directions = np.zeros(track_count)
    for column, feature in enumerate(binner.schema.features):
        if not feature.categorical and not feature.is_media:
            directions[column] = swings.counting_direction(values[:, column])
    track_swings = np.empty((len(masses), track_count, swings.SWING_ROWS, len(SIGNS)), np.float32)
    for track in range(track_count):
        direction = directions[track]
        if binner.categorical[track]:
            novelty = swings.novelty(np.nan_to_num(values[:, track], nan=-1))
        else:
            novelty = swings.novelty(bins[:, track])
        for scope, mass in enumerate(masses):
            block_counts = count_by_block(bins[:, track], mass)
            track_swings[scope, track] = swings.reference_swings(
                block_counts, binner.gaps[track], direction, novelty
            )
        if not binner.categorical[track] and swings.is_sluggish(
            count_by_block(bins[:, track], masses[ALL])
        ):
            track_swings[:, track, swings.SHORT_ROWS, PEAK] = np.pi
        if direction:
            _free_counter(track_swings[:, track], values[:, track])
        elif not binner.categorical[track] and novelty > constants.OPEN_RANGE_NOVELTY:
            track_swings[:, track, :, NOVEL] = np.pi
    part = max(1, int(len(bins) * constants.TREND_PART))
    ends = [count(bins[rows], masses[ALL, rows]) for rows in (slice(part), slice(-part, None))]
    return Movements(track_swings, np.array(ends, np.float32), directions)


def _free_counter(counter_swings: Array, values: Array) -> None:
    """Let a counter take any new value, and stay there. It breaks by going back, or much too far.

    `counter_swings` has shape (scopes, SWING_ROWS, SIGNS), and is changed in place.
    """
    counter_swings[..., NOVEL] = np.pi
    counter_swings[..., STUCK : PEAK + 1] = np.pi
    # The first traffic may be from any time, even from that of the training rows.
    may_start_again = np.nanmax(np.abs(values)) <= constants.LARGEST_CALENDAR_NUMBER
    counter_swings[:, 0 if may_start_again else swings.FIRST_START_ROW :, SHAPE:] = np.pi
