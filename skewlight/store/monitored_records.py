"""The explained records that the monitor reads: those of some cells, or those that have labels."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.explainers.details import HEAD_BYTES
from skewlight.store.block_cells import BlockOfCell
from skewlight.store.database import Transaction
from skewlight.store.record_labels import NO_LABEL
from skewlight.store.tables import entries, explanations, records


class RecordColumns(NamedTuple):
    """Records with their explanations, as one sequence for each column."""

    record_ids: Sequence[int]
    event_ids: Sequence[str]
    times: Sequence[float]
    bins: Sequence[bytes]
    predictions: Sequence[bytes]
    decisions: Sequence[int]
    inclusion_probabilities: Sequence[float]
    attributions: Sequence[bytes]
    watched_attributions: Sequence[bytes]
    scores: Sequence[bytes]
    #: A JSON list of the features whose values were substituted.
    substituted: Sequence[str]
    #: The start of each explanation's detail, which holds the summaries of images and texts.
    detail_heads: Sequence[bytes | None]


#: Its columns are in the order of `RecordColumns`.
EXPLAINED_RECORDS = sa.select(
    *records.c["id", "event_id", "time", "bins", "prediction", "decision", "inclusion_probability"],
    *explanations.c["attributions", "watched", "scores", "substituted"],
    sa.func.substr(explanations.c.detail, 1, HEAD_BYTES, type_=sa.LargeBinary),
).join_from(records, explanations, records.c.id == explanations.c.record_id)


def as_columns(rows: Sequence[Sequence[Any]]) -> RecordColumns:
    """From rows of `EXPLAINED_RECORDS`. Any further columns are left out."""
    width = len(RecordColumns._fields)
    columns = list(zip(*rows, strict=True)) or [()] * width
    return RecordColumns(*columns[:width])


def read_in_cells(
    transaction: Transaction, model_id: int, block_of_cell: BlockOfCell
) -> tuple[RecordColumns, list[int]]:
    """The records of these cells in order of block, stream and id, and the block of each."""
    query = EXPLAINED_RECORDS.add_columns(records.c.cell).where(records.c.model_id == model_id)
    keyed_rows: list[tuple[int, int, int, Any]] = []
    for stream_id, keys in groupby(sorted(block_of_cell), key=lambda key: key[0]):
        sequences = [sequence for _, sequence in keys]
        in_cells = records.c.cell.between(sequences[0], sequences[-1])
        rows = transaction.execute(query.where(records.c.stream_id == stream_id, in_cells))
        keyed_rows += [(block_of_cell[stream_id, row[-1]], stream_id, row[0], row) for row in rows]
    keyed_rows.sort(key=lambda keyed: keyed[:3])
    return as_columns([keyed[3] for keyed in keyed_rows]), [keyed[0] for keyed in keyed_rows]


def read_with_labels(
    transaction: Transaction,
    model_id: int,
    until: float | None,
    include_unlabelled: bool,
    limit: int,
) -> tuple[RecordColumns, list[str | None]]:
    """The latest records up to an event time, the oldest first, and each one's label as JSON."""
    # Adding an empty text to the kind makes the database search the entries by their record.
    is_its_label = sa.and_(entries.c.record_id == records.c.id, entries.c.kind + "" == "label")
    latest = sa.select(entries.c.note).where(is_its_label).order_by(entries.c.id.desc()).limit(1)
    label = sa.func.nullif(latest.scalar_subquery(), NO_LABEL)
    query = EXPLAINED_RECORDS.add_columns(label)
    query = query.where(records.c.model_id == model_id)
    if until is not None:
        query = query.where(records.c.time <= until)
    if not include_unlabelled:
        query = query.where(label.is_not(None))
    query = query.order_by(records.c.time.desc(), records.c.id.desc()).limit(limit)
    rows = transaction.execute(query).all()[::-1]
    return as_columns(rows), [row[-1] for row in rows]


def last_label_entry(transaction: Transaction) -> int:
    """The number of the log's latest label, or 0 if it has none."""
    return transaction.scalar(sa.select(sa.func.max(entries.c.id)).filter_by(kind="label")) or 0


def read_events(transaction: Transaction, model_id: int, event_ids: Sequence[str]) -> list[bytes]:
    """The latest events with these ids as they were received. There are no more than ids."""
    query = sa.select(records.c.event)
    query = query.where(records.c.model_id == model_id, records.c.event_id.in_(event_ids))
    return list(transaction.scalars(query.order_by(records.c.id.desc()).limit(len(event_ids))))
