"""No message stops the stream or costs its neighbours, and an outage sets nothing aside."""

import base64
import io
import itertools
import json

import fastavro
import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from harness.pipeline import Pipeline
from harness.running import FEATURES, audit_log, event
from harness.servers import http_server
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.routing import Router
from skewlight.consumer.sources.http import PostSource
from skewlight.schema.failures import Unavailable
from skewlight.store.status import read_rejects, read_status
from tests.consumer.server_logs import BINARY_HEADER, BODIES, EXCHANGES, cloud_event, npy
from tests.support.generated import CAPTURE, WHOLE, damaged, many, spoilt

EVENT_FIELDS = [
    {"name": "id", "type": "string"},
    {"name": "features", "type": {"type": "map", "values": ["long", "double", "string"]}},
    {"name": "prediction", "type": "double"},
]
_batch_numbers = itertools.count()


def avro_record(*fields):
    return {"type": "record", "name": "Event", "fields": list(fields)}


def consume(run, format, messages, headers=()):
    """Consume all the messages as one batch, and explain the records."""
    source = PostSource(run.database)
    source.post(messages, headers)
    Consumer(run.database, source, Intake(run.catalog), run.sampling, format).step()
    run.explain_pending()


def reasons_between_neighbours(run, format, *messages):
    """Consume the messages between two good events, and return the reasons of the new rejects.

    Also checks that both good events reach the audit log.
    """
    ids = [f"{side}-{next(_batch_numbers)}" for side in ("before", "after")]
    earlier_rejects = len(list(read_rejects(run.database)))
    consume(run, format, [event(ids[0]), *messages, event(ids[1])])
    assert {(event_id, 0) for event_id in ids} <= audit_log(run.database).keys()
    return [reject["reason"] for reject in read_rejects(run.database)][earlier_rejects:]


def registry_of(entry):
    """A mock schema registry that answers every request with this entry."""
    return http_server(lambda *_: (200, json.dumps(entry).encode()))


def avro_event(*more_fields, **more_values):
    datum = {"id": "avro", "features": FEATURES, "prediction": 0.9} | more_values
    file = io.BytesIO()
    fastavro.schemaless_writer(file, avro_record(*EVENT_FIELDS, *more_fields), datum)
    return b"\0\0\0\0\1" + file.getvalue()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": "string", "default": None}, "text"),
        ({"type": ["null", "long"], "default": "none"}, 3),
        ({"type": {"type": "enum", "name": "E", "symbols": ["A"]}, "default": 0}, "A"),
        (
            {"type": avro_record({"name": "n", "type": "long"}) | {"name": "R"}, "default": 1},
            {"n": 1},
        ),
    ],
)
def test_avro_with_a_default_of_the_wrong_type_is_read(run, field, value):
    message = avro_event({"name": "context", "type": field["type"]}, context=value)
    schema = avro_record(*EVENT_FIELDS, {"name": "context"} | field)
    with registry_of({"schema": json.dumps(schema)}) as url:
        assert reasons_between_neighbours(run, LogFormat(schema_registry=url), message) == []
    assert audit_log(run.database)["avro", 0]["context"] == value


#: An Avro varint that announces more than a hundred billion items or bytes.
HUGE_LENGTH = b"\xfe\xff\xff\xff\xff\x01"


