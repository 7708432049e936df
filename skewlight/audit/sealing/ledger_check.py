"""Verifying the ledger against the log.

Every change to the ledger's files has an entry that names the files added and removed. Going
through those entries gives the files that the ledger must have. The list of parts, the id filters
and the files themselves are compared with that. Folding and erasure may go on meanwhile.
"""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, get_args

import msgspec
import pyarrow as pa

from skewlight.audit import entries
from skewlight.audit.ledger_erasure import UNFINISHED
from skewlight.store import ledger_upkeep, model_versions, suppression
from skewlight.store.database import Database, Transaction
from skewlight.store.entries import entries_of_kind
from skewlight.store.ledger import files, id_filters, location, parts, strays
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.ledger.parts import Kind, Part
from skewlight.store.ledger.rewriting import Change, SealedFile, listing_digest
from skewlight.store.suppression import ExpiredPeriod

Report = Callable[[str], None]
#: The kinds of entry that change the ledger, or finish an erasure in it.
_KINDS = ("ledger", "erasure", "repair", "finish")


@dataclass
class LedgerSummary:
    #: How many files are as they were sealed.
    files: int = 0
    #: How many rows wait in the database to be folded, and so are not sealed.
    unfolded: int = 0
    remarks: list[str] = field(default_factory=list)


class _LoggedLedger:
    """What the log's entries say of the ledger."""

    def __init__(self, transaction: Transaction, report: Report):
        self._report = report
        self.files: dict[str, SealedFile] = {}
        self.removed_predictions = Counter[int]()
        self.unfinished: set[int] = set()
        self.expired: dict[int, ExpiredPeriod] = {}
        for entry in heapq.merge(*(entries_of_kind(transaction, kind) for kind in _KINDS)):
            try:
                self._apply(entry.id, entry.kind, entries.facts_of(entry))
            except (msgspec.ValidationError, TypeError):
                report(f"Entry {entry.id} does not say how it changed the ledger.")

    def _apply(self, number: int, kind: str, facts: dict[str, Any]) -> None:
        change = msgspec.convert(facts, Change)
        for name, digest in change.files_removed.items():
            sealed = self.files.pop(name, None)
            # A repair removes files that are known to be damaged.
            if kind != "repair" and (sealed is None or sealed.digest != digest):
                self._report(f"Entry {number} replaced the file {name}, which was not as sealed.")
        self.files |= {file.name: file for file in change.files_added}
        for model_id, count in change.predictions_removed:
            self.removed_predictions[model_id] += count
        if kind == "ledger" and change.predictions_removed and not self.unfinished:
            self._report(f"Entry {number} took predictions out of the ledger without an erasure.")
        if facts.get(UNFINISHED):
            self.unfinished.add(number)
        if kind == "finish":
            self.unfinished.difference_update(facts.get("erasures", ()))
        self.expired = suppression.widened(self.expired, suppression.expired_by(facts))


def check(database: Database, report: Report, progress: Callable[[int], None]) -> LedgerSummary:
    """Report all that differs from the log. `progress` gets the number of files checked so far."""
    summary = LedgerSummary()
    with database.read() as transaction:
        logged = _LoggedLedger(transaction, report)
        listed = [
            part for kind in get_args(Kind) for part in parts.overlapping(transaction, None, kind)
        ]
        register = {file.name: file for file in files.read_register(transaction)}
        locations = {location.current(transaction), *(file.location for file in register.values())}
        _check_listing(transaction, logged, listed, report)
        _check_prediction_counts(transaction, logged, listed, report)
        _check_upkeep(transaction, logged, summary, report)
    for name in sorted(logged.files):
        if name not in register or register[name].state != "live":
            report(f"The ledger's file {name} is no longer registered as in use.")
    sealed_by_location = defaultdict(list)
    for name, file in sorted(register.items()):
        if name in logged.files:
            sealed_by_location[file.location].append(logged.files[name])
        elif file.state == "live":
            report(f"The ledger's file {name} was added: the log does not have it.")
    for place in sorted(locations):
        try:
            for sealed in sealed_by_location[place]:
                summary.files += _check_content(database, place, sealed, report)
                progress(summary.files)
            _check_for_strays(database, place, summary, report)
        except OSError as error:
            report(f"The ledger's files cannot be checked, since {place} cannot be read. {error}")
    for batch in (part for part in listed if not part.is_file):
        _check_batch(database, batch, report)
        summary.unfolded += batch.rows if batch.model_id != parts.NO_MODEL else 0
    if unused := sum(file.state != "live" for file in register.values()):
        summary.remarks.append(f"Files that are being written or deleted: {unused:,}.")
    return summary


