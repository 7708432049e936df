"""Reading the audit log for the analyses: single records, a period, or a review queue.

A record's *number* is its key in the store. Its *id* is the one that the event's sender chose.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from typing import Any

import msgspec

from skewlight.analysis.examples.queue_summary import QueueSummary, summarise_queue
from skewlight.analysis.inputs.space import refuse_media
from skewlight.analysis.report.cases import Cases, cases_from_records
from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.audit.protection import Protection
from skewlight.bundle.bundle import Bundle
from skewlight.schema.errors import SkewlightError
from skewlight.store import listings, record_columns
from skewlight.store.blobs import unpack_rows
from skewlight.store.database import Database, Transaction
from skewlight.store.listings import Search, Selection

Json = dict[str, Any]

#: A report rests on at most this many rare records, and as many others.
MOST_REPORTED = 100_000
#: A summary rests on at most this many records from the head of the queue.
_MAX_SUMMARISED_RECORDS = 10_000
#: An id can be used many times, so the search for one is bounded.
_MAX_RECORDS_PER_ID = 1_000


def open_log(log: Database | str) -> AbstractContextManager[Database]:
    """Open a URL and close it afterwards. A database that is already open stays open."""
    return closing(Database(log, create=False)) if isinstance(log, str) else nullcontext(log)


def describe_records(transaction: Transaction, numbers: Sequence[int]) -> dict[int, Json]:
    """Records as `audit export` shows them, by number. Erased records are left out."""
    records = export.read_by_number(transaction, numbers, export.known_models(transaction))
    return {
        number: {"record": number} | export.describe(record) for number, record in records.items()
    }


def find_record(database: Database, bundle: Bundle, event_id: str) -> list[Json]:
    """This bundle's records with an id. If it has none, those of the model's other versions."""
    with database.read() as transaction:
        models = list(export.known_models(transaction).values())
        search = Search(model=bundle.name, id=event_id)
        matches = listings.find(transaction, models, search, _MAX_RECORDS_PER_ID)
        by_number = describe_records(transaction, [match.record_id for match in matches])
    records = [by_number[number] for number in sorted(by_number)]
    if not records:
        raise SkewlightError(f"No explained record of {bundle.name} has the id {event_id!r}.")
    from_this_bundle = [record for record in records if record["bundle_digest"] == bundle.digest]
    return from_this_bundle or records


def latest_features(
    transaction: Transaction, models: Sequence[KnownModel], search: Search, limit: int
) -> dict[int, Json]:
    """The features of the first `limit` records that a search lists, by record number."""
    numbers = [match.record_id for match in listings.find(transaction, models, search, limit)]
    events = record_columns.read_events(transaction, numbers)
    return {
        number: msgspec.json.decode(events[number])["features"]
        for number in numbers
        if number in events
    }


def log_cases(
    database: Database,
    bundle: Bundle,
    since: float | None,
    until: float | None,
    protection: Protection,
) -> Cases:
    """A period's records, weighted to stand for all of the period's traffic.

    Where there are very many, only every n-th record is read, and it weighs n times as much.
    """
    with database.read() as transaction:
        model = _model_of_bundle(export.known_models(transaction), bundle)
        counts = record_columns.count_by_reason(transaction, model.id, since, until)
    strides = {reason: math.ceil(count / MOST_REPORTED) for reason, count in counts.items()}
    selection = Selection(model.name, model.version, since=since, until=until)
    records = []
    for record in export.read_records(database, selection, thinning=strides):
        probability = record["inclusion_probability"] / strides[record["reason"]]
        records.append(protection.hide(record) | {"inclusion_probability": probability})
    if not records:
        period = "" if since is None and until is None else " in this period"
        raise SkewlightError(f"{bundle.name} {bundle.version} has no explained record{period}.")
    return replace(cases_from_records(bundle, records), source="audit log")


def summarise_log(database: Database, search: Search, count: int) -> Json:
    """A `QueueSummary` of the head of a queue as JSON, in which each pick holds its record.

    The attributions of different versions cannot be compared. So where the queue mixes
    versions, only the version with the most records is summarised.
    """
    with database.read() as transaction:
        models = export.known_models(transaction)
        head = listings.find(transaction, list(models.values()), search, _MAX_SUMMARISED_RECORDS)
        if not head:
            empty = msgspec.to_builtins(QueueSummary(0, [], [], []))
            return {"model": None, "version": None} | empty
        [(model_id, _)] = Counter(match.model_id for match in head).most_common(1)
        model = models[model_id]
        refuse_media(model.media_features)
        blobs = record_columns.read_attributions(
            transaction, [match.record_id for match in head if match.model_id == model.id]
        )
        numbers = list(blobs)
        players = model.description["players"]
        attributions = unpack_rows(list(blobs.values()), (len(players),)).astype(float)
        summary = msgspec.to_builtins(summarise_queue(players, attributions, count=count))
        picks = [pick for kind in ("varied", "prototypes", "criticisms") for pick in summary[kind]]
        records = describe_records(transaction, [numbers[pick["index"]] for pick in picks])
    for pick in picks:
        pick["record"] = records.get(numbers[pick.pop("index")])
    return {"model": model.name, "version": model.version} | summary


def _model_of_bundle(models: dict[int, KnownModel], bundle: Bundle) -> KnownModel:
    for model in models.values():
        if model.digest == bundle.digest:
            return model
    raise SkewlightError(
        f"The database has no records from this bundle of {bundle.name} version {bundle.version}."
    )
