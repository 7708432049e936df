"""What the intake needs from a batch, whether that holds messages or the rows of a table.

A "place" is the index of a message or a row in its batch. A "row" is the index of an event among
the valid events of one model.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.consumer.events import EventDecoder, Predictions
from skewlight.consumer.sources.base import Batch
from skewlight.schema.arrays import Array
from skewlight.store.catalog import Deployed
from skewlight.store.deferred import DeferredEvent
from skewlight.store.ledger.context import Column
from skewlight.store.ledger.labels import RECEIVED
from skewlight.store.rejects import Reject

#: The model and the version that an event names.
Address = tuple[str | None, str | float | None]


@dataclass(frozen=True)
class Labels:
    """A batch's labels, in its order."""

    places: Array
    #: It has the columns of `RECEIVED`.
    table: pa.Table

    def __getitem__(self, is_kept: Array) -> "Labels":
        return self if is_kept.all() else Labels(self.places[is_kept], self.table.filter(is_kept))


NO_LABELS = Labels(np.zeros(0, int), RECEIVED.empty_table())


@dataclass(frozen=True)
class DecodedEvents:
    """One model's valid events in a batch. Each array has one entry for each event."""

    #: Its `places` are those in the batch.
    predictions: Predictions
    ids: pa.Array
    indexes: Array
    #: Whether an event has a time of its own.
    timed: Array
    #: Whether an event is meant for this version, rather than for whichever is live.
    versioned: Array
    #: The ledger's context columns, if they were asked for.
    context: dict[str, Column]


class BatchReader(ABC):
    """Making one reads what all events have in common, such as their ids and their models."""

    def __init__(self, batch: Batch):
        self.batch = batch
        self.arrivals = np.asarray(batch.arrivals, float)
        #: By place, why a message is no event at all.
        self.unreadable: dict[int, str] = {}
        #: The places of the predictions, in ascending order.
        self.places_by_address: dict[Address, Array] = {}
        self.labels = NO_LABELS

    @abstractmethod
    def decode(
        self, model: Deployed, decoder: EventDecoder, places: Array, with_context: bool
    ) -> tuple[DecodedEvents, dict[int, str]]:
        """The valid events at these places, and by place the reason for each other one."""

    @abstractmethod
    def messages(self, places: Sequence[int], decoder: EventDecoder | None = None) -> list[bytes]:
        """Messages that can be fed again. `decoder` is that of their model, if it is known."""

    @abstractmethod
    def event_ids(self, places: Sequence[int]) -> list[str]: ...

    def record_events(self, decoder: EventDecoder, events: DecodedEvents, rows: Array) -> list[Any]:
        """The JSON from which the records of these rows are made."""
        return self.messages(events.predictions.places[rows].tolist(), decoder)

    def rejects(
        self, reasons: dict[int, str], model_id: int | None, decoder: EventDecoder | None = None
    ) -> list[Reject]:
        """A reject for each place that has a reason."""
        batch = self.batch
        messages = self.messages(list(reasons), decoder) if reasons else []
        return [
            Reject(model_id, batch.stream, int(batch.positions[place]), message, reason)
            for (place, reason), message in zip(reasons.items(), messages, strict=True)
        ]

    def deferred(self, places: Sequence[int], model_id: int) -> list[DeferredEvent]:
        """The events at these places, in the form in which they wait for their model."""
        contents = zip(places, self.event_ids(places), self.messages(places), strict=True)
        return [
            deferred_event(model_id, self.batch, place, event_id, message)
            for place, event_id, message in contents
        ]


def deferred_event(
    model_id: int, batch: Batch, place: int, event_id: str, payload: bytes
) -> DeferredEvent:
    return DeferredEvent(
        model_id=model_id,
        event_id=event_id,
        payload=payload,
        is_exchange=False,
        stream_id=batch.stream,
        position=int(batch.positions[place]),
        partitions=batch.partitions,
        arrival=float(batch.arrivals[place]),
    )
