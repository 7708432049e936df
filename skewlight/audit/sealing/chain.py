"""Walking along the batches, a page at a time.

Each batch's checkpoint holds the digest of the one before, so the last signature vouches for all.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, repeat

from skewlight.audit.sealing import checkpoints, merkle
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.schema.digests import split_digests
from skewlight.store import batches
from skewlight.store.batches import BatchRow
from skewlight.store.database import Database, Transaction

PAGE_MEMBERS = 4_096
_PAGE_BATCHES = 512

#: A member, its leaf's hash, its index in the log, and its batch's number.
Sealed = tuple[int, bytes, int, int]


def next_rows(transaction: Transaction, after: int | None) -> list[BatchRow]:
    numbers = []
    member_count = 0
    for number, size in batches.member_bytes(transaction, after, _PAGE_BATCHES).items():
        if member_count < PAGE_MEMBERS:
            numbers.append(number)
            member_count += size // 8
    return batches.read_many(transaction, numbers)


class Chain:
    """Follows the batches in order, and reports those that do not fit."""

    def __init__(self, outside: Checkpoint | None, report: Callable[[str], None]):
        self._outside, self._report, self._keys = outside, report, list[str]()
        self.number: int | None = None
        self.latest: Checkpoint | None = None

    def has_more(self, transaction: Transaction) -> bool:
        last = batches.last_number(transaction)
        return last is not None and last != self.number

    def follow(self, rows: Sequence[BatchRow]) -> Iterator[Sealed]:
        """The members of the batches that agree with their own checkpoints."""
        for row in rows:
            expected = 0 if self.number is None else self.number + 1
            self.number, own = row.number, checkpoints.parse(row.checkpoint)
            if row.number != expected:
                self._report(f"{_span(expected, row.number - 1)} removed or renumbered.")
            elif own and self.latest and self.latest.number == own.number - 1:
                self._link(self.latest, own)
            if own is None or own.text != row.checkpoint:
                self._report(f"The checkpoint of batch {row.number} was changed.")
            elif own.number != row.number:
                self._report(f"Batch {own.number} was reordered: it stands at {row.number}.")
            else:
                yield from self._open(row, own)
            if self._outside and row.number == self._outside.number and own != self._outside:
                self._report(f"Batch {row.number} differs from the outside checkpoint.")
            self.latest = own

    def _link(self, before: Checkpoint, own: Checkpoint) -> None:
        if (own.previous, own.first) != (before.digest, before.first + before.size):
            self._report(f"Batch {before.number} or {own.number} was changed: they do not join.")
        if own.key != before.key:
            self._keys.append(before.key)
            if own.key in self._keys:
                self._report(f"Batch {own.number} is signed by a key that had been replaced.")

    def _open(self, row: BatchRow, own: Checkpoint) -> Iterable[Sealed]:
        whole = isinstance(row.members, bytes) and isinstance(row.leaves, bytes)
        if whole and hashlib.sha256(row.members).hexdigest() == own.members:
            members, hashes = checkpoints.unpack_members(row.members), split_digests(row.leaves)
            if (
                len(hashes) == len(members) == own.size > 0
                and merkle.root(hashes).hex() == own.root
                and checkpoints.record_range(members) == (row.lowest, row.highest)
            ):
                return zip(members, hashes, count(own.first), repeat(own.number))
        self._report(
            f"Batch {row.number} (indexes {own.first} to {own.first + own.size - 1}) was changed "
            "or reordered: it does not match its checkpoint."
        )
        return ()

    def finish(self, database: Database, trusted: PublicKeys) -> None:
        outside, reached = self._outside, -1 if self.number is None else self.number
        if outside and reached < outside.number:
            kept = self.latest.first + self.latest.size if self.latest else 0
            self._report(
                f"{_span(reached + 1, outside.number)} cut off the end: the log has {kept:,} "
                f"members, and the outside checkpoint {outside.first + outside.size:,}."
            )
        if self.latest and self.latest.fault(trusted):
            # The forgery begins after the last checkpoint that is properly signed.
            first = self.latest
            while first.number > 0:
                with database.read() as transaction:
                    before = checkpoints.stored(transaction, first.number - 1)
                if not before or before.number >= first.number or not before.fault(trusted):
                    break
                first = before
            self._report(f"Batch {first.number} {first.fault(trusted)}.")


def _span(first: int, last: int) -> str:
    return f"Batch {first} was" if first >= last else f"Batches {first} to {last} were"
