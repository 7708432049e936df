"""Any decision can be found and explained, once, and the record it gets changes no statistic."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import skewlight
from harness.pipeline import Pipeline
from harness.running import cli, cli_json, event
from harness.web import Client, serving
from skewlight.analysis import log_reading
from skewlight.analysis.reasons.giving import ReasonsRequest
from skewlight.analysis.report.cases import read_cases
from skewlight.analysis.requested import decisions
from skewlight.audit import accounts, erasure, export, prediction_search, reviews
from skewlight.audit.prediction_search import NoSuchPrediction, PredictionQuery, search
from skewlight.audit.protection import Protection
from skewlight.audit.reconciliation import reconcile
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.consumer.sampler import Sampling
from skewlight.schema.errors import SkewlightError
from skewlight.store import listings
from skewlight.store.database import Database
from skewlight.store.ledger import location
from skewlight.store.listings import Search, Selection
from skewlight.store.status import read_status
from skewlight.workers.replay import replay
from tests.support import models
from tests.support.logs import Log, write_export

REQUEST = ReasonsRequest("reviewer")
LATER = "2026-01-02T00:00:00Z"


def common(id, **more):
    return event(id, 0.1, **more)


def sampling_nothing(log):
    log.sampling = Sampling(1e-12)
    return log


@pytest.fixture
def log(database, bundle, tmp_path):
    return sampling_nothing(Log(database, bundle, tmp_path))


@pytest.fixture
def local_log(bundle, tmp_path):
    log = Log(Database(f"sqlite:///{tmp_path}/skewlight.db"), bundle, tmp_path)
    yield sampling_nothing(log)
    log.database.close()


def ask(log, id=None, **conditions):
    matches = search(log.database, PredictionQuery(id, **conditions))
    explain = decisions.explain_anywhere(log.database, matches, None)
    return decisions.explained(log.database, log.keys, matches, explain, REQUEST)


def test_a_prediction_without_a_record_is_explained_and_sealed_once(log, bundle, tmp_path):
    features = {"amount": 5.0, "age": 75, "shop": "south", "speed": None}
    log.add(common("a", features=features, context={"customer": 7}), b'{"id":"a","label":1}')
    assert log.event_ids() == []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: ask(log, "a").explained, range(2))
    [record] = ask(log, "a").explained
    assert first[0]["record"] == second[0]["record"] == record["record"]
    assert record["attributions"] == pytest.approx(
        bundle.explain(features | {"noise": 0})[0]["attributions"], abs=1e-5
    )
    assert (record["reason"], record["inclusion_probability"]) == ("requested", None)
    assert (record["prediction"], record["decision"], record["label"]) == (0.1, 0, 1)
    assert (record["context"], record["seal"]["state"]) == ({"customer": 7}, "sealed")
    assert [reason["feature"] for reason in record["reasons"]] == ["amount", "age", "speed"]
    assert [one["identical"] for one in replay(log.database, Selection(id="a"), None)] == [True]
    exported = SealedExport(log.database, log.keys, Selection(), "auditor")
    path = write_export(tmp_path / "out.jsonl", exported)
    assert set(record) == set(json.loads(path.read_bytes())) | {"record", "override"}
    assert verify_file(path, log.trusted).problems == []
    log.add(b'{"id":"a","label":0}')
    assert ask(log, "a").explained[0]["label"] == 0
    assert log.problems() == ""


def test_a_requested_record_has_no_weight_anywhere(log, bundle, tmp_path):
    log.add("rare", common("a", label=1))

    def statistics():
        with log.database.read() as transaction:
            known = list(export.known_models(transaction).values())
            queue = [row.record_id for row in listings.find(transaction, known, Search(), 9)]
        exported = SealedExport(log.database, log.keys, Selection(), "auditor")
        path = write_export(tmp_path / "out.csv", exported)
        [status] = read_status(log.database)
        return (
            queue,
            [status[name] for name in ("events", "sampled", "explained", "pending")],
            reconcile(log.database, None, None),
            list(log_reading.log_cases(log.database, bundle, None, None, Protection()).weights),
            list(read_cases(bundle, path).weights),
        )

    before = statistics()
    [record] = ask(log, "a").explained
    assert statistics() == before
    reviews.give_verdict(log.database, record["record"], "correct", "reviewer")
    assert log.settle().seal().problems() == ""


def test_a_sampled_record_is_reused_even_before_a_worker_has_explained_it(local_log):
    log = local_log
    log.explain_pending = lambda: None
    log.add("rare")
    assert read_status(log.database)[0]["pending"] == 1
    [record] = ask(log, "rare").explained
    assert (record["reason"], record["inclusion_probability"]) == ("rare", 1)
    assert read_status(log.database)[0]["pending"] == 0
    assert log.problems() == ""


def other_risk(rows):
    return models.payment_risk(rows.assign(age=45.0))


def test_each_use_of_an_id_is_explained_by_the_version_that_served_it(local_log, tmp_path):
    log = local_log
    log.add(common("a", features={"age": 79}))
    table = models.payments(1_000, 0)
    folder = tmp_path / "second"
    second = skewlight.register(
        f"{__name__}:other_risk", table, folder, name="payments", version="2"
    )
    pipeline = sampling_nothing(Pipeline(log.database, second))
    pipeline.feed_bytes(b"\n".join(common(id, features={"age": 79}, time=LATER) for id in "ab"))
    old, new = ask(log, "a").explained
    assert (old["version"], new["version"], new["time"]) == ("1", "2", LATER)
    assert old["attributions"]["age"] < -0.5
    assert new["attributions"]["age"] == pytest.approx(0, abs=1e-6)
    assert len(ask(log, "a", version="2").explained) == 1
    shutil.rmtree(folder)
    assert len(ask(log, "a").explained) == 2
    [unexplained] = ask(log, "b").unexplained
    assert "bundle cannot be opened" in unexplained["problem"]


def test_a_search_by_context_finds_a_person_in_the_ledger_and_before_it(log, monkeypatch):
    location.choose(log.database, "off")
    log.add(event("before", context={"customer": 4711}), event("other", context={"x": 4711}))
    location.choose(log.database, "on")
    log.add(
        common("text", context={"customer": "4711"}, time=LATER),
        common("longer", context={"customer": "47110"}),
    )
    query = PredictionQuery(field="customer", value="4711")
    listed = decisions.listed(search(log.database, query))
    assert [(one["id"], one["reason"]) for one in listed] == [("before", "rare"), ("text", None)]
    monkeypatch.setattr(prediction_search, "MOST_PREDICTIONS", 0)
    with pytest.raises(SkewlightError, match="Narrow the search"):
        search(log.database, query)


def test_an_erased_id_says_so_and_does_not_come_back(local_log):
    log = local_log
    log.add(common("a"))
    matches = search(log.database, PredictionQuery("a"))
    erasure.erase(log.database, "a", "admin", "", log.keys)
    explain = decisions.explain_anywhere(log.database, matches, None)
    assert decisions.explained(log.database, log.keys, matches, explain, REQUEST).explained == []
    assert log.event_ids() == []
    with pytest.raises(NoSuchPrediction, match="was erased"):
        ask(log, "a")
    with pytest.raises(NoSuchPrediction, match="No prediction has the id 'b'"):
        ask(log, "b")


def test_the_command_needs_no_worker(local_log, tmp_path):
    local_log.add(common("a", features={"age": 79}, context={"customer": "007"}))
    [listed] = cli_json("decision", "--context", "customer=007", "--list", cwd=tmp_path)
    assert (listed["id"], listed["record"]) == ("a", None)
    text = cli("decision", "a", "--keys", "keys", cwd=tmp_path)
    assert ". The age, 79, is above the typical" in text
    assert local_log.verify().unsealed == 0


def test_the_web_role_explains_without_a_worker_and_only_for_a_reviewer(local_log):
    log = local_log
    log.add(common("a=", context={"customer": "<b>"}), common("a=", time=LATER))
    tokens = {
        role: accounts.add(log.database, role, role, "owner") for role in ("viewer", "reviewer")
    }
    with serving(log.database, self_reliant=False, keys=log.keys.folder.parent) as web:
        viewer, reviewer = (Client(web.url, token) for token in tokens.values())
        assert len(viewer.json("GET", "/api/decisions?id=a%3D")["predictions"]) == 2
        assert viewer.get("/api/decisions?id=b").status_code == 404
        assert viewer.get("/api/decisions?field=customer&value=1").status_code == 403
        assert viewer.post("/api/decisions", json={"id": "a="}).status_code == 403
        assert "2 found" in viewer.get("/decisions", params={"q": "a="}).text
        page = reviewer.get("/decisions", params={"q": "customer = <b>"}).text
        assert "1 found" in page
        assert "&lt;b&gt;" in page
        assert log.event_ids() == []
        answer = reviewer.json("POST", "/api/decisions", json={"id": "a=", "time": LATER})
        [record] = answer["decisions"]
        assert (record["time"], record["seal"]["state"]) == (LATER, "sealed")
        assert "someone asked for it" in viewer.get(f"/records/{record['record']}").text
        assert viewer.json("GET", "/api/records")["records"] == []
        assert len(viewer.json("GET", "/api/records?reason=requested")["records"]) == 1
