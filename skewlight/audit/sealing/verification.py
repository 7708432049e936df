"""Checking the whole log against the outside checkpoint, a page at a time."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skewlight.audit import entries, restores
from skewlight.audit.sealing import checkpoints, guards, leaves, orphan_rows
from skewlight.audit.sealing.chain import PAGE_MEMBERS, Chain, next_rows
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.audit.sealing.log_index import IndexDamaged, LogIndex
from skewlight.audit.sealing.members import MemberCheck
from skewlight.store import log_integrity
from skewlight.store.database import Database, Transaction

MOST_PROBLEMS = 50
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
    erasures_file: Path | None = None,
) -> Verification:
    """`outside` must have been read before the call, since sealing may go on meanwhile."""
    result = Verification()
    chain = Chain(outside, result.report)
    counts = _check_members(database, chain, result, progress)
    chain.finish(database, trusted)
    orphan_rows.check_erasures(database, result.report)
    if result.intact:
        orphan_rows.check(
            database, counts, result.records + result.erased, result.entries, result.report
        )
    result.erased = counts.erased
    result.unsealed = counts.unsealed_records + counts.unsealed_entries
    result.checkpoint = chain.latest
    if erasures_file:
        _check_journal(database, erasures_file, result)
    with database.read() as transaction:
        guards.check(transaction, result.report)
        _check_index(transaction, trusted, result)
        result.remarks += [
            f"{own['actor']} restarted sealing at {own['time']} ({own['note']}). All before that "
            "is proved unchanged only since then."
            for own in entries.read(transaction, ["recovery"], MOST_PROBLEMS)
        ]
    return result


def count_problems(database: Database, skipped: Callable[[int], bool] | None = None) -> int:
    """How many sealed records and entries are changed or missing, apart from the skipped members.

    It checks no signature. The caller seals its result, and a sealer signs only on a true log.
    """
    result = Verification()
    counts = _check_members(database, Chain(None, result.report), result, lambda _: None, skipped)
    orphan_rows.check_erasures(database, result.report)
    if result.intact and not skipped:
        orphan_rows.check(
            database, counts, result.records + result.erased, result.entries, result.report
        )
    return result.problem_count


def _check_members(
    database: Database,
    chain: Chain,
    result: Verification,
    progress: Callable[[int], None],
    skipped: Callable[[int], bool] | None = None,
) -> log_integrity.RowCounts:
    hashes = leaves.ModelHashes()
    checking = deque[Any]()
    counts = None
    with database.read() as transaction:
        size = leaves.page_size(transaction, 2 * PAGE_MEMBERS)
    with ThreadPoolExecutor(_THREADS) as pool:
        while counts is None:
            with database.read() as transaction:
                sealed = list(chain.follow(next_rows(transaction, chain.number)))
                if not chain.has_more(transaction):
                    # In the same moment as the last batch, so that the counts must add up.
                    counts = log_integrity.count_rows(transaction)
            if skipped:
                sealed = [leaf for leaf in sealed if not skipped(leaf[0])]
            for page in (sealed[start : start + size] for start in range(0, len(sealed), size)):
                # While PostgreSQL looks up one page, another is hashed. SQLite would take turns.
                if database.is_sqlite:
                    result.take(MemberCheck(database, hashes, page))
                else:
                    checking.append(pool.submit(MemberCheck, database, hashes, page))
            while len(checking) > (0 if counts else _THREADS):
                result.take(checking.popleft().result())
            progress(result.records)
    return counts


def _check_index(transaction: Transaction, trusted: PublicKeys, result: Verification) -> None:
    """An index that cannot be opened is no problem: no page uses it, and the sealer replaces it."""
    if index := LogIndex.open(transaction, checkpoints.stored(transaction), trusted):
        try:
            index.check_nodes()
        except IndexDamaged:
            result.report("The log's index was changed, so pages cannot vouch for some records.")


def _check_journal(database: Database, path: Path, result: Verification) -> None:
    try:
        missing = restores.count_missing(database, path)
    except PermissionError:
        result.remarks.append(f"{path} cannot be read, so restored values were not looked for.")
        return
    if missing:
        result.report(
            f"Ids, events or notes that were erased, but not in this database: {missing:,}. "
            "If a backup has brought them back, `skewlight audit recover` erases them again."
        )
