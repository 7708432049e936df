"""What the monitor stores about each model: its state, its checkpoints and its snapshots."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, WriteConflict
from skewlight.store.model_progress import ModelProgress
from skewlight.store.sql import upsert
from skewlight.store.tables import models, monitors, snapshots, totals


class StoredState(NamedTuple):
    #: Each write raises the revision, and so does a person who acts on an alert.
    revision: int
    state: dict[str, Any]
    #: The packed accepted reference. None until a change is accepted.
    normal: bytes | None
    #: None in a state that an earlier release stored.
    traffic: dict[str, Any] | None


class RunningTotal(NamedTuple):
    block: int
    time: float
    counts: bytes


class Snapshot(NamedTuple):
    block: int
    time: float
    figures: dict[str, Any]
    #: The block after which it is deleted.
    expires: int


def read_state(transaction: Transaction, model_id: int) -> StoredState:
    query = sa.select(*monitors.c[StoredState._fields]).filter_by(model_id=model_id)
    return StoredState(*transaction.execute(query).one())


def read_progress(transaction: Transaction, model_id: int) -> ModelProgress:
    query = sa.select(*models.c[ModelProgress._fields]).filter_by(id=model_id)
    return ModelProgress(*transaction.execute(query).one())


def read_earlier_traffic(transaction: Transaction, model_id: int) -> dict[str, Any] | None:
    """The traffic state of the model's version that has had events most recently, besides this."""
    name = sa.select(models.c.name).filter_by(id=model_id).scalar_subquery().correlate(None)
    query = sa.select(monitors.c.traffic).join_from(
        monitors, models, models.c.id == monitors.c.model_id
    )
    query = query.where(models.c.name == name, models.c.id != model_id, models.c.events > 0)
    return transaction.scalar(query.order_by(models.c.heard_at.desc()).limit(1))


def require_revision(transaction: Transaction, model_id: int, revision: int) -> None:
    """Raise WriteConflict if the state has changed since it was read at this revision."""
    if transaction.scalar(sa.select(monitors.c.revision).filter_by(model_id=model_id)) != revision:
        raise WriteConflict


def replace_state(
    transaction: Transaction,
    model_id: int,
    revision: int,
    state: dict[str, Any],
    traffic: dict[str, Any],
    normal: bytes | None,
    performance: dict[str, Any] | None,
) -> None:
    """Write the revision after this one, or raise WriteConflict if another process has done so.

    Where `normal` or `performance` is None, the stored one stays.
    """
    values = {
        "revision": revision + 1,
        "state": state,
        "traffic": traffic,
        "normal": normal,
        "performance": performance,
    }
    changes = {name: value for name, value in values.items() if value is not None}
    statement = monitors.update().filter_by(model_id=model_id, revision=revision)
    if not transaction.execute(statement.values(changes)).rowcount:
        raise WriteConflict


def read_checkpoints(transaction: Transaction, model_id: int) -> list[RunningTotal]:
    query = sa.select(*totals.c[RunningTotal._fields]).filter_by(model_id=model_id)
    return [RunningTotal(*row) for row in transaction.execute(query.order_by(totals.c.block))]


def latest_time(transaction: Transaction, model_id: int) -> float | None:
    """Return the event time up to which a model is judged, or None if it never was."""
    query = sa.select(totals.c.time).filter_by(model_id=model_id)
    return transaction.scalar(query.order_by(totals.c.block.desc()).limit(1))


def save_checkpoints(
    transaction: Transaction, model_id: int, new: Sequence[RunningTotal], kept_blocks: Sequence[int]
) -> None:
    """Write the new checkpoints, and delete the old ones that are not among `kept_blocks`."""
    expired = totals.c.block.not_in(kept_blocks)
    transaction.execute(totals.delete().filter_by(model_id=model_id).where(expired))
    upsert(transaction, totals, [{"model_id": model_id, **row._asdict()} for row in new])


def save_snapshots(
    transaction: Transaction, model_id: int, new: Sequence[Snapshot], latest_block: int
) -> None:
    """Write the new snapshots, and delete those that have expired."""
    if not new:
        return
    upsert(transaction, snapshots, [{"model_id": model_id, **row._asdict()} for row in new])
    expired = snapshots.c.expires < latest_block
    transaction.execute(snapshots.delete().filter_by(model_id=model_id).where(expired))