@pytest.mark.parametrize(
    ("schema", "datum", "reason"),
    [
        ("{", b"", "cannot be used"),
        (avro_record({"name": "a", "type": "Unknown"}), b"", "cannot be used"),
        (avro_record({"name": "a"}), b"", "cannot be used"),
        ({"type": "array", "items": "null"}, HUGE_LENGTH, "without content"),
        ({"type": "array", "items": avro_record()}, HUGE_LENGTH, "without content"),
        ({"type": "array", "items": "long"}, HUGE_LENGTH, "does not fit"),
        ("string", HUGE_LENGTH, "does not fit"),
        (
            avro_record({"name": "next", "type": ["null", "Event"]}),
            b"\2" * 500_000,
            "RecursionError",
        ),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2}, b"\2\1", "Expected `object`"),
        ({"type": "string", "logicalType": "uuid"}, b"\2x", "does not fit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unusable_avro_is_set_aside(run, schema, datum, reason):
    with registry_of({"schema": schema if schema == "{" else json.dumps(schema)}) as url:
        format = LogFormat(schema_registry=url)
        (actual_reason,) = reasons_between_neighbours(run, format, b"\0\0\0\0\1" + datum)
    assert reason in actual_reason


@pytest.mark.parametrize("answer", [(503, b""), (401, b""), (200, b"<html>"), (200, b"{}")])
def test_a_registry_that_is_away_costs_no_message(run, answer):
    messages = [event("json"), avro_event()]
    with http_server(lambda *_: answer) as url, pytest.raises(Unavailable):
        consume(run, LogFormat(schema_registry=url), messages)
    with registry_of({"schema": json.dumps(avro_record(*EVENT_FIELDS))}) as url:
        consume(run, LogFormat(schema_registry=url), messages)
    (status,) = read_status(run.database)
    assert status["events"] == 2
    assert status["rejected"] == 0


def test_a_database_error_in_translating_is_not_blamed_on_the_message(run, monkeypatch):
    def fail(*_):
        raise sa.exc.OperationalError("SELECT", {}, OSError("The database is away."))

    monkeypatch.setattr(Router, "find", fail)
    request, response = BODIES["rows"]
    message = json.dumps({"id": "r1", "request": request, "response": response}).encode()
    with pytest.raises(sa.exc.OperationalError):
        consume(run, EXCHANGES, [message])
    assert list(read_rejects(run.database)) == []


@pytest.mark.parametrize(
    "attributes",
    [{"id": {"a": 1}}, {"id": 1.5}, {"time": [1]}, {"time": True}, {"modelid": ["m"]}],
    ids=str,
)
def test_halves_with_odd_attributes_are_set_aside(database, bundle, attributes):
    run = Pipeline(database, bundle)
    for side, body in zip(("request", "response"), BODIES["rows"], strict=True):
        assert reasons_between_neighbours(run, EXCHANGES, cloud_event(side, body, **attributes))


def test_a_label_for_a_model_with_an_endless_name_is_set_aside(database, bundle):
    name = np.random.default_rng(0).bytes(5_000).hex()
    message = json.dumps({"id": "a", "label": 1, "model": name}).encode()
    (reason,) = reasons_between_neighbours(Pipeline(database, bundle), LogFormat(), message)
    assert "$.model" in reason


def test_nesting_at_any_depth_near_the_limit(run):
    for side in "request", "response":
        messages = [
            cloud_event(side, "BODY", f"r{depth}").replace(b'"BODY"', b"[" * depth + b"]" * depth)
            for depth in range(800, 1_001)
        ]
        reasons_between_neighbours(run, EXCHANGES, *messages)
    assert read_status(run.database)[0]["rejected"] >= len(messages)


def sagemaker_capture(request, response):
    sides = {
        name: {"encoding": "BASE64", "data": base64.b64encode(body).decode()}
        for name, body in (("endpointInput", request), ("endpointOutput", response))
    }
    return json.dumps(CAPTURE | {"captureData": sides}).encode()


REQUESTS = [
    b"9,20,south,1,0",
    b"0:9 1:20 3:1",
    npy(np.ones((1, 5))),
    json.dumps({"inputs": [BINARY_HEADER]}).encode() + bytes(24),
    json.dumps({"inputs": [{name: {"0": value} for name, value in FEATURES.items()}]}).encode(),
]
RESPONSES = [
    {"predictions": [{"classes": ["1", "0"], "scores": [0.9, 0.1]}]},
    {"results": [[["0", 0.1], ["1", 0.9]]]},
    {"outputs": [{"name": "predict", "shape": [1, 1], "data": [1]}]},
    {"data": {"names": ["0", "1"], "ndarray": [[0.1, 0.9]]}},
    [[{"label": "1", "score": 0.9}, {"label": "0", "score": 0.1}]],
]
responses = st.sampled_from([json.dumps(body).encode() for body in RESPONSES])
halves = [
    cloud_event(side, body, modelid="node", inferenceservicename="payments", time="2026-01-01")
    for side, body in zip(("request", "response"), BODIES["Seldon"], strict=True)
]
odd_messages = st.one_of(
    spoilt(WHOLE),
    st.sampled_from(halves).flatmap(spoilt),
    st.builds(sagemaker_capture, st.sampled_from(REQUESTS).flatmap(damaged), responses),
    st.builds(sagemaker_capture, st.just(REQUESTS[0]), responses.flatmap(spoilt)),
    st.builds(sagemaker_capture, st.just(REQUESTS[0]), damaged(b'1,0.9,"[0.1, 0.9]"')),
    damaged(avro_event()),
    st.binary(max_size=20),
)


@pytest.fixture(scope="module")
def registry():
    with registry_of({"schema": json.dumps(avro_record(*EVENT_FIELDS))}) as url:
        yield url


@many
@given(st.lists(odd_messages, min_size=5, max_size=15))
def test_generated_messages_never_cost_their_neighbours(run, registry, messages):
    mapping = ["context.total=sum([features.age, features.amount])"]
    formats = [
        LogFormat(),
        LogFormat(exchanges=True, schema_registry=registry),
        LogFormat(mapping=mapping, model="payments"),
    ]
    for format in formats:
        assert all(
            reason.strip(".") for reason in reasons_between_neighbours(run, format, *messages)
        )
