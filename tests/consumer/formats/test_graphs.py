"""Of the nodes in a Seldon graph, only the model's exchanges become events."""

import json

import pytest

from harness.running import audit_log
from skewlight.consumer.formats.translator import LogFormat
from skewlight.store.status import read_rejects
from tests.consumer.server_logs import ANSWERS, EXCHANGES, ROWS, assert_both_audited, post


def graph_messages(transformed):
    """The log of a scaler and a classifier, in an order that invites a wrong pairing."""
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
