"""Finding out whether the ledger has a row with a given hash, while reading as little as possible.

Only parts that span a wanted time are looked at, and each is read once into a `HashSet`.
"""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.store.database import Database, Transaction
from skewlight.store.ledger import id_filters, parts, row_hashes
from skewlight.store.ledger.columns import VERSIONED, to_numpy
from skewlight.store.ledger.hash_sets import HashSet, is_among
from skewlight.store.ledger.parts import MICROSECONDS, Part
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable

log = logging.getLogger(__name__)

#: An event without a time is compared with at least this many of its model's latest predictions.
UNTIMED_HORIZON = 20_000_000
#: The hashes of this many rows of one period may wait in temporary files, at 8 bytes each. With
#: more rows out of order the results are the same, but parts are read many times.
_TIMED_CAPACITY = 200_000_000
#: After a file could not be read, no file is tried for this long, since each try may take seconds.
RETRY_SECONDS = 10
_UNUSED_SET_SECONDS = 2 * parts.DAY_SECONDS


class Comparison(NamedTuple):
    """What must be equal for two rows to match, and among which stored rows."""

    model_id: int
    #: Whether id, index and time must be equal. Otherwise id, index and answer must be.
    by_time: bool
    #: Whether the content must be equal too.
    with_content: bool = False
    #: Set if the new rows are for another version: the columns of the features that both have.
    #: Only the stored rows that named no version are then compared.
    shared_features: frozenset[str] | None = None


@dataclass(frozen=True)
class HashedRows:
    """Rows of the ledger, with the hashes that every comparison starts from."""

    table: pa.Table
    id_hashes: Array

    def __getitem__(self, rows: Array) -> "HashedRows":
        """`rows` is a mask."""
        return self if rows.all() else HashedRows(self.table.filter(rows), self.id_hashes[rows])

    def __len__(self) -> int:
        return len(self.id_hashes)

    @property
    def seconds(self) -> Array:
        return parts.microseconds_of(self.table["time"]) / MICROSECONDS

    def hashes(self, comparison: Comparison) -> Array:
        table = self.table
        names = row_hashes.name_hashes(self.id_hashes, to_numpy(table["index"]))
        if comparison.by_time:
            hashes = row_hashes.identity_hashes(names, parts.microseconds_of(table["time"]))
        else:
            hashes = row_hashes.answer_hashes(names, row_hashes.served_in(table))
        if comparison.with_content:
            hashes += row_hashes.content_hashes(table, comparison.shared_features)
        return hashes

    def stored_hashes(self, comparison: Comparison) -> Array:
        """The sorted hashes of those rows that new rows are compared with."""
        hashes = self.hashes(comparison)
        if comparison.shared_features is not None:
            hashes = hashes[~to_numpy(self.table[VERSIONED])]
        return np.sort(hashes)


@dataclass
class Matches:
    """Masks of the rows that were searched for."""

    is_present: Array
    #: The row may be in a file that cannot be read now.
    is_unknown: Array


