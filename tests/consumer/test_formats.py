"""Pairing, expiry and schema registries. test_format_contract.py has what all formats share."""

import base64
import io
import json
import struct
import time

import fastavro
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.pipeline import Pipeline
from harness.running import audit_log
from harness.servers import http_server
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.http import PostSource
from skewlight.schema.failures import Unavailable
from skewlight.store.status import read_rejects, read_status

NAMES = ["amount", "age", "shop", "speed", "noise"]
ROWS, ANSWERS = [[90.0, 20.0, "south", 1.5, 0.0], [120.0, 30.0, "west", 0.5, 1.0]], [0.75, 0.875]
NAMED, COLUMNS = (
    [dict(zip(NAMES, row, strict=True)) for row in ROWS],
    dict(zip(NAMES, zip(*ROWS, strict=True), strict=True)),
)
EXCHANGES = LogFormat(exchanges=True)
BODIES = {
    "rows": ({"instances": NAMED}, {"predictions": ANSWERS}),
    "positions": ({"instances": ROWS}, {"predictions": [[1 - p, p] for p in ANSWERS]}),
    "columns": (
        {"inputs": COLUMNS},
        {"outputs": {"classes": [1, 1], "scores": [[p] for p in ANSWERS]}},
    ),
    "b64": (
        {
            "instances": [
                row | {"shop": {"b64": base64.b64encode(row["shop"].encode()).decode()}}
                for row in NAMED
            ]
        },
        {"predictions": ANSWERS},
    ),
    "V2 named": (
        {
            "inputs": [
                {"name": name, "shape": [2, 1], "data": data} for name, data in COLUMNS.items()
            ]
        },
        {"outputs": [{"name": "y", "shape": [2], "data": ANSWERS}]},
    ),
    "V2 dense": (
        {"inputs": [{"name": "x", "shape": [2, 5], "data": ROWS[0] + ROWS[1]}]},
        {"outputs": [{"name": "y", "shape": [2, 1], "data": [[p] for p in ANSWERS]}]},
    ),
    "Seldon": (
        {"data": {"names": NAMES[::-1], "ndarray": [row[::-1] for row in ROWS]}},
        {"data": {"tensor": {"shape": [2, 1], "values": ANSWERS}}},
    ),
}


def cloud_event(side, body, id="r1", **more):
    kind = f"org.kubeflow.serving.inference.{side}"
    return json.dumps({"specversion": "1.0", "type": kind, "id": id, "data": body} | more).encode()


def assert_both_audited(database, identities=(("r1", 0), ("r1", 1))):
    assert [own["reason"] for own in read_rejects(database)] == []
    log = audit_log(database)
    assert set(log) == set(identities)
    for identity, features, answer in zip(identities, NAMED, ANSWERS, strict=True):
        logged = log[identity]
        assert {
            name: type(features[name])(value) for name, value in logged["features"].items()
        } == features
        assert (
            float(
                logged["prediction"][1]
                if isinstance(logged["prediction"], list)
                else logged["prediction"]
            )
            == answer
        )


def post(run, format, *messages):
    """Messages with headers, each through a consumer of its own, as after a restart."""
    for message, headers in messages:
        source = PostSource(run.database)
        source.post(
            [message],
            [
                (name, value.encode() if isinstance(value, str) else value)
                for name, value in headers.items()
            ],
        )
        Consumer(run.database, source, Intake(run.catalog), run.sampling, format).step()
    run.worker.step()


@pytest.mark.parametrize("order", [1, -1])
def test_halves_pair_in_either_order_across_restarts(database, bundle, order):
    request, response = (json.dumps(body).encode() for body in BODIES["rows"])
    kserve = {"ce_id": "r1", "ce_component": "predictor", "ce_inferenceservicename": "payments"}
    halves = [
        (
            request,
            kserve
            | {
                "ce_type": "org.kubeflow.serving.inference.request",
                "ce_time": "2026-01-01T00:00:00Z",
            },
        ),
        (
            b"{}",
            kserve
            | {"ce_type": "org.kubeflow.serving.inference.response", "ce_component": "transformer"},
        ),
        (
            response,
            kserve
            | {
                "ce_type": "org.kubeflow.serving.inference.response",
                "ce_time": "2026-01-01T00:00:09Z",
            },
        ),
    ]
    post(Pipeline(database, bundle), EXCHANGES, *halves[::order])
    assert_both_audited(database)
    assert audit_log(database)["r1", 0]["time"] == "2026-01-01T00:00:00Z"


