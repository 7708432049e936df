"""Decodes Avro messages in Confluent's framing, with schemas fetched from a schema registry."""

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

#: The newer frame: the byte 1, and then the schema's GUID of 16 bytes.
_GUID_FRAME_BYTES = 17
#: With these HTTP statuses the registry says that it has no such schema. Others mean an outage.
_NO_SUCH_SCHEMA = (400, 404, 410, 414, 422)
#: Bounds the caches, because damaged messages can name any number of schemas.
_CACHED_SCHEMAS = 1_000
#: An unusable schema is not fetched again for this long, to spare the registry.
_REFUSAL_CACHE_SECONDS = 60
#: A registry that takes longer than this to answer counts as unavailable.
_TIMEOUT_SECONDS = 10

_Reader = Callable[[IO[bytes]], Any]


class AvroReader:
    """Decodes each message with the schema that its frame, or its header, names."""

    def __init__(self, registry: str):
        self._registry = checked_url(registry, "--schema-registry")
        self._readers: cachetools.LRUCache[str, _Reader] = cachetools.LRUCache(_CACHED_SCHEMAS)
        self._refusals: cachetools.TTLCache[str, Refused] = cachetools.TTLCache(
            _CACHED_SCHEMAS, _REFUSAL_CACHE_SECONDS
        )

    def read(self, message: bytes, headers: Mapping[str, bytes]) -> Any:
        """The decoded message. Raises Refused, or Unavailable while the registry is down."""
        framed = headers.get(SCHEMA_HEADER) or message
        if framed[:1] == b"\0" and len(framed) >= FRAME_BYTES:
            frame_size = FRAME_BYTES
            path = f"schemas/ids/{int.from_bytes(framed[1:frame_size])}"
        elif framed[:1] == b"\1" and len(framed) >= _GUID_FRAME_BYTES:
            frame_size = _GUID_FRAME_BYTES
            path = f"schemas/guids/{uuid.UUID(bytes=framed[1:frame_size])}"
        else:
            raise Refused("The message has no Avro schema id.")
        read = self._reader(path)
        try:
            return read(io.BytesIO(message[frame_size:] if framed is message else message))
        except Exception as error:
            raise Refused(
                f"The message does not fit its Avro schema ({type(error).__name__})."
            ) from None

    def _reader(self, path: str) -> _Reader:
        """The decoder for the schema at this path of the registry, from the cache if possible."""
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
        named_types: dict[str, Any] = {}
        return datum_reader(self._parse(entry, named_types, set()), named_types)

    def _parse(
        self, entry: dict[str, Any], named_types: dict[str, Any], fetched_paths: set[str]
    ) -> Any:
        """Parse a registry's entry, after fetching and parsing the schemas that it refers to."""
        for reference in entry.get("references") or ():
            subject = quote(reference["subject"], safe="")
            path = f"subjects/{subject}/versions/{int(reference['version'])}"
            if reference["name"] not in named_types and path not in fetched_paths:
                fetched_paths.add(path)
                self._parse(self._fetch(path), named_types, fetched_paths)
        return fastavro.parse_schema(without_defaults(parse_json(entry["schema"])), named_types)

    def _fetch(self, path: str) -> dict[str, Any]:
        try:
            response = requests.get(f"{self._registry}/{path}", timeout=_TIMEOUT_SECONDS)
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