class RowSearch:
    """One consumer's searches, and their caches. It is not thread-safe."""

    def __init__(self, database: Database):
        self._ledger = Ledger(database)
        self._clock = database.clock
        self._sets: dict[Comparison, HashSet] = {}
        self._used_at: dict[Comparison, float] = {}
        self._retry_at = -np.inf

    def find(
        self,
        transaction: Transaction,
        comparison: Comparison,
        rows: HashedRows,
        after_serial: int,
        head: int,
    ) -> Matches:
        """Search a version's parts with serials after `after_serial`. `head` is its last serial.

        Raises PartGone if a part has been rewritten since the transaction listed it.
        """
        known = self._set_for(comparison, head)
        seconds = rows.seconds
        if comparison.by_time:
            period = float(seconds.min()), float(seconds.max())
            listed = parts.overlapping(
                transaction, [comparison.model_id], "predictions", *period, after_serial
            )
        else:
            period = -np.inf, np.inf
            unread_after = known.complete_until(after_serial)
            listed = parts.overlapping(
                transaction, [comparison.model_id], "predictions", after_serial=unread_after
            )
        hashes = rows.hashes(comparison)
        order = np.argsort(hashes)
        matches = Matches(np.zeros(len(rows), bool), np.zeros(len(rows), bool))
        matches.is_present[order] = known.search(hashes[order], *period)
        missing_parts = _not_held(known, listed, seconds if comparison.by_time else None)
        # A search by content ends once every row is found, and most repeats are recent.
        for part in missing_parts[::-1] if comparison.with_content else missing_parts:
            if comparison.with_content and matches.is_present.all():
                break
            self._search_part(transaction, comparison, part, rows, hashes, matches)
        if not comparison.by_time and not _not_held(known, missing_parts, None):
            known.note_serials(after_serial + 1, head)
        matches.is_unknown &= ~matches.is_present
        return matches

    def remember(self, model_id: int, rows: HashedRows, first_serial: int) -> None:
        """Take note of rows that have just been committed, so that they need never be read."""
        seconds = rows.seconds
        for comparison, known in self._sets.items():
            if comparison.model_id == model_id and not comparison.with_content:
                known.add(rows.stored_hashes(comparison), seconds.min(), seconds.max())
                known.note_serials(first_serial, first_serial + len(rows) - 1)

    def prepare_for(self, comparison: Comparison) -> None:
        """Let `remember` keep the hashes for this comparison from now on."""
        self._set_for(comparison, head=None)

    def close(self) -> None:
        for comparison in list(self._sets):
            self._drop(comparison)

    def _search_part(
        self,
        transaction: Transaction,
        comparison: Comparison,
        part: Part,
        rows: HashedRows,
        hashes: Array,
        matches: Matches,
    ) -> None:
        """Read a part into the cache, and add what it has to `matches`."""

        def may_be_in_part() -> Array:
            is_possible = ~matches.is_present
            if comparison.by_time:
                is_possible &= (rows.seconds >= part.earliest) & (rows.seconds <= part.latest)
            shards = id_filters.read(transaction, part.id) if is_possible.any() else []
            return is_possible & _may_contain(shards, rows.id_hashes)

        if comparison.with_content and not may_be_in_part().any():
            return
        stored = self._read(part, _needed_columns(comparison, rows))
        if stored is None:
            matches.is_unknown |= may_be_in_part()
            return
        stored_hashes = stored.stored_hashes(comparison)
        matches.is_present |= is_among(hashes, stored_hashes)
        self._sets[comparison].add_part(stored_hashes, part)

    def _read(self, part: Part, columns: list[str] | None) -> HashedRows | None:
        """None if the part cannot be read now."""
        if part.is_file and self._has_failed():
            return None
        try:
            table = self._ledger.read(part, columns)
        except LedgerUnavailable as error:
            log.warning("%s Events that it may hold already will wait.", error)
            self._retry_at = self._clock.monotonic() + RETRY_SECONDS
            return None
        return HashedRows(table, id_filters.hash_ids(table["id"]))

    def _has_failed(self) -> bool:
        return self._clock.monotonic() < self._retry_at

    def _set_for(self, comparison: Comparison, head: int | None) -> HashSet:
        now = self._clock.monotonic()
        self._used_at[comparison] = now
        for other, known in list(self._sets.items()):
            # Serials run backwards only if a backup has been restored.
            is_outdated = other == comparison and head is not None and known.last_serial > head
            if is_outdated or self._used_at[other] < now - _UNUSED_SET_SECONDS:
                self._drop(other)
        if comparison not in self._sets:
            capacity = _TIMED_CAPACITY if comparison.by_time else UNTIMED_HORIZON
            self._sets[comparison] = HashSet(capacity)
        return self._sets[comparison]

    def _drop(self, comparison: Comparison) -> None:
        self._sets.pop(comparison).close()


def _needed_columns(comparison: Comparison, rows: HashedRows) -> list[str] | None:
    """None stands for all columns."""
    if comparison.with_content:
        return None
    key_columns = ["time"] if comparison.by_time else row_hashes.answer_columns(rows.table)
    return ["id", "index", VERSIONED, *key_columns]


def _not_held(known: HashSet, listed: list[Part], seconds: Array | None) -> list[Part]:
    """The parts that span one of these times, if there are times, and that the set lacks."""
    if seconds is None:
        return [part for part in listed if not known.holds(part, since=np.inf)]
    seconds = np.sort(seconds)
    starts = np.searchsorted(seconds, [part.earliest for part in listed]).tolist()
    return [
        part
        for part, start in zip(listed, starts, strict=True)
        if start < len(seconds)
        and seconds[start] <= part.latest
        and not known.holds(part, seconds[start])
    ]


def _may_contain(shards: list[bytes], id_hashes: Array) -> Array:
    return id_filters.may_contain(shards, id_hashes) if shards else np.ones(len(id_hashes), bool)
