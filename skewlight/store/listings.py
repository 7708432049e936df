"""The index behind the review queue: filling it, and searching it.

A record has one row for each way to sort it: by time, and by each numeric field of its context.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Protocol, get_args

import msgspec
import sqlalchemy as sa

from skewlight.schema.amounts import read_amount
from skewlight.store.database import Transaction, walk_indexes
from skewlight.store.sql import among, insert_tuples, tuples
from skewlight.store.tables import listings, records

Verdict = Literal["correct", "incorrect", "unsure"]
#: The `verdict` column holds a place in this list.
VERDICT_CODES: tuple[str, ...] = ("none", *get_args(Verdict))
#: The `field` of the row that sorts a record by its time.
BY_TIME = ""
#: A record can be sorted by this many of its numeric context fields.
MOST_FIELDS = 8
_LONGEST_FIELD = 64
#: Counting stops here, so that a page stays quick however long the queue is.
MOST_COUNTED = 10_000
#: The reason of a record that someone asked for. It is no part of the sample.
REQUESTED = "requested"
#: The `rare` column holds the part of the queue, which follows from the record's reason.
PART_BY_REASON = {"rare": 1, "sampled": 0, REQUESTED: -1}


class ListingRow(NamedTuple):
    """One way to sort a record: by time, or by the context field that `field` names."""

    record_id: int
    field: str
    model_id: int
    rare: Literal[-1, 0, 1]
    value: float
    time: float
    decision: int
    leading: int
    verdict: int


class DescribedModel(Protocol):
    """What a search needs to know about one version of a model."""

    @property
    def id(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def description(self) -> dict[str, Any]: ...


class _Context(msgspec.Struct, gc=False):
    context: Any = None


_read_context = msgspec.json.Decoder(_Context).decode


def rows_of(
    verdict: int,
    record_id: int,
    model_id: int,
    reason: str,
    time: float,
    decision: int,
    event: bytes,
    leading: int,
    *,
    reads_amounts: bool = True,
) -> list[tuple[Any, ...]]:
    """A record's rows, in the table's order of columns.

    The first release listed records without `reads_amounts`, which is for text such as "1,234.50".
    """
    rare = PART_BY_REASON.get(reason, 0)
    rows = [(record_id, BY_TIME, model_id, rare, time, time, decision, leading, verdict)]
    context = _read_context(event).context if b'"context"' in event else None
    for field, value in context.items() if type(context) is dict else ():
        number = value if type(value) is float else _number(value)
        if number is None and reads_amounts and type(value) is str:
            number = read_amount(value)
        if number is not None and 0 < len(field) <= _LONGEST_FIELD and "\0" not in field:
            rows.append(
                (record_id, field, model_id, rare, number, time, decision, leading, verdict)
            )
    return rows[: MOST_FIELDS + 1]


def _number(value: Any) -> float | None:
    """A finite number, or None. Text counts too, since amounts of money often come as text."""
    if type(value) is int or (type(value) is str and value[-1:].isdigit()):
        try:
            return float(value) if math.isfinite(float(value)) else None
        except (ValueError, OverflowError):
            return None
    return None


def add(transaction: Transaction, explained: Sequence[tuple[Any, int]]) -> None:
    """Index explained records. Each comes with the number of its leading player."""
    rows = []
    for record, leading in explained:
        identity = record.id, record.model_id
        rows += rows_of(
            0, *identity, record.reason, record.time, record.decision, record.event, leading
        )
    insert_tuples(transaction, listings, listings.c.keys(), rows)


def listing_tuples(transaction: Transaction, record_ids: Sequence[int]) -> list[tuple[Any, ...]]:
    """The stored rows of these records, in the form in which `rows_of` makes them."""
    query = sa.select(listings).where(among(transaction, listings.c.record_id, record_ids))
    return tuples(transaction, query)


def set_verdict(transaction: Transaction, record_id: int, verdict: Verdict) -> bool:
    """Returns whether the record is listed."""
    change = listings.update().filter_by(record_id=record_id)
    return transaction.execute(change.values(verdict=VERDICT_CODES.index(verdict))).rowcount > 0


@dataclass(frozen=True)
class Selection:
    """Which records. Times are event times, from `since` up to but not including `until`."""

    model: str | None = None
    version: str | None = None
    id: str | None = None
    reason: str | None = None
    since: float | None = None
    until: float | None = None
    decision: str | None = None
    #: The feature with the largest attribution.
    leading: str | None = None
    #: A verdict, "none" or "any".
    verdict: str | None = None


@dataclass(frozen=True)
class Search(Selection):
    """Rare predictions come first, and within each part the largest or newest."""

    sort: str = BY_TIME
    ascending: bool = False


#: A place in the queue: whether rare, the value sorted by, and the record's id.
Place = tuple[Literal[-1, 0, 1], float, Annotated[int, msgspec.Meta(ge=0, le=2**62)]]


def find(
    transaction: Transaction,
    known: Sequence[DescribedModel],
    search: Search,
    most: int,
    after: Place | None = None,
) -> list[ListingRow]:
    """The next `most` rows of the queue that follow the place `after`, for the `known` models."""
    walk_indexes(transaction, search.id is None)
    columns = listings.c["value", "record_id"]
    key = sa.tuple_(*columns)
    order = [column if search.ascending else column.desc() for column in columns]
    page: list[ListingRow] = []
    # The rare records come first, and then the sampled ones. Requested ones must be asked for.
    reasons = list(PART_BY_REASON) if search.id is not None else ["rare", "sampled"]
    for reason in [search.reason] if search.reason else reasons:
        rare = PART_BY_REASON[reason]
        if (after and rare > after[0]) or len(page) >= most:
            continue
        part: list[ListingRow] = []
        for query in queries(known, search):
            query = query.filter_by(rare=rare).order_by(*order).limit(most - len(page))
            if after and rare == after[0]:
                query = query.where(key > after[1:] if search.ascending else key < after[1:])
            part += map(ListingRow._make, transaction.execute(query))
        part.sort(key=lambda row: (row.value, row.record_id), reverse=not search.ascending)
        page += part
    return page[:most]


def queries(known: Sequence[DescribedModel], search: Search) -> Iterator[sa.Select[Any]]:
    """A query for each version that can match. Each has its own numbers for classes and players."""
    query = sa.select(*listings.c[ListingRow._fields]).filter_by(field=search.sort)
    time = listings.c.value if search.sort == BY_TIME else listings.c.time
    if search.since is not None:
        query = query.where(time >= search.since)
    if search.until is not None:
        query = query.where(time < search.until)
    if search.verdict:
        query = query.where(has_verdict(search.verdict))
    if search.id is not None:
        ids = sa.select(records.c.id).filter_by(event_id=search.id)
        query = query.where(listings.c.record_id.in_(ids))
    for model in known:
        if (wanted := codes(model, search)) is not None:
            # With an id, the sum keeps the planner from walking the model's whole index.
            model_id = listings.c.model_id if search.id is None else listings.c.model_id + 0
            yield query.where(model_id == model.id).filter_by(**wanted)


def has_verdict(name: str) -> sa.ColumnElement[bool]:
    code = listings.c.verdict
    return code > 0 if name == "any" else code == VERDICT_CODES.index(name)


def codes(model: DescribedModel, search: Selection) -> dict[str, int] | None:
    """The class and leading player that are asked for; None if the model cannot match."""
    if search.model not in (None, model.name) or search.version not in (None, model.version):
        return None
    wanted = {}
    for column, key, name in [
        ("decision", "classes", search.decision),
        ("leading", "players", search.leading),
    ]:
        names = list(map(str, model.description[key])) if name is not None else []
        if name in names:
            wanted[column] = names.index(name)
        elif name is not None:
            return None
    return wanted


def sortable_fields(transaction: Transaction, model_ids: Sequence[int]) -> list[str]:
    """The context fields that can be sorted by. It jumps from name to name along the index."""
    fields = set()
    for model_id in model_ids:
        following = sa.select(sa.func.min(listings.c.field)).filter_by(model_id=model_id)
        field: str | None = BY_TIME
        for _ in range(4 * MOST_FIELDS):
            if not (field := transaction.scalar(following.where(listings.c.field > field))):
                break
            fields.add(field)
    return sorted(fields)


def awaiting(transaction: Transaction, model_id: int) -> int:
    """Count the rare records without a verdict, up to MOST_COUNTED."""
    rare = sa.select(listings.c.record_id).filter_by(model_id=model_id, field=BY_TIME, rare=1)
    unjudged = rare.filter_by(verdict=0).order_by(listings.c.value.desc()).limit(MOST_COUNTED)
    return transaction.scalar(sa.select(sa.func.count()).select_from(unjudged.subquery())) or 0
