"""Counts and single columns of many records, for the analyses that need no whole record."""

from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.listings import REQUESTED
from skewlight.store.sql import among
from skewlight.store.tables import explanations, records


def count_by_reason(
    transaction: Transaction, model_id: int, since: float | None, until: float | None
) -> dict[str, int]:
    """Count the sample's records from `since` up to but not including `until`, by reason."""
    query = sa.select(records.c.reason, sa.func.count()).filter_by(model_id=model_id)
    query = query.where(records.c.reason != REQUESTED)
    if since is not None:
        query = query.where(records.c.time >= since)
    if until is not None:
        query = query.where(records.c.time < until)
    return dict(transaction.execute(query.group_by(records.c.reason)).all())


def read_events(transaction: Transaction, record_ids: Sequence[int]) -> dict[int, bytes]:
    """Return each record's event as JSON, by the record's id."""
    query = sa.select(records.c.id, records.c.event)
    return dict(
        transaction.execute(query.where(among(transaction, records.c.id, record_ids))).all()
    )


def read_attributions(transaction: Transaction, record_ids: Sequence[int]) -> dict[int, bytes]:
    """Return each explained record's packed attributions, in the order of the records' ids."""
    query = sa.select(explanations.c.record_id, explanations.c.attributions)
    query = query.where(among(transaction, explanations.c.record_id, record_ids))
    return dict(transaction.execute(query.order_by(explanations.c.record_id)).all())
