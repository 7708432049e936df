"""The table of silences. A silence is named by the alert on which it was placed."""

from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.tables import silences


class Silence(NamedTuple):
    alert_id: int
    model_id: int
    #: The alert's feature or else its kind, and its severity and cause when it was silenced. The
    #: first release's silences have no cause.
    subject: str
    severity: str
    cause: str | None
    #: Whether it also covers later alerts with that subject.
    repeats: bool
    actor: str
    placed_at: float
    until: float


def place(transaction: Transaction, silence: Silence) -> None:
    """Store a silence in place of its alert's earlier one, and delete those that have expired."""
    is_expired = silences.c.until <= clock_of(transaction).now()
    transaction.execute(silences.delete().filter_by(model_id=silence.model_id).where(is_expired))
    remove(transaction, silence.alert_id)
    transaction.execute(silences.insert().values(silence._asdict()))


def remove(transaction: Transaction, alert_id: int) -> None:
    transaction.execute(silences.delete().filter_by(alert_id=alert_id))


def read_unexpired(transaction: Transaction, model_id: int | None = None) -> list[Silence]:
    """Return one model's silences, or all. The one that ends first comes first."""
    query = sa.select(*silences.c[Silence._fields]).order_by("until", "alert_id")
    query = query.where(silences.c.until > clock_of(transaction).now())
    if model_id is not None:
        query = query.filter_by(model_id=model_id)
    return [Silence(*row) for row in transaction.execute(query)]
