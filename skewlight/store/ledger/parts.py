"""The list of the ledger's parts, and the batches, whose rows lie in the database."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from skewlight.schema.arrays import Array
from skewlight.store.database import Transaction, WriteConflict, clock_of
from skewlight.store.sql import add_up, among
from skewlight.store.tables import ledger_batches, ledger_heads, ledger_id_filters, ledger_parts

#: "labels" are those that have found their prediction. The others are "received" until they have
#: been tried, and "waiting" from then on. Those two kinds are never folded into files.
Kind = Literal["predictions", "labels", "received", "waiting"]
#: The model id of the labels that have not found their prediction.
NO_MODEL = 0
DAY_SECONDS = 86_400
MICROSECONDS = 1_000_000
_DAYS_DTYPE = "<i4"


@dataclass(frozen=True)
class Part:
    """A batch or a file. Its rows never change: a rewrite makes a new part, with a new id."""

    id: int
    model_id: int
    kind: Kind
    rows: int
    #: The bytes that its rows take in memory.
    memory: int
    earliest: float
    latest: float
    packed_days: bytes
    #: Its rows are in the order of their serials. Other parts may have serials within this range.
    first_serial: int
    last_serial: int
    #: The latest own time of a label that may yet move to another prediction.
    movable_until: float | None
    stored_at: float
    #: Whether it is a file that should be merged with others.
    is_small: bool
    #: A file's path within the ledger, and its SHA-256 in hexadecimal. A batch has neither.
    name: str | None
    digest: str | None

    @property
    def is_file(self) -> bool:
        return self.name is not None

    @property
    def days(self) -> Array:
        """The days on which it has rows, in ascending order, counted from 1970 in UTC."""
        return np.frombuffer(self.packed_days, _DAYS_DTYPE)

    def may_have(self, since: float | None, until: float | None) -> bool:
        """Whether it has rows on any of the days from `since` to `until`."""
        days = self.days
        first = 0 if since is None else np.searchsorted(days, since // DAY_SECONDS)
        return bool(first < len(days) and (until is None or days[first] <= until // DAY_SECONDS))


_PARTS = sa.select(*ledger_parts.c[tuple(field.name for field in fields(Part))])
# These run for every batch, and building a statement takes longer than running it.
_HEAD = sa.select(ledger_heads.c.serial).filter_by(
    model_id=sa.bindparam("model_id"), kind=sa.bindparam("kind")
)
_ADD_PART = ledger_parts.insert().returning(ledger_parts.c.id)
_ADD_BATCH = ledger_batches.insert()


def microseconds_of(times: pa.ChunkedArray) -> Array:
    return times.cast(pa.int64()).to_numpy()


def days_of(table: pa.Table) -> Array:
    """The day of each row, counted from 1970 in UTC."""
    return microseconds_of(table["time"]) // (DAY_SECONDS * MICROSECONDS)


def describe(table: pa.Table) -> dict[str, Any]:
    """What the list of parts says of these rows."""
    times = microseconds_of(table["time"])
    movable_until = None
    if "movable" in table.column_names:
        movable_times = microseconds_of(table["label_time"].filter(table["movable"]))
        movable_until = int(movable_times.max()) / MICROSECONDS if len(movable_times) else None
    serials = pc.min_max(table["serial"])
    return {
        "rows": len(table),
        "memory": table.nbytes,
        "earliest": int(times.min()) / MICROSECONDS,
        "latest": int(times.max()) / MICROSECONDS,
        "packed_days": np.sort(pc.unique(days_of(table))).astype(_DAYS_DTYPE).tobytes(),
        "first_serial": serials["min"].as_py(),
        "last_serial": serials["max"].as_py(),
        "movable_until": movable_until,
    }


def append(transaction: Transaction, model_id: int, kind: Kind, table: pa.Table) -> int:
    """Number the rows, store them as a batch, and return the first one's serial.

    This locks the head until the transaction ends. So call it late, in the order of model ids.
    """
    first_serial = _move_head(transaction, model_id, kind, len(table)) - len(table) + 1
    serials = np.arange(first_serial, first_serial + len(table))
    add_batch(transaction, model_id, kind, table.add_column(0, "serial", pa.array(serials)))
    return first_serial


def add_batch(transaction: Transaction, model_id: int, kind: Kind, table: pa.Table) -> None:
    """Store rows that have their serials already."""
    if not len(table):
        return
    content = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(content, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    part_id = add(transaction, {"model_id": model_id, "kind": kind} | describe(table))
    row = {"part_id": part_id, "content": content.getvalue().to_pybytes()}
    transaction.execute(_ADD_BATCH, row)


def add(transaction: Transaction, description: dict[str, Any]) -> int:
    """List a new part, and return its id."""
    row = {"stored_at": clock_of(transaction).now(), "is_small": False} | description
    return transaction.execute(_ADD_PART, row).scalar_one()


def remove(transaction: Transaction, part_ids: Sequence[int]) -> None:
    """Raises WriteConflict if another transaction has removed any of these parts."""
    removal = ledger_parts.delete().where(among(transaction, ledger_parts.c.id, part_ids))
    if transaction.execute(removal).rowcount < len(part_ids):
        raise WriteConflict
    for table in ledger_batches, ledger_id_filters:
        transaction.execute(table.delete().where(among(transaction, table.c.part_id, part_ids)))


def read_batch(
    transaction: Transaction, part_id: int, columns: Collection[str] | None = None
) -> pa.Table | None:
    """Those of the columns that the batch has, or None if the batch is gone."""
    content = transaction.scalar(sa.select(ledger_batches.c.content).filter_by(part_id=part_id))
    if content is None:
        return None
    names = pa.ipc.open_file(content).schema.names
    indexes = [index for index, name in enumerate(names) if columns is None or name in columns]
    options = pa.ipc.IpcReadOptions(included_fields=indexes, use_threads=False)
    return pa.ipc.open_file(content, options=options).read_all()


def exists(transaction: Transaction, part_id: int) -> bool:
    return transaction.scalar(sa.select(ledger_parts.c.id).filter_by(id=part_id)) is not None


def require(transaction: Transaction, part_ids: Sequence[int]) -> None:
    """Raises WriteConflict if any of these parts has been removed."""
    query = sa.select(sa.func.count()).where(among(transaction, ledger_parts.c.id, part_ids))
    if transaction.execute(query).scalar_one() < len(part_ids):
        raise WriteConflict


def head(transaction: Transaction, model_id: int, kind: Kind) -> int:
    """The last serial that has been given out, or 0."""
    return transaction.scalar(_HEAD, {"model_id": model_id, "kind": kind}) or 0


def heads(transaction: Transaction, kind: Kind) -> dict[int, int]:
    """The last serial of each model version that has any."""
    query = sa.select(ledger_heads.c.model_id, ledger_heads.c.serial).filter_by(kind=kind)
    return dict(transaction.execute(query).all())


def lock_head(transaction: Transaction, model_id: int, kind: Kind) -> int:
    """Keep others from appending until the transaction ends, and return the last serial."""
    return _move_head(transaction, model_id, kind, 0)


def _move_head(transaction: Transaction, model_id: int, kind: Kind, rows: int) -> int:
    key = {"model_id": model_id, "kind": kind}
    add_up(transaction, ledger_heads, [key | {"serial": rows}])
    return head(transaction, model_id, kind)


def overlapping(
    transaction: Transaction,
    model_ids: Sequence[int] | None,
    kind: Kind,
    since: float | None = None,
    until: float | None = None,
    after_serial: int = 0,
) -> list[Part]:
    """The parts that may have rows from `since` to `until`, both included, by their earliest time.

    With None for `model_ids`, they are those of every model.
    """
    query = _PARTS.where(ledger_parts.c.kind == kind, ledger_parts.c.last_serial > after_serial)
    if model_ids is not None:
        query = query.where(among(transaction, ledger_parts.c.model_id, list(model_ids)))
    if since is not None:
        query = query.where(ledger_parts.c.latest >= since)
    if until is not None:
        query = query.where(ledger_parts.c.earliest <= until)
    rows = transaction.execute(query.order_by(ledger_parts.c.earliest, ledger_parts.c.first_serial))
    listed = [Part(*row) for row in rows]
    if since is None and until is None:
        return listed
    return [part for part in listed if part.may_have(since, until)]


def unsettled(transaction: Transaction) -> list[Part]:
    """The parts that folding may rewrite: batches, small files, and files of several days."""
    columns = ledger_parts.c
    has_several_days = sa.func.length(columns.packed_days) > np.dtype(_DAYS_DTYPE).itemsize
    query = _PARTS.where(
        columns.kind.in_(["predictions", "labels"]),
        columns.name.is_(None) | columns.is_small | has_several_days,
    )
    return [Part(*row) for row in transaction.execute(query.order_by(columns.first_serial))]


def movable(transaction: Transaction, since: float) -> list[Part]:
    """The parts with labels that may yet move, and whose own time is `since` or later."""
    query = _PARTS.where(ledger_parts.c.kind == "labels", ledger_parts.c.movable_until >= since)
    return [Part(*row) for row in transaction.execute(query.order_by(ledger_parts.c.id))]


def spans(transaction: Transaction) -> dict[int, tuple[float, float]]:
    """The times of the first and the last prediction of each version that has any."""
    columns = ledger_parts.c
    query = sa.select(columns.model_id, sa.func.min(columns.earliest), sa.func.max(columns.latest))
    rows = transaction.execute(query.where(columns.kind == "predictions").group_by("model_id"))
    return {model_id: (earliest, latest) for model_id, earliest, latest in rows}
