"""From a batch of messages to counts, records, labels and rejects.

`prepare` needs no database and does most of the work; `store` runs inside a transaction.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from skewlight.audit import labels
from skewlight.consumer import events, sampler
from skewlight.consumer.events import Envelope, EventDecoder, Refused
from skewlight.consumer.histograms import add_to_cells
from skewlight.consumer.routing import OtherModel, route
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.tally import Tally, store_deferred, store_rejects, tally_hours
from skewlight.metrics import definitions as metrics
from skewlight.schema.base import Array
from skewlight.schema.failures import Unavailable
from skewlight.schema.seeds import identity_seeds
from skewlight.store import images, queue, tables
from skewlight.store.blobs import pack_rows
from skewlight.store.catalog import Catalog, Deployed, MissingBundle, ModelVersion
from skewlight.store.database import among
from skewlight.store.tombstones import Tombstones

_CONFLICT = "The audit log already holds a different event with this id."


@dataclass
class _Counted:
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
    counted: list[_Counted] = field(default_factory=list)
    labels: dict[tuple[str, int, str], dict[str, Any]] = field(default_factory=dict)
    #: The message's place in the batch, its model if that is known, and the reason.
    refused: list[tuple[int, int | None, str]] = field(default_factory=list)
    #: Rows for the table of deferred events.
    deferred: list[dict[str, Any]] = field(default_factory=list)


class BundleUnavailable(Unavailable):
    def __init__(self, model: MissingBundle):
        super().__init__(model.failure.cause)
        self.model = model


class _Address(msgspec.Struct):
    """What may still be readable of an event that is otherwise malformed."""

    model: str | None = None
    version: str | int | float | None = None


_decode_address = msgspec.json.Decoder(_Address).decode
#: Gives the sample rate of common predictions for a model's id.
Rate = Callable[[int], float]


def deferred_row(model_id: int, batch: Batch, place: int, event_id: str) -> dict[str, Any]:
    return {
        "model_id": model_id,
        "event_id": event_id,
        "payload": batch.messages[place],
        "is_exchange": False,
        "stream_id": batch.stream,
        "position": batch.positions[place],
        "partitions": batch.partitions,
        "arrival": batch.arrivals[place],
    }


class Intake:
    def __init__(self, catalog: Catalog, ignore_other_models: bool = False):
        self.catalog, self.ignores_other_models = catalog, ignore_other_models
        self._decoders: dict[int, EventDecoder] = {}

    def only_model(self) -> int | None:
        """Who is charged with a message that names no model."""
        try:
            return self._route(None, None).id
        except Refused:
            return None

    def blame(self, name: str | None, version: str | float | None = None) -> int | None:
        """Who is charged with a reject: the version that it names, or else the live one."""
        for address in (name, version), (name, None):
            with suppress(Refused):
                return self._route(*address).id
        return self.only_model()

    def find(self, name: str | None, version: str | float | None) -> Deployed:
        """Raises BundleUnavailable where the message must wait for its model's bundle."""
        model = self._find_version(name, version)
        if isinstance(model, MissingBundle):
            raise BundleUnavailable(model)
        return model

    def _find_version(self, name: str | None, version: str | float | None) -> ModelVersion:
        try:
            return self._route(name, version)
        except Refused:
            # The version may have been added a moment ago.
            self.catalog.deployed(max_age=0.1)
            return self._route(name, version)

    def _route(self, name: str | None, version: str | float | None) -> ModelVersion:
        return route(self.catalog.versions(), name, version)

    def _blame_unreadable(self, message: bytes) -> int | None:
        try:
            address = _decode_address(message)
        except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
            return self.only_model()
        return self.blame(address.model, address.version)

    def prepare(self, batch: Batch, rate: Rate, stalled: Collection[int] = ()) -> Prepared:
        """The events of a `stalled` model, or of one whose bundle is missing, are deferred."""
        prepared = Prepared(batch)
        only = self.only_model()
        addressed: dict[tuple[Any, Any], list[int]] = defaultdict(list)
        envelopes: list[Any] = [None] * len(batch.messages)
        # A bundle that is missing may be of a model of images.
        limit = (
            events.MAX_MEDIA_EVENT_BYTES
            if self.catalog.missing()
            else events.event_limit(model.bundle.schema for model in self.catalog.deployed())
        )
        for place, message in enumerate(batch.messages):
            try:
                envelope = envelopes[place] = events.open_envelope(message, limit)
                if envelope.label is not None:
                    _add_label(prepared, envelope, batch.arrivals[place])
                if events.is_prediction(envelope):
                    addressed[envelope.model, envelope.version].append(place)
            except Refused as refusal:
                owner = only or self._blame_unreadable(message)
                prepared.refused.append((place, owner, str(refusal)))
        by_model: dict[int, tuple[ModelVersion, list[int]]] = {}
        for address, places in addressed.items():
            try:
                model = self._find_version(*address)
                by_model.setdefault(model.id, (model, []))[1].extend(places)
            except Refused as refusal:
                if not (self.ignores_other_models and isinstance(refusal, OtherModel)):
                    owner = self.blame(*address)
                    prepared.refused += [(place, owner, str(refusal)) for place in places]
        for _, (model, places) in sorted(by_model.items()):
            places.sort()
            if isinstance(model, MissingBundle) or model.id in stalled:
                prepared.deferred += [
                    deferred_row(model.id, batch, place, envelopes[place].id) for place in places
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
                envelopes[place] = events.open_envelope(message, events.MAX_MEDIA_EVENT_BYTES)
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
        counted = _Counted(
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
                event = events.record_bytes(event)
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

    def store(self, connection: sa.Connection, prepared: Prepared, tally: Tally) -> None:
        batch, refused = prepared.batch, list(prepared.refused)
        tombstones = Tombstones.guarding(connection)
        for counted in prepared.counted:
            model_id = counted.model.id
            new, conflicting = _sort_out_repeats(connection, counted)
            buried = tombstones.buried_records([counted.records[row] for row in new])
            suppressed = [row for row, gone in zip(new, buried, strict=True) if gone]
            new = [row for row, gone in zip(new, buried, strict=True) if not gone]
            refused += [(int(counted.places[row]), model_id, _CONFLICT) for row in conflicting]
            accepted = counted.accepted.copy()
            accepted[conflicting] = False
            if not accepted.any():
                continue
            cell_of_row = np.zeros(len(accepted), int)
            cell_of_row[accepted] = add_to_cells(
                connection,
                {"model_id": model_id, "stream_id": batch.stream},
                counted.bins[accepted],
                counted.scopes[:, accepted],
                counted.times[accepted],
                batch.partitions,
            )
            if counted.images:
                images.store(connection, (own for row in new for own in counted.images[row]))
            queue.add(
                connection, [counted.records[row] | {"cell": int(cell_of_row[row])} for row in new]
            )
            tally[model_id].update(events=int(accepted.sum()), sampled=len(new))
            tally[model_id].update("reason:" + counted.records[row]["reason"] for row in new)
            flagged = accepted & counted.rare
            repeated = flagged.copy()
            repeated[new + suppressed] = False
            tally_hours(
                tally[model_id],
                events=counted.times[accepted],
                flagged=counted.times[flagged],
                repeated=counted.times[repeated],
                suppressed=counted.times[suppressed][flagged[suppressed]],
            )
        rejects = [
            queue.reject(
                model_id, batch.stream, batch.positions[place], batch.messages[place], reason
            )
            for place, model_id, reason in sorted(refused, key=lambda refusal: refusal[0])
        ]
        store_rejects(connection, rejects, tally)
        store_deferred(connection, prepared.deferred, tally)
        gone = tombstones.buried_ids({event_id for event_id, _, _ in prepared.labels})
        labels.store(
            connection, [r for key, r in sorted(prepared.labels.items()) if key[0] not in gone]
        )

    def report(self, tally: Tally) -> None:
        """Tell Prometheus, once the transaction is committed."""
        names = {own.id: (own.bundle.name, own.bundle.version) for own in self.catalog.deployed()}
        for model_id, changes in tally.items():
            own = names.get(model_id or -1, ("", ""))
            metrics.REJECTED.labels(*own).inc(changes["rejected"])
            if model_id is not None:
                metrics.EVENTS.labels(*own).inc(changes["events"])
                for reason in ("rare", "sampled"):
                    metrics.SAMPLED.labels(*own, reason).inc(changes[f"reason:{reason}"])


def _sort_out_repeats(connection: sa.Connection, counted: _Counted) -> tuple[list[int], list[int]]:
    """The rows that make new records, and those that contradict a record. A retry is neither."""
    records, ids = tables.records, list({record["event_id"] for record in counted.records.values()})
    query = sa.select(*records.c["model_id", "event_id", "item", "event"])
    found = connection.execute(query.where(among(connection, records.c.event_id, ids)))
    known = {
        (row.event_id, row.item): row.event for row in found if row.model_id == counted.model.id
    }
    new, conflicting = [], []
    for index, record in counted.records.items():
        identity = record["event_id"], record["item"]
        if identity not in known:
            known[identity] = record["event"]
            new.append(index)
        elif _content(known[identity]) != _content(record["event"]):
            conflicting.append(index)
    return new, conflicting


def _content(event: bytes) -> list[Any]:
    """What makes two events the same. A retry may carry a later time."""
    decoded = msgspec.json.decode(event)
    return [decoded.get(key) for key in ("features", "prediction", "decision", "context")]


def _add_label(prepared: Prepared, envelope: Envelope, arrival: float) -> None:
    key = {
        "event_id": str(envelope.id),
        "item": envelope.index,
        "model": (envelope.model or "").replace("\0", ""),
    }
    row = key | {
        "label": msgspec.json.encode(envelope.label).decode(),
        "time": events.event_time(envelope, arrival),
        "received_at": time.time(),
        "matched": False,
    }
    identity: Any = tuple(key.values())
    if identity not in prepared.labels or prepared.labels[identity]["time"] <= row["time"]:
        prepared.labels[identity] = row
