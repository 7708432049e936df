"""Each shape that a model server logs is read rightly, or refused with the option to pass."""

import base64
import io
import json
import struct

import numpy as np
import pytest

from harness.running import audit_log
from harness.servers import http_server
from skewlight.consumer.formats.bodies import RequestReader
from skewlight.consumer.formats.payloads import read_payload
from skewlight.consumer.formats.response_fields import ResponseFields
from skewlight.consumer.formats.served_answers import AnswerReader
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.refusals import Refused
from skewlight.schema.base import SkewlightError
from skewlight.schema.features import Feature, Schema
from skewlight.schema.outputs import Output
from skewlight.store.status import read_rejects
from skewlight.store.tables import labels
from tests.consumer.test_formats import (
    ANSWERS,
    BODIES,
    COLUMNS,
    EXCHANGES,
    ROWS,
    assert_both_audited,
    cloud_event,
    field,
    post,
)

NUMBERED = Output("binary", "logit", ("0", "1"))
WORDS = Output("binary", "logit", ("ham", "spam"))
FIRST_IS_POSITIVE = Output("binary", "logit", ("ok", "fraud"), positive_first=True)
THREE = Output("multiclass", "logit", ("cat", "dog", "owl"))
VALUE = Output("regression", "identity")


def read(output, response, count=1, fields=None):
    """For each row: the positive class's probability, or the whole prediction; and the class."""
    body = read_payload(response, "response") if isinstance(response, str | bytes) else response
    results = []
    for answer in AnswerReader(output, fields and ResponseFields(fields)).answers(body, count):
        prediction = answer.get("prediction")
        if output.task == "binary" and isinstance(prediction, list):
            prediction = prediction[0 if output.positive_first else 1]
        results.append((prediction, answer.get("decision")))
    return results


def tensor(name, data, *shape):
    return {"name": name, "shape": shape or [len(data)], "data": data}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    "response",
    [
        {"predictions": [{"classes": ["spam", "ham"], "scores": [0.25, 0.75]}]},
        {"predictions": [{"displayNames": ["spam", "ham"], "confidences": [0.25, 0.75]}]},
        {"predictions": [{"displayNames": ["ham"], "confidences": [0.75]}]},
        {"predictions": [{"classes": ["ham"], "probabilities": [0.75, 0.25], "logits": [-1.1]}]},
        {"predictions": [0.75, 0.25]},
        {"results": [[["spam", 0.25], ["ham", 0.75]]]},
        {"results": [[["", 0.75], ["", 0.25]]]},
        {"output_label": ["ham"], "output_probability": [{"spam": 0.25, "ham": 0.75}]},
        {"data": {"names": ["spam", "ham"], "ndarray": [[0.25, 0.75]]}},
        {"data": {"names": ["proba", "label"], "ndarray": [[0.25, 0]]}},
        {"jsonData": {"prediction": "ham", "probability": 0.25}},
        {"spam": 0.25, "ham": 0.75},
        {"predict": "ham", "probability_spam": 0.25, "probability_ham": 0.75},
        {"prediction": "ham", "confidence": 0.75},
        {"prediction": 0.25, "confidence": 0.75},
        [{"label": "ham", "score": 0.75}],
        [{"label": "LABEL_0", "score": 0.75}],
        [[{"label": "spam", "score": 0.25}, {"label": "ham", "score": 0.75}]],
        "ham,0.25",
        "0.25,ham",
        "0.25,0.0",
        "ham,0.75,0.25",
        "predicted_label,probability\r\nham,0.25\r\n",
        """ham,0.75,"[0.25, 0.75]","['spam', 'ham']"\n""",
        b"\xef\xbb\xbf0.25",
        npy([[0.75, 0.25]]),
    ],
    ids=lambda response: str(response)[:60],
)
def test_one_probability(response):
    assert read(WORDS, response) == [(0.25, None)]


@pytest.mark.parametrize(
    "response",
    [
        {"batchId": "b", "predictions": [0.25, 0.875]},
        {"predictions": [0, 1], "probabilities": [0.25, 0.875]},
        {"classes": ["1", "0"], "scores": [[0.25, 0.75], [0.875, 0.125]]},
        {"labels": [0, 1], "probabilities": [[0.75, 0.25], [0.125, 0.875]]},
        {"outputs": {"classes": [["1", "0"]] * 2, "scores": [[0.25, 0.75], [0.875, 0.125]]}},
        {"outputs": [tensor("label", [0, 1]), tensor("probs", [0.75, 0.25, 0.125, 0.875], 2, 2)]},
        {"result": {"score": [0.25, 0.875]}},
        "0.25,0\n0.875,1",
        "0,0.25\n1,0.875",
        '{"score": 0.25}\n{"score": 0.875}\n',
    ],
    ids=lambda response: str(response)[:60],
)
def test_two_probabilities(response):
    assert read(NUMBERED, response, 2) == [(0.25, None), (0.875, None)]


