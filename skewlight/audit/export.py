"""Reading the audit log out, in flat memory."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.audit.sealing.leaves import page_size
from skewlight.explainers import details
from skewlight.schema.base import SkewlightError
from skewlight.schema.seeds import identity_seed
from skewlight.schema.text import storable
from skewlight.schema.times import format_time
from skewlight.store import listings, tables
from skewlight.store.blobs import unpack_rows
from skewlight.store.database import Database, among, tuples, walk_indexes
from skewlight.store.entries import ENTRIES, EntryRow
from skewlight.store.explained_records import RECORDS, RecordRow
from skewlight.store.listings import Selection
from skewlight.store.model_facts import ModelFacts, model_facts
from skewlight.store.tables import explanations, records

_PAGE = 1_000


class Unreadable(SkewlightError):
    """A record's values no longer have the form in which they were stored."""


class KnownModel(NamedTuple):
    """What describes a record, without its bundle."""

    id: int
    name: str
    version: str
    digest: str
    description: dict[str, Any]
    facts: ModelFacts


def to_known(id: int, facts: ModelFacts) -> KnownModel:
    description = msgspec.json.decode(facts.description)
    return KnownModel(id, facts.name, facts.version, facts.digest, description, facts)


def known_models(connection: sa.Connection) -> dict[int, KnownModel]:
    return {id: to_known(id, facts) for id, facts in sorted(model_facts(connection).items())}


class StoredRecord(NamedTuple):
    """A record with its verdicts and labels, the oldest first."""

    record: Any
    model: KnownModel
    entries: Sequence[Any]


def _read_stored(
    connection: sa.Connection, query: sa.Select[Any], known: dict[int, KnownModel]
) -> list[StoredRecord]:
    """`query` narrows `RECORDS`."""
    found, about = list(map(RecordRow._make, tuples(connection, query))), dict[int, list[Any]]()
    own = among(connection, tables.entries.c.record_id, [record.id for record in found])
    for entry in map(EntryRow._make, sorted(tuples(connection, ENTRIES.where(own)))):
        about.setdefault(entry.record_id or 0, []).append(entry)
    return [StoredRecord(own, known[own.model_id], about.get(own.id, ())) for own in found]


def read_numbered(
    connection: sa.Connection, numbers: Sequence[int], known: dict[int, KnownModel]
) -> dict[int, StoredRecord]:
    """One that is not explained, or has been erased, is left out."""
    query = RECORDS.where(among(connection, records.c.id, numbers))
    return {own.record.id: own for own in _read_stored(connection, query, known)}


def pages(
    database: Database, selection: Selection, *more: sa.ColumnElement[bool]
) -> Iterator[tuple[sa.Connection, list[StoredRecord]]]:
    """A transaction for each page. Leave it before doing anything slow with the page."""
    with database.read() as connection:
        known, size = known_models(connection), page_size(connection, _PAGE)
    query, last = _narrowed(known, selection).where(*more).order_by(records.c.id).limit(size), 0
    while True:
        # Of both tables, or PostgreSQL would walk the second from its start for every page.
        later = query.where(records.c.id > last, explanations.c.record_id > last)
        with database.read() as connection:
            walk_indexes(connection, selection.id is None)
            page = _read_stored(connection, later, known)
            if not page:
                return
            yield connection, page
        last = page[-1].record.id


def read_records(
    database: Database, selection: Selection, *more: sa.ColumnElement[bool]
) -> Iterator[dict[str, Any]]:
    """Explained records, in the order in which they were sampled."""
    for connection, page in pages(database, selection, *more):
        connection.rollback()
        yield from map(describe, page)


def _narrowed(known: dict[int, KnownModel], selection: Selection) -> sa.Select[Any]:
    columns, choices = {"decision": records.c.decision, "leading": explanations.c.leading}, []
    for model in known.values():
        if (wanted := listings.codes(model, selection)) is not None:
            # The sum hides the model's indexes from the planner, which would sort every page.
            same = [columns[name] == code for name, code in wanted.items()]
            choices.append(sa.and_(records.c.model_id + 0 == model.id, *same))
    query = RECORDS.where(sa.or_(sa.false(), *choices))
    for column, value in (records.c.event_id, selection.id), (records.c.reason, selection.reason):
        query = query if value is None else query.where(column == storable(value))
    if selection.since is not None:
        query = query.where(records.c.time >= selection.since)
    if selection.until is not None:
        query = query.where(records.c.time < selection.until)
    if selection.verdict:
        listed = tables.listings.c.record_id == records.c.id
        query = query.where(sa.exists().where(listed, listings.has_verdict(selection.verdict)))
    return query


def describe(stored: StoredRecord, whole: bool = True) -> dict[str, Any]:
    """It depends on sealed values alone, so that an export's lines can be checked offline.

    Unless it is `whole`, an image or a text has only the sum of its attributions.
    """
    try:
        return _describe(stored, whole)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError) as error:
        raise Unreadable(
            f"Record {stored.record.id} cannot be read: it or its model is not as it was stored. "
            "Run `skewlight audit verify`."
        ) from error


def _describe(stored: StoredRecord, whole: bool) -> dict[str, Any]:
    row, model, about = stored.record, stored.model, stored.model.description
    event, classes = msgspec.json.decode(row.event), about["classes"] or [None]
    totals = dict(zip(about["players"], unpack_rows([row.attributions], ()).tolist(), strict=True))
    inner = details.described(totals, details.unpack(row.detail)) if row.detail and whole else {}
    verdicts = [
        {"verdict": own.get("verdict"), "reviewer": own["actor"]}
        | {"time": own["time"], "note": own["note"]}
        for own in (entries.describe(e) for e in stored.entries if e.kind == "verdict")
    ]
    labels = [entry.note for entry in stored.entries if entry.kind == "label" and entry.note]
    has_prediction = not np.isnan(unpack_rows([row.prediction], ())).any()
    return {
        "model": model.name,
        "version": model.version,
        "id": row.event_id,
        "index": row.item,
        "time": format_time(row.time),
        "features": event["features"],
        "prediction": event.get("prediction") if has_prediction else None,
        "decision": classes[row.decision],
        "context": event.get("context"),
        "reason": row.reason,
        "inclusion_probability": row.inclusion_probability,
        "attributions": totals,
        "totals": None,
        "tokens": None,
        "output": row.output,
        "baseline": about["baseline"],
        "baseline_output": row.baseline_output,
        "class": classes[row.explained_class],
        "scale": about["scale"],
        "method": about["method"],
        "error": row.error,
        "approximation_error": row.approximation_error,
        "converged": row.error <= about["max_error"],
        "substituted": msgspec.json.decode(row.substituted),
        "max_error": about["max_error"],
        "budget": about["budget"],
        "seed": f"{identity_seed(row.event_id, row.item, model.digest):016x}",
        "bundle_digest": model.digest,
        "verdict": verdicts[-1]["verdict"] if verdicts else None,
        "verdicts": verdicts,
        "label": msgspec.json.decode(labels[-1]) if labels else None,
    } | inner
