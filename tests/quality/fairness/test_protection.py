"""Nobody but an admin gets a protected value from any route, message or metric."""

import io
import json
import re
from contextlib import closing

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from harness.web import Client, serving
from skewlight.alerts.targets import Webhook
from skewlight.audit import accounts, reviews
from skewlight.monitors.fairness.watch import FairnessWatch
from skewlight.monitors.findings import Policy
from skewlight.store import tables
from skewlight.store.database import Database
from tests.quality.fairness import loans
from tests.support.logs import Log
from tests.web.routes import ROUTES

#: What each route is asked, besides nothing. A text is a query, and a dictionary is a body.
SEARCHES = ["sort=years", "leading=origin", "model=loans&sort=years&ascending=true"]
WHAT_IFS = [
    {"record": 1},
    {"record": 1, "features": {"income": 2}, "baseline_id": "e1"},
    {"features": {"income": 2}, "baseline": [{"income": 0}]},
]
REPORTS = [{"where": ["years=71000..72000"]}, {"compare": ["creed"]}]
BREAKDOWNS = ["by=creed", "by=origin", "by=years", "by=income"]
QUESTIONS = {
    "/api/records": SEARCHES,
    "/queue": SEARCHES,
    "/api/queue/summary": SEARCHES,
    "/queue/summary": SEARCHES,
    "/api/explain": WHAT_IFS,
    "/what-if": WHAT_IFS,
    "/api/exports": ["format=csv", "format=parquet", "id=e1"],
    "/api/decisions": ["id=e20", "id=e1", "field=income&value=0", {"id": "e21"}, {"id": "e1"}],
    "/decisions": ["q=e22", "q=branch%3D7&until=1700000500"],
    "/api/reports": REPORTS,
    "/report": REPORTS,
    "/api/quality": BREAKDOWNS,
    "/quality": BREAKDOWNS,
    "/api/label-requests": [{"count": 5}],
    "/api/alerts/1/actions": [{"action": "acknowledge"}, {"action": "accept"}],
    "/api/alerts/1/impact": ["format=csv"],
}


@pytest.fixture(scope="module", params=["context", "feature"])
def installation(request, register, tmp_path_factory):
    """A log with alerts, rejects and verdicts; its clients by role; and the protected values."""
    folder = tmp_path_factory.mktemp("protection")
    secrets = [*loans.CREEDS, r"(?<![\d.])71,?0[1-7]\d(?![\d])"]
    protected = ["creed", "years"]
    options = {"segment": ("creed",), "keep_rows": True}
    if request.param == "feature":
        secrets += [*loans.ORIGINS, "Klingon"]
        protected.append("origin")
        options["slice"] = ("origin=Quenyan",)
    bundle = register("approve", *protected, **options)
    rows = loans.applicants(4_000, 1, proxy=2).assign(branch=7)
    # Three breaks: in all the traffic, in `origin`, and in one segment of `creed`.
    rows.loc[400:1_000, "district"] -= 30
    rows.loc[1_500::3, "origin"] = "Klingon"
    rows.loc[(rows.index > 2_500) & (rows["creed"] == "Vorlon"), "income"] += 40
    served = loans.approve(rows)
    served[:2] = 0.99
    policy = Policy(silent_after=0, fairness_limits={"": 0.8})
    with closing(Database(f"sqlite:///{folder}/db")) as database:
        unsent = [Webhook("http://127.0.0.1:9/unsent")]
        log = Log(database, bundle, folder, rate=0.05, policy=policy, targets=unsent)
        log.feed_bytes(loans.event_lines(rows, served, [0, 1, None, None] * 1_000))
        faulty = rows[:600].assign(income="Xeelee", origin=[["Quenyan"]] * 600)
        log.feed_bytes(loans.event_lines(faulty, served, first=4_000))
        while FairnessWatch(database, log.catalog, policy.fairness_limits).step(final=True):
            log.settle()
        reviews.give_verdict(database, 2, "correct", "ana", "")
        log.seal()
        roles = "viewer", "reviewer", "admin"
        tokens = {role: accounts.add(database, role, role, "test") for role in roles}
        with serving(database, keys=folder / "keys") as web:
            clients = {role: Client(web.url, token) for role, token in tokens.items()}
            yield log, clients, re.compile("|".join(secrets)), request.param


