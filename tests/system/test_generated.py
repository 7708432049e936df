"""Generated input gets a result or a clear refusal, and never a traceback or a hang.

SKEWLIGHT_TEST_EXAMPLES sets how many of each kind are tried.
"""

import base64
import contextlib
import io
import itertools
import json
import os
import struct

import click
import fastavro
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.running import FEATURES, event
from harness.servers import http_server
from harness.web import serving
from skewlight.audit.export_files import FORMATS
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.cli.main import main
from skewlight.consumer.formats.translator import LogFormat
from skewlight.store.listings import Selection
from skewlight.store.status import read_rejects, read_status
from tests.consumer.test_formats import BODIES, EXCHANGES, cloud_event, field, post
from tests.support.logs import Log
from tests.support.models import payments

many = settings(
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("SKEWLIGHT_TEST_EXAMPLES", "40")),
)
ODD_TEXTS = [
    "",
    " ",
    "nan",
    "inf",
    "-1",
    "0",
    "1e400",
    "\0",
    "\ud800",
    "é" * 300,
    "2026-13-45",
    "=",
]
ODD_NUMBERS = [-1, 0, 2**31, 2**63, 10**400, -(10**30), 1e308, float("nan"), float("inf"), 0.5]
scalars = st.none() | st.booleans() | st.sampled_from(ODD_TEXTS + ODD_NUMBERS) | st.text(max_size=5)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def mutated(draw, document):
    """A valid document with one part, at any depth, replaced or left out."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 5)) == 0:
        return draw(values)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 7)) == 0:
        del copy[key]
    else:
        copy[key] = draw(mutated(copy[key]))
    return copy


@st.composite
def damaged(draw, message):
    start = draw(st.integers(0, len(message) - 1))
    end = start + draw(st.sampled_from([0, 1, 3, len(message)]))
    return message[:start] + draw(st.binary(max_size=4)) + message[end:]


def spoilt(message):
    return mutated(json.loads(message)).map(lambda own: json.dumps(own).encode()) | damaged(message)


@pytest.fixture
def handles(database, bundle, tmp_path):
    """Posts a message, and checks that all that is stored can be explained, sealed and shown."""
    log, numbers = Log(database, bundle, tmp_path, rate=1), itertools.count()

    def check(format, message, headers=None):
        fresh = message.replace(b'"r1"', b'"r%d"' % next(numbers))
        post(log, format, (fresh, headers or {}))
        assert read_status(database)[0]["pending"] == 0

    yield check
    assert log.settle().seal().problems() == ""
    assert all(own["reason"].strip(".") for own in read_rejects(database))
    for name, format in FORMATS.items():
        found = SealedExport(database, log.keys, Selection(), "test")
        (tmp_path / name).write_bytes(b"".join(format.write(iter(found))))
        assert verify_file(tmp_path / name, log.trusted).problems in ([], ["The file is empty."])
    with serving(database, self_reliant=False) as web:
        for number in range(1, read_status(database)[0]["explained"] + 1):
            assert web.get(f"/records/{number}").ok
        assert web.get("/queue?limit=500").ok
        assert web.get("/api/records?limit=500").ok


WHOLE = event("r1", index=0, model="payments", version="1", decision=1, label=1, context={"due": 3})
SIDE = {"observedContentType": "text/csv", "encoding": "CSV"}
CAPTURE = {
    "captureData": {
        "endpointInput": SIDE | {"data": "9,20,south,1,0"},
        "endpointOutput": SIDE | {"encoding": "BASE64", "data": base64.b64encode(b"0.9").decode()},
    },
    "eventMetadata": {"eventId": "r1", "inferenceTime": "2026-01-01T00:00:00Z"},
}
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


def leaf_commands(command, path=()):
    for name, own in getattr(command, "commands", {}).items():
        yield from leaf_commands(own, (*path, name))
    if path and (not isinstance(command, click.Group) or command.invoke_without_command):
        yield path, command


#: These would listen, reach out or train, or name a place to write.
LEFT_OUT = {"demo", "serve", "push", "listen", "role", "source", "out", "db", "keys", "config"}
ARGUMENTS = {
    "MODEL": "tests.support.models:payment_risk",
    "TRAINING_DATA": "rows.csv",
    "ROWS": "one.json",
    "DATA": "rows.csv",
}
SETTINGS = [
    (path, option.opts[0].removeprefix("--"))
    for path, command in leaf_commands(main)
    for option in command.params
    if isinstance(option, click.Option)
    and not LEFT_OUT & {*path, option.opts[0].removeprefix("--")}
]
typed = st.sampled_from(
    [*ODD_TEXTS[:8], "amount", "shop=", "a=b=c", "5m", "9" * 30, "9" * 400 + "d", "../x", "1,2"]
)
toml_values = typed.map(json.dumps) | st.sampled_from(
    [
        "true",
        "-1",
        "0",
        "1e400",
        "nan",
        "2026-01-01",
        "[]",
        "[[1]]",
        "{a = 1}",
        "{a = {b = []}}",
        "[{a = 1}]",
        "'",
        "",
    ]
)


@pytest.fixture
def folder(bundle, tmp_path, monkeypatch):
    payments(300, 1).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "one.json").write_text(json.dumps(FEATURES))
    (tmp_path / "events").write_bytes(event("1"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("skewlight.cli.console.start_logging", lambda _: None)
    assert (
        CliRunner().invoke(main, ["run", str(bundle.folder), "--source", "events"]).exit_code == 0
    )
    return tmp_path


@settings(many, max_examples=3 * many.max_examples)
@given(st.sampled_from(SETTINGS), st.one_of(typed.map(lambda own: [own]), toml_values))
def test_settings(folder, bundle, setting, value):
    path, name = setting
    command = dict(leaf_commands(main))[path]
    arguments, variables = list(path), {}
    for own in command.params:
        if isinstance(own, click.Argument) and (own.required or own.nargs == -1):
            choice = getattr(own.type, "choices", ["1"])[0]
            arguments.append(
                str(bundle.folder)
                if "bundle" in own.name
                else ARGUMENTS.get(own.name.upper(), choice)
            )
    new = f"bundle-{len(list(folder.iterdir()))}"
    arguments += {"run": ["--source", "events"], "register": ["--out", new]}.get(path[0], [])
    text = "" if isinstance(value, list) else f"{name} = {value}"
    (folder / "skewlight.toml").write_text(f"[{'.'.join(path)}]\n{text}")
    if isinstance(value, list):
        variables["SKEWLIGHT_" + name.upper().replace("-", "_")] = value[0].replace("\0", "")
    result = CliRunner().invoke(main, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == 0 or "Error: " in result.stderr


@pytest.fixture
def web(log, tmp_path):
    log.add("1", "2")
    with serving(log.database, keys=tmp_path / "keys") as client:
        yield client


@settings(many, max_examples=3 * many.max_examples)
@given(st.data())
def test_the_api(web, data):
    schema = web.json("GET", "/api/openapi.json")
    calls = [(m, path, own) for path, ways in schema["paths"].items() for m, own in ways.items()]
    method, path, call = data.draw(st.sampled_from(calls))
    names = [own["name"] for own in call.get("parameters", []) if own["in"] == "query"]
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