def field(number, payload):
    """A length-delimited protobuf field, by the wire format's own rules."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def protobuf_bodies():
    """The request and the response in Open Inference protobuf."""

    def tensor(name, datatype, contents=b""):
        return field(5, field(1, name.encode()) + field(2, datatype) + field(3, b"\2") + contents)

    request = b"".join(
        tensor(name, b"BYTES", field(5, b"".join(field(8, v.encode()) for v in values)))
        if name == "shop"
        else tensor(name, b"FP64", field(5, field(7, struct.pack("<2d", *values))))
        for name, values in COLUMNS.items()
    )
    response = tensor("y", b"FP32") + field(6, struct.pack("<2f", *ANSWERS))
    return request, response


def test_seldon_core_2_protobuf_pairs_by_key(run, broker):
    from harness.running import wait_for
    from skewlight.consumer.sources.kafka import KafkaSource

    request, response = protobuf_bodies()
    topics = [
        broker.topic(1, f"seldon.n{time.time_ns()}.model.payments.{side}")
        for side in ("inputs", "outputs")
    ]
    for topic, body in zip(topics, (field(1, b"payments") + request, response), strict=True):
        broker.send(topic, [{"value": body, "key": b"r1"}])
    consumer = Consumer(
        run.database,
        KafkaSource(run.database, broker.url(*topics), broker.options, "earliest"),
        Intake(run.catalog),
        run.sampling,
        EXCHANGES,
    )
    wait_for(
        lambda: (
            consumer.step()
            and read_status(run.database)[0]["events"] + read_status(run.database)[0]["rejected"]
        )
    )
    consumer.close()
    run.worker.step()
    assert_both_audited(run.database)


def test_a_half_without_its_partner_expires_and_can_be_fed_again(database, clock, bundle):
    run, (request, response) = Pipeline(database, bundle), BODIES["rows"]
    source = PostSource(database)
    consumer = Consumer(
        database,
        source,
        Intake(run.catalog),
        run.sampling,
        LogFormat(exchanges=True, pair_timeout=0.05),
    )
    for message in cloud_event("request", request), b'{"id": "x", "label": 1}':
        source.post([message], [])
        clock.advance(0.1)
        consumer.step()
    (expired,) = read_rejects(database)
    assert "No response came" in expired["reason"]
    assert read_status(database)[0]["rejected"] == 1
    run.feed_bytes(expired["payload"] + b"\n" + cloud_event("response", response), EXCHANGES)
    assert len(audit_log(database)) == 2


def test_avro_waits_for_its_registry(run):
    inner = {
        "type": "record",
        "name": "F",
        "fields": [{"name": n, "type": ["null", "double", "string"]} for n in NAMES],
    }
    outer = {
        "type": "record",
        "name": "E",
        "fields": [
            {"name": "id", "type": "string"},
            {"name": "features", "type": "F"},
            {"name": "prediction", "type": "float"},
        ],
    }
    named = {}
    fastavro.parse_schema(inner, named)
    bodies = []
    for i, (features, answer) in enumerate(zip(NAMED, ANSWERS, strict=True)):
        file = io.BytesIO()
        fastavro.schemaless_writer(
            file,
            fastavro.parse_schema(outer, dict(named)),
            {"id": str(i), "features": features, "prediction": answer},
        )
        bodies.append(file.getvalue())
    whole = {
        "schema": json.dumps(outer),
        "references": [{"name": "F", "subject": "f", "version": 1}],
    }
    pages = {
        "/schemas/ids/7": whole,
        "/schemas/guids/00000000-0000-0000-0000-000000000007": whole,
        "/subjects/f/versions/1": {"schema": json.dumps(inner)},
    }
    messages = [
        (b"\0\0\0\0\7" + bodies[0], {}),
        (bodies[1], {"__value_schema_id": b"\1" + (7).to_bytes(16)}),
    ]
    with http_server(lambda *_: (503, b"")) as url, pytest.raises(Unavailable):
        post(run, LogFormat(schema_registry=url), *messages)
    with http_server(
        lambda path, _: (200, json.dumps(pages[path]).encode()) if path in pages else (404, b"")
    ) as url:
        post(run, LogFormat(schema_registry=url), *messages)
        assert_both_audited(run.database, [("0", 0), ("1", 0)])
        post(run, LogFormat(schema_registry=url), (b"\0\0\0\0\x08", {}), (messages[0][0][:9], {}))
    assert [own["reason"][:25] for own in read_rejects(run.database)] == [
        "The schema registry has n",
        "The message does not fit ",
    ]


words = st.sampled_from(
    [
        "instances",
        "inputs",
        "outputs",
        "predictions",
        "data",
        "ndarray",
        "tensor",
        "shape",
        "values",
        "name",
        "names",
        "b64",
        "amount",
    ]
)
bodies = st.recursive(
    st.none() | st.integers(-2, 5) | st.floats(0, 1) | words,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(words, inner, max_size=3),
    max_leaves=10,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(bodies.filter(bool), bodies.filter(bool))
def test_every_generated_exchange_is_accepted_or_set_aside(run, request_body, response_body):
    def handled():
        return sum(read_status(run.database)[0][name] for name in ("events", "rejected"))

    before = handled()
    run.feed_bytes(
        json.dumps({"id": before, "request": request_body, "response": response_body}).encode(),
        EXCHANGES,
    )
    assert handled() > before
