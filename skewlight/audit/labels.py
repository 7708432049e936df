"""Labels that arrive later. Those of audited predictions go into the log; the others expire."""

import time
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.store.database import Database, among, insert, lock
from skewlight.store.tables import labels, models, records

#: A label may come before its prediction. After this many seconds, the prediction wasn't sampled.
_UNMATCHED_SECONDS = 86_400
#: Each pass reaches this far back, for transactions and predictions that came a little late.
_OVERLAP_SECONDS = 30
_PAGE = 2_000


def store(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """A later label corrects an earlier one."""
    if rows:
        statement = insert(connection, labels)
        new = statement.excluded
        correction = statement.on_conflict_do_update(
            index_elements=labels.primary_key.columns.keys(),
            set_={name: new[name] for name in ("label", "time", "received_at")}
            | {"matched": labels.c.matched & (labels.c.label == new.label)},
            where=labels.c.time <= new.time,
        )
        connection.execute(correction, rows)


class LabelMatcher:
    """Looks at a label when it is new, and once more before it expires."""

    def __init__(self, database: Database):
        self._database, self._since = database, 0.0

    def step(self) -> bool:
        """Returns whether more is waiting."""
        began = time.time()
        expired = labels.c.received_at < began - _UNMATCHED_SECONDS
        if self._match(labels.c.received_at >= self._since) or self._match(expired):
            return True
        self._since = began - _OVERLAP_SECONDS
        with self._database.write() as connection:
            connection.execute(labels.delete().where(labels.c.matched == sa.false(), expired))
        return False

    def _match(self, when: sa.ColumnElement[bool]) -> bool:
        own = (records.c.event_id == labels.c.event_id) & (records.c.item == labels.c.item)
        named = (labels.c.model == "") | (labels.c.model == models.c.name)
        joined = labels.join(records, own).join(models, models.c.id == records.c.model_id)
        due = sa.select(labels, records.c.id).select_from(joined)
        due = due.where(named, labels.c.matched == sa.false())
        with self._database.read() as connection:
            ids = connection.scalars(due.where(when).limit(_PAGE)).all()
        if not ids:
            return False
        with self._database.write() as connection:
            lock(connection, "erasure", shared=True)
            ours = due.where(among(connection, records.c.event_id, ids)).order_by(labels.c.time)
            found = connection.execute(ours.with_for_update(of=labels, skip_locked=True)).all()
            if found:
                key: dict[str, Any] = {
                    name: sa.bindparam(f"own_{name}") for name in ("event_id", "item", "model")
                }
                keys = [{f"own_{name}": getattr(row, name) for name in key} for row in found]
                connection.execute(labels.update().filter_by(**key).values(matched=True), keys)
            contents = [(dict[str, Any](), row.label, row.id) for row in found]
            entries.append_all(connection, "label", entries.SYSTEM, contents)
        return len(ids) == _PAGE
