"""Reading the batches in order, and checking that they form an unbroken chain.

Each batch's checkpoint holds the digest of the checkpoint before it. If every link fits, the last
signature therefore vouches for all batches.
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

#: A page of batches ends at whichever of these two limits it reaches first.
PAGE_MEMBERS = 4_096
_PAGE_BATCHES = 512

#: A member, its leaf's hash, its index in the log, and its batch's number.
#: It is a plain tuple for speed, because verification makes one for every member.
Sealed = tuple[int, bytes, int, int]


def next_rows(transaction: Transaction, after: int | None) -> list[BatchRow]:
    """Read the page of batches that follows batch number `after`, or the first page."""
    numbers = []
    member_count = 0
    for number, packed_bytes in batches.member_bytes(transaction, after, _PAGE_BATCHES).items():
        if member_count < PAGE_MEMBERS:
            numbers.append(number)
            member_count += packed_bytes // checkpoints.MEMBER_BYTES
    return batches.read_many(transaction, numbers)


class Chain:
    """Follows the batches in order, and reports those that do not fit."""

    def __init__(self, outside: Checkpoint | None, report: Callable[[str], None]):
        self._outside = outside
        self._report = report
        self._retired_keys: list[str] = []
        #: The number and the checkpoint of the last batch that was followed.
        self.number: int | None = None
        self.latest: Checkpoint | None = None

    def has_more(self, transaction: Transaction) -> bool:
        last = batches.last_number(transaction)
        return last is not None and last != self.number

    def follow(self, rows: Sequence[BatchRow]) -> Iterator[Sealed]:
        """Check the next batches, and yield the members of each that matches its checkpoint."""
        for row in rows:
            expected = 0 if self.number is None else self.number + 1
            self.number = row.number
            checkpoint = checkpoints.parse(row.checkpoint)
            if row.number != expected:
                self._report(f"{_batches_were(expected, row.number - 1)} removed or renumbered.")
            elif checkpoint and self.latest and self.latest.number == checkpoint.number - 1:
                self._check_link(self.latest, checkpoint)
            if checkpoint is None or checkpoint.text != row.checkpoint:
                self._report(f"The checkpoint of batch {row.number} was changed.")
            elif checkpoint.number != row.number:
                self._report(f"Batch {checkpoint.number} was reordered: it stands at {row.number}.")
            else:
                yield from self._checked_members(row, checkpoint)
            if self._outside and row.number == self._outside.number and checkpoint != self._outside:
                self._report(f"Batch {row.number} differs from the outside checkpoint.")
            self.latest = checkpoint

    def _check_link(self, previous: Checkpoint, checkpoint: Checkpoint) -> None:
        if checkpoint.previous != previous.digest or checkpoint.first != previous.end:
            self._report(
                f"Batch {previous.number} or {checkpoint.number} was changed: they do not join."
            )
        if checkpoint.key != previous.key:
            self._retired_keys.append(previous.key)
            if checkpoint.key in self._retired_keys:
                self._report(
                    f"Batch {checkpoint.number} is signed by a key that had been replaced."
                )

    def _checked_members(self, row: BatchRow, checkpoint: Checkpoint) -> Iterable[Sealed]:
        """Return the batch's members. If it does not match, report that and return none."""
        is_readable = isinstance(row.members, bytes) and isinstance(row.leaves, bytes)
        if is_readable and hashlib.sha256(row.members).hexdigest() == checkpoint.members:
            members = checkpoints.unpack_members(row.members)
            hashes = split_digests(row.leaves)
            if (
                len(hashes) == len(members) == checkpoint.size > 0
                and merkle.root(hashes).hex() == checkpoint.root
                and checkpoints.record_range(members) == (row.lowest, row.highest)
            ):
                return zip(members, hashes, count(checkpoint.first), repeat(checkpoint.number))
        self._report(
            f"Batch {row.number} (indexes {checkpoint.first} to {checkpoint.end - 1}) was changed "
            "or reordered: it does not match its checkpoint."
        )
        return ()

    def finish(self, database: Database, trusted: PublicKeys) -> None:
        """After the last batch, check that nothing was cut off and that the signature is valid."""
        outside = self._outside
        last_number = -1 if self.number is None else self.number
        if outside and last_number < outside.number:
            member_count = self.latest.end if self.latest else 0
            self._report(
                f"{_batches_were(last_number + 1, outside.number)} cut off the end: the log has "
                f"{member_count:,} members, and the outside checkpoint {outside.end:,}."
            )
        if self.latest and self.latest.fault(trusted):
            forged = _first_forged(database, self.latest, trusted)
            self._report(f"Batch {forged.number} {forged.fault(trusted)}.")


def _first_forged(database: Database, forged: Checkpoint, trusted: PublicKeys) -> Checkpoint:
    """Go back from a checkpoint with a bad signature to the first of the run of bad ones."""
    while forged.number > 0:
        with database.read() as transaction:
            previous = checkpoints.stored(transaction, forged.number - 1)
        if not previous or previous.number >= forged.number or not previous.fault(trusted):
            break
        forged = previous
    return forged


def _batches_were(first: int, last: int) -> str:
    return f"Batch {first} was" if first >= last else f"Batches {first} to {last} were"
