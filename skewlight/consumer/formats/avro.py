"""Avro in Confluent's framing, with schemas from a registry."""

import io
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import cachetools
import fastavro
import requests

from skewlight.audit.catalog import Unavailable
from skewlight.consumer.events import Refused
from skewlight.schema.json_text import parse_json
from skewlight.schema.urls import checked_url

SCHEMA_HEADER = "__value_schema_id"


class AvroReader:
    def __init__(self, registry: str):
        self._registry = checked_url(registry, "--schema-registry")
        self._schemas: cachetools.LRUCache[str, Any] = cachetools.LRUCache(1_000)
        self._unknown: cachetools.TTLCache[str, bool] = cachetools.TTLCache(1_000, 60)

    def read(self, message: bytes, headers: Mapping[str, bytes]) -> Any:
        """Raises Unavailable while the registry is away: that is no fault of the message."""
        framed = headers.get(SCHEMA_HEADER) or message
        if framed[:1] == b"\0" and len(framed) >= 5:
            path, size = f"schemas/ids/{int.from_bytes(framed[1:5])}", 5
        elif framed[:1] == b"\1" and len(framed) >= 17:
            path, size = f"schemas/guids/{uuid.UUID(bytes=framed[1:17])}", 17
        else:
            raise Refused("The message has no Avro schema id.")
        if path not in self._schemas:
            self._schemas[path] = self._parse(path)
        try:
            datum = io.BytesIO(message[size:] if framed is message else message)
            return fastavro.schemaless_reader(datum, self._schemas[path])
        except (EOFError, IndexError, ValueError, OverflowError, MemoryError) as error:
            raise Refused(
                f"The message does not fit its Avro schema ({type(error).__name__})."
            ) from None

    def _parse(self, path: str) -> Any:
        named: dict[str, Any] = {}

        def with_references(found: dict[str, Any]) -> Any:
            for reference in found.get("references", ()):
                if reference["name"] not in named:
                    subject = quote(reference["subject"], safe="")
                    with_references(
                        self._fetch(f"subjects/{subject}/versions/{reference['version']}")
                    )
            if found.get("schemaType", "AVRO") != "AVRO":
                raise Refused(f"The message's schema is {found['schemaType']}, not Avro.")
            return fastavro.parse_schema(parse_json(found["schema"]), named)

        return with_references(self._fetch(path))

    def _fetch(self, path: str) -> dict[str, Any]:
        try:
            response = (
                None
                if path in self._unknown
                else requests.get(f"{self._registry}/{path}", timeout=10)
            )
            if response is None or response.status_code == 404:
                self._unknown.setdefault(path, True)
                raise Refused(f"The schema registry has no {path}.")
            if not response.ok:
                raise Unavailable(f"The schema registry answered HTTP {response.status_code}.")
            return dict(response.json())
        except requests.RequestException as error:
            raise Unavailable(
                f"The schema registry cannot be reached ({type(error).__name__})."
            ) from None
