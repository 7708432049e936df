"""Tell which segments have a break that shows in the counts of all traffic.

Each segment's change is measured against its own past. If no segment has changed, only their mix
has, and nothing is broken.
"""

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors.observation import Observation
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.segment_window import SegmentWindow, impossible_bins
from skewlight.monitors.traffic.state import Confinement
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FIRST_VALUE, shares
from skewlight.stats.g_test import bins_of_set, deviance, set_counts


def confine(
    observation: Observation, window: SegmentWindow, track: int, onset: int
) -> Confinement | None:
    """None if the break that began after the block `onset` is not confined to a few segments."""
    bins = window.events["bins"][:, track]
    # The block before the onset may already hold the first broken events.
    before = slice(
        window.first_row_after(onset - 1 - constants.CONFINEMENT_BLOCKS),
        window.first_row_after(onset - 1),
    )
    latest = int(window.blocks[-1]) - constants.CONFINEMENT_BLOCKS
    during = slice(window.first_row_after(max(onset, latest)), None)
    base = np.bincount(bins[before], minlength=BINS).astype(float)
    if not base.any():
        base = observation.normal.counts[ALL, track]
    gaining = _gaining_bins(np.bincount(bins[during], minlength=BINS), base)
    base_share = shares(base)[gaining].sum()

    def by_segment(rows: slice) -> tuple[Array, Array]:
        segments = window.segment_of_row[rows]
        count = len(window.sizes)
        return np.bincount(segments, gaining[bins[rows]], count), np.bincount(segments, None, count)

    inside, sizes = by_segment(during)
    inside_before, sizes_before = by_segment(before)
    has_past = sizes_before >= constants.MIN_REST_EVENTS
    expected = np.where(has_past, inside_before / np.maximum(sizes_before, 1), base_share)
    excess = inside - sizes * expected
    total_excess = inside.sum() - sizes.sum() * base_share
    if total_excess <= 0:
        return None
    if excess.sum() < constants.SOUND_REST_SHARE * total_excess:
        grown = [int((inside - sizes * base_share).argmax())]
        return Confinement(onset, window.field, _values(window, grown), is_population=True)

    # The variance allows for the error of the expected share, and is never that of no events.
    variances = (sizes * expected * (1 - expected) + 1) * (
        1 + has_past * sizes / np.maximum(sizes_before, 1)
    )
    rates = excess / np.maximum(sizes, 1)
    is_changed = excess > constants.SEGMENT_CAUTION * np.sqrt(variances)
    is_changed &= rates > constants.SOUND_REST_SHARE * rates[is_changed].max(initial=0)
    changed = np.flatnonzero(is_changed).tolist()
    rest_events = sizes[~is_changed].sum()
    if not 0 < len(changed) <= constants.MAX_NAMED_SEGMENTS:
        return None
    rate = excess[is_changed].sum() / sizes[is_changed].sum()
    rest_excess = excess[~is_changed].sum()
    # The rest must be large enough to have shown the change, had it been there.
    would_show = rest_events * rate >= constants.MIN_REST_EVENTS / 2
    is_sound = rest_excess < constants.SOUND_REST_SHARE * min(rate * rest_events, excess.sum())
    if rest_events < constants.MIN_REST_EVENTS or not would_show or not is_sound:
        return None

    live = np.bincount(bins[during][is_changed[window.segment_of_row[during]]], minlength=BINS)
    odd_bins = impossible_bins(observation, track, live)
    odd_gain = (shares(live) - shares(base))[odd_bins].sum()
    is_population = not has_past[changed].any() and odd_gain < constants.SOUND_REST_SHARE * rate
    return Confinement(onset, window.field, _values(window, changed), bool(is_population))


def _gaining_bins(live: Array, base: Array) -> Array:
    """A mask over the bins: the set whose share has grown most surely."""
    inside, among = set_counts(live)
    base_inside, base_among = set_counts(base)
    changed_set = int(deviance(inside, among, base_inside, base_among).argmax())
    bins = bins_of_set(changed_set)
    if (
        inside[changed_set] * base_among[changed_set]
        > base_inside[changed_set] * among[changed_set]
    ):
        return bins
    return np.asarray(~bins & (np.arange(BINS) >= min(changed_set, FIRST_VALUE)))


def _values(window: SegmentWindow, segments: list[int]) -> list[str]:
    return sorted(window.value(window.rows_of(segment)[0]) for segment in segments)
