"""A request and its response are joined in any order, and a half without a partner expires."""

import json
import time

import pytest

from harness.pipeline import Pipeline
from harness.running import audit_log, wait_for
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.http import PostSource
from skewlight.consumer.sources.kafka import KafkaSource
from skewlight.store.status import read_rejects, read_status
from tests.consumer.server_logs import (
    BODIES,
    EXCHANGES,
    assert_both_audited,
    cloud_event,
    field,
    post,
    protobuf_bodies,
)


@pytest.mark.parametrize("order", [1, -1])
def test_halves_pair_in_either_order_across_restarts(database, bundle, order):
    request, response = (json.dumps(body).encode() for body in BODIES["rows"])
    kserve = {"ce_id": "r1", "ce_component": "predictor", "ce_inferenceservicename": "payments"}
    request_headers = kserve | {"ce_type": "org.kubeflow.serving.inference.request"}
    response_headers = kserve | {"ce_type": "org.kubeflow.serving.inference.response"}
    halves = [
        (request, request_headers | {"ce_time": "2026-01-01T00:00:00Z"}),
        (b"{}", response_headers | {"ce_component": "transformer"}),
        (response, response_headers | {"ce_time": "2026-01-01T00:00:09Z"}),
    ]
    post(Pipeline(database, bundle), EXCHANGES, *halves[::order])
    assert_both_audited(database)
    assert audit_log(database)["r1", 0]["time"] == "2026-01-01T00:00:00Z"


def test_seldon_core_2_protobuf_pairs_by_key(run, broker):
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

    def step_handles_a_message():
        has_more = consumer.step()
        [status] = read_status(run.database)
        return has_more and status["events"] + status["rejected"] > 0

    wait_for(step_handles_a_message)
    consumer.close()
    run.explain_pending()
    assert_both_audited(run.database)


def test_a_half_without_its_partner_expires_and_can_be_fed_again(database, clock, bundle):
    run = Pipeline(database, bundle)
    request, response = BODIES["rows"]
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
