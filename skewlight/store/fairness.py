"""How far each version's ratios of decision rates have been followed, and what was found."""

from typing import Any

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import insert
from skewlight.store.tables import fairness_watches


def read_progress(transaction: Transaction, model_id: int) -> tuple[int, dict[str, Any]]:
    """Return the last serial that was judged, and the state after it."""
    query = sa.select(*fairness_watches.c["serial", "state"]).filter_by(model_id=model_id)
    row = transaction.execute(query).first()
    return (row.serial, row.state) if row else (0, {})


def read_outcome(transaction: Transaction, model_id: int) -> dict[str, Any] | None:
    """Return what the latest look has found."""
    return transaction.scalar(sa.select(fairness_watches.c.outcome).filter_by(model_id=model_id))


def advance(
    transaction: Transaction,
    model_id: int,
    start: int,
    end: int,
    state: dict[str, Any],
    outcome: dict[str, Any],
) -> None:
    """Store what the rows after `start` gave, unless another process has judged them first."""
    values = {"serial": end, "state": state, "outcome": outcome}
    statement = insert(transaction, fairness_watches).values(model_id=model_id, **values)
    is_unchanged = fairness_watches.c.serial == start
    transaction.execute(
        statement.on_conflict_do_update(
            index_elements=["model_id"], set_=values, where=is_unchanged
        )
    )
