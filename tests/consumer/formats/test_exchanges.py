"""Stored, framed and other unusual messages in a server's log are recognised."""

import base64
import json
import struct

import pytest

from harness.servers import http_server
from skewlight.audit.labels import LabelMatcher
from skewlight.consumer.formats.translator import LogFormat
from tests.consumer.feeding import ledger_rows
from tests.consumer.server_logs import (
    ANSWERS,
    BODIES,
    COLUMNS,
    EXCHANGES,
    assert_both_audited,
    cloud_event,
    field,
    post,
)


def as_base64_json(document):
    return base64.b64encode(json.dumps(document).encode()).decode()


def test_kserve_blobs_health_checks_and_sagemaker_labels(run):
    blobs = [
        {
            "reqType": f"org.kubeflow.serving.inference.{side}",
            "id": "r1",
            "bytes": as_base64_json(body),
        }
        for side, body in zip(("request", "response"), BODIES["rows"], strict=True)
    ]
    truth = {"groundTruthData": {"data": "1"}, "eventMetadata": {"eventId": "r1"}}
    messages = [
        json.dumps(truth).encode(),
        cloud_event("request", None, "probe", data_base64=""),
        cloud_event("response", {"name": "payments", "ready": True}, "probe"),
        *(json.dumps(blob).encode() for blob in blobs),
    ]
    run.feed_bytes(b"\n".join(messages), EXCHANGES)
    assert_both_audited(run.database)
    LabelMatcher(run.database).step()
    labelled = [row for row in ledger_rows(run.database, with_labels=True) if "label" in row]
    assert [(row["id"], row["index"], row["label"]) for row in labelled] == [("r1", 0, "1")]


@pytest.mark.parametrize("uses_registry", [False, True])
@pytest.mark.parametrize("type_path", [b"\0", b"\2\x10", b"\4\x82\1\2"])
def test_protobuf_in_confluents_framing(run, uses_registry, type_path):
    def column(name, values):
        is_text = name == "shop"
        texts = b"".join(field(8, str(value).encode()) for value in values)
        contents = texts if is_text else field(7, struct.pack("<2d", *values))
        header = field(1, name.encode()) + field(2, b"BYTES" if is_text else b"FP64")
        return field(5, header + field(3, b"\2") + field(5, contents))

    bodies = {
        "request": b"".join(column(name, values) for name, values in COLUMNS.items()),
        "response": column("predict", ANSWERS),
    }
    messages = [
        (b"\0\0\0\0\x09" + type_path + body, {"ce_id": "r1", "ce_type": f"inference.{side}"})
        for side, body in bodies.items()
    ]
    entry = json.dumps({"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'}).encode()
    with http_server(lambda *_: (200, entry)) as url:
        post(
            run,
            LogFormat(exchanges=True, schema_registry=url if uses_registry else None),
            *messages,
        )
    assert_both_audited(run.database)