def answers(client, log):
    """Yield every route's answers, as a description of the request, its status and its text."""
    alert_ids = [alert["id"] for alert in log.alerts()]
    # What a POST has made is then there for the GETs to show.
    for method, path in [*sorted(ROUTES, reverse=True), ("GET", "/metrics")]:
        if path in ("/sign-in", "/sign-out"):
            continue
        numbers = alert_ids if "/alerts/1" in path else [1]
        for number, question in [(n, q) for n in numbers for q in [{}, *QUESTIONS.get(path, ())]]:
            is_query = isinstance(question, str)
            if method == "GET" and question and not is_query:
                continue
            address = path.replace("/1", f"/{number}") + (f"?{question}" if is_query else "")
            has_body = method == "POST" and not is_query and (question or "impact" not in path)
            answer = client.request(method, address, json=question if has_body else None)
            text = answer.text
            if answer.content.startswith(b"PAR1"):
                text = repr(pq.read_table(io.BytesIO(answer.content)).to_pydict())
            yield f"{method} {address} {question}", answer.status_code, text


@pytest.mark.parametrize("role", ["viewer", "reviewer"])
def test_no_route_shows_a_protected_value(installation, role):
    log, clients, secret, _ = installation
    for request, status, text in answers(clients[role], log):
        assert status < 500, (request, text)
        leak = secret.search(text)
        assert not leak, (request, text[max(leak.start() - 200, 0) : leak.end() + 100])


def test_an_admin_sees_them_and_a_reviewer_can_still_work(installation):
    log, clients, secret, protected = installation
    admin, reviewer = clients["admin"], clients["reviewer"]
    for path in "/records/1", "/api/records", "/alerts", "/fairness", "/api/decisions?id=e20":
        assert secret.search(admin.get(path).text), path
    assert "seal" in json.loads(admin.post("/api/exports?id=e1").text)
    whole, shown = (client.json("GET", "/api/records/1") for client in (admin, reviewer))
    assert shown["context"] == {"branch": 7}
    assert ("origin" in shown["attributions"]) == (protected == "context")
    assert shown["seal"] == whole["seal"]
    total = shown["baseline_output"] + sum(shown["attributions"].values())
    assert total == pytest.approx(whole["output"], abs=1e-4)
    changed = reviewer.json("POST", "/api/explain", json={"record": 1, "features": {"noise": 3}})
    assert changed["output"] == pytest.approx(whole["output"])
    for path in "/api/records/1/similar", "/records/1/counterfactuals", "/api/exports":
        assert reviewer.post(path, json={}).ok, path
    assert reviewer.post("/api/reports", json={}).ok == (protected == "context")
    impacts = [reviewer.post(f"/api/alerts/{alert['id']}/impact") for alert in log.alerts()]
    assert any('"context":{"branch":7}' in answer.text for answer in impacts)
    [alert] = [one for one in reviewer.json("GET", "/api/alerts") if one["kind"] == "fairness"][-1:]
    assert "decision rates by creed" in alert["summary"]


def test_a_protected_value_cannot_be_found_by_trying_it(installation):
    _, clients, _, protected = installation
    requests = [
        ("GET", "/api/decisions?field=creed&value=Vorlon&until=1700000500", None),
        ("GET", "/decisions?q=creed%3DVorlon&until=1700000500", None),
        ("GET", "/api/records?sort=years", None),
        ("POST", "/api/queue/next?sort=years", None),
    ]
    if protected == "feature":
        requests += [
            ("POST", "/api/explain", {"record": 1, "features": {"origin": "Quenyan"}}),
            ("POST", "/api/explain", {"record": 1, "baseline": [{"origin": "Quenyan"}]}),
            ("POST", "/api/exports?leading=origin", None),
            ("POST", "/api/records/1/anchor", None),
        ]
    for method, path, body in requests:
        assert clients["reviewer"].request(method, path, json=body).status_code == 403, path
        assert clients["admin"].request(method, path, json=body).ok, path


def test_messages_to_targets_name_no_group(installation):
    log, _, secret, _ = installation
    messages = log.execute(sa.select(tables.deliveries.c.message))
    assert "fairness" in {row["message"]["kind"] for row in messages}
    assert not secret.search(repr(messages))
