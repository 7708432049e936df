"""Avro messages are read with schemas from a registry, and wait while it is down."""

import io
import json

import fastavro
import pytest

from harness.servers import http_server
from skewlight.consumer.formats.translator import LogFormat
from skewlight.schema.failures import Unavailable
from skewlight.store.status import read_rejects
from tests.consumer.server_logs import ANSWERS, NAMED, NAMES, assert_both_audited, post


def test_avro_waits_for_its_registry(run):
    features_schema = {
        "type": "record",
        "name": "F",
        "fields": [{"name": name, "type": ["null", "double", "string"]} for name in NAMES],
    }
    event_schema = {
        "type": "record",
        "name": "E",
        "fields": [
            {"name": "id", "type": "string"},
            {"name": "features", "type": "F"},
            {"name": "prediction", "type": "float"},
        ],
    }
    named_types = {}
    fastavro.parse_schema(features_schema, named_types)
    bodies = []
    for number, (features, answer) in enumerate(zip(NAMED, ANSWERS, strict=True)):
        file = io.BytesIO()
        fastavro.schemaless_writer(
            file,
            fastavro.parse_schema(event_schema, dict(named_types)),
            {"id": str(number), "features": features, "prediction": answer},
        )
        bodies.append(file.getvalue())
    event_entry = {
        "schema": json.dumps(event_schema),
        "references": [{"name": "F", "subject": "f", "version": 1}],
    }
    pages = {
        "/schemas/ids/7": event_entry,
        "/schemas/guids/00000000-0000-0000-0000-000000000007": event_entry,
        "/subjects/f/versions/1": {"schema": json.dumps(features_schema)},
    }
    # The first has its schema's id in a frame. The second has its schema's GUID in a header.
    messages = [
        (b"\0\0\0\0\7" + bodies[0], {}),
        (bodies[1], {"__value_schema_id": b"\1" + (7).to_bytes(16)}),
    ]
    with http_server(lambda *_: (503, b"")) as url, pytest.raises(Unavailable):
        post(run, LogFormat(schema_registry=url), *messages)

    def serve_page(path, _):
        return (200, json.dumps(pages[path]).encode()) if path in pages else (404, b"")

    with http_server(serve_page) as url:
        post(run, LogFormat(schema_registry=url), *messages)
        assert_both_audited(run.database, [("0", 0), ("1", 0)])
        unknown_schema = b"\0\0\0\0\x08"
        cut_off = messages[0][0][:9]
        post(run, LogFormat(schema_registry=url), (unknown_schema, {}), (cut_off, {}))
    assert [reject["reason"][:25] for reject in read_rejects(run.database)] == [
        "The schema registry has n",
        "The message does not fit ",
    ]
