"""Finding records by their number or by their event's id, whether or not they are explained."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, among
from skewlight.store.tables import explanations, records

_ROWS_PER_FETCH = 2_000


class SampledEvent(NamedTuple):
    """The part of a record that says which event it is, and where the event came from."""

    #: The record's number.
    id: int
    model_id: int
    event_id: str
    time: float
    #: The event's JSON, as it was received.
    event: bytes
    #: Why the event was sampled.
    reason: str
    stream_id: int
    cell: int


_SAMPLED_EVENTS = sa.select(*records.c[SampledEvent._fields])


def by_event_id(transaction: Transaction, event_id: str) -> list[SampledEvent]:
    """Return every model's records with this id, in the order of the event's items."""
    query = _SAMPLED_EVENTS.filter_by(event_id=event_id).order_by("item", "model_id")
    return list(map(SampledEvent._make, transaction.execute(query)))


def by_numbers(transaction: Transaction, record_ids: Sequence[int]) -> list[SampledEvent]:
    query = _SAMPLED_EVENTS.where(among(transaction, records.c.id, record_ids))
    return list(map(SampledEvent._make, transaction.execute(query)))


def stream_all(transaction: Transaction) -> Iterator[SampledEvent]:
    """Yield every record, with only a few of them in memory at a time."""
    query = _SAMPLED_EVENTS.execution_options(yield_per=_ROWS_PER_FETCH)
    return map(SampledEvent._make, transaction.execute(query))


def explanation_times(transaction: Transaction, after: int, limit: int) -> dict[int, float]:
    """Return when each of the next explained records was explained, by the record's number."""
    query = sa.select(explanations.c.record_id, explanations.c.explained_at)
    query = query.where(explanations.c.record_id > after).order_by("record_id").limit(limit)
    return dict(transaction.execute(query).all())
