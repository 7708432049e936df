"""Reasons agree with brute force, have a baseline with another decision, and are sealed."""

import json

import numpy as np
import pandas as pd
import pytest

from harness.running import cli
from harness.web import Client, serving
from skewlight.audit import accounts, erasure, given_reasons
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.ranking import rank_reasons
from skewlight.models.base import black_box
from skewlight.schema.features import Feature, Schema
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.store import listings, tables
from skewlight.store.listings import Selection
from skewlight.workers.replay import replay
from tests.analysis.reasons import lending
from tests.analysis.reasons.lending import APPROVED, DECLINED, ask, served, shapley_values
from tests.support.logs import Log, write_export


def strongest(strengths):
    least = 0.01 * sum(max(strength, 0) for strength in strengths.values())
    ranked = sorted(strengths, key=strengths.get, reverse=True)
    return [name for name in ranked if strengths[name] >= least][:4]


def add_applicants(log, count):
    rows = json.loads(lending.applicants(count).to_json(orient="records"))
    log.add(*(served(log.bundle, f"a{number}", row) for number, row in enumerate(rows)))
    return [ask(log, f"a{number}") for number in range(count)]


def test_declines_and_approvals_have_the_reasons_of_brute_force(lender, open_log):
    log = open_log(lender)
    records = add_applicants(log, 16)
    assert {record["decision"] for record in records} == {0, 1}
    for record in records:
        sign = 1 if record["decision"] else -1
        baseline = record["statement"]["baseline"]
        assert sign * lending.risk_logit(pd.DataFrame([baseline]))[0] < 0
        values = shapley_values(lending.risk_logit, record["features"], baseline)
        values["R1"] = values.pop("income")
        values["R2"] = values.pop("debt") + values.pop("cards")
        expected = strongest({code: sign * value for code, value in values.items()})
        assert [reason["code"] for reason in record["reasons"]] == expected
        # The lender wrote these words for declines.
        assert record["decision"] or "Ihr" not in str(record["reasons"])
    assert all(result["reasons_match"] for result in replay(log.database, Selection(), None))


def test_one_of_several_classes_is_set_against_the_class_of_its_baseline(open_log, tmp_path):
    classes = ["approve", "refer", "decline"]
    log = open_log(lending.register(tmp_path, "route", classes=classes))
    records = add_applicants(log, 10)
    assert len({record["decision"] for record in records}) > 1
    for record in records:
        baseline = record["statement"]["baseline"]
        rival = lending.route(pd.DataFrame([baseline]))[0].argmax()
        assert classes[rival] == record["statement"]["baseline_decision"] != record["decision"]
        contrast = np.eye(3)[classes.index(record["decision"])] - np.eye(3)[rival]
        values = shapley_values(
            lambda rows, contrast=contrast: lending.route_logits(rows) @ contrast,
            record["features"],
            baseline,
        )
        assert [reason["feature"] for reason in record["reasons"]] == strongest(values)
    assert all(result["matches"] for result in replay(log.database, Selection(), None))


def test_a_regression_has_plain_reasons_for_its_side_of_the_baseline(open_log, tmp_path):
    log = open_log(lending.register(tmp_path, "risk_logit", task="regression"))
    log.add(served(log.bundle, "high", DECLINED), served(log.bundle, "low", APPROVED))
    high = [reason["text"] for reason in ask(log, "high")["reasons"]]
    assert high[0].startswith("The debt, 98,765.43, is far above the typical ")
    assert "The answer to “late” is yes, and typically it is no." in high
    low = ask(log, "low", "notice")["reasons"]
    assert low[0]["text"].startswith("The income, 123,456.78, is above the typical ")
    assert "debt" not in [reason["feature"] for reason in low]


@pytest.mark.parametrize(("gap", "is_sure"), [(0.04, True), (0, False)])
def test_sampling_goes_on_until_the_order_is_sure_or_says_that_it_is_not(gap, is_sure):
    """The second term treats all players alike, so the order is that of the weights."""
    weights = np.r_[1 + gap * np.arange(4, 0, -1), np.full(20, 0.3)]
    schema = Schema(tuple(Feature(f"x{index}") for index in range(24)))

    def predict(rows):
        return rows.values @ weights + np.cos(rows.values.sum(axis=1))

    model = black_box(predict, schema.features, "value")
    zeros, ones = (Rows(schema.features, np.full((1, 24), level)) for level in (0.0, 1.0))
    explainer = Explainer(model, schema, Output("regression", "identity"), zeros)
    config = ExplainConfig(max_error=0.5, budget=65_536 if is_sure else 4_096)
    seed = np.array([7], np.uint64)
    ranking = rank_reasons(explainer, ones, config, seed, np.arange(24))
    assert ranking.is_sure == is_sure
    assert ranking.order[:4] == [0, 1, 2, 3] if is_sure else set(ranking.order[:4]) == {0, 1, 2, 3}


