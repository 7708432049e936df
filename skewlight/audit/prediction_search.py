"""Finding predictions by their id or by a context field, whether they have a record or not.

The ledger holds all predictions since it was switched on. Earlier ones may still have records.
Nothing here writes to the database.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.schema.errors import SkewlightError
from skewlight.schema.text import storable
from skewlight.store import record_lookups
from skewlight.store.database import Database, Transaction
from skewlight.store.ledger import context, location
from skewlight.store.ledger.columns import to_seconds
from skewlight.store.ledger.parts import Part
from skewlight.store.ledger.reading import Ledger, parts_without
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.tombstones import Tombstones

#: A search is for one person's decisions. A value that half of all rows have would fill the memory.
MOST_PREDICTIONS = 1_000
#: The kind of question by which a worker is asked to explain what a `PredictionQuery` finds.
QUESTION_KIND = "decision"


class NoSuchPrediction(SkewlightError):
    """Nothing is stored under the id or the value. The message says why, if that is known."""


@dataclass(frozen=True)
class PredictionQuery:
    """An id, or a value of a context field. The other conditions narrow the search."""

    id: str | None = None
    field: str | None = None
    value: str | None = None
    model: str | None = None
    version: str | None = None
    since: float | None = None
    until: float | None = None
    #: These two choose one of several predictions that have the same id.
    index: int | None = None
    time: float | None = None

    def __post_init__(self) -> None:
        has_context = self.field is not None and self.value is not None
        has_half_of_context = not has_context and (self.field or self.value) is not None
        if (self.id is not None) == has_context or has_half_of_context:
            raise SkewlightError("Give an id, or else a context field and its value.")

    def covers(self, item: int, time: float) -> bool:
        return (
            self.index in (None, item)
            and (self.time is None or round(self.time * 1e6) == round(time * 1e6))
            and (self.since is None or time >= self.since)
            and (self.until is None or time < self.until)
        )


class PredictionKey(NamedTuple):
    """What tells a prediction from all others. Keys sort by time."""

    microseconds: int
    event_id: str
    item: int
    model_id: int

    @classmethod
    def of(cls, model_id: int, event_id: str, item: int, time: float) -> "PredictionKey":
        return cls(round(time * 1e6), event_id, item, model_id)

    @classmethod
    def of_record(cls, record: SampledRecord) -> "PredictionKey":
        return cls.of(record.model_id, record.event_id, record.item, record.time)

    @property
    def time(self) -> float:
        return self.microseconds / 1e6


@dataclass
class Matches:
    """The predictions that a search has found. Each has a row of the ledger, a record, or both."""

    query: PredictionQuery
    models: dict[int, KnownModel]
    #: Each row is a table of its own.
    rows: dict[PredictionKey, pa.Table] = field(default_factory=dict)
    records: dict[PredictionKey, SampledRecord] = field(default_factory=dict)
    #: The numbers of those records that have their explanation.
    explained: set[int] = field(default_factory=set)

    @property
    def keys(self) -> list[PredictionKey]:
        """The oldest first."""
        return sorted(self.rows.keys() | self.records.keys())

    def record_number(self, key: PredictionKey) -> int | None:
        """The number of the prediction's record, if that is explained."""
        record = self.records.get(key)
        return record.id if record and record.id in self.explained else None

    def unexplained_by_model(self) -> dict[int, list[PredictionKey]]:
        keys_by_model: dict[int, list[PredictionKey]] = {}
        for key in self.keys:
            if self.record_number(key) is None:
                keys_by_model.setdefault(key.model_id, []).append(key)
        return keys_by_model

    def read_records(self, transaction: Transaction) -> None:
        """Look up the predictions' records anew."""
        wanted = set(self.keys)
        event_ids = list({key.event_id for key in wanted})
        self.records = {
            key: record
            for record in record_lookups.by_event_ids(transaction, event_ids)
            if (key := PredictionKey.of_record(record)) in wanted
        }
        numbers = [record.id for record in self.records.values()]
        self.explained = record_lookups.explained_among(transaction, numbers)


