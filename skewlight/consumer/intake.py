"""Turns a batch of messages into counts, sampled records, labels and rejects.

This step does most of the consumer's work, and needs no transaction. `storing.py` then stores the
result. A "place" is the index of a message in its batch. A "row" is the index of an event among
the valid events of one model.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer import sampler
from skewlight.consumer.catch_up import CatchUpRouter
from skewlight.consumer.envelopes import (
    MAX_MEDIA_EVENT_BYTES,
    Envelope,
    event_limit,
    event_time,
    is_prediction,
    open_envelope,
    record_bytes,
)
from skewlight.consumer.events import EventDecoder, Predictions
from skewlight.consumer.refusals import Refused
from skewlight.consumer.sources.base import Batch
from skewlight.schema.arrays import Array
from skewlight.schema.seeds import identity_seeds
from skewlight.store import images
from skewlight.store.blobs import pack_rows
from skewlight.store.catalog import Catalog, Deployed, MissingBundle, ModelVersion
from skewlight.store.deferred import DeferredEvent


@dataclass
class CountedEvents:
    """One model's valid events in a batch, ready to be stored."""

    model: Deployed
    #: Each event's place in the batch, shape (events,).
    places: Array
    #: Each event's bin in each histogram, shape (events, tracks).
    bins: Array
    #: Which events belong to each subset that is counted, shape (scopes, events).
    scopes: Array
    times: Array
    #: Whether each prediction is rare, and so is always sampled.
    rare: Array
    #: False for a sampled event that was refused when its record was made.
    accepted: Array
    #: The records of the sampled events, by their row.
    records: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: The contents of those records' images, by row.
    images: dict[int, list[bytes]] = field(default_factory=dict)


@dataclass
class PreparedBatch:
    """All that is to be stored for one batch."""

    batch: Batch
    counted: list[CountedEvents] = field(default_factory=list)
    #: The latest label for each event id, index and model name.
    labels: dict[tuple[str, int, str], dict[str, Any]] = field(default_factory=dict)
    #: The message's place in the batch, its model if that is known, and the reason.
    refused: list[tuple[int, int | None, str]] = field(default_factory=list)
    #: Events that wait in the database until their model can take them.
    deferred: list[DeferredEvent] = field(default_factory=list)
    #: The ids of rejects that runs of other models made of events that have now found their model.
    withdrawn: list[int] = field(default_factory=list)


#: Gives the sample rate of common predictions for a model's id.
Rate = Callable[[int], float]
#: The places of the events that name each model and version.
_PlacesByAddress = dict[tuple[str | None, str | float | None], list[int]]


def deferred_event(model_id: int, batch: Batch, place: int, event_id: str) -> DeferredEvent:
    """The message at `place`, in the form in which it waits for its model."""
    return DeferredEvent(
        model_id=model_id,
        event_id=event_id,
        payload=batch.messages[place],
        is_exchange=False,
        stream_id=batch.stream,
        position=batch.positions[place],
        partitions=batch.partitions,
        arrival=batch.arrivals[place],
    )


