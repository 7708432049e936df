"""Erasing what is older than the operator wants to keep. Nothing is, unless asked."""

import time
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries, erasure, notes
from skewlight.audit.holds import Holds
from skewlight.audit.sealing.keys import Keys
from skewlight.store import tables
from skewlight.store.database import Database, among
from skewlight.store.tables import explanations, labels, records, rejects

_PAGE = 2_000
_FLUSH_SECONDS = 2


class Retention:
    """Age is by the wall clock, from when a thing was stored: an event's time may be anything."""

    def __init__(self, database: Database, seconds: float, keys: Keys | None = None):
        self._keys = keys
        self._database, self._seconds = database, seconds
        #: How far the present sweep has come, so that what is held does not stop it.
        self._record, self._reject, self._label = 0, 0, ("", 0, "")
        self._erased = False

    def step(self) -> bool:
        """Erase a page of each kind. Returns False at the end of a sweep."""
        cutoff = time.time() - self._seconds
        with self._database.write() as connection:
            holds = Holds.locked(connection, self._keys)
            old_records, old_rejects = (
                self._old_records(connection, cutoff),
                self._old_rejects(connection, cutoff),
            )
            due = [record for record in old_records if holds.on_record(record) is None]
            due_rejects = [row.id for row in old_rejects if holds.on_reject(row) is None]
            connection.execute(rejects.delete().where(among(connection, rejects.c.id, due_rejects)))
            due_notes = self._due_notes(connection, cutoff, holds)
            if due or due_rejects or due_notes:
                marks = [holds.marks.event_mark(record.model_id, record.event) for record in due]
                facts = {"cause": "retention", "rejects": len(due_rejects)}
                erasure.remove_records(connection, due, facts, entries.SYSTEM, "", marks, due_notes)
                self._erased = True
            # A label goes with its record, however late it came; or at its own age if it has none.
            orphaned = ~sa.exists().where(records.c.event_id == labels.c.event_id)
            own = among(connection, labels.c.event_id, [record.event_id for record in due])
            connection.execute(labels.delete().where(own, orphaned))
            old_labels = self._old_labels(connection, cutoff)
            free = [
                row.event_id for row in old_labels if holds.on_id(row.event_id, row.model) is None
            ]
            old = among(connection, labels.c.event_id, free) & (labels.c.received_at < cutoff)
            connection.execute(labels.delete().where(old, orphaned))
        more = bool(old_records or old_rejects or old_labels)
        if not more:
            self._record, self._reject, self._label = 0, 0, ("", 0, "")
            if self._erased:
                # If a reader is in the way, the next sweep tries again.
                with suppress(erasure.NotFlushed):
                    erasure.flush(self._database, _FLUSH_SECONDS)
                    self._erased = False
        return more

    def _due_notes(self, connection: sa.Connection, cutoff: float, holds: Holds) -> list[int]:
        """Old notes on alerts and on past holds. A hold on a model or a period keeps them all."""
        if holds.cover_more_than_ids:
            return []
        columns = tables.entries.c
        of_kind = columns.kind.in_(["alert", "hold", "release"])
        old = notes.written(connection, of_kind, columns.made_at < cutoff)
        return [entry.id for entry in old if entry.id not in holds][:_PAGE]

    def _old_records(self, connection: sa.Connection, cutoff: float) -> list[Any]:
        page = sa.select(*explanations.c["record_id", "explained_at"])
        page = page.where(explanations.c.record_id > self._record).order_by("record_id")
        ids = [id for id, at in connection.execute(page.limit(_PAGE)) if at < cutoff]
        self._record = max(ids, default=self._record)
        return list(
            connection.execute(sa.select(records).where(among(connection, records.c.id, ids)))
        )

    def _old_rejects(self, connection: sa.Connection, cutoff: float) -> list[Any]:
        page = sa.select(rejects).where(rejects.c.id > self._reject).order_by("id")
        found = [r for r in connection.execute(page.limit(_PAGE // 10)) if r.rejected_at < cutoff]
        self._reject = found[-1].id if found else self._reject
        return found

    def _old_labels(self, connection: sa.Connection, cutoff: float) -> list[Any]:
        key = labels.c["event_id", "item", "model"]
        page = sa.select(*key).where(labels.c.matched == sa.false(), labels.c.received_at < cutoff)
        page = page.where(sa.tuple_(*key) > self._label).order_by(*key).limit(_PAGE)
        found = list(connection.execute(page))
        self._label = tuple(found[-1]) if found else self._label
        return found
