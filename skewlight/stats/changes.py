"""How much a histogram differs from another, in the ways in which broken data differ.

A change of a share is measured by Cohen's h (1988), the difference of the shares' angles. Its
standard error depends only on the numbers of events, so one limit serves rare and common values.
It runs from 0 to pi. A share that rises from 0 to 10% has changed by 0.64, and from 40% to 50% by
0.2.
"""

from typing import NamedTuple

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FIRST_VALUE, MISSING, UNSEEN

#: The ways to differ. The first four are values that no population has: nulls, values that were
#: never seen, values far from all others, and one value in all rows. A *peak* is one bin that
#: gains. The *shape* is the share of values below some edge. The *distance* is how far the values
#: moved, in training ranges.
SIGNS = ("missing", "novel", "far", "stuck", "peak", "shape", "distance")
NULLS, NOVEL, FAR, STUCK, PEAK, SHAPE, DISTANCE = range(len(SIGNS))
#: The bins that a feature may be stuck in. Unseen categories may all differ from each other.
MAY_STICK = np.arange(BINS) != UNSEEN


class Changes(NamedTuple):
    """Both arrays have the shape (..., SIGNS)."""

    sizes: Array
    errors: Array


def angle(inside: Array, among: Array) -> Array:
    """The arcsine transform of a share, with the correction for small counts of Anscombe (1948).

    >>> round(float(angle(np.array(500), np.array(1000))), 2)
    1.57
    """
    return np.asarray(2 * np.arcsin(np.sqrt((np.maximum(inside, 0) + 3 / 8) / (among + 3 / 4))))


def angles(counts: Array) -> tuple[Array, Array]:
    """From shape (..., BINS): each bin's angle, and that of the values up to each edge."""
    running = np.cumsum(counts[..., FIRST_VALUE:], axis=-1)
    by_bin = angle(counts, counts.sum(axis=-1, keepdims=True))
    return by_bin, angle(running[..., :-1], running[..., -1:])


def beyond_trend(change: Array, trend: Array) -> Array:
    """What is left of a change once a trend of the same direction is taken off.

    >>> beyond_trend(np.array([3.0, 3.0, -3.0]), np.array([1.0, 5.0, 1.0]))
    array([ 2.,  0., -3.])
    """
    return np.asarray(change - np.clip(change, np.minimum(trend, 0), np.maximum(trend, 0)))


def onward_trend(directions: Array) -> tuple[Array, Array]:
    """A trend that lets counters move on freely. `directions` is 1 up, -1 down and 0 for others."""
    return np.pi * np.abs(directions)[..., None], -np.pi * directions[..., None]


def measure_changes(
    live: Array,
    base: Array,
    gaps: Array,
    novel_bins: Array | bool = False,
    far_bins: Array | bool = False,
    trend: tuple[Array, Array] | None = None,
) -> Changes:
    """Compare counts of shape (..., BINS).

    `gaps` are the distances between neighbouring bins, and NaN for categories. `novel_bins` and
    `far_bins` are masks. `trend` holds changes of the `angles` that are expected, and do not count.
    """
    live = live.astype(np.float32)
    base = base.astype(np.float32)
    live_events = live.sum(axis=-1)
    base_events = base.sum(axis=-1)
    live_values = live[..., FIRST_VALUE:].sum(axis=-1)
    base_values = base[..., FIRST_VALUE:].sum(axis=-1)
    live_by_bin, live_by_edge = angles(live)
    base_by_bin, base_by_edge = angles(base)
    by_bin = live_by_bin - base_by_bin
    by_edge = live_by_edge - base_by_edge
    if trend:
        by_bin = beyond_trend(by_bin, trend[0])
        by_edge = beyond_trend(by_edge, trend[1])

    sizes = np.empty((*by_bin.shape[:-1], len(SIGNS)))
    sizes[..., NULLS] = by_bin[..., MISSING]
    for sign, bins in (NOVEL, novel_bins), (FAR, far_bins):
        live_angle = angle((live * bins).sum(axis=-1), live_events)
        sizes[..., sign] = live_angle - angle((base * bins).sum(axis=-1), base_events)
    sizes[..., STUCK] = (live_by_bin * MAY_STICK).max(axis=-1)
    sizes[..., PEAK] = by_bin[..., FIRST_VALUE:].max(axis=-1)
    sizes[..., SHAPE] = np.abs(by_edge).max(axis=-1)
    # The Wasserstein-1 distance. A share is (1 - cos(angle)) / 2.
    widths = np.nan_to_num(gaps)
    moved = np.abs(np.cos(base_by_edge + by_edge) - np.cos(base_by_edge)) / 2
    sizes[..., DISTANCE] = (moved * widths).sum(axis=-1)

    errors = np.empty_like(sizes)
    errors[..., :SHAPE] = _standard_error(live_events, base_events)[..., None]
    errors[..., SHAPE] = _standard_error(live_values, base_values)
    spread = (np.maximum(np.sin(live_by_edge), np.sin(base_by_edge)) * widths).sum(axis=-1) / 2
    errors[..., DISTANCE] = errors[..., SHAPE] * spread
    return Changes(sizes, errors)


def _standard_error(live_events: Array, base_events: Array) -> Array:
    return np.asarray(np.sqrt(1 / (live_events + 1e-6) + 1 / (base_events + 1e-6)))
