"""Turns a batch of messages or table rows into counts, ledger rows, records, labels and rejects.

This step does most of the consumer's work, and needs no transaction. `storing.py` then stores the
result. `batch_reading.py` explains the words "place" and "row".
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from skewlight.consumer.batch_reading import BatchReader, Labels
from skewlight.consumer.catch_up import CatchUpRouter
from skewlight.consumer.counting import CountedEvents, count_events
from skewlight.consumer.envelopes import MAX_MEDIA_EVENT_BYTES, event_limit
from skewlight.consumer.events import EventDecoder
from skewlight.consumer.message_reading import MessageReader
from skewlight.consumer.refusals import Refused
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.table_decoding import CannotScore
from skewlight.consumer.table_reading import TableReader, as_table_batches
from skewlight.schema.arrays import Array
from skewlight.store.catalog import Catalog, Deployed, MissingBundle, ModelVersion
from skewlight.store.deferred import DeferredEvent
from skewlight.store.ledger.columns import distinct_values
from skewlight.store.rejects import Reject


@dataclass
class PreparedBatch:
    """All that is to be stored for one batch."""

    batch: Batch
    counted: list[CountedEvents] = field(default_factory=list)
    labels: dict[BatchReader, Labels] = field(default_factory=dict)
    rejects: list[Reject] = field(default_factory=list)
    #: Events that wait in the database until their model can take them.
    deferred: list[DeferredEvent] = field(default_factory=list)
    #: The ids of rejects that runs of other models made of events that have now found their model.
    withdrawn: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class IntakeSettings:
    """What may change from one batch to the next."""

    #: Gives the sample rate of common predictions for a model's id.
    rate: Callable[[int], float]
    with_ledger: bool = True
    #: The models whose new events must wait behind older ones.
    deferring_ids: Collection[int] = ()


class Intake:
    """Routes each event to its model, decodes it, and decides whether it is sampled."""

    def __init__(self, catalog: Catalog, ignore_other_models: bool = False):
        self.catalog = catalog
        self.router = CatchUpRouter(catalog, ignore_other_models)
        self._decoders: dict[int, EventDecoder] = {}

    def prepare(self, batch: Batch, settings: IntakeSettings) -> PreparedBatch:
        """The events of a model whose bundle is missing, or that cannot score, are deferred."""
        prepared = PreparedBatch(batch)
        only_model_id = self.router.only_model()
        unrouted = [
            Reject(only_model_id, batch.stream, position, payload, reason)
            for position, payload, reason in batch.unreadable
        ]
        for reader in self._readers(batch, self._event_limit()):
            unrouted += [
                reject._replace(
                    model_id=only_model_id or self.router.blame_unreadable(reject.payload)
                )
                for reject in reader.rejects(reader.unreadable, None)
            ]
            if len(reader.labels.places):
                prepared.labels[reader] = self._unread_labels(reader.labels)
            for model, places in self._group_by_model(prepared, reader, unrouted):
                if isinstance(model, MissingBundle) or model.id in settings.deferring_ids:
                    prepared.deferred += reader.deferred(places.tolist(), model.id)
                    continue
                try:
                    self._count(prepared, reader, model, places, settings)
                except CannotScore:
                    prepared.deferred += reader.deferred(places.tolist(), model.id)
        # These rejects belong to no model, so one is enough for all that read the file.
        prepared.rejects += [
            reject for reject in unrouted if not self.router.is_set_aside(reject.position)
        ]
        return prepared

    def prepare_deferred(
        self, model: Deployed, batch: Batch, settings: IntakeSettings
    ) -> PreparedBatch:
        """Prepare deferred events. They go to the version that was chosen when they arrived.

        Their labels were stored then. Raises CannotScore if the model still fails.
        """
        prepared = PreparedBatch(batch)
        for reader in self._readers(batch, MAX_MEDIA_EVENT_BYTES):
            prepared.rejects += reader.rejects(reader.unreadable, model.id)
            if reader.places_by_address:
                places = np.sort(np.concatenate(list(reader.places_by_address.values())))
                self._count(prepared, reader, model, places, settings)
        return prepared

    def _event_limit(self) -> int:
        if self.catalog.missing():
            # The missing bundle may be for a model that takes images.
            return MAX_MEDIA_EVENT_BYTES
        return event_limit(model.bundle.schema for model in self.catalog.deployed())

    def _readers(self, batch: Batch, limit: int) -> Iterator[BatchReader]:
        table_batches = [batch]
        if batch.table is None:
            reader = MessageReader(batch, limit)
            table_batches, problems = as_table_batches(batch, reader.table_row_places)
            reader.unreadable |= problems
            yield reader
        for table_batch in filter(len, table_batches):
            served_features = [
                model.bundle.schema.features if isinstance(model, Deployed) else None
                for model in self.catalog.versions()
            ]
            yield TableReader(table_batch, served_features)

    def _unread_labels(self, labels: Labels) -> Labels:
        """Leave out the labels of the models that have read these lines before."""
        names, name_of_label = distinct_values(labels.table["model"])
        return labels[~np.array([self.router.has_read(name) for name in names])[name_of_label]]

    def _group_by_model(
        self, prepared: PreparedBatch, reader: BatchReader, unrouted: list[Reject]
    ) -> list[tuple[ModelVersion, Array]]:
        """Each model with its places, in order of id. Events for no model go to `unrouted`."""
        models: dict[int, ModelVersion] = {}
        places_by_id: dict[int, list[Array]] = defaultdict(list)
        batch = reader.batch
        fed_again = batch.readers.fed_again if batch.readers else None
        for (name, version), places in reader.places_by_address.items():
            if fed_again:
                places = places[~np.isin(np.asarray(batch.positions)[places], list(fed_again))]
            if not len(places):
                continue
            try:
                model = self.router.find_version(name, version)
                models[model.id] = model
                places_by_id[model.id].append(places)
                if name is not None:
                    prepared.withdrawn += _earlier_rejects(batch, places)
            except Refused as refusal:
                if not self.router.ignores(refusal):
                    reasons = dict.fromkeys(places.tolist(), str(refusal))
                    unrouted += reader.rejects(reasons, self.router.blame(name, version))
        return [
            (models[model_id], np.sort(np.concatenate(places_by_id[model_id])))
            for model_id in sorted(models)
        ]

    def _count(
        self,
        prepared: PreparedBatch,
        reader: BatchReader,
        model: Deployed,
        places: Array,
        settings: IntakeSettings,
    ) -> None:
        decoder = self._decoder_for(model)
        with_context = settings.with_ledger or bool(model.bundle.manifest.segments)
        events, reasons = reader.decode(model, decoder, places, with_context)
        prepared.rejects += reader.rejects(reasons, model.id, decoder)
        if len(events.ids):
            rate = settings.rate(model.id)
            counted = count_events(model, reader, decoder, events, rate, settings.with_ledger)
            prepared.rejects += counted.rejects(counted.refused)
            prepared.counted.append(counted)

    def _decoder_for(self, model: Deployed) -> EventDecoder:
        if model.id not in self._decoders:
            bundle = model.bundle
            training_predictions = bundle.output.predictions(bundle.reference.sample.scores)
            self._decoders[model.id] = EventDecoder(
                bundle.schema.features, bundle.output, training_predictions
            )
        return self._decoders[model.id]


def _earlier_rejects(batch: Batch, places: Array) -> list[int]:
    """The ids of the rejects that runs of other models have made of these messages."""
    if not (batch.readers and batch.readers.earlier_rejects):
        return []
    ids_by_position = batch.readers.earlier_rejects
    positions = np.intersect1d(np.asarray(batch.positions)[places], list(ids_by_position))
    return [reject_id for position in positions.tolist() for reject_id in ids_by_position[position]]
