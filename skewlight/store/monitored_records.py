"""The explained records that the monitor reads: those of some cells, or those that have labels."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.explainers.details import HEAD_BYTES
from skewlight.store.block_cells import Cell
from skewlight.store.database import Transaction
from skewlight.store.listings import REQUESTED
from skewlight.store.record_labels import NO_LABEL
from skewlight.store.sql import tuples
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


def read_sampled(
    transaction: Transaction, model_id: int, cells: Sequence[Cell]
) -> tuple[Sequence[str], Sequence[bytes], Sequence[bytes], list[int]]:
    """The ids, bins, predictions and blocks of these cells' records, explained or not."""
    query = sa.select(*records.c["id", "event_id", "time", "bins", "prediction"])
    rows, blocks = _read_in_cells(transaction, query, model_id, cells)
    _, event_ids, _, bins, predictions, _ = list(zip(*rows, strict=True)) or [()] * 6
    return event_ids, bins, predictions, blocks


def read_explained(
    transaction: Transaction, model_id: int, cells: Sequence[Cell]
) -> tuple[RecordColumns, list[int]]:
    """The explained records of these cells, and the block of each."""
    rows, blocks = _read_in_cells(transaction, EXPLAINED_RECORDS, model_id, cells)
    return as_columns(rows), blocks


def _read_in_cells(
    transaction: Transaction, query: sa.Select[Any], model_id: int, cells: Sequence[Cell]
) -> tuple[list[Any], list[int]]:
    """The records that are not old, in order of block, stream and id, and the block of each.

    The query's first columns are those of `RecordColumns`.
    """
    query = query.add_columns(records.c.cell).where(records.c.model_id == model_id)
    keyed_rows: list[tuple[int, int, int, Any]] = []
    by_stream = attrgetter("stream_id")
    for stream_id, stream_cells in groupby(sorted(cells, key=by_stream), by_stream):
        cell_by_number = {cell.sequence: cell for cell in stream_cells}
        in_cells = records.c.cell.between(min(cell_by_number), max(cell_by_number))
        for row in tuples(transaction, query.where(records.c.stream_id == stream_id, in_cells)):
            record_id, _, time = row[:3]
            cell = cell_by_number.get(row[-1])
            if cell and cell.block and (cell.horizon is None or time >= cell.horizon):
                keyed_rows.append((cell.block, stream_id, record_id, row))
    keyed_rows.sort(key=itemgetter(0, 1, 2))
    return [keyed[3] for keyed in keyed_rows], [keyed[0] for keyed in keyed_rows]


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
    query = query.where(records.c.model_id == model_id, records.c.reason != REQUESTED)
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
