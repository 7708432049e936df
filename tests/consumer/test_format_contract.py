"""What every log format promises. To add a format, write the two predictions in it under LOGS."""

import base64
import inspect
import io
import json
import pkgutil
import struct
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import fastavro
import pytest

from harness.pipeline import pipeline
from harness.running import audit_log
from harness.servers import http_server
from skewlight.consumer import formats
from skewlight.consumer.formats import exchanges, payloads
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.http import PostSource
from skewlight.store.status import read_rejects, read_status
from tests.consumer.server_logs import (
    ANSWERS,
    BODIES,
    COLUMNS,
    EXCHANGES,
    NAMED,
    NAMES,
    ROWS,
    assert_both_audited,
    cloud_event,
    npy,
    protobuf_bodies,
)

EVENTS = [
    {"id": "r1", "index": index, "features": features, "prediction": answer}
    for index, (features, answer) in enumerate(zip(NAMED, ANSWERS, strict=True))
]
SIDES = ("request", "response")
AVRO_FEATURES = [{"name": name, "type": ["double", "string"]} for name in NAMES]
AVRO_SCHEMA = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "index", "type": "int"},
        {"name": "features", "type": {"type": "record", "name": "F", "fields": AVRO_FEATURES}},
        {"name": "prediction", "type": "float"},
    ],
}
JUNK = [b"not json", b"[1, 2]", b"{}", b"\xff\xfe\x00", b"[" * 100_000]
#: These modules serve options that apply to every format. They have tests of their own in formats/.
NOT_FORMATS = {"graphs", "response_fields"}


@dataclass
class Log:
    """The two example predictions as one format logs them."""

    format: LogFormat
    messages: list[bytes]
    #: The headers of each message, if the format has any.
    headers: list[dict[str, str]] = field(default_factory=list)
    needs_registry: bool = False


def as_json(*documents):
    return [json.dumps(document).encode() for document in documents]


def as_base64(content):
    return base64.b64encode(content).decode()


def mapped_json_log():
    documents = [
        {
            "meta": {"id": "r1", "n": index},
            "input": features | {"age": None},
            "who": {"years": features["age"]},
            "out": [{"p": answer}],
        }
        for index, (features, answer) in enumerate(zip(NAMED, ANSWERS, strict=True))
    ]
    mapping = [
        "features.age=who.years",
        "id=meta.id",
        "index=meta.n",
        "features=input",
        "prediction=out[0].p",
    ]
    return Log(LogFormat(mapping=mapping), as_json(*documents))


def avro_log():
    messages = []
    for event in EVENTS:
        file = io.BytesIO()
        fastavro.schemaless_writer(file, AVRO_SCHEMA, event)
        messages.append(b"\0\0\0\0\1" + file.getvalue())
    return Log(LogFormat(), messages, needs_registry=True)


def pair_log(request, response):
    return Log(EXCHANGES, as_json({"id": "r1", "request": request, "response": response}))


def kserve_log(request, response):
    headers = [
        {"ce_id": "r1", "ce_type": f"org.kubeflow.serving.inference.{side}"} for side in SIDES
    ]
    return Log(EXCHANGES, [request, response], headers)


def kserve_blob_log():
    blobs = [
        {"id": "r1", "reqType": f"org.kubeflow.serving.inference.{side}", "bytes": as_base64(body)}
        for side, body in zip(SIDES, as_json(*BODIES["rows"]), strict=True)
    ]
    return Log(EXCHANGES, as_json(*blobs))


def seldon_core_1_under_another_name():
    headers = [
        {"type": f"io.seldon.serving.inference.{side}", "requestid": "r1", "modelid": "classifier"}
        for side in SIDES
    ]
    return Log(LogFormat(exchanges=True, model="payments"), as_json(*BODIES["Seldon"]), headers)


def sagemaker_log(encoding):
    def captured(text):
        data = as_base64(text.encode()) if encoding == "BASE64" else text
        return {"observedContentType": "text/csv", "encoding": encoding, "data": data}

    capture = {
        "endpointInput": captured("\n".join(",".join(map(str, row)) for row in ROWS)),
        "endpointOutput": captured("0.75,0.875"),
    }
    metadata = {"eventId": "r1", "inferenceTime": "2026-01-01T00:00:00Z"}
    return Log(EXCHANGES, as_json({"captureData": capture, "eventMetadata": metadata}))


