"""The latest events, grouped by the values of one segment field.

Nothing is kept for each value, so a field may have any number of them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors.history import CountHistory
from skewlight.monitors.observation import Observation
from skewlight.monitors.traffic import constants
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FAR_OUT, FIRST_VALUE, MISSING, UNSEEN, shares
from skewlight.store import binned_events
from skewlight.store.binned_events import SEGMENT_BYTES

#: Odd numbers that hash a value's eight-byte words into one.
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=SEGMENT_BYTES // 8, dtype=np.uint64)
_MULTIPLIERS = _MULTIPLIERS * np.uint64(2) + np.uint64(1)


@dataclass(frozen=True)
class SegmentWindow:
    """A *row* is an index into `events`. A *segment* is an index among the distinct values."""

    field: str
    #: The feature's track if the field is a feature, and else None.
    track: int | None
    events: Array
    values: Array
    #: Each event's block.
    blocks: Array

    @cached_property
    def segment_of_row(self) -> Array:
        words = np.ascontiguousarray(self.values).view("<u8").reshape(len(self.values), -1)
        # A product carries no high bit downwards, so the words are folded first.
        hashes = (words ^ (words >> np.uint64(29))) @ _MULTIPLIERS
        return np.asarray(np.unique(hashes, return_inverse=True)[1])

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.segment_of_row)

    def rows_of(self, segment: int) -> Array:
        return np.flatnonzero(self.segment_of_row == segment)

    def rows_with(self, value: str) -> Array:
        return np.flatnonzero(self.values == value.encode("latin-1"))

    def value(self, row: int) -> str:
        """The value's bytes as a string that can be stored. `shown` makes it readable."""
        return str(self.values[row].decode("latin-1"))

    def first_row_after(self, block: int) -> int:
        return int(np.searchsorted(self.blocks, block, side="right"))

    def counts(self, rows: Array | slice, features: int) -> Array:
        """Shape (features, BINS)."""
        flat_bins = self.events["bins"][rows, :features] + BINS * np.arange(features)
        return np.bincount(flat_bins.ravel(), minlength=features * BINS).reshape(features, BINS)


def shown(value: str) -> str:
    return value.encode("latin-1").decode(errors="ignore")


def segment_windows(observation: Observation, history: CountHistory) -> list[SegmentWindow]:
    """One for each field. There are none before the history has any events one by one."""
    bundle = observation.model.bundle
    lengths = [len(block) for block in history.binned]
    if not bundle.manifest.segments or not sum(lengths):
        return []
    events = binned_events.concatenate(list(history.binned), history.binned[0].dtype)
    blocks = np.repeat(np.arange(history.now - len(lengths), history.now) + 1, lengths)
    names = bundle.schema.names
    return [
        SegmentWindow(
            field=field,
            track=names.index(field) if field in names else None,
            events=events,
            values=events["segments"][:, index],
            blocks=blocks,
        )
        for index, field in enumerate(bundle.manifest.segments)
    ]


def impossible_bins(observation: Observation, tracks: int | slice, live: Array) -> Array:
    """A mask of the shape of `live`, (..., BINS): the bins that no other population explains.

    A segment without a past can only be compared with other people. So of the signs of a break,
    only these count there: nulls, unseen codes, values far out, and nearly all values in one place.
    If `tracks` is a slice, the last axis but one runs over those tracks.
    """
    normal = shares(observation.normal.counts[ALL, tracks])
    live = shares(live)
    is_value = np.arange(BINS) >= FIRST_VALUE
    from_below = np.cumsum(normal * is_value, axis=-1)
    from_above = np.cumsum(normal[..., ::-1], axis=-1)[..., ::-1]
    is_fullest = np.arange(BINS) == live.argmax(axis=-1, keepdims=True)
    places = [
        (normal == 0, constants.NOVEL_MAJORITY),
        (from_below <= constants.THIN_TAIL_SHARE, constants.CROWDED_SHARE),
        (from_above <= constants.THIN_TAIL_SHARE, constants.CROWDED_SHARE),
        (is_fullest & (normal <= constants.THIN_BIN_SHARE), constants.CROWDED_SHARE),
    ]
    bins = np.zeros(live.shape, bool)
    bins[..., FAR_OUT] = True
    for place, least_share in places:
        bins |= place & ((live * (place & is_value)).sum(axis=-1, keepdims=True) >= least_share)
    bins &= ~observation.model.bundle.binner.categorical[tracks, None]
    bins[..., [MISSING, UNSEEN]] = True
    return np.asarray(bins & (live > normal))