def search(database: Database, query: PredictionQuery) -> Matches:
    """Raises NoSuchPrediction if there is none, and SkewlightError if there are too many."""
    with database.read() as transaction:
        matches = Matches(query, export.known_models(transaction))
        model_ids = _chosen_versions(matches.models.values(), query)
        for record in _matching_records(transaction, query):
            if record.model_id in model_ids and query.covers(record.item, record.time):
                matches.records[PredictionKey.of_record(record)] = record
                _refuse_too_many(len(matches.records))
    for model_id, table in _matching_rows(database, query, model_ids):
        times = to_seconds(table["time"]).tolist()
        items = table["index"].to_pylist()
        rows = [row for row, time in enumerate(times) if query.covers(items[row], time)]
        _refuse_too_many(len(matches.rows) + len(rows))
        for row in rows:
            identity = table["id"][row].as_py(), items[row], times[row]
            matches.rows[PredictionKey.of(model_id, *identity)] = table[row : row + 1]
    with database.read() as transaction:
        # An erasure may not have rewritten the ledger's files yet.
        event_ids = {key.event_id for key in matches.rows}
        erased_ids = Tombstones.for_reading(transaction).buried_ids(event_ids)
        matches.rows = {
            key: row for key, row in matches.rows.items() if key.event_id not in erased_ids
        }
        matches.read_records(transaction)
        if not matches.keys:
            raise NoSuchPrediction(_why_nothing(transaction, query))
    return matches


def _chosen_versions(models: Iterable[KnownModel], query: PredictionQuery) -> list[int]:
    chosen = [
        model.id
        for model in models
        if query.model in (None, model.name) and query.version in (None, model.version)
    ]
    if not chosen and (query.model or query.version):
        raise SkewlightError("The database has no such model or version.")
    return chosen


def _refuse_too_many(count: int) -> None:
    if count > MOST_PREDICTIONS:
        raise SkewlightError(
            f"More than {MOST_PREDICTIONS:,} predictions match. Narrow the search to a period or "
            "a model."
        )


def _matching_rows(
    database: Database, query: PredictionQuery, model_ids: list[int]
) -> Iterator[tuple[int, pa.Table]]:
    ledger = Ledger(database)
    column = "id" if query.field is None else context.context_column(storable(query.field))
    wanted = storable(str(query.value if query.id is None else query.id))
    with database.read() as transaction:
        excluded = parts_without(transaction, pa.array([wanted])) if column == "id" else ()

    def read(part: Part) -> pa.Table:
        return ledger.read_where(
            part, column, lambda cells: pc.equal(context.as_text(cells), wanted)
        )

    for model_id in model_ids:
        tables = ledger.each_row_once(
            model_id, "predictions", read, excluded, query.since, query.until
        )
        yield from ((model_id, table) for table in tables)


def _matching_records(transaction: Transaction, query: PredictionQuery) -> Iterator[SampledRecord]:
    if query.id is not None:
        yield from record_lookups.by_event_id(transaction, storable(query.id))
        return
    name = storable(str(query.field))
    value = storable(str(query.value))
    for record in record_lookups.containing(transaction, name, value):
        fields = context_of(record)
        if isinstance(fields, dict) and context.text_of(fields.get(name)) == value:
            yield record


class _EventContext(msgspec.Struct):
    context: Any = None


def context_of(record: SampledRecord) -> Any:
    return msgspec.json.decode(record.event, type=_EventContext).context


def _why_nothing(transaction: Transaction, query: PredictionQuery) -> str:
    if query.id is None:
        message = f"No prediction has {query.value!r} in the context field {query.field!r}."
    elif Tombstones.for_reading(transaction).buried_ids([storable(query.id)]):
        return f"The id {query.id!r} was erased, with all that was stored under it."
    else:
        message = f"No prediction has the id {query.id!r}."
    if query.since is not None or query.until is not None:
        message = f"{message[:-1]} in this period."
    if not location.is_on(transaction):
        return f"{message} The ledger is off, so only the sampled predictions are kept."
    return f"{message} It may not have arrived yet, or be set aside, or be past its retention."
