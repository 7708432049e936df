"""The counts of any window that ends in a stretch of blocks, for all those blocks at once."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from skewlight.monitors.history import Block, CountHistory, first_checkpoint
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FIRST_VALUE, UNSEEN
from skewlight.stats.changes import angle


class Windows(NamedTuple):
    """Some windows, by the rows of the stretch's totals at which they start and end."""

    starts: Array
    ends: Array


class Candidates(NamedTuple):
    """Histograms that deserve a closer look. Each array has an entry for each histogram."""

    #: The index of its window.
    windows: Array
    scopes: Array
    tracks: Array


class Stretch:
    def __init__(self, history: CountHistory, later: Sequence[Block], reach: int, normal: Array):
        """The stretch is the history's latest block and the `later` ones.

        No window starts more than `reach` blocks before it. `normal` has the normal counts.
        """
        #: The numbers of its blocks.
        self.blocks = range(history.now, history.now + len(later) + 1)
        first = int(np.searchsorted(history.blocks, history.now - reach))
        self._checkpoints = np.r_[history.blocks[first:-1], self.blocks].astype(int)
        new_totals = accumulate((block.counts for block in later), initial=history.totals[-1])
        self._totals = np.array([*history.totals[first:-1], *new_totals])
        self._totals -= history.totals[first]
        self._sets = _Sets(self._totals[-1], normal)
        self._inside, self._among = self._sets.count(self._totals)
        self._normal_inside, self._normal_among = self._sets.count(normal[None])

    def windows(self, blocks: Sequence[int], spans: Sequence[range]) -> Windows:
        """Each span as the history gives it at its block, by when some checkpoints have expired."""
        bounds = [
            (first_checkpoint(max(span.start, 0), block), first_checkpoint(span.stop, block))
            for block, span in zip(blocks, spans, strict=True)
        ]
        return Windows(*np.searchsorted(self._checkpoints, np.reshape(bounds, (-1, 2)).T))

    def latest(self, blocks: Sequence[int], length: int) -> Windows:
        return self.windows(blocks, [range(block - length, block) for block in blocks])

    def counts(self, windows: Windows, candidates: Candidates) -> Array:
        """Shape (candidates, BINS)."""
        index, scopes, tracks = candidates
        at_end = self._totals[windows.ends[index], scopes, tracks]
        return np.asarray(at_end - self._totals[windows.starts[index], scopes, tracks])

    def events(self, windows: Windows, scope: int) -> Array:
        """How many events of this scope each window has."""
        totals = self._totals[:, scope, -1].sum(axis=1)
        return np.asarray(totals[windows.ends] - totals[windows.starts])

    def changed(self, live: Windows, base: Windows | None, errors: float) -> Candidates:
        """The histograms in which the share of some set of bins differs by this many errors.

        Without a `base`, the windows are compared with the normal counts.
        """
        inside, among = self._set_counts(live)
        base_inside, base_among = (
            self._set_counts(base) if base else (self._normal_inside, self._normal_among)
        )
        change = angle(inside, among) - angle(base_inside, base_among)
        has_changed = change * change * among * base_among > errors**2 * (among + base_among)
        windows, sets = np.divmod(np.flatnonzero(has_changed), has_changed.shape[1])
        is_candidate = np.zeros((len(inside), *self._totals.shape[1:3]), bool)
        is_candidate.reshape(len(inside), -1)[windows, self._sets.histograms[sets]] = True
        return Candidates(*np.nonzero(is_candidate))

    def _set_counts(self, windows: Windows) -> tuple[Array, Array]:
        inside = self._inside[windows.ends] - self._inside[windows.starts]
        return inside, self._among[windows.ends] - self._among[windows.starts]


class _Sets:
    """The sets of bins that are tested, of all histograms in one row. Empty bins are left out.

    They are each bin, the values up to each bin, and each histogram's bins that are normally empty.
    """

    def __init__(self, live: Array, normal: Array):
        is_used = ((live > 0) | (normal > 0)).reshape(-1, BINS)
        # This gives every histogram at least one column.
        is_used[:, UNSEEN] = True
        self._columns = np.flatnonzero(is_used)
        self._of_column, bins = np.divmod(self._columns, BINS)
        self._is_novel = (normal.ravel()[self._columns] == 0) | (bins == UNSEEN)
        histograms = np.arange(len(is_used))
        self._starts = np.searchsorted(self._columns, histograms * BINS)
        self._value_starts = np.searchsorted(self._columns, histograms * BINS + FIRST_VALUE)
        self._ends = np.r_[self._starts[1:], len(self._columns)]
        self._values = np.flatnonzero(bins >= FIRST_VALUE)
        #: For each set, the index of its histogram among those of all scopes and tracks.
        self.histograms = np.r_[self._of_column, self._of_column[self._values], histograms]

    def count(self, counts: Array) -> tuple[Array, Array]:
        """From shape (rows, scopes, tracks, BINS): the events in each set, and those that could be.

        Both have the shape (rows, sets).
        """
        by_bin = counts.reshape(len(counts), -1).take(self._columns, axis=1)
        running = np.zeros((len(by_bin), len(self._columns) + 1), by_bin.dtype)
        np.cumsum(by_bin, axis=1, out=running[:, 1:])
        events = running[:, self._ends] - running[:, self._starts]
        before_values = running[:, self._value_starts]
        values = running[:, self._ends] - before_values
        of_value = self._of_column[self._values]
        inside = (
            by_bin,
            running.take(self._values + 1, axis=1) - before_values.take(of_value, axis=1),
            np.add.reduceat(by_bin * self._is_novel, self._starts, axis=1),
        )
        among = events.take(self._of_column, axis=1), values.take(of_value, axis=1), events
        return np.hstack(inside, dtype=np.float32), np.hstack(among, dtype=np.float32)
