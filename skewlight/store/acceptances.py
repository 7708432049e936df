"""The table of accepted changes. An acceptance is named by its alert."""

from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.tables import acceptances

#: A person asks, and the monitor applies. The monitor deletes one that a person has withdrawn.
Stage = Literal["asked", "applied", "withdrawn"]


class Acceptance(NamedTuple):
    alert_id: int
    model_id: int
    stage: Stage
    actor: str
    accepted_at: float


class Outcome(NamedTuple):
    """What the monitor keeps of an acceptance, so that it or another one can be undone."""

    #: The packed accepted reference just after it, and the detectors' state just before it.
    normal: bytes
    state_before: dict[str, Any]


def ask(transaction: Transaction, alert_id: int, model_id: int, actor: str) -> None:
    acceptance = Acceptance(alert_id, model_id, "asked", actor, clock_of(transaction).now())
    transaction.execute(acceptances.insert().values(acceptance._asdict()))


def read(transaction: Transaction, model_id: int | None = None) -> list[Acceptance]:
    """Return one model's acceptances, or all. The oldest comes first."""
    query = sa.select(*acceptances.c[Acceptance._fields]).order_by("accepted_at", "alert_id")
    if model_id is not None:
        query = query.filter_by(model_id=model_id)
    return [Acceptance(*row) for row in transaction.execute(query)]


def read_outcome(transaction: Transaction, alert_id: int) -> Outcome:
    query = sa.select(*acceptances.c[Outcome._fields]).filter_by(alert_id=alert_id)
    return Outcome(*transaction.execute(query).one())


def mark_applied(transaction: Transaction, alert_id: int, outcome: Outcome) -> None:
    statement = acceptances.update().filter_by(alert_id=alert_id)
    transaction.execute(statement.values(stage="applied", **outcome._asdict()))


def withdraw(transaction: Transaction, alert_id: int) -> None:
    transaction.execute(acceptances.update().filter_by(alert_id=alert_id).values(stage="withdrawn"))


def remove(transaction: Transaction, alert_id: int) -> None:
    transaction.execute(acceptances.delete().filter_by(alert_id=alert_id))
