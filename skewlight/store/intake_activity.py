"""Whether consumers have stored anything of use since a given time."""

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.tables import cells, halves, labels, ledger_parts, models


def counted_events_since(connection: Transaction, stream_id: int, since: float) -> bool:
    counted = sa.exists().where(cells.c.stream_id == stream_id, cells.c.stored_at >= since)
    return bool(connection.scalar(sa.select(counted)))


def took_anything_since(connection: Transaction, since: float) -> bool:
    """Whether any stream gave an event, a label, or half of an exchange."""
    times = (models.c.last_event_at, labels.c.received_at, halves.c.received_at)
    conditions = [time >= since for time in times]
    conditions.append((ledger_parts.c.kind != "predictions") & (ledger_parts.c.stored_at >= since))
    return any(connection.scalar(sa.select(sa.exists().where(test))) for test in conditions)
