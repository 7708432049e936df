import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.pipeline import pipeline
from harness.running import FEATURES, audit_log, event, event_lines, wait_for
from harness.web import Client, serving
from skewlight.audit import accounts
from skewlight.audit.sealing.offline import verify_file
from skewlight.monitors.findings import Policy
from skewlight.store import questions, tables
from skewlight.store.database import Database
from skewlight.web.app import _WEB_ROUTERS
from tests.support.logs import Log
from tests.support.models import payments

PAGE = {"Accept": "text/html"}


@pytest.fixture
def web(log, tmp_path):
    with serving(log.database, keys=tmp_path / "keys") as client:
        yield client


@pytest.fixture
def small(bundle, tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        yield Log(database, bundle, tmp_path).add("a", "b")


def with_amounts(bundle, count):
    random = np.random.default_rng(0)
    for number, line in enumerate(event_lines(bundle, payments(count, 1))):
        amount = round(random.normal(0, 50))
        context = [{"due": amount}, {"due": f"{amount}.5"}, {"due": "none"}, None][number % 4]
        yield json.dumps(json.loads(line) | {"context": context}).encode()


def whole_queue(web, **asked):
    found, after = [], None
    while True:
        page = web.json("GET", "/api/records", params=asked | {"limit": 40, "after": after})
        found += page["records"]
        if not (after := page["next"]):
            return found


def test_the_queue_equals_a_plain_filter_and_sort(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=0.05).add(*with_amounts(bundle, 1_600))
    with serving(database, keys=tmp_path / "keys") as web:
        for number, verdict in zip(range(1, 90, 4), itertools.cycle(["correct", "unsure"])):
            for own in "incorrect", verdict:
                web.json("POST", f"/api/records/{number}/verdicts", json={"verdict": own})
        records = list(audit_log(database).values())

        def leading(record):
            return max(record["attributions"], key=lambda name: abs(record["attributions"][name]))

        def due(record):
            given = (record["context"] or {}).get("due", "none")
            return None if given == "none" else float(given)

        cut = "2026-01-01T02:00:00Z"
        filters = [
            ({}, lambda own: True),
            ({"reason": "sampled"}, lambda own: own["reason"] == "sampled"),
            ({"decision": "1", "since": cut}, lambda own: own["decision"] and own["time"] >= cut),
            (
                {"leading": "amount", "until": cut},
                lambda r: leading(r) == "amount" and r["time"] < cut,
            ),
            ({"verdict": "none"}, lambda own: not own["verdict"]),
            ({"verdict": "any", "model": "payments"}, lambda own: own["verdict"]),
            ({"verdict": "unsure"}, lambda own: own["verdict"] == "unsure"),
        ]
        orders = [("", lambda own: own["time"]), ("due", due)]
        for (asked, keeps), (sort, key), ascending in itertools.product(
            filters, orders, [False, True]
        ):
            expected = sorted(
                (own for own in records if keeps(own) and key(own) is not None), key=key
            )
            expected = expected if ascending else expected[::-1]
            expected.sort(key=lambda own: own["reason"] != "rare")
            found = whole_queue(web, **asked, sort=sort, ascending=ascending)
            assert [own["id"] for own in found] == [own["id"] for own in expected] != []
        assert [own["id"] for own in whole_queue(web, id=records[5]["id"])] == [records[5]["id"]]
        assert whole_queue(web, leading="nothing") == whole_queue(web, model="other") == []
    assert log.seal().verify().intact


def test_twenty_reviewers_never_get_the_same_record(log, web):
    log.add(*(f"e{number}" for number in range(100)))
    tokens = [accounts.add(log.database, f"reviewer {n}", "reviewer", "test") for n in range(20)]

    def review(token):
        with Client(web.url, token) as own:
            handed = []
            while number := own.json("POST", "/api/queue/next")["record"]:
                own.json("POST", f"/api/records/{number}/verdicts", json={"verdict": "correct"})
                handed.append(number)
            return handed

    with ThreadPoolExecutor(20) as pool:
        handed = list(pool.map(review, tokens))
    assert sorted(itertools.chain(*handed)) == list(range(1, 101))
    reviewers = {own["verdicts"][0]["reviewer"] for own in audit_log(log.database).values()}
    assert reviewers == {f"reviewer {n}" for n, own in enumerate(handed) if own}


def test_a_record_that_was_left_returns_to_the_queue(log, web):
    log.add("a")
    assert [web.json("POST", "/api/queue/next")["record"] for _ in range(2)] == [1, None]
    log.execute(tables.claims.update().values(until=0))
    assert web.json("POST", "/api/queue/next")["record"] == 1


def test_what_if(log, web, bundle):
    other = FEATURES | {"amount": 90.0, "shop": "east"}
    log.add("a", event("b", features=other))
    stored = web.json("GET", "/api/records/1")

    def what_if(**asked):
        return web.json("POST", "/api/explain", json=asked)

    assert what_if(record=1)["attributions"] == pytest.approx(stored["attributions"], abs=1e-6)
    changed = what_if(record=1, features={"amount": "90", "shop": "east"})
    assert changed["features"] == other
    assert changed["prediction"] == pytest.approx(bundle.predict(other)[0])
    assert changed["attributions"] == pytest.approx(bundle.explain(other)[0]["attributions"])
    assert what_if(features=other)["attributions"] == pytest.approx(changed["attributions"])
    against = what_if(record=1, baseline_id="b")
    assert against["baseline"] == other
    assert against["baseline_output"] == pytest.approx(changed["output"])
    assert {name for name, size in against["attributions"].items() if size} == {"amount", "shop"}
    for asked, status, message in [
        ({"record": 1, "features": {"amont": 1}}, 422, "no feature 'amont'"),
        ({"record": 1, "features": {"amount": "lots"}}, 422, "'lots'"),
        ({"record": 1, "features": {"amount": {"a": [1]}}}, 422, "amount"),
        ({"record": 1, "baseline_id": "nobody"}, 404, "'nobody'"),
        ({"record": 99}, 404, "no explained record 99"),
        ({"recrod": 1}, 422, "recrod"),
    ]:
        answer = web.post("/api/explain", json=asked)
        assert (answer.status_code, message in answer.json()["detail"]) == (status, True), (
            answer.text
        )
    assert log.execute(tables.questions.select()) == []


def test_a_what_if_says_when_there_is_no_worker(small, monkeypatch):
    monkeypatch.setattr(questions, "_UPTAKE", 0.1)
    with serving(small.database, self_reliant=False) as web:
        answer = web.post("/api/explain", json={"record": 1})
    assert (answer.status_code, "--role worker" in answer.text) == (503, True)


def test_the_seal_erasure_holds_and_exports(log, web, tmp_path):
    log.add("a", "b", "c")
    assert web.json("GET", "/api/records/1")["seal"]["state"] == "sealed"
    hold = web.json("POST", "/api/holds", json={"id": "a", "note": "Case 1"})["entry"]
    assert web.post("/api/erasures", json={"id": "a"}).status_code == 409
    assert web.post(f"/api/holds/{hold}/release", json={}).ok
    assert web.json("POST", "/api/erasures", json={"id": "a"})["records"] == 1
    assert "was erased" in web.get("/records/1", headers=PAGE).text
    for path, name in ("/api/exports?format=parquet", "out"), ("/api/reconciliations", "report"):
        (tmp_path / name).write_bytes(web.post(path).content)
        assert verify_file(tmp_path / name, log.trusted).problems == []
    kinds = [own["kind"] for own in web.json("GET", "/api/log")["entries"]]
    assert kinds == ["reconciliation", "exported", "export", "erasure", "release", "hold", "key"]
    log.execute(tables.records.update().filter_by(id=2).values(decision=0))
    assert web.json("GET", "/api/records/2")["seal"]["state"] == "broken"


def test_a_web_role_without_the_key_has_the_monitor_sign(small, tmp_path):
    with (
        serving(small.database, roles=["monitor"], self_reliant=False, keys=tmp_path / "keys"),
        serving(small.database, self_reliant=False, keys=tmp_path / "none") as web,
    ):
        (tmp_path / "out").write_bytes(web.post("/api/exports").content)
    assert verify_file(tmp_path / "out", small.trusted).records == 2


ROUTES = sorted(
    (method, re.sub(r"{\w+}", "1", route.path))
    for router in _WEB_ROUTERS
    for route in router.routes
    for method in route.methods
)
UNLISTED = [("GET", "/static/app.js"), ("GET", "/api/openapi.json"), ("GET", "/nowhere")]
FOR_ADMINS = {"/api/erasures", "/api/holds", "/api/holds/1/release"}


def test_every_route_needs_rights(small):
    roles = "ingest", "viewer", "reviewer", "admin"
    tokens = {role: accounts.add(small.database, role, role, "test") for role in roles}
    assert not any(token.encode() in small.everything() for token in tokens.values())
    plan = {"roles": ["web", "consumer"], "sources": ["http"], "host": "0.0.0.0"}
    with serving(small.database, keys=small.keys.folder.parent, **plan) as web:

        def status(token, method, path):
            with Client(web.url, token) as client:
                return client.request(method, path, json={}, allow_redirects=False).status_code

        assert len(ROUTES) > 25
        for route in [*ROUTES, *UNLISTED]:
            method, path = route
            assert status(None, *route) == status("wrong", *route) == 401, route
            if path not in ("/sign-in", "/sign-out"):
                assert status(tokens["ingest"], *route) == 403, route
                assert method == "GET" or status(tokens["viewer"], *route) == 403, route
                assert (status(tokens["reviewer"], *route) == 403) == (path in FOR_ADMINS), route
                assert status(tokens["admin"], *route) in (200, 201, 404, 422), route
        assert [status(tokens.get(own), "POST", "/events") for own in (None, *roles)] == [
            401,
            200,
            403,
            403,
            403,
        ]
        assert [status(None, "GET", own) for own in ("/healthz", "/readyz", "/metrics")] == [
            200
        ] * 3


def test_off_loopback_nobody_is_let_in_even_without_accounts(small):
    with serving(small.database, host="0.0.0.0") as web:
        assert web.get("/api/records").status_code == 401


def test_on_loopback_other_sites_get_nothing(small):
    with serving(small.database) as web:
        assert web.get("/api/records").ok
        for headers in [
            {"Host": "rebound.example"},
            {"Host": "localhost.example"},
            {"X-Forwarded-For": "203.0.113.7"},
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        ]:
            for method, path in [*ROUTES, *UNLISTED]:
                assert web.request(method, path, headers=headers).status_code == 403, (
                    path,
                    headers,
                )
        assert web.get("/metrics", headers={"Host": "rebound.example"}).status_code == 403
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert web.get("/queue", headers=link).ok
        assert web.post("/api/exports", headers=link).status_code == 403
        assert "frame-ancestors 'none'" in web.get("/").headers["Content-Security-Policy"]


def test_sessions(small):
    with serving(small.database) as server, Client(server.url) as web:
        token = accounts.add(small.database, "first", "viewer", "test")
        assert "Sign in" in web.get("/queue", headers=PAGE).text

        def sign_in(token, next="/queue"):
            return web.post(
                "/sign-in", {"token": token}, params={"next": next}, allow_redirects=False
            )

        assert sign_in("wrong").status_code == 401
        assert sign_in("x" * 20_000).status_code == 413
        for next in "//other.example", "https://other.example", "/\\other.example":
            assert sign_in(token, next).headers["Location"] == "/"
        signed = sign_in(token)
        assert (signed.headers["Location"], "HttpOnly" in signed.headers["Set-Cookie"]) == (
            "/queue",
            True,
        )
        cookies = dict(web.cookies)
        assert web.get("/api/records").ok
        assert not any(value.encode() in small.everything() for value in cookies.values())
        web.post("/sign-out")
        assert web.get("/api/records", cookies=cookies).status_code == 401
        sign_in(token)
        accounts.add(small.database, "second", "admin", "test")
        accounts.remove(small.database, "first", "test")
        assert web.get("/api/records").status_code == 401


def test_only_a_trusted_proxy_may_name_people(small):
    accounts.add(small.database, "known", "reviewer", "test")

    def verdict(web, name):
        headers = {"X-Forwarded-User": name, "X-Forwarded-For": "10.1.2.3"}
        return web.post("/api/records/1/verdicts", json={"verdict": "correct"}, headers=headers)

    with serving(small.database, trusted_proxies=["10.0.0.0/8"]) as web:
        assert verdict(web, "known").status_code == 401
    with serving(small.database, trusted_proxies=["127.0.0.1"]) as web:
        assert [verdict(web, name).status_code for name in ("known", "other", "")] == [
            201,
            403,
            401,
        ]
        record = web.json("GET", "/api/records/1", headers={"X-Forwarded-User": "other"})
        assert record["verdicts"][0]["reviewer"] == "known"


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
        assert (answer.status_code, word in answer.json()["detail"]) == (422, True), path
    for name in "id", "sort", "leading", "model":
        assert web.json("GET", "/api/records", params={name: "\0' OR 1=1 --"})["records"] == []
    note = {"verdict": "unsure", "note": "a\0b"}
    assert web.post("/api/records/1/verdicts", json=note).ok
    assert (
        web.post("/api/records/1/verdicts", json=note | {"note": "x" * 10_001}).status_code == 422
    )
    assert wait_for(lambda: not log.verify().unsealed)
    assert log.verify().intact


def test_an_empty_database_has_helpful_pages(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database, serving(database) as web:
        for path, words in [
            ("/", "skewlight register"),
            ("/queue", "No records yet"),
            ("/alerts", "No open alerts"),
            ("/what-if", "No model yet"),
            ("/log", "Nothing yet"),
            ("/api", "/api/queue/next"),
        ]:
            assert words in web.get(path, headers=PAGE).text
        assert "Record" in web.json("GET", "/api/openapi.json")["components"]["schemas"]


@pytest.mark.parametrize("kind", ["classes", "regression"])
def test_the_pages_of_other_kinds_of_model_and_alert(tmp_path, kind):
    names = ["items", "a.b", "<i>0"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, 3)), columns=names)
    model, options = "tests.support.models:three_way", {"classes": ["x", "<i>y", "z"]}
    if kind == "regression":
        model, options = (
            f"{__name__}:cubed",
            {"group": ["<i>both=items,a.b"], "baseline": table[:3]},
        )
    bundle = skewlight.register(model, table, tmp_path / "bundle", name="<i>m", **options)
    with pipeline(bundle, policy=Policy(silent_after=0.01)) as run:
        wait_for(lambda: run.settle().alerts())
        run.feed(table[:1_000]).feed(table.assign(items=table["items"] + 3))
        run.feed(table[:2_000], served=bundle.predict(table[:2_000])[::-1])
        run.feed_bytes(b"\n".join([b"<i>"] * 3_000))
        assert {"silent", "skew", "mismatch", "rejected"} <= {own["kind"] for own in run.alerts()}
        paths = ["/", "/alerts", "/queue", "/queue/summary", "/records/1", "/what-if", "/report"]
        with serving(run.database) as web:
            answers = [
                web.get(path) for path in paths + [f"/alerts/{a['id']}" for a in run.alerts()]
            ]
            answers.append(web.post("/what-if", json={"record": 1, "features": {"a.b": 2}}))
            answers += [web.post(path, json={}) for path in ("/report", "/records/1/anchor")]
    for answer in answers:
        assert (answer.status_code, "<i>" in answer.text) == (200, False), answer.url


def cubed(rows):
    return rows[:, 0] ** 3 + rows[:, 1] * rows[:, 2]
