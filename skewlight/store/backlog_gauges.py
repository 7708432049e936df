"""How much work waits for the monitor and for alert delivery, as `/metrics` reports it."""

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.tables import cells, deliveries, models


def count_failed_deliveries(transaction: Transaction) -> int:
    """Return how many messages still wait after at least one attempt to deliver them."""
    query = sa.select(sa.func.count(deliveries.c.id)).where(deliveries.c.attempts > 0)
    return transaction.execute(query).scalar_one()


def count_unmonitored_events(transaction: Transaction) -> dict[str, int]:
    """Return, by bundle digest, the events in closed cells that no monitor has taken yet."""
    waiting = sa.select(sa.func.sum(cells.c.events)).where(
        cells.c.model_id == models.c.id, cells.c.block.is_(None), cells.c.closed
    )
    rows = transaction.execute(sa.select(models.c.digest, waiting.scalar_subquery()))
    return {digest: events or 0 for digest, events in rows}
