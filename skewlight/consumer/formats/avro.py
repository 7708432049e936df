"""Avro in Confluent's framing, with schemas from a registry."""

import io
import uuid
from collections.abc import Callable, Mapping
from typing import IO, Any
from urllib.parse import quote

import cachetools
import fastavro
import requests

from skewlight.consumer.formats.avro_schemas import datum_reader, without_defaults
from skewlight.consumer.formats.framing import FRAME_BYTES, SCHEMA_HEADER, ProtobufSchema
from skewlight.consumer.refusals import Refused
from skewlight.schema.failures import Unavailable
from skewlight.schema.json_text import parse_json
from skewlight.schema.urls import checked_url

_GUID_FRAME_BYTES = 17
#: With these the registry says that there is no such schema. Any other failure is an outage.
_NO_SUCH_SCHEMA = (400, 404, 410, 414, 422)

_Reader = Callable[[IO[bytes]], Any]


class AvroReader:
    def __init__(self, registry: str):
        self._registry = checked_url(registry, "--schema-registry")
        self._readers: cachetools.LRUCache[str, _Reader] = cachetools.LRUCache(1_000)
        self._refusals: cachetools.TTLCache[str, Refused] = cachetools.TTLCache(1_000, 60)

    def read(self, message: bytes, headers: Mapping[str, bytes]) -> Any:
        """Raises Unavailable while the registry is away: that is no fault of the message."""
        framed = headers.get(SCHEMA_HEADER) or message
        if framed[:1] == b"\0" and len(framed) >= FRAME_BYTES:
            size = FRAME_BYTES
            path = f"schemas/ids/{int.from_bytes(framed[1:size])}"
        elif framed[:1] == b"\1" and len(framed) >= _GUID_FRAME_BYTES:
            size = _GUID_FRAME_BYTES
            path = f"schemas/guids/{uuid.UUID(bytes=framed[1:size])}"
        else:
            raise Refused("The message has no Avro schema id.")
        read = self._reader(path)
        try:
            return read(io.BytesIO(message[size:] if framed is message else message))
        except Exception as error:
            raise Refused(
                f"The message does not fit its Avro schema ({type(error).__name__})."
            ) from None

    def _reader(self, path: str) -> _Reader:
        """A schema that cannot be used is remembered for a minute, to spare the registry."""
        if refusal := self._refusals.get(path):
            raise type(refusal)(str(refusal))
        if path not in self._readers:
            try:
                self._readers[path] = self._new_reader(self._fetch(path))
            except Unavailable:
                raise
            except Exception as error:
                unusable = Refused(f"The Avro schema at {path} cannot be used: {error}.")
                self._refusals[path] = error if isinstance(error, Refused) else unusable
                raise self._refusals[path] from None
        return self._readers[path]

    def _new_reader(self, entry: dict[str, Any]) -> _Reader:
        if entry.get("schemaType") == "PROTOBUF":
            raise ProtobufSchema("The message's schema is PROTOBUF, not Avro.")
        if entry.get("schemaType") == "JSON":
            return lambda datum: parse_json(datum.read())
        named: dict[str, Any] = {}
        return datum_reader(self._parse(entry, named, set()), named)

    def _parse(self, entry: dict[str, Any], named: dict[str, Any], fetched: set[str]) -> Any:
        for reference in entry.get("references") or ():
            subject = quote(reference["subject"], safe="")
            path = f"subjects/{subject}/versions/{int(reference['version'])}"
            if reference["name"] not in named and path not in fetched:
                fetched.add(path)
                self._parse(self._fetch(path), named, fetched)
        return fastavro.parse_schema(without_defaults(parse_json(entry["schema"])), named)

    def _fetch(self, path: str) -> dict[str, Any]:
        try:
            response = requests.get(f"{self._registry}/{path}", timeout=10)
            if response.status_code in _NO_SUCH_SCHEMA:
                raise Refused(f"The schema registry has no {path}.")
            if not response.ok:
                raise Unavailable(f"The schema registry answered HTTP {response.status_code}.")
            entry = response.json()
        except requests.RequestException as error:
            raise Unavailable(
                f"The schema registry cannot be reached ({type(error).__name__})."
            ) from None
        if not isinstance(entry, dict) or "schema" not in entry:
            raise Unavailable("The schema registry answered without a schema.")
        return entry