def _check_listing(
    transaction: Transaction, logged: _LoggedLedger, listed: list[Part], report: Report
) -> None:
    unlisted = dict(logged.files)
    for part in listed:
        id_filter = id_filters.read(transaction, part.id)
        if part.name is None:
            if id_filter:
                report(f"The ledger's batch {part.id} was given an id filter, which hides its ids.")
        elif (sealed := unlisted.pop(part.name, None)) is None:
            report(
                f"The file {part.name} was added to the ledger's list: the log does not have it."
            )
        elif (part.digest, listing_digest(vars(part), id_filter)) != (
            sealed.digest,
            sealed.listing,
        ):
            report(f"The listing or the id filter of the ledger's file {part.name} was changed.")
    for name in sorted(unlisted):
        report(f"The file {name} was taken off the ledger's list, but the log does not say so.")


def _check_prediction_counts(
    transaction: Transaction, logged: _LoggedLedger, listed: list[Part], report: Report
) -> None:
    """Each prediction that got a serial must be in a part, or have been removed by an entry."""
    accounted = logged.removed_predictions.copy()
    for part in listed:
        accounted[part.model_id] += part.rows if part.kind == "predictions" else 0
    heads = parts.heads(transaction, "predictions")
    for version in model_versions.read(transaction):
        if (stored := heads.get(version.id, 0)) != accounted[version.id]:
            report(
                f"The ledger has stored {stored:,} predictions of {version.name} version "
                f"{version.version}, but {accounted[version.id]:,} are in it or were erased."
            )


def _check_upkeep(
    transaction: Transaction, logged: _LoggedLedger, summary: LedgerSummary, report: Report
) -> None:
    if suppression.read_expired(transaction) != logged.expired:
        report("The periods that retention has removed were changed: they do not fit the log.")
    unfinished = {erasure.entry_id for erasure in ledger_upkeep.read_unfinished(transaction)}
    for number in sorted(logged.unfinished):
        if number in unfinished:
            summary.remarks.append(f"The erasure in entry {number} is not finished in the ledger.")
        else:
            report(f"The erasure in entry {number} was never finished, and nothing will finish it.")


def _check_content(database: Database, place: str, sealed: SealedFile, report: Report) -> bool:
    """Return whether the file is there, and as it was sealed."""
    try:
        with open_store(database, place).open(sealed.name) as file:
            digest = hashlib.sha256(file.read_buffer()).hexdigest()
    except (FileNotFoundError, IsADirectoryError):
        if _is_in_use(database, sealed.name):
            report(f"The ledger's file {sealed.name} is missing.")
        return False
    except OSError:
        # An object store gives other errors for a file that is deleted while it is being read.
        if _is_in_use(database, sealed.name):
            raise
        return False
    if digest != sealed.digest:
        report(f"The ledger's file {sealed.name} was changed.")
    return digest == sealed.digest


def _is_in_use(database: Database, name: str) -> bool:
    with database.read() as transaction:
        return files.state_of(transaction, name) == "live"


def _check_for_strays(
    database: Database, place: str, summary: LedgerSummary, report: Report
) -> None:
    for name in strays.find(database, place):
        if name.startswith(strays.SET_ASIDE):
            summary.remarks.append(
                f"{name} is no part of the ledger, and erasures do not reach it."
            )
        else:
            report(f"The ledger's file {name} was added: the log does not have it.")


def _check_batch(database: Database, batch: Part, report: Report) -> None:
    """A batch is not sealed. This finds one that is lost or damaged, but not one that is forged."""
    with database.read() as transaction:
        try:
            table = parts.read_batch(transaction, batch.id)
            is_whole = table is not None and len(table) == batch.rows
        except (OSError, pa.ArrowException):
            is_whole = False
        if not is_whole and parts.exists(transaction, batch.id):
            report(f"The ledger's batch {batch.id} is missing or damaged.")
