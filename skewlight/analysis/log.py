"""What the analyses read from the audit log."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from typing import Any

import msgspec

from skewlight.analysis.examples.queue_summary import QueueSummary, summarise_queue
from skewlight.analysis.report.cases import Cases, from_records
from skewlight.analysis.space import refuse_media
from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import SkewlightError
from skewlight.store import listings, record_columns
from skewlight.store.blobs import unpack_rows
from skewlight.store.database import Database, Transaction
from skewlight.store.listings import Search, Selection

Json = dict[str, Any]

#: A report rests on at most this many rare records, and as many others.
MOST_REPORTED = 100_000
MOST_SUMMARISED = 10_000


def opened(log: Database | str) -> AbstractContextManager[Database]:
    return closing(Database(log, create=False)) if isinstance(log, str) else nullcontext(log)


def own_model(known: dict[int, KnownModel], bundle: Bundle) -> KnownModel:
    for model in known.values():
        if model.digest == bundle.digest:
            return model
    raise SkewlightError(
        f"The database has no records from this bundle of {bundle.name} version {bundle.version}."
    )


def described(connection: Transaction, numbers: Sequence[int]) -> dict[int, Json]:
    """By their numbers; one that has been erased meanwhile is left out."""
    found = export.read_numbered(connection, numbers, export.known_models(connection))
    return {number: {"record": number} | export.describe(own) for number, own in found.items()}


def find_record(database: Database, bundle: Bundle, event_id: str) -> list[Json]:
    """The records of this model, of any version, with an event's id."""
    with database.read() as connection:
        known = list(export.known_models(connection).values())
        search = Search(model=bundle.name, id=event_id)
        numbers = [row.record_id for row in listings.find(connection, known, search, 1_000)]
        found = sorted(described(connection, numbers).items())
    if not found:
        raise SkewlightError(f"No explained record of {bundle.name} has the id {event_id!r}.")
    ours = [own for _, own in found if own["bundle_digest"] == bundle.digest]
    return ours or [own for _, own in found]


def latest_features(
    connection: Transaction, known: Sequence[KnownModel], search: Search, most: int
) -> dict[int, Json]:
    """The features of the first records of a queue, by their numbers."""
    numbers = [row.record_id for row in listings.find(connection, known, search, most)]
    events = record_columns.read_events(connection, numbers)
    return {n: msgspec.json.decode(events[n])["features"] for n in numbers if n in events}


def log_cases(
    database: Database, bundle: Bundle, since: float | None, until: float | None
) -> Cases:
    """A period's records, thinned evenly where they are very many, and weighted for both."""
    with database.read() as connection:
        model = own_model(export.known_models(connection), bundle)
        counts = record_columns.count_by_reason(connection, model.id, since, until)
    steps = {reason: -(-count // MOST_REPORTED) for reason, count in counts.items()}
    selection = Selection(model.name, model.version, since=since, until=until)
    found = [
        own | {"inclusion_probability": own["inclusion_probability"] / steps[own["reason"]]}
        for own in export.read_records(database, selection, thinning=steps)
    ]
    if not found:
        period = "" if since is None and until is None else " in this period"
        raise SkewlightError(f"{bundle.name} {bundle.version} has no explained record{period}.")
    return replace(from_records(bundle, found), source="audit log")


def summarise_log(database: Database, search: Search, count: int) -> Json:
    """The head of a queue. Where it mixes versions, of the one with most records there."""
    with database.read() as connection:
        known = export.known_models(connection)
        head = listings.find(connection, list(known.values()), search, MOST_SUMMARISED)
        if not head:
            empty = msgspec.to_builtins(QueueSummary(0, [], [], []))
            return {"model": None, "version": None} | empty
        model = known[Counter(row.model_id for row in head).most_common(1)[0][0]]
        refuse_media(model.media_features)
        ours = [row.record_id for row in head if row.model_id == model.id]
        blobs = record_columns.read_attributions(connection, ours)
        numbers = list(blobs)
        players = model.description["players"]
        attributions = unpack_rows(list(blobs.values()), (len(players),)).astype(float)
        summary = msgspec.to_builtins(summarise_queue(players, attributions, count=count))
        picks = [own for kind in ("varied", "prototypes", "criticisms") for own in summary[kind]]
        found = described(connection, [numbers[own["index"]] for own in picks])
    for own in picks:
        own["record"] = found.get(numbers[own.pop("index")])
    return {"model": model.name, "version": model.version} | summary
