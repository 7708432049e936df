"""Explaining predictions that someone asks for, and keeping each as a record."""

from collections.abc import Sequence

import msgspec
import numpy as np

from skewlight.audit.ledger_labels import log_labels_of
from skewlight.audit.prediction_search import Matches, PredictionKey, PredictionQuery, search
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.envelopes import MAX_MEDIA_EVENT_BYTES, open_envelope
from skewlight.consumer.events import EventDecoder
from skewlight.schema.errors import SkewlightError
from skewlight.store import images, queue, requested_records
from skewlight.store.blobs import pack_rows
from skewlight.store.database import Database
from skewlight.store.ledger import columns, context
from skewlight.store.record_labels import RecordIdentity
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.tombstones import Tombstones
from skewlight.workers.explaining import explain_records, explanation_rows
from skewlight.workers.questions import AskedQuestion


def answer_request(asked: AskedQuestion) -> None:
    """The question's body is a `PredictionQuery`."""
    matches = search(asked.database, msgspec.convert(asked.body, PredictionQuery))
    if keys := matches.unexplained_by_model().get(asked.model.id):
        explain_requested(asked.database, asked.bundle, matches, keys)


def explain_requested(
    database: Database, bundle: Bundle, matches: Matches, keys: Sequence[PredictionKey]
) -> None:
    """Give each of one version's predictions an explained record.

    A record that waits for a worker is explained now, and keeps its reason.
    """
    if problem := bundle.registration_problem():
        # Its reasons would be wrong, and a record cannot be taken back.
        raise SkewlightError(problem)
    decoder = EventDecoder(bundle.schema.features, bundle.output)
    if waiting := [matches.records[key] for key in keys if key in matches.records]:
        with database.read() as transaction:
            stored_images = images.of_records(transaction, waiting)
        rows = _explain(database, bundle, decoder, waiting, stored_images)
        with database.write() as transaction:
            Tombstones.guarding(transaction)
            queue.complete(transaction, keys[0].model_id, waiting, rows)
    if unrecorded := [key for key in keys if key not in matches.records]:
        _add_records(database, bundle, decoder, matches, unrecorded)
        _add_labels(database, matches, unrecorded)


def _explain(
    database: Database,
    bundle: Bundle,
    decoder: EventDecoder,
    records: Sequence[SampledRecord],
    stored_images: dict[str, bytes] | None = None,
) -> list[dict[str, object]]:
    try:
        explanations = explain_records(bundle, decoder, records, stored_images)
    except ValueError as error:
        raise SkewlightError(f"The model cannot explain it: {error}") from error
    return explanation_rows(bundle, records, explanations, database.clock.now())


def _add_records(
    database: Database,
    bundle: Bundle,
    decoder: EventDecoder,
    matches: Matches,
    keys: Sequence[PredictionKey],
) -> None:
    features = bundle.schema.features
    if any(feature.kind == "image" for feature in features):
        raise SkewlightError("Its image was not kept, because only sampled records keep theirs.")
    table = context.concat(matches.rows[key] for key in keys)
    events = list(map(msgspec.json.encode, columns.to_events(table, features, bundle.output)))
    decisions = columns.to_decisions(table, bundle.output).tolist()
    records = [
        requested_records.unstored(key.model_id, key.event_id, key.item, key.time, event, decision)
        for key, event, decision in zip(keys, events, decisions, strict=True)
    ]
    explanations = _explain(database, bundle, decoder, records)
    envelopes = [open_envelope(event, MAX_MEDIA_EVENT_BYTES) for event in events]
    decoded, _ = decoder.decode(envelopes, np.zeros(len(events)))
    bins = pack_rows(bundle.binner.bins(decoded.rows, decoded.counted_answers(bundle.output)), "u1")
    predictions = pack_rows(columns.to_served(table, bundle.output))
    with database.write() as transaction:
        event_ids = {key.event_id for key in keys}
        erased_ids = Tombstones.guarding(transaction).buried_ids(event_ids)
        for row, record in enumerate(records):
            if record.event_id not in erased_ids:
                requested_records.add(
                    transaction, record, bins[row], predictions[row], explanations[row]
                )


def _add_labels(database: Database, matches: Matches, keys: Sequence[PredictionKey]) -> None:
    """Log the labels that came before the records did. Later ones are logged as they come."""
    with database.read() as transaction:
        matches.read_records(transaction)
    records = [matches.records[key] for key in keys if key in matches.records]
    identities = [
        RecordIdentity(record.id, record.model_id, record.event_id, record.item, record.time)
        for record in records
    ]
    log_labels_of(database, keys[0].model_id, identities)