def test_what_was_given_is_sealed_once_exported_and_erased(lender, database, tmp_path):
    log = Log(database, lender, tmp_path, rate=1.0)
    log.add(served(lender, "a", DECLINED), served(lender, "b", APPROVED))
    record = ask(log, "a", "notice")
    assert record == ask(log, "a", "notice")
    assert "Ihr Einkommen von 12.345,678 € ist zu niedrig. <b>&</b>" in str(record["reasons"])
    changed = DECLINED | {one["feature"]: one["after"] for one in record["notice"]["changes"]}
    assert lending.risk(pd.DataFrame([changed]))[0] < 0.5
    for suffix in "jsonl", "csv", "parquet":
        exported = SealedExport(database, log.keys, Selection(), "auditor")
        path = write_export(tmp_path / f"out.{suffix}", exported)
        assert verify_file(path, log.trusted).problems == []
    path = tmp_path / "out.jsonl"
    assert json.loads(path.read_text("utf-8").splitlines()[0])["reasons"] == record["reasons"]
    path.write_bytes(path.read_bytes().replace(b"zu niedrig", b"zu hoch", 1))
    assert "'reasons'" in verify_file(path, log.trusted).problems[0]
    erasure.erase(database, "a", "admin", "", log.keys)
    assert b"zu niedrig" not in log.seal().everything()
    assert log.problems() == ""
    ask(log, "b")
    log.execute(tables.entries.update().filter_by(kind="reasons").values(note="{}"))
    assert log.problems()


def test_a_replay_exposes_reasons_that_the_bundle_does_not_give(lender, open_log):
    log = open_log(lender)
    log.add(served(lender, "true", DECLINED), served(lender, "forged", DECLINED))
    record = ask(log, "true")
    forged = record["statement"] | {"reasons": record["reasons"][::-1]}
    given_reasons.give(log.database, log.number("forged"), "reasons", "someone", forged)
    assert [one["matches"] for one in replay(log.database, Selection(), None)] == [True, False]


def test_a_decision_that_was_not_the_models_says_so_and_has_no_reasons(lender, open_log):
    log = open_log(lender)
    probability = float(lender.predict(DECLINED)[0])
    log.add(
        served(lender, "rule", APPROVED, decision=1),
        served(lender, "server", APPROVED, prediction=0.93),
        served(lender, "skewed", DECLINED, prediction=0.6),
        served(lender, "rounded", DECLINED, prediction=round(probability, 2)),
    )
    records = {id: ask(log, id) for id in ("rule", "server", "skewed", "rounded")}
    assert {
        id: (record["override"] and record["override"]["cause"], bool(record["reasons"]))
        for id, record in records.items()
    } == {
        "rule": ("rule", False),
        "server": ("prediction", False),
        "skewed": ("prediction", True),
        "rounded": (None, True),
    }
    assert "true reasons" in ask(log, "rule", "notice")["problem"]


def test_a_calibrated_prediction_is_no_override(open_log, tmp_path):
    (tmp_path / "calibrator.json").write_text('{"slope": 0.5, "intercept": -1}')
    log = open_log(lending.register(tmp_path, calibrator=tmp_path / "calibrator.json"))
    log.add(served(log.bundle, "a", DECLINED))
    with serving(log.database, keys=tmp_path / "keys") as web:
        assert web.json("GET", "/api/records/1")["override"] is None


def test_a_protected_reason_leaves_no_gap_and_no_notice_for_a_reviewer(open_log, tmp_path):
    log = open_log(lending.register(tmp_path, protected=["home"]))
    log.add(served(log.bundle, "a", DECLINED | {"cards": 5}))
    roles = "admin", "reviewer"
    tokens = [accounts.add(log.database, role, role, "owner") for role in roles]
    with serving(log.database, keys=tmp_path / "keys") as web:
        admin, reviewer = (Client(web.url, token) for token in tokens)
        whole = admin.json("POST", "/api/records/1/notice")
        shown = reviewer.json("POST", "/api/records/1/reasons")
        assert reviewer.get("/records/1/notice").status_code == 403
    assert "home" in [reason["feature"] for reason in whole["reasons"]]
    assert "home" not in str(whole["notice"]["changes"])
    assert len(shown["reasons"]) == 4
    assert "home" not in str(shown)


def test_the_commands_write_a_notice_and_an_export_with_reasons(lender, open_log, tmp_path):
    open_log(lender).add(served(lender, "a", DECLINED), served(lender, "b", APPROVED))
    text = cli("decision", "a", "--notice", "a.html", "--keys", "keys", cwd=tmp_path)
    assert "decided “abgelehnt”" in text
    assert "<h1>Mitteilung</h1>" in (tmp_path / "a.html").read_text("utf-8")
    lines = cli("audit", "export", "--give-reasons", "--keys", "keys", cwd=tmp_path).splitlines()
    assert [bool(json.loads(line)["reasons"]) for line in lines] == [True, True]


def test_an_amount_that_the_first_release_did_not_list_still_verifies(
    lender, open_log, monkeypatch
):
    log = open_log(lender)
    with monkeypatch.context() as patch:
        patch.setattr(listings, "read_amount", lambda _: None)
        log.add(served(lender, "old", DECLINED, context={"amount": "98,765.43"}))
    log.add(served(lender, "new", DECLINED, context={"amount": "98,765.43"}))
    assert log.problems() == ""
    log.execute(tables.listings.update().filter_by(field="amount").values(value=1))
    assert "listing of record 2" in log.problems()
