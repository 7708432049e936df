"""Checking the whole log against the outside checkpoint, a page at a time.

Each batch's checkpoint holds the digest of the one before, so the last signature vouches for all.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.audit.database import Database, among
from skewlight.audit.sealing import checkpoints, leaves, merkle, strays
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.audit.sealing.members import MemberCheck, Sealed
from skewlight.audit.tables import batches

MOST_PROBLEMS = 50
_PAGE_MEMBERS, _PAGE_BATCHES = 4_096, 512
_THREADS = 3


@dataclass
class Verification:
    records: int = 0
    entries: int = 0
    erased: int = 0
    #: Records and entries that are not yet sealed, and so not vouched for.
    unsealed: int = 0
    checkpoint: Checkpoint | None = None
    #: The first MOST_PROBLEMS of them, and how many there are.
    problems: list[str] = field(default_factory=list)
    problem_count: int = 0
    #: What a reader should know of an intact log.
    remarks: list[str] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return not self.problem_count

    def take(self, page: MemberCheck) -> None:
        self.records += page.records - page.erased
        self.entries += page.entries
        self.erased += page.erased
        for problem in page.problems:
            self.report(problem)

    def report(self, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)


def verify(
    database: Database,
    trusted: PublicKeys,
    outside: Checkpoint,
    progress: Callable[[int], None] = lambda _: None,
) -> Verification:
    """`outside` must have been read before the call, since sealing may go on meanwhile."""
    result = Verification()
    chain, hashes, checking = _Chain(outside, result.report), leaves.ModelHashes(), deque[Any]()
    with database.read() as connection:
        size, counts = leaves.page_size(connection, 2 * _PAGE_MEMBERS), None
    with ThreadPoolExecutor(_THREADS) as pool:
        while counts is None:
            with database.read() as connection:
                sealed = list(chain.follow(_next_rows(connection, chain.number)))
                if not chain.has_more(connection):
                    # In the same moment as the last batch, so that the counts must add up.
                    counts = strays.count(connection)
            for page in (sealed[start : start + size] for start in range(0, len(sealed), size)):
                # While PostgreSQL looks up one page, another is hashed. SQLite would take turns.
                if database.is_sqlite:
                    result.take(MemberCheck(database, hashes, page))
                else:
                    checking.append(pool.submit(MemberCheck, database, hashes, page))
            while len(checking) > (0 if counts else _THREADS):
                result.take(checking.popleft().result())
            progress(result.records)
    chain.finish(database, trusted)
    strays.check_erasures(database, result.report)
    if result.intact:
        strays.check(
            database, counts, result.records + result.erased, result.entries, result.report
        )
    result.erased, result.unsealed = (
        counts.erased,
        counts.unsealed_records + counts.unsealed_entries,
    )
    result.checkpoint = chain.latest
    with database.read() as connection:
        result.remarks = [
            f"{own['actor']} restarted sealing at {own['time']} ({own['note']}). All before that "
            "is proved unchanged only since then."
            for own in entries.read(connection, ["recovery"], MOST_PROBLEMS)
        ]
    return result


def _next_rows(connection: sa.Connection, after: int | None) -> Sequence[Any]:
    later = sa.true() if after is None else batches.c.number > after
    sizes = sa.select(batches.c.number, sa.func.length(batches.c.members)).where(later)
    numbers, total = [], 0
    for number, size in connection.execute(sizes.order_by("number").limit(_PAGE_BATCHES)).all():
        if total < _PAGE_MEMBERS:
            numbers.append(number)
            total += size // 8
    page = sa.select(batches).where(among(connection, batches.c.number, numbers))
    return connection.execute(page.order_by("number")).all()


class _Chain:
    def __init__(self, outside: Checkpoint, report: Callable[[str], None]):
        self._outside, self._report, self._keys = outside, report, list[str]()
        self.number: int | None = None
        self.latest: Checkpoint | None = None

    def has_more(self, connection: sa.Connection) -> bool:
        last = connection.scalar(sa.select(sa.func.max(batches.c.number)))
        return last is not None and last != self.number

    def follow(self, rows: Sequence[Any]) -> Iterator[Sealed]:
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
            if row.number == self._outside.number and own != self._outside:
                self._report(f"Batch {row.number} differs from the outside checkpoint.")
            self.latest = own

    def _link(self, before: Checkpoint, own: Checkpoint) -> None:
        if (own.previous, own.first) != (before.digest, before.first + before.size):
            self._report(f"Batch {before.number} or {own.number} was changed: they do not join.")
        if own.key != before.key:
            self._keys.append(before.key)
            if own.key in self._keys:
                self._report(f"Batch {own.number} is signed by a key that had been replaced.")

    def _open(self, row: Any, own: Checkpoint) -> Iterable[Sealed]:
        whole = isinstance(row.members, bytes) and isinstance(row.leaves, bytes)
        if whole and hashlib.sha256(row.members).hexdigest() == own.members:
            members, hashes = checkpoints.unpack_members(row.members), merkle.split(row.leaves)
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
        if reached < outside.number:
            kept = self.latest.first + self.latest.size if self.latest else 0
            self._report(
                f"{_span(reached + 1, outside.number)} cut off the end: the log has {kept:,} "
                f"members, and the outside checkpoint {outside.first + outside.size:,}."
            )
        if self.latest and self.latest.fault(trusted):
            # The forgery begins after the last checkpoint that is properly signed.
            first = self.latest
            while first.number > 0:
                with database.read() as connection:
                    before = checkpoints.stored(connection, first.number - 1)
                if not before or before.number >= first.number or not before.fault(trusted):
                    break
                first = before
            self._report(f"Batch {first.number} {first.fault(trusted)}.")


def _span(first: int, last: int) -> str:
    return f"Batch {first} was" if first >= last else f"Batches {first} to {last} were"
