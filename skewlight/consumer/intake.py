"""From a batch of messages to counts, records, labels and rejects.

This step needs no transaction and does most of the work. `storing.py` then stores the result.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer import sampler
from skewlight.consumer.envelopes import (
    MAX_MEDIA_EVENT_BYTES,
    Envelope,
    event_limit,
    event_time,
    is_prediction,
    open_envelope,
    record_bytes,
)
from skewlight.consumer.events import EventDecoder
from skewlight.consumer.refusals import Refused
from skewlight.consumer.routing import Router
from skewlight.consumer.sources.base import Batch
from skewlight.schema.base import Array
from skewlight.schema.seeds import identity_seeds
from skewlight.store import images
from skewlight.store.blobs import pack_rows
from skewlight.store.catalog import Catalog, Deployed, MissingBundle, ModelVersion
from skewlight.store.deferred import DeferredEvent


@dataclass
class CountedEvents:
    """One model's events in a batch."""

    model: Deployed
    places: Array
    bins: Array
    scopes: Array
    times: Array
    rare: Array
    accepted: Array
    #: The records of the sampled events, by their row.
    records: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: The contents of those records' images.
    images: dict[int, list[bytes]] = field(default_factory=dict)


@dataclass
class Prepared:
    batch: Batch
    counted: list[CountedEvents] = field(default_factory=list)
    labels: dict[tuple[str, int, str], dict[str, Any]] = field(default_factory=dict)
    #: The message's place in the batch, its model if that is known, and the reason.
    refused: list[tuple[int, int | None, str]] = field(default_factory=list)
    deferred: list[DeferredEvent] = field(default_factory=list)


#: Gives the sample rate of common predictions for a model's id.
Rate = Callable[[int], float]


def deferred_event(model_id: int, batch: Batch, place: int, event_id: str) -> DeferredEvent:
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
    def __init__(self, catalog: Catalog, ignore_other_models: bool = False):
        self.catalog = catalog
        self.router = Router(catalog, ignore_other_models)
        self._decoders: dict[int, EventDecoder] = {}

    def prepare(self, batch: Batch, rate: Rate, stalled: Collection[int] = ()) -> Prepared:
        """The events of a `stalled` model, or of one whose bundle is missing, are deferred."""
        prepared = Prepared(batch)
        only = self.router.only_model()
        addressed: dict[tuple[Any, Any], list[int]] = defaultdict(list)
        envelopes: list[Any] = [None] * len(batch.messages)
        # A bundle that is missing may be of a model of images.
        limit = (
            MAX_MEDIA_EVENT_BYTES
            if self.catalog.missing()
            else event_limit(model.bundle.schema for model in self.catalog.deployed())
        )
        for place, message in enumerate(batch.messages):
            try:
                envelope = envelopes[place] = open_envelope(message, limit)
                if envelope.label is not None:
                    _add_label(prepared, envelope, batch.arrivals[place])
                if is_prediction(envelope):
                    addressed[envelope.model, envelope.version].append(place)
            except Refused as refusal:
                owner = only or self.router.blame_unreadable(message)
                prepared.refused.append((place, owner, str(refusal)))
        by_model: dict[int, tuple[ModelVersion, list[int]]] = {}
        for address, places in addressed.items():
            try:
                model = self.router.find_version(*address)
                by_model.setdefault(model.id, (model, []))[1].extend(places)
            except Refused as refusal:
                if not self.router.ignores(refusal):
                    owner = self.router.blame(*address)
                    prepared.refused += [(place, owner, str(refusal)) for place in places]
        for _, (model, places) in sorted(by_model.items()):
            places.sort()
            if isinstance(model, MissingBundle) or model.id in stalled:
                prepared.deferred += [
                    deferred_event(model.id, batch, place, envelopes[place].id) for place in places
                ]
            else:
                ours = [envelopes[place] for place in places]
                self._count(prepared, model, np.array(places), ours, rate(model.id))
        return prepared

    def prepare_deferred(self, model: Deployed, batch: Batch, rate: Rate) -> Prepared:
        """Deferred events go to the version that was chosen when they came."""
        prepared = Prepared(batch)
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
        prepared: Prepared,
        model: Deployed,
        places: Array,
        envelopes: list[Envelope],
        rate: float,
    ) -> None:
        bundle, batch = model.bundle, prepared.batch
        if model.id not in self._decoders:
            trained = bundle.output.predictions(bundle.reference.sample.scores)
            self._decoders[model.id] = EventDecoder(bundle.schema.features, bundle.output, trained)
        decoder = self._decoders[model.id]
        found, refused = decoder.decode(envelopes, np.asarray(batch.arrivals)[places])
        prepared.refused += [(int(places[i]), model.id, reason) for i, reason in refused.items()]
        if refused:
            envelopes = [envelopes[i] for i in found.places.tolist()]
        rarity, served = bundle.manifest.rarity, found.served
        # Counts go by the threshold, as the reference does; the log goes by what was done.
        scopes = bundle.binner.scopes(
            found.rows, rarity.flags(served, found.counted_decisions(bundle.output))
        )
        rare = rarity.flags(served, found.decisions)
        bins = bundle.binner.bins(found.rows, found.counted_answers(bundle.output))
        counted = CountedEvents(
            model, places[found.places], bins, scopes, found.times, rare, np.ones(len(bins), bool)
        )
        seeds = identity_seeds(
            [str(e.id) for e in envelopes], [e.index for e in envelopes], bundle.digest
        )
        kept, probabilities = sampler.draw(seeds, rare, rate)
        rows = np.flatnonzero(kept)
        blobs = pack_rows(bins[rows], "u1"), pack_rows(served[rows])
        for row, own_bins, prediction in zip(rows.tolist(), *blobs, strict=True):
            place = int(counted.places[row])
            try:
                event = batch.messages[place]
                if decoder.unpacker:
                    event, counted.images[row] = decoder.unpacker.to_record(
                        event, found.rows[row : row + 1]
                    )
                event = record_bytes(event)
            except Refused as refusal:
                prepared.refused.append((place, model.id, str(refusal)))
                counted.accepted[row] = False
                continue
            counted.records[row] = {
                "model_id": model.id,
                "event_id": envelopes[row].id,
                "item": envelopes[row].index,
                "time": float(found.times[row]),
                "event": event,
                "decision": int(found.decisions[row]),
                "reason": "rare" if rare[row] else "sampled",
                "inclusion_probability": float(probabilities[row]),
                "stream_id": batch.stream,
                "position": batch.positions[place],
                "bins": own_bins,
                "prediction": prediction,
            }
            if contents := counted.images.get(row):
                counted.records[row]["images"] = b"".join(map(images.digest_of, contents))
        prepared.counted.append(counted)


def _add_label(prepared: Prepared, envelope: Envelope, arrival: float) -> None:
    key = {
        "event_id": str(envelope.id),
        "item": envelope.index,
        "model": (envelope.model or "").replace("\0", ""),
    }
    row = key | {
        "label": msgspec.json.encode(envelope.label).decode(),
        "time": event_time(envelope, arrival),
        "matched": False,
    }
    identity: Any = tuple(key.values())
    if identity not in prepared.labels or prepared.labels[identity]["time"] <= row["time"]:
        prepared.labels[identity] = row
