"""Whether consumers have stored anything of use since a given time."""

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.tables import cells, halves, labels, ledger_parts, models, streams


def counted_events_since(connection: Transaction, stream_id: int, since: float) -> bool:
    """Whether the stream gave valid events. Those that were passed over count too."""
    counted = sa.exists().where(cells.c.stream_id == stream_id, cells.c.stored_at >= since)
    passed_over = sa.exists().where(streams.c.id == stream_id, streams.c.passed_over_at >= since)
    return bool(connection.scalar(sa.select(counted | passed_over)))


def note_passed_over(connection: Transaction, stream_id: int) -> None:
    """Note that the stream gave valid events that were not counted, such as repeats."""
    change = streams.update().filter_by(id=stream_id)
    connection.execute(change.values(passed_over_at=clock_of(connection).now()))


def took_anything_since(connection: Transaction, since: float) -> bool:
    """Whether any stream gave an event, a label, or half of an exchange."""
    times = (models.c.last_event_at, labels.c.received_at, halves.c.received_at)
    conditions = [time >= since for time in times]
    conditions.append((ledger_parts.c.kind != "predictions") & (ledger_parts.c.stored_at >= since))
    return any(connection.scalar(sa.select(sa.exists().where(test))) for test in conditions)
