"""The JSON API, through a real server: the queue, what-ifs, the audit log and bad requests."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.running import FEATURES, audit_log, event, event_lines, wait_for
from harness.web import Client, serving
from skewlight.audit import accounts
from skewlight.audit.sealing.offline import verify_file
from skewlight.store import questions, tables
from tests.support.logs import Log
from tests.support.models import payments
from tests.web.routes import AS_BROWSER


def events_with_due_amounts(bundle, count):
    """Yield events whose context field `due` is a number, a numeric text, a word, or absent."""
    random = np.random.default_rng(0)
    for number, line in enumerate(event_lines(bundle, payments(count, 1))):
        amount = round(random.normal(0, 50))
        context = [{"due": amount}, {"due": f"{amount}.5"}, {"due": "none"}, None][number % 4]
        yield json.dumps(json.loads(line) | {"context": context}).encode()


def ids_in_queue(web, **query):
    """Follow the queue through all its pages, and return the ids of its records."""
    ids = []
    after = None
    while True:
        page = web.json("GET", "/api/records", params=query | {"limit": 40, "after": after})
        ids += [record["id"] for record in page["records"]]
        after = page["next"]
        if not after:
            return ids


def leading_feature(record):
    return max(record["attributions"], key=lambda name: abs(record["attributions"][name]))


def due_amount(record):
    due = (record["context"] or {}).get("due", "none")
    return None if due == "none" else float(due)


CUTOFF = "2026-01-01T02:00:00Z"
#: Each query to the API, with a plain Python condition that selects the same records.
FILTERS = [
    ({}, lambda record: True),
    ({"reason": "sampled"}, lambda record: record["reason"] == "sampled"),
    (
        {"decision": "1", "since": CUTOFF},
        lambda record: record["decision"] and record["time"] >= CUTOFF,
    ),
    (
        {"leading": "amount", "until": CUTOFF},
        lambda record: leading_feature(record) == "amount" and record["time"] < CUTOFF,
    ),
    ({"verdict": "none"}, lambda record: not record["verdict"]),
    ({"verdict": "any", "model": "payments"}, lambda record: record["verdict"]),
    ({"verdict": "unsure"}, lambda record: record["verdict"] == "unsure"),
]
#: Each value of the API's `sort`, with the Python sort key that gives the same order.
SORT_ORDERS = [("", lambda record: record["time"]), ("due", due_amount)]


def expected_ids(records, condition, sort_key, ascending):
    selected = [record for record in records if condition(record) and sort_key(record) is not None]
    selected.sort(key=sort_key)
    if not ascending:
        selected.reverse()
    # The sort is stable, so rare records move to the front and keep their order.
    selected.sort(key=lambda record: record["reason"] != "rare")
    return [record["id"] for record in selected]


def test_the_queue_equals_a_plain_filter_and_sort(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=0.05).add(*events_with_due_amounts(bundle, 1_600))
    with serving(database, keys=tmp_path / "keys") as web:
        # These records get two verdicts each, of which only the later one may count.
        for number, last_verdict in zip(range(1, 90, 4), itertools.cycle(["correct", "unsure"])):
            for verdict in "incorrect", last_verdict:
                web.json("POST", f"/api/records/{number}/verdicts", json={"verdict": verdict})
        records = list(audit_log(database).values())

        cases = itertools.product(FILTERS, SORT_ORDERS, [False, True])
        for (query, condition), (sort, sort_key), ascending in cases:
            expected = expected_ids(records, condition, sort_key, ascending)
            assert expected != []
            assert ids_in_queue(web, **query, sort=sort, ascending=ascending) == expected
        assert ids_in_queue(web, id=records[5]["id"]) == [records[5]["id"]]
        assert ids_in_queue(web, leading="nothing") == []
        assert ids_in_queue(web, model="other") == []
    assert log.seal().verify().intact


def test_twenty_reviewers_never_get_the_same_record(log, web):
    log.add(*(f"e{number}" for number in range(100)))
    tokens = [accounts.add(log.database, f"reviewer {n}", "reviewer", "test") for n in range(20)]

    def review(token):
        with Client(web.url, token) as client:
            reviewed = []
            while number := client.json("POST", "/api/queue/next")["record"]:
                client.json("POST", f"/api/records/{number}/verdicts", json={"verdict": "correct"})
                reviewed.append(number)
            return reviewed

    with ThreadPoolExecutor(20) as pool:
        numbers_by_reviewer = list(pool.map(review, tokens))
    assert sorted(itertools.chain(*numbers_by_reviewer)) == list(range(1, 101))
    reviewers = {record["verdicts"][0]["reviewer"] for record in audit_log(log.database).values()}
    assert reviewers == {
        f"reviewer {index}" for index, numbers in enumerate(numbers_by_reviewer) if numbers
    }


def test_a_record_that_was_left_returns_to_the_queue(log, web):
    log.add("a")
    assert [web.json("POST", "/api/queue/next")["record"] for _ in range(2)] == [1, None]
    log.execute(tables.claims.update().values(until=0))
    assert web.json("POST", "/api/queue/next")["record"] == 1


def test_a_what_if_agrees_with_the_bundle_and_stores_nothing(log, web, bundle):
    other_row = FEATURES | {"amount": 90.0, "shop": "east"}
    log.add("a", event("b", features=other_row))
    stored = web.json("GET", "/api/records/1")

    def what_if(**body):
        return web.json("POST", "/api/explain", json=body)

    assert what_if(record=1)["attributions"] == pytest.approx(stored["attributions"], abs=1e-6)
    changed = what_if(record=1, features={"amount": "90", "shop": "east"})
    assert changed["features"] == other_row
    assert changed["prediction"] == pytest.approx(bundle.predict(other_row)[0])
    assert changed["attributions"] == pytest.approx(bundle.explain(other_row)[0]["attributions"])
    assert what_if(features=other_row)["attributions"] == pytest.approx(changed["attributions"])
    with_other_baseline = what_if(record=1, baseline_id="b")
    assert with_other_baseline["baseline"] == other_row
    assert with_other_baseline["baseline_output"] == pytest.approx(changed["output"])
    assert {name for name, size in with_other_baseline["attributions"].items() if size} == {
        "amount",
        "shop",
    }
    for body, status, message in [
        ({"record": 1, "features": {"amont": 1}}, 422, "no feature 'amont'"),
        ({"record": 1, "features": {"amount": "lots"}}, 422, "'lots'"),
        ({"record": 1, "features": {"amount": {"a": [1]}}}, 422, "amount"),
        ({"record": 1, "baseline_id": "nobody"}, 404, "'nobody'"),
        ({"record": 99}, 404, "no explained record 99"),
        ({"recrod": 1}, 422, "recrod"),
    ]:
        answer = web.post("/api/explain", json=body)
        assert answer.status_code == status, answer.text
        assert message in answer.json()["detail"]
    assert log.execute(tables.questions.select()) == []


def test_a_what_if_says_when_there_is_no_worker(small_log, monkeypatch):
    monkeypatch.setattr(questions, "_UPTAKE_SECONDS", 0.1)
    with serving(small_log.database, self_reliant=False) as web:
        answer = web.post("/api/explain", json={"record": 1})
    assert answer.status_code == 503
    assert "--role worker" in answer.text


def test_the_seal_erasure_holds_and_exports(log, web, tmp_path):
    log.add("a", "b", "c")
    assert web.json("GET", "/api/records/1")["seal"]["state"] == "sealed"
    hold = web.json("POST", "/api/holds", json={"id": "a", "note": "Case 1"})["entry"]
    assert web.post("/api/erasures", json={"id": "a"}).status_code == 409
    assert web.post(f"/api/holds/{hold}/release", json={}).ok
    assert web.json("POST", "/api/erasures", json={"id": "a"})["records"] == 1
    assert "was erased" in web.get("/records/1", headers=AS_BROWSER).text
    for path, name in ("/api/exports?format=parquet", "out"), ("/api/reconciliations", "report"):
        (tmp_path / name).write_bytes(web.post(path).content)
        assert verify_file(tmp_path / name, log.trusted).problems == []
    kinds = [entry["kind"] for entry in web.json("GET", "/api/log")["entries"]]
    assert kinds == ["reconciliation", "exported", "export", "erasure", "release", "hold", "key"]
    log.execute(tables.records.update().filter_by(id=2).values(decision=0))
    assert web.json("GET", "/api/records/2")["seal"]["state"] == "broken"


def test_a_web_role_without_the_key_has_the_monitor_sign(small_log, tmp_path):
    with (
        serving(small_log.database, roles=["monitor"], self_reliant=False, keys=tmp_path / "keys"),
        serving(small_log.database, self_reliant=False, keys=tmp_path / "none") as web,
    ):
        (tmp_path / "out").write_bytes(web.post("/api/exports").content)
    assert verify_file(tmp_path / "out", small_log.trusted).records == 2


def test_bad_requests_name_their_cause(log, web):
    log.add("a")
    for path, word in [
        ("/api/records?since=yesterday", "since"),
        ("/api/records?verdcit=none", "verdcit"),
        ("/api/records?after=1,2", "after"),
        ("/api/records?limit=100000", "limit"),
        (f"/api/records/{10**30}", "number"),
        ("/queue?reason=odd", "reason"),
    ]:
        answer = web.get(path)
        assert answer.status_code == 422, path
        assert word in answer.json()["detail"], path
    for name in "id", "sort", "leading", "model":
        assert web.json("GET", "/api/records", params={name: "\0' OR 1=1 --"})["records"] == []
    verdict = {"verdict": "unsure", "note": "a\0b"}
    assert web.post("/api/records/1/verdicts", json=verdict).ok
    with_long_note = verdict | {"note": "x" * 10_001}
    assert web.post("/api/records/1/verdicts", json=with_long_note).status_code == 422
    assert wait_for(lambda: not log.verify().unsealed)
    assert log.verify().intact
