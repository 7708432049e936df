"""Finding rows that were slipped in beside the log, and erasures that no entry accounts for."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
import sqlalchemy as sa

from skewlight.audit import erasure
from skewlight.audit.sealing.checkpoints import unpack_members
from skewlight.store.database import Database, tuples
from skewlight.store.tables import (
    batches,
    entries,
    erased,
    explanations,
    pending,
    records,
    unsealed,
)

_PAGE = 50_000


@dataclass(frozen=True)
class Counts:
    records: int
    pending: int
    explained: int
    entries: int
    unsealed_records: int
    unsealed_entries: int
    erased: int
    erased_after_sealing: int


def count(connection: sa.Connection) -> Counts:
    def rows(table: sa.Table, *which: sa.ColumnElement[bool]) -> int:
        return connection.scalar(sa.select(sa.func.count()).select_from(table).where(*which)) or 0

    return Counts(
        rows(records),
        rows(pending),
        rows(explanations),
        rows(entries),
        rows(unsealed, unsealed.c.member > 0),
        rows(unsealed, unsealed.c.member < 0),
        rows(erased),
        rows(erased, erased.c.sealed == 1),
    )


def check(
    database: Database,
    counts: Counts,
    sealed_records: int,
    sealed_entries: int,
    report: Callable[[str], None],
) -> None:
    explained = sealed_records - counts.erased_after_sealing + counts.unsealed_records
    if (counts.explained, counts.records) != (explained, explained + counts.pending):
        _name(database, records, 1, report)
    if counts.entries != sealed_entries + counts.unsealed_entries:
        _name(database, entries, -1, report)


def _name(database: Database, table: sa.Table, sign: int, report: Callable[[str], None]) -> None:
    """Only a log that is already known to be wrong gets here, so eight bytes a member will do."""
    with database.read() as connection:
        blobs = connection.scalars(sa.select(batches.c.members).execution_options(yield_per=100))
        known = [np.array(unpack_members(blob), int) for blob in blobs]
        for column in unsealed.c.member, pending.c.record_id:
            known.append(np.fromiter(connection.scalars(sa.select(column)), int))
        ids = connection.scalars(sa.select(table.c.id).execution_options(yield_per=_PAGE))
        strays = np.setdiff1d(sign * np.fromiter(ids, int), np.concatenate(known))
    what = "Record" if sign > 0 else "Entry"
    for member in strays.tolist():
        report(f"{what} {abs(member)} was added: it is neither sealed nor waiting to be.")
    if not len(strays):
        report(f"The {table.name} do not add up: one that was erased or waiting came or went.")


def check_erasures(database: Database, report: Callable[[str], None]) -> None:
    stubs = sa.select(*erased.c[erasure.STUB_COLUMNS]).order_by("record_id")
    erasures = sa.select(*entries.c["id", "facts"]).filter_by(kind="erasure").order_by("id")
    last = -1
    while True:
        with database.read() as connection:
            page = connection.execute(erasures.where(entries.c.id > last).limit(50)).all()
            for last, facts in page:
                own = tuples(connection, stubs.filter_by(entry_id=last))
                digest = msgspec.json.encode({"digest": erasure.stub_digest(own)}).decode()
                if digest[1:] not in str(facts):
                    report(f"The list of records that entry {last} erased was changed.")
            if not page:
                logged = erasures.where(entries.c.id == erased.c.entry_id).exists()
                for id in connection.scalars(
                    sa.select(erased.c.record_id).where(~logged).limit(50)
                ):
                    report(f"Record {id} is marked as erased, but the log has no such erasure.")
                return
