"""Reading records out of the audit log, and describing each as a dictionary.

Records are read a page at a time, so memory does not grow with the size of the log.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from skewlight.audit import entries, given_reasons
from skewlight.audit.sealing.leaves import page_size
from skewlight.explainers import details
from skewlight.schema.errors import SkewlightError
from skewlight.schema.seeds import identity_seed
from skewlight.schema.times import format_time
from skewlight.store.blobs import unpack_rows
from skewlight.store.database import Database, Transaction
from skewlight.store.entries import EntryRow, entries_of_records
from skewlight.store.explained_records import RecordPager, RecordRow, records_by_id
from skewlight.store.listings import REQUESTED, Selection
from skewlight.store.model_facts import ModelFacts, model_facts

#: The most records read in one transaction. Pages of records with images are shorter.
_PAGE_RECORDS = 1_000


class UnreadableRecord(SkewlightError):
    """A record's values no longer have the form in which they were stored."""


class KnownModel(NamedTuple):
    """What the database knows of a model: enough to describe its records without its bundle."""

    id: int
    name: str
    version: str
    digest: str
    description: dict[str, Any]
    facts: ModelFacts

    @property
    def media_features(self) -> list[str]:
        """The names of the features that are images or texts."""
        features = self.description["features"]
        return [name for name in features if features[name]["kind"] in ("image", "text")]

    @property
    def is_tabular(self) -> bool:
        return not self.media_features


def to_known_model(model_id: int, facts: ModelFacts) -> KnownModel:
    description = msgspec.json.decode(facts.description)
    return KnownModel(model_id, facts.name, facts.version, facts.digest, description, facts)


def known_models(transaction: Transaction) -> dict[int, KnownModel]:
    """Return every version of every model, by its id in the database."""
    return {
        model_id: to_known_model(model_id, facts)
        for model_id, facts in sorted(model_facts(transaction).items())
    }


class StoredRecord(NamedTuple):
    """A record with its verdicts, labels and reasons, the oldest first."""

    record: RecordRow
    model: KnownModel
    entries: Sequence[EntryRow]


def _with_entries(
    transaction: Transaction, records: Sequence[RecordRow], known: dict[int, KnownModel]
) -> list[StoredRecord]:
    entries_by_record: dict[int | None, list[EntryRow]] = {}
    for entry in entries_of_records(transaction, [record.id for record in records]):
        entries_by_record.setdefault(entry.record_id, []).append(entry)
    return [
        StoredRecord(record, known[record.model_id], entries_by_record.get(record.id, ()))
        for record in records
    ]


def read_by_number(
    transaction: Transaction, numbers: Sequence[int], known: dict[int, KnownModel]
) -> dict[int, StoredRecord]:
    """Read records by their numbers. Unexplained and erased records are left out."""
    records = records_by_id(transaction, numbers)
    return {stored.record.id: stored for stored in _with_entries(transaction, records, known)}


def pages(
    database: Database, selection: Selection, thinning: Mapping[str, int] | None = None
) -> Iterator[tuple[Transaction, list[StoredRecord]]]:
    """Yield each page of the selection, with the open transaction in which it was read.

    End that transaction before doing anything slow with the page, because an open transaction
    delays erasures.
    """
    with database.read() as transaction:
        known = known_models(transaction)
        pager = RecordPager(
            known.values(), selection, page_size(transaction, _PAGE_RECORDS), thinning
        )
    while True:
        with database.read() as transaction:
            records = pager.next_page(transaction)
            if not records:
                return
            yield transaction, _with_entries(transaction, records, known)


def read_records(
    database: Database, selection: Selection, thinning: Mapping[str, int] | None = None
) -> Iterator[dict[str, Any]]:
    """Describe the selected records, in the order in which they were sampled.

    See `RecordPager` for how `thinning` leaves some of them out.
    """
    for transaction, page in pages(database, selection, thinning):
        transaction.rollback()
        yield from map(describe, page)


def describe(stored: StoredRecord, whole: bool = True) -> dict[str, Any]:
    """Return a record as the dictionary that exports and the API show.

    The result depends only on sealed values, so an export's lines can be checked offline. If
    `whole` is false, an image or a text has only the sum of its attributions, and not one for each
    pixel or token.
    """
    try:
        return _describe(stored, whole)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError) as error:
        raise UnreadableRecord(
            f"Record {stored.record.id} cannot be read: it or its model is not as it was stored. "
            "Run `skewlight audit verify`."
        ) from error


def _describe(stored: StoredRecord, whole: bool) -> dict[str, Any]:
    row = stored.record
    model = stored.model
    description = model.description
    event = msgspec.json.decode(row.event)
    classes = description["classes"] or [None]
    attributions = unpack_rows([row.attributions], ()).tolist()
    totals = dict(zip(description["players"], attributions, strict=True))
    media_details = {}
    if row.detail and whole:
        media_details = details.described(totals, details.unpack(row.detail))
    verdicts = [_describe_verdict(entry) for entry in stored.entries if entry.kind == "verdict"]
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
        "inclusion_probability": None if row.reason == REQUESTED else row.inclusion_probability,
        "attributions": totals,
        "totals": None,
        "tokens": None,
        "output": row.output,
        "baseline": description["baseline"],
        "baseline_output": row.baseline_output,
        "class": classes[row.explained_class],
        "scale": description["scale"],
        "method": description["method"],
        "error": row.error,
        "approximation_error": row.approximation_error,
        "converged": row.error <= description["max_error"],
        "substituted": msgspec.json.decode(row.substituted),
        "max_error": description["max_error"],
        "budget": description["budget"],
        "seed": f"{identity_seed(row.event_id, row.item, model.digest):016x}",
        "bundle_digest": model.digest,
        "verdict": verdicts[-1]["verdict"] if verdicts else None,
        "verdicts": verdicts,
        "label": msgspec.json.decode(labels[-1]) if labels else None,
        **given_reasons.describe(stored.entries),
    } | media_details


def _describe_verdict(entry: EntryRow) -> dict[str, Any]:
    described = entries.describe(entry)
    return {
        "verdict": described.get("verdict"),
        "reviewer": described["actor"],
        "time": described["time"],
        "note": described["note"],
    }