@pytest.mark.parametrize(
    ("output", "response", "expected"),
    [
        (NUMBERED, {"predictions": [1, 0]}, [(None, 1), (None, 0)]),
        (NUMBERED, {"predictions": [True, False]}, [(None, 1), (None, 0)]),
        (NUMBERED, {"outputs": [tensor("predict", [1, 0], 2, 1)]}, [(None, 1), (None, 0)]),
        (NUMBERED, "1\n0", [(None, 1), (None, 0)]),
        (NUMBERED, {"predictions": [1, 0.25]}, [(1, 1), (0.25, None)]),
        (NUMBERED, {"score": 1}, [(1, 1)]),
        (NUMBERED, {"score": 0.75, "predicted_label": 0}, [(0.75, 0)]),
        (NUMBERED, "1,0.25", [(0.25, 1)]),
        (WORDS, {"predictions": ["spam", "ham"]}, [(None, "spam"), (None, "ham")]),
        (WORDS, npy(["spam"]), [(None, "spam")]),
        (FIRST_IS_POSITIVE, {"predictions": [[0.25, 0.75]]}, [(0.25, None)]),
        (FIRST_IS_POSITIVE, {"ok": 0.75, "fraud": 0.25}, [(0.25, None)]),
        (FIRST_IS_POSITIVE, {"predictions": [0]}, [(None, "fraud")]),
        (THREE, {"predictions": [2, 0, 1]}, [(None, "owl"), (None, "cat"), (None, "dog")]),
        (THREE, "2.0", [(None, "owl")]),
        (THREE, "dog,0.5", [(None, "dog")]),
        (THREE, {"owl": 0.5, "cat": 0.375}, [(None, "owl")]),
        (THREE, {"owl": 0.5, "cat": 0.375, "dog": 0.125}, [([0.375, 0.125, 0.5], None)]),
        (THREE, "owl,0.375,0.125,0.5", [([0.375, 0.125, 0.5], None)]),
        (VALUE, {"predictions": [0, 1]}, [(0, None), (1, None)]),
        (VALUE, {"predictions": [{"lower_bound": 1, "value": 3.5}]}, [(3.5, None)]),
        (VALUE, {"results": [3.5, -2]}, [(3.5, None), (-2, None)]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_classes_and_values(output, response, expected):
    assert read(output, response, len(expected)) == expected


@pytest.mark.parametrize(
    ("output", "response", "fields", "expected"),
    [
        (NUMBERED, "0,0.75", "label,confidence", (0.25, 0)),
        (NUMBERED, "0,0.75", "label,probability", (0.75, 0)),
        (NUMBERED, "0,1.0", "label,confidence", (0, 0)),
        (NUMBERED, {"label": 0, "prob": 0.75}, "label=label,confidence=prob", (0.25, 0)),
        (NUMBERED, "0.5,0.25", "skip,probability", (0.25, None)),
        (NUMBERED, {"outputs": {"a": [[0.5]], "b": [[0.25]]}}, "probability=b", (0.25, None)),
        (NUMBERED, {"predictions": [{"a": 0.5, "b": 1}]}, "label=b", (None, 1)),
        (FIRST_IS_POSITIVE, {"predictions": [0.75]}, "complement", (0.25, None)),
        (FIRST_IS_POSITIVE, {"predictions": [0.75]}, "probability", (0.75, None)),
        (VALUE, "1,2.5,4", "skip,value,skip", (2.5, None)),
    ],
)
def test_an_ambiguous_answer_names_the_option_that_settles_it(output, response, fields, expected):
    with pytest.raises(Refused, match="--response-fields"):
        read(output, response)
    assert read(output, response, fields=fields) == [expected]


@pytest.mark.parametrize(
    ("response", "count", "reason"),
    [
        ({"predictions": ["maybe"]}, 1, "--classes"),
        ({"classes": ["a", "b"], "scores": [0.25, 0.75]}, 1, "--classes"),
        ({"logits": [[0.25]]}, 1, "raw scores"),
        ({"error": "no such model"}, 1, "an error"),
        ({"predictions": [[0.75, 0.25]]}, 2, "2 instances and the response 1"),
        ({"outputs": [tensor("y", [], 10**9, 0)]}, 1, "holds 0 values"),
    ],
)
def test_what_is_no_answer_is_refused(response, count, reason):
    with pytest.raises(Refused, match=reason):
        read(NUMBERED, response, count)


@pytest.mark.parametrize("text", ["odds", "label,label", "label=a,probability", "confidence"])
def test_wrong_response_fields_are_named(text):
    with pytest.raises(SkewlightError, match=f"--response-fields {text}"):
        ResponseFields(text)


SCHEMA = Schema((Feature("x"), Feature("y"), Feature("z")))
MATRIX = [[1, 2, 3], [4, 0, 6]]
BINARY_HEADER = tensor("in", None, 2, 3) | {
    "datatype": "FP32",
    "parameters": {"binary_data_size": 24},
}


def instances(request, first_index=None, content_type=""):
    is_raw = isinstance(request, str | bytes)
    body = read_payload(request, "request", content_type) if is_raw else request
    rows = RequestReader(SCHEMA, first_index).instances(body)
    return [[row[name] and float(row[name]) for name in "xyz"] for row in rows]


@pytest.mark.parametrize(
    "request_body",
    [
        {"inputs": [{"z": [3, 6], "x": [1, 4], "y": [2, 0]}]},
        {"instances": [{"x": [1], "y": [2], "z": [3]}, {"x": [4], "y": [0], "z": [6]}]},
        {"inputs": [{"x": {"7": 1, "9": 4}, "y": {"9": 0, "7": 2}, "z": {"7": 3, "9": 6}}]},
        {"inputs": [{"x": 1, "y": 2, "z": 3}, {"x": 4, "y": 0, "z": 6}]},
        {"inputs": {"dense": MATRIX}},
        {"examples": [{"x": 1, "y": 2}, {"x": 4, "y": 0, "z": 6}], "context": {"z": 3}},
        {"dataframe_split": {"columns": ["z", "y", "x"], "data": [[3, 2, 1], [6, 0, 4]]}},
        {"dataframe_records": [{"x": 1, "y": 2, "z": 3}, {"x": 4, "y": 0, "z": 6}]},
        {"jsonData": {"instances": MATRIX}},
        {"data": MATRIX},
        {"features": MATRIX},
        {
            "instances": [
                {"data": {"features": {"values": [1, 2, 3]}}},
                {"data": {"features": {"keys": [0, 2], "shape": [3], "values": [4, 6]}}},
            ]
        },
        "z,y,x\r\n3,2,1\r\n6,0,4\r\n",
        '{"features": [1, 2, 3]}\n{"features": [4, 0, 6]}',
        npy(np.asfortranarray(MATRIX, "f4")),
        json.dumps({"inputs": [BINARY_HEADER]}).encode() + np.array(MATRIX, "<f4").tobytes(),
    ],
    ids=lambda body: str(body)[:60],
)
def test_two_instances(request_body):
    assert instances(request_body) == MATRIX


@pytest.mark.parametrize(
    "request_body",
    [
        "[1, 2, 3]",
        "0:1 1:2 2:3",
        "1 1:1 2:2 3:3",
        {"inputs": [tensor("in", [1, 2, 3])]},
        {"inputs": {"x": 1, "y": 2, "z": 3}},
        {"data": {"names": ["z", "y", "x"], "ndarray": [3, 2, 1]}},
    ],
    ids=str,
)
def test_one_instance(request_body):
    assert instances(request_body) == MATRIX[:1]


def test_libsvm_that_does_not_show_its_first_index():
    with pytest.raises(Refused, match="--first-index"):
        instances("1:5 2:6", content_type="text/libsvm")
    assert instances("1:5 2:6", 0) == [[None, 5, 6]]
    assert instances("1:5 2:6", 1) == [[5, 6, None]]


def encoded(document):
    return base64.b64encode(json.dumps(document).encode()).decode()


def test_kserve_blobs_health_checks_and_sagemaker_labels(run):
    blobs = [
        {"reqType": f"org.kubeflow.serving.inference.{side}", "id": "r1", "bytes": encoded(body)}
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
    with run.database.read() as connection:
        (label,) = connection.execute(labels.select())
    assert (label.event_id, json.loads(label.label)) == ("r1", "1")


def graph_messages(transformed):
    """The transformer's request comes first, and then the model's response."""
    unscaled = [[100 * row[0], *row[1:]] for row in ROWS]
    halves = [
        ("scaler", "request", unscaled),
        ("classifier", "response", ANSWERS),
        ("classifier", "request", ROWS),
        ("scaler", "response", transformed),
    ]
    common = {"requestid": "r1", "inferenceservicename": "payments"}
    return [
        (
            json.dumps({"data": {"ndarray": rows}}).encode(),
            common | {"type": f"io.seldon.serving.inference.{side}", "modelid": node},
        )
        for node, side, rows in halves
    ]


@pytest.mark.parametrize("model", [None, "payments"])
def test_each_node_of_a_graph_is_paired_with_itself(run, model):
    post(run, LogFormat(exchanges=True, model=model), *graph_messages(ROWS))
    records = audit_log(run.database)
    assert [records["r1", i]["features"]["amount"] for i in (0, 1)] == [row[0] for row in ROWS]
    assert [records["r1", i]["prediction"] for i in (0, 1)] == ANSWERS
    (reject,) = read_rejects(run.database)
    assert "node 'scaler' is not the model, pass --node" in reject["reason"]


def test_a_named_node_is_read_alone(run):
    post(run, LogFormat(exchanges=True, nodes=["classifier"]), *graph_messages([0.5, 0.5]))
    assert_both_audited(run.database)


def test_a_second_node_that_answers_the_same_request_is_set_aside(run):
    lines = [
        json.dumps(headers | {"specversion": "1.0", "data": json.loads(body)}).encode()
        for body, headers in graph_messages([0.125, 0.125])
    ]
    run.feed_bytes(b"\n".join(lines), EXCHANGES)
    (reject,) = read_rejects(run.database)
    assert "'classifier' has answered the same request" in reject["reason"]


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
        post(run, LogFormat(True, schema_registry=url if uses_registry else None), *messages)
    assert_both_audited(run.database)
