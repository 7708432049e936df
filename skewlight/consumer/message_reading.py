"""Reading a batch of JSON messages. The loops run once for every event, so they are kept lean."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.consumer.batch_reading import Address, BatchReader, DecodedEvents, Labels
from skewlight.consumer.envelopes import (
    Envelope,
    decode_contexts,
    event_time,
    is_prediction,
    is_table_row,
    open_envelope,
)
from skewlight.consumer.events import EventDecoder
from skewlight.consumer.refusals import Refused
from skewlight.consumer.sources.base import Batch
from skewlight.schema.arrays import Array
from skewlight.store.catalog import Deployed
from skewlight.store.ledger.columns import from_seconds
from skewlight.store.ledger.context import from_contexts
from skewlight.store.ledger.labels import RECEIVED


class MessageReader(BatchReader):
    """A message may have at most `limit` bytes."""

    def __init__(self, batch: Batch, limit: int):
        super().__init__(batch)
        #: The places of the messages that hold a table's row. A `TableReader` must read those.
        self.table_row_places: list[int] = []
        #: The envelope at each place, or None if the message is unreadable.
        self._envelopes: list[Any] = [None] * len(batch.messages)
        envelopes = self._envelopes
        places_by_address: dict[Address, list[int]] = defaultdict(list)
        label_times: dict[int, float] = {}
        for place, message in enumerate(batch.messages):
            try:
                envelope = envelopes[place] = open_envelope(message, limit)
                has_features = is_prediction(envelope)
                if not has_features and is_table_row(envelope):
                    self.table_row_places.append(place)
                    continue
                if envelope.label is not None:
                    label_times[place] = event_time(envelope, batch.arrivals[place])
                if has_features:
                    places_by_address[envelope.model, envelope.version].append(place)
            except Refused as refusal:
                self.unreadable[place] = str(refusal)
        self.places_by_address = {
            address: np.array(places) for address, places in places_by_address.items()
        }
        if label_times:
            self.labels = self._read_labels(label_times)

    def decode(
        self, model: Deployed, decoder: EventDecoder, places: Array, with_context: bool
    ) -> tuple[DecodedEvents, dict[int, str]]:
        envelopes = self._envelopes_at(places.tolist())
        predictions, problems = decoder.decode(envelopes, self.arrivals[places])
        if problems:
            envelopes = [envelopes[index] for index in predictions.places.tolist()]
        contexts: list[Any] = []
        if with_context:
            contexts, unkept = decode_contexts(envelopes)
            if unkept:
                problems |= {predictions.places[row]: reason for row, reason in unkept.items()}
                predictions = predictions.without(unkept)
                envelopes = [each for row, each in enumerate(envelopes) if row not in unkept]
                contexts = [context for row, context in enumerate(contexts) if row not in unkept]
        events = DecodedEvents(
            predictions=replace(predictions, places=places[predictions.places]),
            ids=pa.array([envelope.id for envelope in envelopes], pa.string()),
            indexes=np.array([envelope.index for envelope in envelopes], np.int32),
            timed=np.array([envelope.time is not None for envelope in envelopes], bool),
            versioned=self._names_version()[places[predictions.places]],
            context=from_contexts(contexts),
        )
        return events, {int(places[index]): reason for index, reason in problems.items()}

    def messages(self, places: Sequence[int], decoder: EventDecoder | None = None) -> list[bytes]:
        return [self.batch.messages[place] for place in places]

    def event_ids(self, places: Sequence[int]) -> list[str]:
        return [str(envelope.id) for envelope in self._envelopes_at(places)]

    def _envelopes_at(self, places: Sequence[int]) -> list[Envelope]:
        return [self._envelopes[place] for place in places]

    def _names_version(self) -> Array:
        """By place, whether the event names a version."""
        names_version = np.zeros(len(self._envelopes), bool)
        for (_, version), places in self.places_by_address.items():
            names_version[places] = version is not None
        return names_version

    def _read_labels(self, times_by_place: dict[int, float]) -> Labels:
        envelopes = self._envelopes_at(list(times_by_place))
        encode = msgspec.json.encode
        columns = {
            "id": [envelope.id for envelope in envelopes],
            "index": [envelope.index for envelope in envelopes],
            # PostgreSQL cannot store a NUL character in a text.
            "model": [(envelope.model or "").replace("\0", "") for envelope in envelopes],
            "label": [encode(envelope.label) for envelope in envelopes],
            "time": from_seconds(np.array(list(times_by_place.values()))),
            "timed": [envelope.time is not None for envelope in envelopes],
        }
        return Labels(np.array(list(times_by_place)), pa.table(columns, RECEIVED))
