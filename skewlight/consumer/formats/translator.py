"""Translates messages in any known log format into prediction events.

There are two steps. `read` parses each message, outside the transaction. `translate` then pairs
requests with responses inside the transaction, and writes one event for each prediction.

An error in one message sets only that message aside. An outage of the schema registry or the
database is raised instead, so that the whole batch is read again later.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.batch_reading import deferred_event
from skewlight.consumer.formats import exchanges, pairing
from skewlight.consumer.formats.bodies import RequestReader
from skewlight.consumer.formats.exchanges import Exchange
from skewlight.consumer.formats.framing import SCHEMA_HEADER, ProtobufSchema
from skewlight.consumer.formats.graphs import GraphGuard, with_node_advice
from skewlight.consumer.formats.mapping import FieldMap
from skewlight.consumer.formats.payloads import EMPTY
from skewlight.consumer.formats.response_fields import ResponseFields
from skewlight.consumer.formats.responses import holds_answers
from skewlight.consumer.formats.served_answers import AnswerReader
from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.consumer.routing import BundleUnavailable, Router
from skewlight.consumer.sources.base import MAX_MESSAGE_BYTES, Batch
from skewlight.schema import defaults
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.schema.json_text import parse_json
from skewlight.schema.text import storable
from skewlight.store.catalog import MissingBundle
from skewlight.store.database import Transaction
from skewlight.store.deferred import DeferredEvent
from skewlight.store.rejects import Reject

if TYPE_CHECKING:
    from skewlight.consumer.formats.avro import AvroReader

#: In characters. The key is indexed, and PostgreSQL cannot index a very long text.
_LONGEST_PAIRING_KEY = 600

#: What one message turned out to be. Bytes are an event, and None is a message to ignore.
Reading = Exchange | pairing.Half | bytes | Refused | None


@dataclass(frozen=True)
class LogFormat:
    """The user's options that say how a source's messages are to be read."""

    #: Whether messages are requests and responses, together or apart, rather than events.
    exchanges: bool = False
    #: FIELD=EXPRESSION pairs; see `FieldMap`.
    mapping: Sequence[str] = ()
    #: The URL of the registry that has the schemas of Avro messages.
    schema_registry: str | None = None
    #: The model that every message is for, whatever the server calls it.
    model: str | None = None
    #: How many seconds a request or a response may wait for its partner.
    pair_timeout: float = defaults.PAIR_TIMEOUT_SECONDS
    #: What each part of a response is; see `ResponseFields`.
    response_fields: str | None = None
    #: The nodes of a Seldon graph that are models. If there are any, the others are skipped.
    nodes: Sequence[str] = ()
    #: The index of the first feature in LIBSVM requests.
    first_index: int | None = None

    def __post_init__(self) -> None:
        has_options = self.response_fields or self.nodes or self.first_index is not None
        if has_options and not self.exchanges:
            raise SkewlightError(
                "--response-fields, --node and --first-index describe a server's log. Give its "
                "--input-format too."
            )

    @property
    def is_plain(self) -> bool:
        """Whether the messages are events already, and need no translation."""
        return not (self.exchanges or self.mapping or self.schema_registry or self.model)


@dataclass
class Translation:
    """Batches of events, and the messages that gave no events."""

    batches: list[Batch] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    #: Exchanges that cannot be read without their bundle.
    deferred: list[DeferredEvent] = field(default_factory=list)


def _to_json_value(value: Any) -> Any:
    """Convert a value that JSON has no type for, as an Avro message may hold."""
    return float(value) if isinstance(value, Decimal) else str(value)


def _avro_reader(registry: str) -> "AvroReader":
    """Imported here, so that only those who name a schema registry load fastavro."""
    from skewlight.consumer.formats.avro import AvroReader

    return AvroReader(registry)


class Translator:
    """Translates the messages of one source. It keeps caches between batches."""

    def __init__(self, format: LogFormat, router: Router):
        self.format = format
        self._router = router
        self._field_map = FieldMap(format.mapping) if format.mapping else None
        self._avro = _avro_reader(format.schema_registry) if format.schema_registry else None
        self._fields = ResponseFields(format.response_fields) if format.response_fields else None
        self._encode = msgspec.json.Encoder(enc_hook=_to_json_value, decimal_format="number").encode
        self._graph_guard = GraphGuard()
        self._request_readers: dict[str, RequestReader] = {}

    def read(self, batch: Batch) -> list[Reading]:
        """Parse each message of the batch. This step needs no database."""
        readings: list[Reading] = []
        for place in range(len(batch.messages)):
            try:
                readings.append(self._read(batch, place))
            except Unavailable:
                raise
            except Exception as error:
                readings.append(as_refusal(error))
        return readings

    def _read(self, batch: Batch, place: int) -> Reading:
        document = self._decode(batch, place)
        if self.format.exchanges and document is None:
            return None
        if not isinstance(document, Exchange):
            event = self._field_map.apply(document) if self._field_map else document
            if self.format.model:
                event = event | {"model": self.format.model}
            return self._encode(event)
        exchange = document
        if self.format.nodes and exchange.node and exchange.node not in self.format.nodes:
            return None
        exchange.model = self.format.model or exchange.model
        if not exchange.time:
            exchange.time = None
            exchange.reached_source_at = exchange.reached_source_at or batch.arrivals[place]
        if len(exchange.key) > _LONGEST_PAIRING_KEY:
            raise Refused("The id is too long.")
        if exchange.complete:
            return exchange
        encoded = self._encode(exchange)
        position = batch.positions[place]
        return pairing.Half(exchange, encoded, batch.stream, position, batch.arrivals[place])

    def _decode(self, batch: Batch, place: int) -> Any:
        """The message as an exchange or as parsed data. None is a log message to ignore."""
        message = batch.messages[place]
        if len(message) > MAX_MESSAGE_BYTES:
            raise Refused(f"The message is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
        headers = dict(batch.headers[place]) if batch.headers else {}
        if self._avro and (SCHEMA_HEADER in headers or message[:1] in (b"\0", b"\1")):
            try:
                return self._avro.read(message, headers)
            except ProtobufSchema:
                # A server's log may be framed protobuf, which `exchanges` reads below.
                if not self.format.exchanges:
                    raise
        if not self.format.exchanges:
            return parse_json(message)
        key = batch.keys[place] if batch.keys else None
        return exchanges.from_headers(message, headers, key, batch.topic)

    def translate(
        self, connection: Transaction, batches: list[Batch], readings: list[list[Reading]]
    ) -> Translation:
        """Pair the halves among the readings, and turn each batch into a batch of events."""
        # Each half is taken out. The exchange that it completes, if any, is put in its place.
        places = []
        halves = []
        for batch_readings in readings:
            for place, reading in enumerate(batch_readings):
                if isinstance(reading, pairing.Half):
                    places.append((batch_readings, place))
                    halves.append(reading)
                    batch_readings[place] = None
        for index, exchange in pairing.pair(connection, halves).items():
            batch_readings, place = places[index]
            batch_readings[place] = exchange
        translation = Translation()
        for batch, batch_readings in zip(batches, readings, strict=True):
            translation.batches.append(self._translate_batch(batch, batch_readings, translation))
        return translation

    def translate_deferred(self, batch: Batch, are_exchanges: Sequence[bool]) -> Translation:
        """Translate deferred messages, which are events or exchanges that are already paired."""
        readings: list[Reading] = [
            msgspec.json.decode(message, type=Exchange) if is_exchange else message
            for message, is_exchange in zip(batch.messages, are_exchanges, strict=True)
        ]
        translation = Translation()
        translation.batches.append(self._translate_batch(batch, readings, translation))
        return translation

    def _translate_batch(
        self, batch: Batch, readings: list[Reading], translation: Translation
    ) -> Batch:
        """Return the batch of events, and add its rejects and deferrals to `translation`."""
        messages: list[bytes] = []
        positions: list[int] = []
        arrivals: list[float] = []
        for place, reading in enumerate(readings):
            events = []
            try:
                if isinstance(reading, Refused):
                    raise reading
                if isinstance(reading, Exchange):
                    events = self._events_of(reading)
                elif isinstance(reading, bytes):
                    events = [reading]
            except BundleUnavailable as unavailable:
                assert isinstance(reading, Exchange)
                translation.deferred.append(
                    self._deferred(reading, unavailable.model, batch, place)
                )
            except Refused as refusal:
                if not self._router.ignores(refusal):
                    translation.rejects.append(self._reject(reading, refusal, batch, place))
            messages += events
            positions += [batch.positions[place]] * len(events)
            request_arrival = isinstance(reading, Exchange) and reading.reached_source_at
            arrivals += [request_arrival or batch.arrivals[place]] * len(events)
        return replace(
            batch, messages=messages, positions=positions, arrivals=arrivals, keys=(), headers=()
        )

    def _deferred(
        self, exchange: Exchange, model: MissingBundle, batch: Batch, place: int
    ) -> DeferredEvent:
        # The exchange stays with this version, even if another is live when it is read again.
        exchange.version = model.version
        message = batch.messages[place]
        payload = self._payload_to_keep(exchange, message)
        event = deferred_event(model.id, batch, place, storable(str(exchange.id)), payload)
        return event._replace(is_exchange=payload is not message)

    def _reject(self, reading: Reading, refusal: Refused, batch: Batch, place: int) -> Reject:
        if isinstance(reading, Exchange):
            model_id = self._router.blame(self._model_name(reading), reading.version)
        else:
            model_id = self._router.only_model()
        payload = self._payload_to_keep(reading, batch.messages[place])
        return Reject(model_id, batch.stream, batch.positions[place], payload, str(refusal))

    def _payload_to_keep(self, reading: Reading, message: bytes) -> bytes:
        """An exchange is kept whole, rather than its last half, so that it can be fed again."""
        try:
            return self._encode(reading) if isinstance(reading, Exchange) else message
        except (RecursionError, ValueError):
            return message

    def _events_of(self, exchange: Exchange) -> list[bytes]:
        """A paired exchange's events. Raises Refused, BundleUnavailable, or an outage's error."""
        if exchange.request == EMPTY and not holds_answers(exchange.response):
            # KServe logs health checks too.
            return []
        name = self._model_name(exchange)
        bundle = self._router.find(name, exchange.version).bundle
        try:
            return self._split_into_events(exchange, name, bundle)
        except Exception as error:
            if exchange.node and self._may_be_another_node(exchange, bundle):
                raise with_node_advice(as_refusal(error), exchange.node) from None
            raise as_refusal(error) from None

    def _model_name(self, exchange: Exchange) -> str | None:
        """The name of the graph's node if a bundle has that name, or else the service's name."""
        if not exchange.node or self.format.model:
            return exchange.model
        names = {model.name for model in self._router.catalog.versions()}
        return exchange.node if exchange.node in names else exchange.model

    def _may_be_another_node(self, exchange: Exchange, bundle: Bundle) -> bool:
        return exchange.node not in (None, bundle.name) and not self.format.nodes

    def _split_into_events(
        self, exchange: Exchange, name: str | None, bundle: Bundle
    ) -> list[bytes]:
        """One encoded event for each instance in the request."""
        if exchange.request == EMPTY:
            raise Refused("The request is empty.")
        if bundle.digest not in self._request_readers:
            reader = RequestReader(bundle.schema, self.format.first_index)
            self._request_readers[bundle.digest] = reader
        instances = self._request_readers[bundle.digest].instances(exchange.request)
        answer_reader = AnswerReader(bundle.output, self._fields)
        answers = answer_reader.answers(exchange.response, len(instances))
        if self._may_be_another_node(exchange, bundle):
            self._graph_guard.check(exchange, answers, bundle.output)
        common_fields = {
            "id": exchange.id,
            "time": exchange.time,
            "model": name,
            "version": exchange.version,
        }
        return [
            self._encode(common_fields | {"index": index, "features": features} | answer)
            for index, (features, answer) in enumerate(zip(instances, answers, strict=True))
        ]
