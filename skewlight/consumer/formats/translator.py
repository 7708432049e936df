"""From any known log format to prediction events."""

import csv
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.audit import queue
from skewlight.consumer.events import Refused
from skewlight.consumer.formats import bodies, exchanges, pairing
from skewlight.consumer.formats.avro import SCHEMA_HEADER, AvroReader
from skewlight.consumer.formats.exchanges import Exchange
from skewlight.consumer.formats.mapping import FieldMap
from skewlight.consumer.intake import Intake
from skewlight.consumer.routing import OtherModel
from skewlight.consumer.source import MAX_MESSAGE_BYTES, Batch
from skewlight.schema.features import Schema
from skewlight.schema.json_text import parse_json

#: What a message of another shape than its format's can raise while it is taken apart.
_MALFORMED = (
    *(Refused, msgspec.MsgspecError, csv.Error, struct.error, RecursionError),
    *(LookupError, TypeError, ValueError, AttributeError, OverflowError),
)


@dataclass(frozen=True)
class LogFormat:
    #: Whether messages are requests and responses, together or apart, rather than events.
    exchanges: bool = False
    mapping: Sequence[str] = ()
    schema_registry: str | None = None
    #: The model that every message is for, whatever the server calls it.
    model: str | None = None
    pair_timeout: float = 3_600

    @property
    def is_plain(self) -> bool:
        return not (self.exchanges or self.mapping or self.schema_registry or self.model)


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, Decimal) else str(value)


class Translator:
    def __init__(self, format: LogFormat, intake: Intake):
        self.format, self._intake = format, intake
        self._map = FieldMap(format.mapping) if format.mapping else None
        self._avro = AvroReader(format.schema_registry) if format.schema_registry else None
        self._encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode

    def read(self, batch: Batch) -> list[Any]:
        """For each message an exchange, an event, a refusal, or None. Needs no database."""
        found: list[Any] = []
        for place, message in enumerate(batch.messages):
            try:
                headers = dict(batch.headers[place]) if batch.headers else {}
                own = self._read(
                    message, headers, batch.keys[place] if batch.keys else None, batch.topic
                )
                if isinstance(own, Exchange):
                    own.model, own.time = (
                        self.format.model or own.model,
                        own.time or batch.arrivals[place],
                    )
                    if len(own.key) > 600:
                        raise Refused("The id is too long.")
                found.append(own)
            except _MALFORMED as error:
                found.append(_refusal(error))
        return found

    def _read(
        self, message: bytes, headers: dict[str, bytes], key: bytes | None, topic: str
    ) -> Any:
        if len(message) > MAX_MESSAGE_BYTES:
            raise Refused(f"The message is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
        if self._avro and (SCHEMA_HEADER in headers or message[:1] in (b"\0", b"\1")):
            document = self._avro.read(message, headers)
        elif self.format.exchanges:
            document = exchanges.from_headers(message, headers, key, topic)
            if not isinstance(document, dict):
                return document
        else:
            document = parse_json(message)
        event = self._map.apply(document) if self._map else document
        return self._encode(event | {"model": self.format.model} if self.format.model else event)

    def translate(
        self, connection: sa.Connection, batches: list[Batch], found: list[list[Any]]
    ) -> tuple[list[Batch], list[dict[str, Any]]]:
        """The batches as events, and the rejects among them. Pairing needs the transaction."""
        places, halves = [], []
        for own, batch in zip(found, batches, strict=True):
            for place, item in enumerate(own):
                if isinstance(item, Exchange) and not item.complete:
                    places.append((own, place))
                    halves.append(
                        pairing.Half(
                            item, batch.stream, batch.positions[place], batch.arrivals[place]
                        )
                    )
                    own[place] = None
        for index, exchange in pairing.pair(connection, halves).items():
            own, place = places[index]
            own[place] = exchange
        rejects: list[dict[str, Any]] = []
        return [self._events(*both, rejects) for both in zip(batches, found, strict=True)], rejects

    def _events(self, batch: Batch, found: list[Any], rejects: list[dict[str, Any]]) -> Batch:
        messages, positions, arrivals, names = [], [], [], {}
        for item, message, position, arrival in zip(
            found, batch.messages, batch.positions, batch.arrivals, strict=True
        ):
            try:
                if isinstance(item, Refused):
                    raise item
                events = [item] if isinstance(item, bytes) else []
                if isinstance(item, Exchange):
                    address = item.model, item.version
                    if address not in names:
                        names[address] = _names(self._intake.find(*address).bundle.schema)
                    events = self._split(item, *names[address])
            except _MALFORMED as error:
                if not (self._intake.ignores_other_models and isinstance(error, OtherModel)):
                    payload = self._encode(item) if isinstance(item, Exchange) else message
                    rejects.append(
                        queue.reject(
                            self._intake.only_model(),
                            batch.stream,
                            position,
                            payload,
                            str(_refusal(error)),
                        )
                    )
                continue
            messages += events
            positions += [position] * len(events)
            arrivals += [arrival] * len(events)
        return replace(
            batch, messages=messages, positions=positions, arrivals=arrivals, keys=(), headers=()
        )

    def _split(self, exchange: Exchange, names: Sequence[str], whole: set[str]) -> list[bytes]:
        features, answers = (
            bodies.instances(exchange.request, names, whole),
            bodies.predictions(exchange.response),
        )
        if len(features) == 1 < len(answers) and not isinstance(answers[0], list):
            answers = [answers]
        if len(features) != len(answers):
            raise Refused(
                f"The request has {len(features)} instances and the response {len(answers)}."
            )
        shared = {
            "id": exchange.id,
            "time": exchange.time,
            "model": exchange.model,
            "version": exchange.version,
        }
        return [
            self._encode(shared | {"index": index, "features": own, "prediction": answer})
            for index, (own, answer) in enumerate(zip(features, answers, strict=True))
        ]


def _names(schema: Schema) -> tuple[Sequence[str], set[str]]:
    media = [schema.features[j] for j in schema.media]
    return schema.names, {name for feature in media for name in (feature.name, feature.tensor)}


def _refusal(error: BaseException) -> Refused:
    if isinstance(error, Refused):
        return error
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return Refused(f"The message is not in the expected format: {cause}.")
