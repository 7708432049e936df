"""Removing what is older than the operator wants to keep. Nothing is, unless asked."""

import time

import sqlalchemy as sa

from skewlight.audit.database import Database, among
from skewlight.audit.tables import explanations, labels, records, rejects

_PAGE = 5_000


def apply_retention(database: Database, seconds: float) -> bool:
    """Remove a page of what was stored more than `seconds` ago. Returns whether more may be due.

    Age is by the wall clock: an event's own time may be anything.
    """
    cutoff = time.time() - seconds
    with database.write() as connection:
        oldest = sa.select(*explanations.c["record_id", "explained_at"]).order_by(
            explanations.c.record_id
        )
        due = [id for id, at in connection.execute(oldest.limit(_PAGE)) if at < cutoff]
        if due:
            connection.execute(
                explanations.delete().where(among(connection, explanations.c.record_id, due))
            )
            connection.execute(records.delete().where(among(connection, records.c.id, due)))
        first_rejects = sa.select(rejects.c.id).order_by(rejects.c.id).limit(_PAGE)
        old = rejects.delete().where(
            rejects.c.id.in_(first_rejects), rejects.c.rejected_at < cutoff
        )
        removed = connection.execute(old).rowcount
        connection.execute(
            labels.delete().where(
                labels.c.matched.in_([False, True]), labels.c.received_at < cutoff
            )
        )
    return bool(due or removed)