def binary_tensor_response():
    output = {"name": "y", "shape": [2], "datatype": "FP32", "parameters": {"binary_data_size": 8}}
    return json.dumps({"outputs": [output]}).encode() + struct.pack("<2f", *ANSWERS)


LOGS = {
    "events": Log(LogFormat(), as_json(*EVENTS)),
    "mapped JSON": mapped_json_log(),
    "Avro": avro_log(),
    **{f"pair of {kind}": pair_log(*bodies) for kind, bodies in BODIES.items()},
    "CloudEvents": Log(EXCHANGES, list(map(cloud_event, SIDES, BODIES["rows"]))),
    "KServe": kserve_log(*as_json(*BODIES["rows"])),
    "KServe blobs": kserve_blob_log(),
    "protobuf": kserve_log(*protobuf_bodies()),
    "NPY": kserve_log(npy(ROWS), npy(ANSWERS)),
    "binary tensors": kserve_log(*as_json({"inputs": COLUMNS}), binary_tensor_response()),
    "Seldon Core 1": seldon_core_1_under_another_name(),
    "SageMaker CSV": sagemaker_log("CSV"),
    "SageMaker BASE64": sagemaker_log("BASE64"),
}


@pytest.fixture(scope="module")
def registry():
    with http_server(lambda *_: (200, *as_json({"schema": json.dumps(AVRO_SCHEMA)}))) as url:
        yield url


@pytest.fixture(scope="module")
def explanations_of_plain_events(bundle):
    with pipeline(bundle) as run:
        return explanations(run.feed_bytes(b"\n".join(as_json(*EVENTS))).database)


def explanations(database):
    return {
        identity: (record["decision"], record["reason"], record["output"], record["attributions"])
        for identity, record in audit_log(database).items()
    }


def consume(run, log, registry, junk=()):
    """Store the log as one batch, with all of the junk before and after each message."""
    source = PostSource(run.database)
    source.post(junk, [])
    for place, message in enumerate(log.messages):
        headers = log.headers[place] if log.headers else {}
        source.post([message], [(name, value.encode()) for name, value in headers.items()])
        source.post(junk, [])
    format = replace(log.format, schema_registry=registry) if log.needs_registry else log.format
    Consumer(run.database, source, Intake(run.catalog), run.sampling, format).step()


@pytest.mark.parametrize("name", LOGS)
def test_the_same_predictions_give_the_same_records(
    run, registry, explanations_of_plain_events, name
):
    consume(run, LOGS[name], registry)
    run.explain_pending()
    assert_both_audited(run.database)
    assert explanations(run.database) == explanations_of_plain_events


@pytest.mark.parametrize("name", LOGS)
def test_junk_is_set_aside_and_spares_its_neighbours(
    run, registry, explanations_of_plain_events, name
):
    log = LOGS[name]
    cut_off = log.messages[0][: len(log.messages[0]) // 2]
    junk = [*JUNK, cut_off]
    consume(run, log, registry, junk)
    run.explain_pending()
    assert explanations(run.database) == explanations_of_plain_events
    rounds = len(log.messages) + 1
    [status] = read_status(run.database)
    assert status["events"] == 2
    assert status["rejected"] == len(junk) * rounds
    payloads_set_aside = [reject["payload"] for reject in read_rejects(run.database)]
    assert payloads_set_aside.count(cut_off) == rounds


def test_every_format_has_a_log(run, registry):
    """A new format is a new module, or a new function that finds an exchange or reads a body.

    The logs must reach each of those, so one that has no log fails this test.
    """
    called = set()
    earlier_profiler = sys.getprofile()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        for log in LOGS.values():
            consume(run, log, registry)
    finally:
        sys.setprofile(earlier_profiler)

    reached_modules = {
        Path(code.co_filename).stem
        for code in called
        # Importing a module runs its class bodies, but only a function is optimised code.
        if code.co_flags & inspect.CO_OPTIMIZED
        and Path(code.co_filename).parent == Path(formats.__path__[0])
    }
    modules = {module.name for module in pkgutil.iter_modules(formats.__path__)}
    assert modules - NOT_FORMATS - reached_modules == set()
    unreached_functions = [
        name
        for module in (exchanges, payloads)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and function.__code__ not in called
    ]
    assert unreached_functions == []
