"""Reading records together with their explanations, as they are sealed and exported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.schema.text import storable
from skewlight.store import listings, tables
from skewlight.store.database import Transaction, walk_indexes
from skewlight.store.listings import DescribedModel, Selection
from skewlight.store.sql import among, tuples
from skewlight.store.tables import explanations, records


class RecordRow(NamedTuple):
    """This order is part of the format: a new column needs a new format beside this one."""

    id: int
    model_id: int
    event_id: str
    item: int
    time: float
    event: bytes
    decision: int
    reason: str
    inclusion_probability: float
    stream_id: int
    position: int
    cell: int
    bins: bytes
    prediction: bytes
    images: bytes | None
    attributions: bytes
    watched: bytes
    scores: bytes
    output: float
    baseline_output: float
    explained_class: int
    error: float
    approximation_error: float
    substituted: str
    explained_at: float
    leading: int
    salt: bytes
    detail: bytes | None


_COLUMNS = {column.name: column for column in (*records.c, *explanations.c)}
_RECORDS = sa.select(*(_COLUMNS[name] for name in RecordRow._fields)).join_from(
    records, explanations, records.c.id == explanations.c.record_id
)


def record_tuples(transaction: Transaction, record_ids: Sequence[int]) -> list[tuple[Any, ...]]:
    """Plain tuples in the order of `RecordRow`, for callers that read the whole log.

    A record that is not explained, or has been erased, is left out.
    """
    return tuples(transaction, _RECORDS.where(among(transaction, records.c.id, record_ids)))


def records_by_id(transaction: Transaction, record_ids: Sequence[int]) -> list[RecordRow]:
    return list(map(RecordRow._make, record_tuples(transaction, record_ids)))


class RecordPager:
    """Reads the selected records in the order of their ids, a page at a time.

    `thinning` maps a sampling reason to a step. If it is given, only records with one of those
    reasons are read, and of them only those whose id is a multiple of the step.
    """

    def __init__(
        self,
        models: Iterable[DescribedModel],
        selection: Selection,
        page_size: int,
        thinning: Mapping[str, int] | None = None,
    ):
        query = _selected(models, selection)
        if thinning is not None:
            kept = [
                (records.c.reason == reason) & (records.c.id % step == 0)
                for reason, step in thinning.items()
            ]
            query = query.where(sa.or_(sa.false(), *kept))
        self._query = query.order_by(records.c.id).limit(page_size)
        self._walks_in_order = selection.id is None
        self._last_id = 0

    def next_page(self, transaction: Transaction) -> list[RecordRow]:
        """Empty once all records are read. Each page may have a transaction of its own."""
        walk_indexes(transaction, self._walks_in_order)
        # Of both tables, or PostgreSQL would walk the second from its start for every page.
        query = self._query.where(
            records.c.id > self._last_id, explanations.c.record_id > self._last_id
        )
        page = list(map(RecordRow._make, tuples(transaction, query)))
        if page:
            self._last_id = page[-1].id
        return page


def _selected(models: Iterable[DescribedModel], selection: Selection) -> sa.Select[Any]:
    choices = []
    for model in models:
        if (wanted := listings.codes(model, selection)) is not None:
            same = [_COLUMNS[name] == code for name, code in wanted.items()]
            # The sum hides the model's indexes from the planner, which would sort every page.
            choices.append(sa.and_(records.c.model_id + 0 == model.id, *same))
    query = _RECORDS.where(sa.or_(sa.false(), *choices))
    if selection.id is not None:
        query = query.where(records.c.event_id == storable(selection.id))
    if selection.reason is not None:
        query = query.where(records.c.reason == storable(selection.reason))
    if selection.since is not None:
        query = query.where(records.c.time >= selection.since)
    if selection.until is not None:
        query = query.where(records.c.time < selection.until)
    if selection.verdict:
        listed = tables.listings.c.record_id == records.c.id
        query = query.where(sa.exists().where(listed, listings.has_verdict(selection.verdict)))
    return query
