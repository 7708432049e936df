"""Two example predictions as model servers log them, and helpers that feed and check them."""

import base64
import io
import json
import struct

import numpy as np

from harness.running import audit_log
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.http import PostSource
from skewlight.store.status import read_rejects

NAMES = ["amount", "age", "shop", "speed", "noise"]
ROWS = [[90.0, 20.0, "south", 1.5, 0.0], [120.0, 30.0, "west", 0.5, 1.0]]
ANSWERS = [0.75, 0.875]
#: The same rows as objects, and as columns.
NAMED = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
COLUMNS = dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))
EXCHANGES = LogFormat(exchanges=True)
#: The request and the response for these rows, in each layout.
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
    """One side of an exchange, as a structured CloudEvent of KServe."""
    kind = f"org.kubeflow.serving.inference.{side}"
    return json.dumps({"specversion": "1.0", "type": kind, "id": id, "data": body} | more).encode()


def assert_both_audited(database, identities=(("r1", 0), ("r1", 1))):
    """Check that the audit log holds exactly the two predictions, and that nothing was refused."""
    assert [reject["reason"] for reject in read_rejects(database)] == []
    records = audit_log(database)
    assert set(records) == set(identities)
    for identity, features, answer in zip(identities, NAMED, ANSWERS, strict=True):
        record = records[identity]
        # Some formats, such as CSV, log numbers as texts.
        logged_features = {
            name: type(features[name])(value) for name, value in record["features"].items()
        }
        assert logged_features == features
        prediction = record["prediction"]
        probability = prediction[1] if isinstance(prediction, list) else prediction
        assert float(probability) == answer


def npy(values):
    """The bytes of an NPY file that holds the values."""
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def tensor(name, data, *shape):
    """An Open Inference tensor. Without a shape it has one dimension."""
    return {"name": name, "shape": shape or [len(data)], "data": data}


#: The JSON that announces a binary tensor of two rows and three columns.
BINARY_HEADER = tensor("in", None, 2, 3) | {
    "datatype": "FP32",
    "parameters": {"binary_data_size": 24},
}


def post(run, format, *messages):
    """Consume and explain (message, headers) pairs. Each gets a new consumer, as on a restart."""
    for message, headers in messages:
        encoded_headers = [
            (name, value.encode() if isinstance(value, str) else value)
            for name, value in headers.items()
        ]
        source = PostSource(run.database)
        source.post([message], encoded_headers)
        Consumer(run.database, source, Intake(run.catalog), run.sampling, format).step()
    run.explain_pending()


def field(number, payload):
    """A length-delimited protobuf field, by the wire format's own rules."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def protobuf_bodies():
    """The request and the response in Open Inference protobuf."""

    def tensor_field(name, datatype, contents=b""):
        return field(5, field(1, name.encode()) + field(2, datatype) + field(3, b"\2") + contents)

    request = b"".join(
        tensor_field(
            name, b"BYTES", field(5, b"".join(field(8, value.encode()) for value in values))
        )
        if name == "shop"
        else tensor_field(name, b"FP64", field(5, field(7, struct.pack("<2d", *values))))
        for name, values in COLUMNS.items()
    )
    response = tensor_field("y", b"FP32") + field(6, struct.pack("<2f", *ANSWERS))
    return request, response
