"""A cache of the hashes of one model version's rows, which knows which parts it holds.

It is a log-structured merge tree (O'Neil and others, 1996): sorted runs that are merged as they
grow. A full run moves to a nameless temporary file, so memory stays flat. It is forgotten once
events no longer fall into its times, so traffic that comes in order keeps next to nothing.
"""

import mmap
import tempfile
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.store.ledger.parts import Part

#: A run is full with this many hashes, which take 8 MB.
FULL_RUN = 1 << 20
#: A full run is forgotten after this many searches in a row that had no need of it.
_MOST_IDLE_SEARCHES = 64
#: Other consumers' rows leave gaps between the known ranges of serials. The oldest ranges go first.
_MOST_SERIAL_RANGES = 1_000


@dataclass
class _Run:
    """Sorted hashes, in memory or in a file."""

    storage: Array | IO[bytes]
    size: int
    earliest: float
    latest: float
    #: The parts that it holds, other than those that the set knows by their serials.
    part_ids: set[int] = field(default_factory=set)
    idle_searches: int = 0

    def has(self, sorted_hashes: Array) -> Array:
        if isinstance(self.storage, np.ndarray):
            return is_among(sorted_hashes, self.storage)
        # A lasting mapping would make the whole file count as this process's memory.
        with mmap.mmap(self.storage.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
            return is_among(sorted_hashes, np.frombuffer(mapping, np.uint64))


def is_among(hashes: Array, sorted_hashes: Array) -> Array:
    """Whether each of `hashes` is one of `sorted_hashes`. It is quickest if both are sorted."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    places = np.searchsorted(sorted_hashes, hashes)
    return np.asarray(sorted_hashes.take(places, mode="clip") == hashes)


class HashSet:
    """Holds at most about `capacity` hashes, and forgets the oldest runs first."""

    def __init__(self, capacity: int):
        self._capacity = capacity
        self._full_runs: list[_Run] = []
        self._growing_runs: list[_Run] = []
        #: The set has every row in these ranges of serials, if it is later than `_forgotten_until`.
        #: Ranges outlast folding, which gives the same rows another part.
        self._serial_ranges: list[tuple[int, int]] = []
        self._forgotten_until = -np.inf

    @property
    def last_serial(self) -> int:
        return self._serial_ranges[-1][1] if self._serial_ranges else 0

    def complete_until(self, after: int) -> int:
        """Up to which serial all rows after the serial `after` have been added."""
        place = bisect_right(self._serial_ranges, (after + 1, np.inf))
        return max(after, self._serial_ranges[place - 1][1]) if place else after

    def search(self, sorted_hashes: Array, since: float, until: float) -> Array:
        """Which of these hashes the set has, among the rows of this period."""
        is_present = np.zeros(len(sorted_hashes), bool)
        for run in [*self._full_runs, *self._growing_runs]:
            run.idle_searches += 1
            if run.earliest <= until and run.latest >= since:
                run.idle_searches = 0
                is_present |= run.has(sorted_hashes)
        for run in [run for run in self._full_runs if run.idle_searches > _MOST_IDLE_SEARCHES]:
            self._forget(run)
        return is_present

    def holds(self, part: Part, since: float) -> bool:
        """Whether the set has all of the part's rows from this time on."""
        has_serials = self.complete_until(part.first_serial - 1) >= part.last_serial
        if has_serials and since > self._forgotten_until:
            return True
        return any(part.id in run.part_ids for run in [*self._full_runs, *self._growing_runs])

    def add_part(self, sorted_hashes: Array, part: Part) -> None:
        is_consecutive = part.rows == part.last_serial - part.first_serial + 1
        is_known_by_serials = is_consecutive and part.earliest > self._forgotten_until
        part_ids = set() if is_known_by_serials else {part.id}
        self.add(sorted_hashes, part.earliest, part.latest, part_ids)
        if is_consecutive:
            self.note_serials(part.first_serial, part.last_serial)

    def add(
        self, sorted_hashes: Array, earliest: float, latest: float, part_ids: set[int] | None = None
    ) -> None:
        """Add the hashes of rows whose times lie from `earliest` to `latest`."""
        part_ids = set(part_ids or ())
        runs = self._growing_runs
        while runs and runs[-1].size <= 2 * len(sorted_hashes):
            run = runs.pop()
            assert isinstance(run.storage, np.ndarray)
            sorted_hashes = np.concatenate([run.storage, sorted_hashes])
            sorted_hashes.sort()
            earliest = min(earliest, run.earliest)
            latest = max(latest, run.latest)
            part_ids |= run.part_ids
        run = _Run(sorted_hashes, len(sorted_hashes), earliest, latest, part_ids)
        if run.size < FULL_RUN:
            runs.append(run)
            return
        self._full_runs.append(run)
        try:
            run.storage = tempfile.TemporaryFile()  # noqa: SIM115
            run.storage.write(sorted_hashes.data)
            run.storage.flush()
        except OSError:
            # Without room for temporary files, the rows are read again when they are needed.
            self._forget(run)
        while sum(run.size for run in self._full_runs[1:]) >= self._capacity:
            self._forget(self._full_runs[0])

    def note_serials(self, first: int, last: int) -> None:
        """Take note that every row from the serial `first` to `last` has been added."""
        apart = []
        for start, end in self._serial_ranges:
            if end < first - 1 or start > last + 1:
                apart.append((start, end))
            else:
                first = min(first, start)
                last = max(last, end)
        self._serial_ranges = sorted([*apart, (first, last)])[-_MOST_SERIAL_RANGES:]

    def close(self) -> None:
        """Delete the temporary files."""
        while self._full_runs:
            self._forget(self._full_runs[0])

    def _forget(self, run: _Run) -> None:
        self._full_runs = [other for other in self._full_runs if other is not run]
        self._forgotten_until = max(self._forgotten_until, run.latest)
        if not isinstance(run.storage, np.ndarray):
            # Closing writes what is buffered, which fails again if the disk is full.
            with suppress(OSError):
                run.storage.close()
