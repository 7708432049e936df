"""The rule that says which predictions a label is for. It works on arrays, and reads nothing.

A label goes to the latest prediction with its id that is not after the label's own time. That
prediction is the *anchor*. Another version's prediction with the same id gets the label too, if it
is so near the anchor that both were made for the same request.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.store.ledger.parts import MICROSECONDS

#: Two versions' predictions are for the same request if they are at most this far apart.
SAME_REQUEST_SECONDS = 300
#: Versions that serve side by side may score a nightly batch hours apart. The limit is half a day,
#: because ids that restart daily come again after about a whole one.
SIDE_BY_SIDE_SECONDS = 12 * 3_600
#: A label may be dated this long before its only prediction, as it is when it has a date alone.
_EARLY_SECONDS = 86_400
_NONE = -1
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Version:
    id: int
    is_retired: bool
    #: The times of its first and last predictions, in seconds.
    earliest: float
    latest: float


class Labels(NamedTuple):
    #: A small whole number for each pair of id and index.
    keys: Array
    #: In microseconds. Where `timed` is false, it is the label's arrival.
    times: Array
    timed: Array


class Matches(NamedTuple):
    #: By version id, the rows of the labels, and the row of each one's prediction.
    rows: dict[int, tuple[Array, Array]]
    #: Whether a label has no time of its own, and could be for predictions of several times.
    is_ambiguous: Array


class Timeline:
    """One version's predictions, searchable by key and time. Results are rows, or -1 for none."""

    def __init__(self, keys: Array, times: Array):
        self._distinct_times, ranks = np.unique(times, return_inverse=True)
        self._stride = len(self._distinct_times) + 1
        positions = keys * self._stride + ranks
        self._order = np.argsort(positions)
        self._positions = positions[self._order]
        self.keys = keys
        self.times = times

    def around(self, keys: Array, times: Array | int) -> tuple[Array, Array]:
        """Each key's last prediction that is not after its time, and its first one that is."""
        ranks = np.searchsorted(self._distinct_times, times, side="right")
        following = np.searchsorted(self._positions, keys * self._stride + ranks)
        return self._row_with_key(following - 1, keys), self._row_with_key(following, keys)

    def ends(self, keys: Array) -> tuple[Array, Array]:
        """Each key's first and last prediction."""
        return self.around(keys, -_NEVER)[1], self.around(keys, _NEVER)[0]

    def times_of(self, rows: Array, missing: int) -> Array:
        return np.where(rows == _NONE, missing, self.times[rows])

    def rows_that_matter(self, labels: Labels) -> Array:
        """The only rows on which the matches of these labels depend."""
        rows = np.concatenate([*self.around(labels.keys, labels.times), *self.ends(labels.keys)])
        return np.unique(rows[rows != _NONE])

    def _row_with_key(self, places: Array, keys: Array) -> Array:
        rows = self._order[np.clip(places, 0, len(self._order) - 1)]
        is_inside = (places >= 0) & (places < len(self._order))
        return np.where(is_inside & (self.keys[rows] == keys), rows, _NONE)


def match(
    labels: Labels, versions: Sequence[Version], timelines: Mapping[int, Timeline]
) -> Matches:
    """Match labels with the predictions of one model's versions."""
    label_rows = [
        np.flatnonzero(np.isin(labels.keys, timelines[version.id].keys)) for version in versions
    ]
    anchor_times, anchor_versions = _anchors(labels, versions, timelines, label_rows)
    is_early = anchor_times > labels.times
    has_others = np.zeros(len(labels.keys), bool)
    pairs = {}
    for version, rows in zip(versions, label_rows, strict=True):
        timeline = timelines[version.id]
        keys = labels.keys[rows]
        nearest = _nearest(timeline, keys, anchor_times[rows])
        windows = np.array([_window(version, other) for other in versions])[anchor_versions[rows]]
        is_match = np.abs(timeline.times[nearest] - anchor_times[rows]) <= windows
        matched = np.where(is_match, nearest, _NONE)
        first, last = timeline.ends(keys)
        has_earlier_other = (first != matched) & (timeline.times[first] <= labels.times[rows])
        has_any_other = (first != matched) | (last != matched)
        has_others[rows] |= np.where(is_early[rows], has_any_other, has_earlier_other)
        pairs[version.id] = rows[is_match], nearest[is_match]
    is_ambiguous = has_others & ~labels.timed
    is_too_early = anchor_times - _EARLY_SECONDS * MICROSECONDS > labels.times
    must_wait = labels.timed & is_early & (has_others | is_too_early)
    is_told = ~(is_ambiguous | must_wait)
    rows_by_version = {
        version_id: (rows[is_told[rows]], predictions[is_told[rows]])
        for version_id, (rows, predictions) in pairs.items()
    }
    return Matches(rows_by_version, is_ambiguous)


def _anchors(
    labels: Labels,
    versions: Sequence[Version],
    timelines: Mapping[int, Timeline],
    label_rows: Sequence[Array],
) -> tuple[Array, Array]:
    """Each anchor's time, and the place of its version among `versions`.

    If every prediction with the id is after the label, the anchor is the first of them.
    """
    # The rank of a prediction is lower the better an anchor it is.
    best_ranks = np.full(len(labels.keys), _NEVER)
    anchor_times = np.zeros(len(labels.keys), np.int64)
    anchor_versions = np.zeros(len(labels.keys), int)
    for place, (version, rows) in enumerate(zip(versions, label_rows, strict=True)):
        timeline = timelines[version.id]
        before, after = timeline.around(labels.keys[rows], labels.times[rows])
        times = timeline.times[np.where(before == _NONE, after, before)]
        ranks = np.abs(labels.times[rows] - times) + (before == _NONE) * (_NEVER // 2)
        is_better = ranks < best_ranks[rows]
        best_ranks[rows[is_better]] = ranks[is_better]
        anchor_times[rows[is_better]] = times[is_better]
        anchor_versions[rows[is_better]] = place
    return anchor_times, anchor_versions


def _nearest(timeline: Timeline, keys: Array, times: Array) -> Array:
    before, after = timeline.around(keys, times)
    gap_before = times - timeline.times_of(before, -_NEVER // 2)
    gap_after = timeline.times_of(after, _NEVER // 2) - times
    return np.where(gap_before <= gap_after, before, after)


def _window(first: Version, second: Version) -> int:
    """How far apart, in microseconds, these versions' predictions for one request may be."""
    have_overlapped = first.earliest <= second.latest and second.earliest <= first.latest
    are_side_by_side = have_overlapped or not (first.is_retired or second.is_retired)
    return (SIDE_BY_SIDE_SECONDS if are_side_by_side else SAME_REQUEST_SECONDS) * MICROSECONDS
