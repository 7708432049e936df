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
from pathlib import Path
from typing import NamedTuple
from unittest import mock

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
    return mutated(json.loads(message)).map(
        lambda document: json.dumps(document).encode()
    ) | damaged(message)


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
        (tmp_path / name).write_bytes(b"".join(format.write(iter(sealed_export))))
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
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from leaf_commands(subcommand, (*path, name))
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
COMMANDS = dict(leaf_commands(main))


class Setting(NamedTuple):
    """An option of a command, and the three ways to give it."""

    path: tuple[str, ...]
    name: str

    @property
    def option(self):
        return next(each for each in COMMANDS[self.path].params if f"--{self.name}" in each.opts)

    def as_variable(self, text):
        return {"SKEWLIGHT_" + self.name.upper().replace("-", "_"): text}

    def as_toml(self, value):
        return f"[{'.'.join(self.path)}]\n{self.name} = {value}"

    def as_arguments(self, texts):
        if self.option.is_flag:
            return [f"--{self.name}" for text in texts if FLAG_TEXTS[text]]
        return [f"--{self.name}={text}" for text in texts]

    def command_line(self, bundle_folder):
        """The command with all that it requires, but for this setting."""
        arguments = list(self.path)
        for parameter in COMMANDS[self.path].params:
            if isinstance(parameter, click.Option):
                if parameter.required and parameter is not self.option:
                    arguments += [parameter.opts[0], f"new-{len(os.listdir())}"]
            elif "bundle" in parameter.name and (parameter.required or parameter.nargs == -1):
                arguments.append(str(bundle_folder))
            elif parameter.required:
                choice = getattr(parameter.type, "choices", ["1"])[0]
                arguments.append(ARGUMENTS.get(parameter.name.upper(), choice))
        return [*arguments, "--source", "events"] if self.path == ("run",) else arguments


SETTINGS = [
    Setting(path, option.opts[0].removeprefix("--"))
    for path, command in COMMANDS.items()
    for option in command.params
    if isinstance(option, click.Option)
    and not LEFT_OUT & {*path, option.opts[0].removeprefix("--")}
]
TYPED = [*ODD_TEXTS[:8], "amount", "shop=", "a=b=c", "5m", "9" * 30, "9" * 400 + "d", "../x", "1,2"]
typed = st.sampled_from(TYPED)
#: Values in TOML, each with what it means on the command line. A list or a table means a list.
TOML_VALUES = {json.dumps(text): text for text in TYPED} | {
    "true": "True",
    "-1": "-1",
    "0": "0",
    "1e400": "inf",
    "nan": "nan",
    "2026-01-01": "2026-01-01",
    "[]": [],
    "[[1]]": ["[1]"],
    "{a = 1}": ["a=1"],
    "{a = {b = []}}": ["a.b=[]"],
    "[{a = 1}]": ["{'a': 1}"],
}
#: Of all the texts above, these are the only ones that a flag takes.
FLAG_TEXTS = {"True": True, "0": False, "": False, " ": False}
#: By the name of an option's type, a value that is valid and is no option's default.
VALID_TEXTS = {
    "text": "amount",
    "Path": "some/file",
    "integer": "7",
    "integer range": "101",
    "float": "0.625",
    "duration": "5m",
    "time": "2026-01-01",
    "boolean": "True",
}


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


def invoke(setting, arguments, variables=None, toml="", run=False):
    """Return the result, and the values that reached the command: None if they were refused.

    The command itself runs only if `run` is true.
    """
    command = COMMANDS[setting.path]
    callback = command.callback
    received = []

    def record(**values):
        # As text, so that NaN equals NaN.
        received.append({name: repr(value) for name, value in values.items()})
        return callback(**values) if run else None

    Path("skewlight.toml").write_text(toml)
    with mock.patch.object(command, "callback", record):
        result = CliRunner().invoke(main, arguments, env=variables, catch_exceptions=False)
    return result, received[0] if received else None


def test_every_setting_takes_effect_as_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for setting in SETTINGS:
        kind = setting.option.type
        if isinstance(kind, click.Choice):
            text = next(choice for choice in kind.choices if choice != setting.option.default)
        else:
            text = "1" if setting.name == "first-index" else VALID_TEXTS[kind.name]
        arguments = setting.command_line("bundle")
        _, unset = invoke(setting, arguments)
        _, expected = invoke(setting, arguments + setting.as_arguments([text]))
        assert expected not in (None, unset), setting
        assert invoke(setting, arguments, setting.as_variable(text))[1] == expected, setting
        assert invoke(setting, arguments, toml=setting.as_toml(f'"{text}"'))[1] == expected, setting


def texts_meant(option, value):
    """The values that the command line would give. None if it has no way to say the same."""
    if isinstance(value, list):
        return value if option.multiple else None
    if "\0" in value or (option.is_flag and value not in FLAG_TEXTS):
        return None
    return [value]


@settings(many, max_examples=3 * many.max_examples)
@given(st.sampled_from(SETTINGS), st.data())
def test_settings(folder, bundle, setting, data):
    """An odd value is taken just as on the command line, or is refused by the setting's name."""
    arguments = setting.command_line(bundle.folder)
    if data.draw(st.booleans(), label="from a variable"):
        text = data.draw(typed).replace("\0", "")
        source = {"variables": setting.as_variable(text)}
        if setting.option.multiple or not text:
            # Spaces separate repeated values, and an empty variable counts as unset.
            texts = text.split()
        else:
            texts = texts_meant(setting.option, text)
    else:
        value = data.draw(st.sampled_from(list(TOML_VALUES)))
        source = {"toml": setting.as_toml(value)}
        texts = texts_meant(setting.option, TOML_VALUES[value])
    expected = None
    if texts is not None:
        _, expected = invoke(setting, arguments + setting.as_arguments(texts))

    result, received = invoke(setting, arguments, run=True, **source)
    assert received == expected
    refusal = result.stderr.partition("Error: ")[2]
    if expected is None:
        assert result.exit_code == 2
        assert (
            f"'--{setting.name}'" in refusal
            or f"setting {setting.name.replace('-', '_')} " in refusal
        )
    else:
        # The command may still refuse its work, as when there is no such alert, but it says why.
        assert (result.exit_code != 0) == bool(refusal.strip())


@pytest.mark.parametrize("value", ["'", ""])
def test_a_broken_settings_file_is_refused_by_its_name(tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    setting = Setting(("status",), "json")
    result, received = invoke(setting, ["status"], toml=setting.as_toml(value))
    assert (result.exit_code, received) == (2, None)
    assert "Cannot read skewlight.toml" in result.stderr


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