class Intake:
    """Routes each message to its model, decodes it, and decides whether it is sampled."""

    def __init__(self, catalog: Catalog, ignore_other_models: bool = False):
        self.catalog = catalog
        self.router = CatchUpRouter(catalog, ignore_other_models)
        self._decoders: dict[int, EventDecoder] = {}

    def prepare(self, batch: Batch, rate: Rate, stalled: Collection[int] = ()) -> PreparedBatch:
        """The events of a `stalled` model, or of one whose bundle is missing, are deferred."""
        prepared = PreparedBatch(batch)
        envelopes, places_by_address = self._open_envelopes(prepared)
        places_by_model = self._group_by_model(prepared, places_by_address)
        # These refusals belong to no model, so one reject is enough for all that read the file.
        prepared.refused = [
            refusal
            for refusal in prepared.refused
            if not self.router.is_set_aside(batch.positions[refusal[0]])
        ]
        for model, places in places_by_model:
            if isinstance(model, MissingBundle) or model.id in stalled:
                prepared.deferred += [
                    deferred_event(model.id, batch, place, envelopes[place].id) for place in places
                ]
            else:
                model_envelopes = [envelopes[place] for place in places]
                self._count(prepared, model, np.array(places), model_envelopes, rate(model.id))
        return prepared

    def _open_envelopes(self, prepared: PreparedBatch) -> tuple[list[Any], _PlacesByAddress]:
        """Parse every message, and add the labels and the refusals to `prepared`.

        Returns the envelope at each place (None if unreadable), and the predictions' places.
        """
        batch = prepared.batch
        only_model_id = self.router.only_model()
        places_by_address: _PlacesByAddress = defaultdict(list)
        envelopes: list[Envelope | None] = [None] * len(batch.messages)
        if self.catalog.missing():
            # The missing bundle may be for a model that takes images.
            limit = MAX_MEDIA_EVENT_BYTES
        else:
            limit = event_limit(model.bundle.schema for model in self.catalog.deployed())
        for place, message in enumerate(batch.messages):
            try:
                envelope = open_envelope(message, limit)
                envelopes[place] = envelope
                if envelope.label is not None and not self.router.has_read(envelope.model):
                    _add_label(prepared, envelope, batch.arrivals[place])
                if is_prediction(envelope):
                    places_by_address[envelope.model, envelope.version].append(place)
            except Refused as refusal:
                model_id = only_model_id or self.router.blame_unreadable(message)
                prepared.refused.append((place, model_id, str(refusal)))
        return envelopes, places_by_address

    def _group_by_model(
        self, prepared: PreparedBatch, places_by_address: _PlacesByAddress
    ) -> list[tuple[ModelVersion, list[int]]]:
        """Each model with its places, in order of id. Events for no known model are refused."""
        models: dict[int, ModelVersion] = {}
        places_by_id: dict[int, list[int]] = defaultdict(list)
        batch = prepared.batch
        fed_again = batch.readers.fed_again if batch.readers else None
        for (name, version), places in places_by_address.items():
            if fed_again:
                places = [place for place in places if batch.positions[place] not in fed_again]
            if not places:
                continue
            try:
                model = self.router.find_version(name, version)
                models[model.id] = model
                places_by_id[model.id] += places
                if name is not None:
                    prepared.withdrawn += _earlier_rejects(batch, places)
            except Refused as refusal:
                if not self.router.ignores(refusal):
                    blamed_id = self.router.blame(name, version)
                    prepared.refused += [(place, blamed_id, str(refusal)) for place in places]
        return [(models[model_id], sorted(places_by_id[model_id])) for model_id in sorted(models)]

    def prepare_deferred(self, model: Deployed, batch: Batch, rate: Rate) -> PreparedBatch:
        """Prepare deferred events. They go to the version that was chosen when they arrived."""
        prepared = PreparedBatch(batch)
        envelopes = {}
        for place, message in enumerate(batch.messages):
            try:
                envelopes[place] = open_envelope(message, MAX_MEDIA_EVENT_BYTES)
            except Refused as refusal:
                prepared.refused.append((place, model.id, str(refusal)))
        if envelopes:
            places = np.array(list(envelopes))
            self._count(prepared, model, places, list(envelopes.values()), rate(model.id))
        return prepared

    def _count(
        self,
        prepared: PreparedBatch,
        model: Deployed,
        places: Array,
        envelopes: list[Envelope],
        rate: float,
    ) -> None:
        """Decode one model's events, put them in bins, and make records of a sample."""
        bundle = model.bundle
        arrivals = np.asarray(prepared.batch.arrivals)[places]
        predictions, refused = self._decoder_for(model).decode(envelopes, arrivals)
        for index, reason in refused.items():
            prepared.refused.append((int(places[index]), model.id, reason))
        if refused:
            envelopes = [envelopes[index] for index in predictions.places.tolist()]
        # Histograms use the decision by the threshold, as the reference does. Sampling uses the
        # decision that was acted on, because the audit log is about what was done.
        rarity = bundle.manifest.rarity
        threshold_decisions = predictions.counted_decisions(bundle.output)
        rare_by_threshold = rarity.flags(predictions.served, threshold_decisions)
        counted = CountedEvents(
            model=model,
            places=places[predictions.places],
            bins=bundle.binner.bins(predictions.rows, predictions.counted_answers(bundle.output)),
            scopes=bundle.binner.scopes(predictions.rows, rare_by_threshold),
            times=predictions.times,
            rare=rarity.flags(predictions.served, predictions.decisions),
            accepted=np.ones(len(envelopes), bool),
        )
        self._add_sampled_records(prepared, counted, predictions, envelopes, rate)
        prepared.counted.append(counted)

    def _decoder_for(self, model: Deployed) -> EventDecoder:
        if model.id not in self._decoders:
            bundle = model.bundle
            training_predictions = bundle.output.predictions(bundle.reference.sample.scores)
            self._decoders[model.id] = EventDecoder(
                bundle.schema.features, bundle.output, training_predictions
            )
        return self._decoders[model.id]

    def _add_sampled_records(
        self,
        prepared: PreparedBatch,
        counted: CountedEvents,
        predictions: Predictions,
        envelopes: list[Envelope],
        rate: float,
    ) -> None:
        """Draw the sample, and add its records to `counted`. `envelopes` has one for each row."""
        batch = prepared.batch
        model = counted.model
        unpacker = self._decoder_for(model).unpacker
        event_ids = [str(envelope.id) for envelope in envelopes]
        indexes = [envelope.index for envelope in envelopes]
        seeds = identity_seeds(event_ids, indexes, model.bundle.digest)
        is_sampled, probabilities = sampler.draw(seeds, counted.rare, rate)
        rows = np.flatnonzero(is_sampled)
        packed_bins = pack_rows(counted.bins[rows], "u1")
        packed_answers = pack_rows(predictions.served[rows])
        for row, bins, answer in zip(rows.tolist(), packed_bins, packed_answers, strict=True):
            place = int(counted.places[row])
            try:
                event = batch.messages[place]
                if unpacker:
                    one_row = predictions.rows[row : row + 1]
                    event, counted.images[row] = unpacker.to_record(event, one_row)
                event = record_bytes(event)
            except Refused as refusal:
                prepared.refused.append((place, model.id, str(refusal)))
                counted.accepted[row] = False
                continue
            counted.records[row] = {
                "model_id": model.id,
                "event_id": envelopes[row].id,
                "item": envelopes[row].index,
                "time": float(predictions.times[row]),
                "event": event,
                "decision": int(predictions.decisions[row]),
                "reason": "rare" if counted.rare[row] else "sampled",
                "inclusion_probability": float(probabilities[row]),
                "stream_id": batch.stream,
                "position": batch.positions[place],
                "bins": bins,
                "prediction": answer,
            }
            if contents := counted.images.get(row):
                counted.records[row]["images"] = b"".join(map(images.digest_of, contents))


def _earlier_rejects(batch: Batch, places: list[int]) -> list[int]:
    """The ids of the rejects that runs of other models have made of these messages."""
    if not (batch.readers and batch.readers.earlier_rejects):
        return []
    ids_by_position = batch.readers.earlier_rejects
    positions = {batch.positions[place] for place in places}
    return [reject_id for position in positions for reject_id in ids_by_position.get(position, ())]


def _add_label(prepared: PreparedBatch, envelope: Envelope, arrival: float) -> None:
    """Add the event's label, unless the batch has a later label for the same prediction."""
    event_id = str(envelope.id)
    # PostgreSQL cannot store a NUL character in a text.
    model_name = (envelope.model or "").replace("\0", "")
    label_time = event_time(envelope, arrival)
    key = (event_id, envelope.index, model_name)
    if key not in prepared.labels or prepared.labels[key]["time"] <= label_time:
        prepared.labels[key] = {
            "event_id": event_id,
            "item": envelope.index,
            "model": model_name,
            "label": msgspec.json.encode(envelope.label).decode(),
            "time": label_time,
            "matched": False,
        }
