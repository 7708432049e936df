"""Each layout of a request gives the same feature values."""

import json

import numpy as np
import pytest

from skewlight.consumer.formats.bodies import RequestReader
from skewlight.consumer.formats.payloads import read_payload
from skewlight.consumer.refusals import Refused
from skewlight.schema.features import Feature, Schema
from tests.consumer.server_logs import BINARY_HEADER, npy, tensor

SCHEMA = Schema((Feature("x"), Feature("y"), Feature("z")))
MATRIX = [[1, 2, 3], [4, 0, 6]]


def instances(request, first_index=None, content_type=""):
    """Read a request as rows of the numbers x, y and z. A missing value stays None."""
    is_raw = isinstance(request, str | bytes)
    body = read_payload(request, "request", content_type) if is_raw else request
    rows = RequestReader(SCHEMA, first_index).instances(body)
    return [[None if row[name] is None else float(row[name]) for name in "xyz"] for row in rows]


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
