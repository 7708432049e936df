"""Records that exist because someone asked for a decision, and not because of the sample.

Such a record belongs to no stream and no cell, and the models' counters leave it out. So no window
of the monitor and no reconciliation meets it.
"""

from typing import Any

from skewlight.store import queue
from skewlight.store.database import Transaction
from skewlight.store.listings import REQUESTED
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.sql import insert
from skewlight.store.tables import records

_NO_STREAM = 0
_NO_CELL = -1


def unstored(
    model_id: int, event_id: str, item: int, time: float, event: bytes, decision: int
) -> SampledRecord:
    """A record that has no number yet."""
    return SampledRecord(
        id=0,
        model_id=model_id,
        event_id=event_id,
        item=item,
        time=time,
        event=event,
        decision=decision,
        reason=REQUESTED,
        stream_id=_NO_STREAM,
        position=0,
        cell=_NO_CELL,
        images=None,
    )


def add(
    transaction: Transaction,
    record: SampledRecord,
    bins: bytes,
    prediction: bytes,
    explanation: dict[str, Any],
) -> None:
    """Store a record with its explanation, unless the prediction has got a record meanwhile."""
    values = record._asdict() | {"bins": bins, "prediction": prediction, "inclusion_probability": 0}
    del values["id"], values["attempts"]
    statement = insert(transaction, records).values(values).on_conflict_do_nothing()
    if number := transaction.scalar(statement.returning(records.c.id)):
        explained = record._replace(id=number), explanation | {"record_id": number}
        queue.store_explanations(transaction, [explained])
