"""Generated input gets a result or a clear refusal, and never a traceback or a hang."""

import contextlib
import io
import itertools
import json
import struct

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.running import FEATURES
from harness.servers import http_server
from harness.web import serving
from skewlight.audit.export_files import FORMATS
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.consumer.formats.translator import LogFormat
from skewlight.store.listings import Selection
from skewlight.store.status import read_rejects, read_status
from tests.consumer.server_logs import BODIES, EXCHANGES, cloud_event, field, post
from tests.support.generated import (
    CAPTURE,
    WHOLE,
    damaged,
    many,
    mutated,
    spoilt,
    typed,
)
from tests.support.logs import Log


@pytest.fixture
def handles(database, bundle, tmp_path):
    """Posts a message, and checks that all that is stored can be explained, sealed and shown."""
    log = Log(database, bundle, tmp_path, rate=1)
    numbers = itertools.count()

    def check(format, message, headers=None):
        fresh = message.replace(b'"r1"', b'"r%d"' % next(numbers))
        post(log, format, (fresh, headers or {}))
        assert read_status(database)[0]["pending"] == 0

    yield check
    assert log.settle().seal().problems() == ""
    assert all(reject["reason"].strip(".") for reject in read_rejects(database))
    for name, format in FORMATS.items():
        sealed_export = SealedExport(database, log.keys, Selection(), "test")
        (tmp_path / name).write_bytes(
            b"".join(format.write(iter(sealed_export), sealed_export.models))
        )
        assert verify_file(tmp_path / name, log.trusted).problems in ([], ["The file is empty."])
    with serving(database, self_reliant=False) as web:
        for number in range(1, read_status(database)[0]["explained"] + 1):
            assert web.get(f"/records/{number}").ok
        assert web.get("/queue?limit=500").ok
        assert web.get("/api/records?limit=500").ok


LOGGED = [
    *(json.dumps({"id": "r1", "request": a, "response": b}).encode() for a, b in BODIES.values()),
    json.dumps(CAPTURE).encode(),
    cloud_event("request", BODIES["rows"][0], time="2026-01-01T00:00:00Z", modelid="payments"),
]


@many
@given(spoilt(WHOLE), st.booleans())
def test_events(handles, message, mapped):
    mapping = ["features.age=sum([features.age, context.due])", "time=time"]
    handles(LogFormat(mapping=mapping * mapped), message)


@many
@given(st.sampled_from(LOGGED).flatmap(spoilt))
def test_servers_logs(handles, message):
    handles(EXCHANGES, message)


TENSOR = field(5, field(1, b"x") + field(2, b"FP32") + field(3, b"\1\5"))
PROTOBUF = TENSOR + field(7, struct.pack("<5f", 9, 20, 1, 1, 0))


@many
@given(
    damaged(PROTOBUF),
    st.sampled_from(["id", "type", "time", "modelid", "x"]),
    st.binary(max_size=9),
)
def test_protobuf_and_headers(handles, message, name, value):
    headers = {"ce_id": "p", "ce_type": "org.kubeflow.serving.inference.request"}
    handles(EXCHANGES, message, headers | {f"ce_{name}": value})
    handles(EXCHANGES, b'{"predictions": [0.9]}', headers | {"ce_type": "inference.response"})


SCHEMA = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "features", "type": {"type": "map", "values": ["null", "double", "string"]}},
        {"name": "prediction", "type": {"type": "array", "items": "float"}},
    ],
}
fastavro.schemaless_writer(
    AVRO := io.BytesIO(),
    SCHEMA,
    {"id": "a", "time": 10**12, "features": FEATURES, "prediction": [0.9]},
)


@pytest.fixture(scope="module")
def registry():
    known = json.dumps({"schema": json.dumps(SCHEMA)}).encode()
    with http_server(lambda path, _: (200, known) if path.endswith("/7") else (404, b"")) as url:
        yield url


@many
@given(damaged(b"\0\0\0\0\7" + AVRO.getvalue()))
def test_avro(handles, registry, message):
    handles(LogFormat(schema_registry=registry), message)


@pytest.fixture
def web(log, tmp_path):
    log.add("1", "2")
    with serving(log.database, keys=tmp_path / "keys") as client:
        yield client


@settings(many, max_examples=3 * many.max_examples)
@given(st.data())
def test_the_api(web, data):
    schema = web.json("GET", "/api/openapi.json")
    calls = [
        (m, path, operation)
        for path, ways in schema["paths"].items()
        for m, operation in ways.items()
    ]
    method, path, call = data.draw(st.sampled_from(calls))
    names = [
        parameter["name"] for parameter in call.get("parameters", []) if parameter["in"] == "query"
    ]
    query = names and {data.draw(st.sampled_from(names)): data.draw(typed)}
    body = None
    with contextlib.suppress(KeyError):
        shape = call["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
        known = schema["components"]["schemas"][shape]["properties"]
        valid = {"record": 1, "features": FEATURES, "baseline": [FEATURES], "id": "0", "note": "n"}
        valid |= {"verdict": "unsure", "action": "silence", "since": "2026-01-01"}
        valid |= {"model": None, "version": None, "until": None, "where": [], "compare": []}
        body = {name: valid.get(name, "") for name in known}
        body = json.dumps(data.draw(mutated(body)))
    filled = path.format_map(dict.fromkeys(["number", "id", "entry", "name", "feature", "kind"], 1))
    headers = {"Content-Type": "application/json"}
    answer = web.request(method, filled, params=query, data=body, headers=headers)
    assert answer.status_code < 500, answer.text
    assert answer.ok or "failed on this question" not in answer.json()["detail"]
