"""Verifying the whole log, as `skewlight audit verify` does.

The batches must form a signed chain that includes the outside checkpoint (`chain`). Each member
must match its leaf (`members`). No row may have been added (`orphan_rows`), and tombstones and
accounts must match the log (`guards`). So must the ledger (`ledger_check`). The log is read
a page at a time, while it is in use.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from skewlight.audit import entries, restores
from skewlight.audit.sealing import checkpoints, guards, leaves, ledger_check, orphan_rows
from skewlight.audit.sealing.chain import PAGE_MEMBERS, Chain, next_rows
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.audit.sealing.log_index import IndexDamaged, LogIndex
from skewlight.audit.sealing.members import MemberCheck
from skewlight.store import log_integrity
from skewlight.store.database import Database, Transaction

#: More problems than this are counted but not listed.
MOST_PROBLEMS = 50
#: While PostgreSQL reads one page, other threads hash theirs. SQLite gains nothing from threads.
_CHECKING_THREADS = 3


@dataclass
class Verification:
    """The result of verifying a log or an exported file."""

    records: int = 0
    entries: int = 0
    erased: int = 0
    #: Records and entries that are not yet sealed, and so not vouched for.
    unsealed: int = 0
    #: The ledger's files that are as they were sealed.
    files: int = 0
    #: The ledger's rows that are not yet in a file, and so not sealed.
    unfolded: int = 0
    checkpoint: Checkpoint | None = None
    #: The first MOST_PROBLEMS problems. `problem_count` counts them all.
    problems: list[str] = field(default_factory=list)
    problem_count: int = 0
    #: Things that are not problems, but that a reader should know.
    remarks: list[str] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return not self.problem_count

    def add_page(self, page: MemberCheck) -> None:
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
    progress: Callable[[str], None] = lambda _: None,
    erasures_file: Path | None = None,
) -> Verification:
    """Verify the log. `progress` is called with a few words on how far it has come.

    Read `outside` before the call. Sealing may go on meanwhile, and a checkpoint that was read
    later could be ahead of the batches that were checked. With `erasures_file`, the check also
    looks for erased data that a restored backup has brought back.
    """
    result = Verification()
    chain = Chain(outside, result.report)
    counts = _check_members(
        database, chain, result, lambda done: progress(f"{done:,} records checked")
    )
    chain.finish(database, trusted)
    orphan_rows.check_erasures(database, result.report)
    _check_for_orphans(database, counts, result)
    result.erased = counts.erased
    result.unsealed = counts.unsealed_records + counts.unsealed_entries
    result.checkpoint = chain.latest
    if erasures_file:
        _check_journal(database, erasures_file, result)
    ledger = ledger_check.check(
        database, result.report, lambda done: progress(f"{done:,} of the ledger's files checked")
    )
    result.files = ledger.files
    result.unfolded = ledger.unfolded
    result.remarks += ledger.remarks
    with database.read() as transaction:
        guards.check(transaction, result.report)
        _check_index(transaction, trusted, result)
        result.remarks += [
            f"{recovery['actor']} restarted sealing at {recovery['time']} ({recovery['note']}). "
            "All before that is proved unchanged only since then."
            for recovery in entries.read(transaction, ["recovery"], MOST_PROBLEMS)
        ]
        result.remarks += [
            f"{repair['actor']} repaired the ledger at {repair['time']} ({repair['note']})."
            for repair in entries.read(transaction, ["repair"], MOST_PROBLEMS)
        ]
    return result


def count_problems(database: Database, skipped: Callable[[int], bool] | None = None) -> int:
    """Count the changed or missing members, except those for which `skipped` returns true.

    No signature is checked. The caller has the result sealed, and a sealer refuses to sign if the
    log's latest signature is wrong.
    """
    result = Verification()
    counts = _check_members(database, Chain(None, result.report), result, lambda _: None, skipped)
    orphan_rows.check_erasures(database, result.report)
    if not skipped:
        _check_for_orphans(database, counts, result)
    return result.problem_count


def _check_for_orphans(
    database: Database, counts: log_integrity.RowCounts, result: Verification
) -> None:
    """Any other problem would also upset the counts, so only an otherwise intact log is counted."""
    if result.intact:
        sealed_records = result.records + result.erased
        orphan_rows.check(database, counts, sealed_records, result.entries, result.report)


def _check_members(
    database: Database,
    chain: Chain,
    result: Verification,
    progress: Callable[[int], None],
    skipped: Callable[[int], bool] | None = None,
) -> log_integrity.RowCounts:
    """Check every sealed member, and return the tables' row counts as of the last batch."""
    hashes = leaves.ModelHashes()
    running_checks = deque[Future[MemberCheck]]()
    counts = None
    with database.read() as transaction:
        page_size = leaves.page_size(transaction, 2 * PAGE_MEMBERS)
    with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
        while counts is None:
            with database.read() as transaction:
                sealed = list(chain.follow(next_rows(transaction, chain.number)))
                if not chain.has_more(transaction):
                    # The counts add up only if they are read in the same transaction as the last
                    # batch.
                    counts = log_integrity.count_rows(transaction)
            if skipped:
                sealed = [leaf for leaf in sealed if not skipped(leaf[0])]
            for start in range(0, len(sealed), page_size):
                page = sealed[start : start + page_size]
                if database.is_sqlite:
                    result.add_page(MemberCheck(database, hashes, page))
                else:
                    running_checks.append(pool.submit(MemberCheck, database, hashes, page))
            # After the last batch, wait for all checks. Before it, keep the threads busy.
            most_running = 0 if counts else _CHECKING_THREADS
            while len(running_checks) > most_running:
                result.add_page(running_checks.popleft().result())
            progress(result.records)
    return counts


def _check_index(transaction: Transaction, trusted: PublicKeys, result: Verification) -> None:
    """Report a damaged node of the index.

    An index that cannot be opened at all is not reported. Nothing relies on such an index, and the
    sealer replaces it.
    """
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
