"""How far the pipeline has come with each model. Reading this needs no bundle."""

from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.tables import models


class ModelProgress(NamedTuple):
    id: int
    name: str
    version: str
    digest: str
    stage: str
    events: int
    rejected: int
    sampled: int
    explained: int
    deferred: int
    repeated: int
    suppressed: int
    heard_at: float
    last_event_at: float | None


_PROGRESS = sa.select(*models.c[ModelProgress._fields])


def read_all(transaction: Transaction) -> list[ModelProgress]:
    """Return every version of every model, in the order in which they were added."""
    return [ModelProgress(*row) for row in transaction.execute(_PROGRESS.order_by(models.c.id))]
