"""A server that answers with classes is monitored as well as one that gives probabilities."""

import json
import math

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import skewlight
from harness.pipeline import pipeline
from harness.running import FEATURES, audit_log, event
from harness.web import serving
from skewlight.audit.export_files import FORMATS
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.consumer.envelopes import open_envelope
from skewlight.consumer.events import EventDecoder
from skewlight.monitors.findings import Policy
from skewlight.monitors.labelled import read_labelled
from skewlight.monitors.performance import summarise
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output
from skewlight.store.listings import Selection
from skewlight.store.status import read_rejects
from skewlight.workers.replay import replay
from tests.support.logs import Log

#: Ways to make class labels from a continuous score.
TARGETS = {
    "rare": lambda score: (score > 2.4).astype(int),
    "balanced floats": lambda score: (score > 0).astype(float),
    "words": lambda score: np.where(score > 2.4, "yes", "no"),
    "one and two": lambda score: (score > 0) + 1,
    "three even": lambda score: np.digitize(score, [-0.6, 0.6]),
    "three with a rare one": lambda score: np.array(["a", "b", "c"])[np.digitize(score, [0, 2.6])],
}


def random_rows(count, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3)), columns=list("xyz"))


def fit_and_register(folder, target, model=None):
    rows = random_rows(6_000, 0)
    score = rows["x"] + rows["y"] + np.random.default_rng(1).normal(0, 0.5, len(rows))
    model = LogisticRegression() if model is None else model
    joblib.dump(model.fit(rows, TARGETS[target](score)), folder / "model.joblib")
    return model, skewlight.register(
        folder / "model.joblib", random_rows(6_000, 2), folder / "bundle"
    )


def event_lines(rows, answers, field="prediction", first=0):
    """JSON Lines with each answer under `field`. The ids count up from `first`."""
    events = (
        {"id": number, "time": 1_767_225_600 + 10 * number, "features": features, field: answer}
        for number, (features, answer) in enumerate(
            zip(rows.to_dict("records"), list(answers), strict=True), first
        )
    )
    return "\n".join(map(json.dumps, events)).encode()


@pytest.mark.parametrize("target", TARGETS)
def test_healthy_labels_raise_nothing_and_wrong_ones_page(tmp_path, target):
    model, bundle = fit_and_register(tmp_path, target)
    rows = random_rows(5_000, 3)
    labels = model.predict(rows)
    with pipeline(bundle, rate=0.02) as run:
        run.feed_bytes(event_lines(rows, labels.tolist()))
        assert list(read_rejects(run.database)) == []
        assert run.alerts() == []
        records = list(audit_log(run.database).values())
        rare_classes = model.classes_[list(bundle.manifest.rarity.classes)]
        assert bool(len(rare_classes)) == (target in ("rare", "words", "three with a rare one"))
        rare_ids = {int(record["id"]) for record in records if record["reason"] == "rare"}
        assert rare_ids == set(np.flatnonzero(np.isin(labels, rare_classes)))
        assert 50 < len(records) - len(rare_ids) < 150
        for record in records:
            assert record["prediction"] is None
            assert record["decision"] == labels[int(record["id"])]

        other_labels = model.predict(rows.assign(y=-rows["y"]))
        run.feed_bytes(event_lines(rows, other_labels.tolist(), "decision", first=len(rows)))
        assert [page["kind"] for page in run.pages()] == ["mismatch"]


@pytest.mark.parametrize("target", ["rare", "balanced floats", "three even"])
def test_a_server_may_switch_between_labels_and_probabilities(tmp_path, target):
    model, bundle = fit_and_register(tmp_path, target)
    rows = random_rows(12_000, 4)
    labels = model.predict(rows).tolist()
    probabilities = model.predict_proba(rows)
    if bundle.output.width == 1:
        probabilities = probabilities[:, 1]
    answers = probabilities.tolist()
    answers[3_000:8_000] = labels[3_000:8_000]
    with pipeline(bundle) as run:
        assert run.feed_bytes(event_lines(rows, answers)).alerts() == []


@pytest.mark.parametrize("spelling", [float, int])
def test_a_forests_exact_zeros_stay_probabilities(tmp_path, spelling):
    forest = RandomForestClassifier(10, min_samples_leaf=5, random_state=0)
    model, bundle = fit_and_register(tmp_path, "rare", forest)
    rows = random_rows(4_000, 5)
    served = model.predict_proba(rows)[:, 1].tolist()
    assert served.count(0) > len(rows) / 2
    with pipeline(bundle, rate=0.05) as run:
        run.feed_bytes(
            event_lines(
                rows,
                [
                    spelling(probability) if probability in (0, 1) else probability
                    for probability in served
                ],
            )
        )
        assert run.alerts() == []
        for record in audit_log(run.database).values():
            assert record["prediction"] == served[int(record["id"])]


def decode(classes, *batches, training=None):
    """Decode batches of answers. Each gives a reason, or (its probability or None, its class)."""
    output = Output("binary", "logit", classes)
    decoder = EventDecoder((Feature("x"),), output, training)
    results = []
    for answers in batches:
        messages = [
            json.dumps({"id": 1, "features": {"x": 0}, "prediction": answer}) for answer in answers
        ]
        envelopes = [open_envelope(message.encode()) for message in messages]
        predictions, refused = decoder.decode(envelopes, np.zeros(len(answers)))
        results += refused.values()
        for (served,), decision in zip(predictions.served, predictions.decisions, strict=True):
            results.append((None if math.isnan(served) else served, classes[decision]))
    return results


@pytest.mark.parametrize(
    ("classes", "answer", "expected"),
    [
        (("0", "1"), 1, (None, "1")),
        (("0", "1"), 0.0, (None, "0")),
        (("0", "1"), "1", (None, "1")),
        (("0", "1"), [True], (None, "1")),
        (("0", "1"), "0.25", (0.25, "0")),
        (("0", "1"), [0, 1], (1, "1")),
        (("False", "True"), False, (None, "False")),
        (("no", "yes"), "yes", (None, "yes")),
        (("no", "yes"), 1, (None, "yes")),
        (("-1", "1"), -1, (None, "-1")),
        (("1", "2"), 1.0, (None, "1")),
        (("1", "2"), 2, (None, "2")),
        (("1", "2"), 0.0, (0, "1")),
    ],
)
def test_spellings_of_one_answer(classes, answer, expected):
    assert decode(classes, [answer]) == [expected]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("maybe", "--classes"), (7, "not a probability"), ([0.2, 0], "`decision`"), (None, "no dec")],
)
def test_an_answer_that_is_neither_is_refused(answer, reason):
    assert reason in decode(("0", "1"), [answer])[0]


def test_neighbours_and_the_training_data_say_what_a_one_is():
    assert decode(("0", "1"), [0.3], [1], [0.0]) == [(0.3, "0"), (1, "1"), (0, "0")]
    assert decode(("0", "1"), [0.3], [1] * 101, [1])[1:] == [(None, "1")] * 102
    assert decode(("0", "1"), [0.3, 1], training=np.array([0.1, 0.9]))[1] == (None, "1")


def test_a_decision_alone_is_sealed_exported_shown_and_judged(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=1)
    log.feed_bytes(event("a", None, decision=0, label=0))
    assert log.seal().problems() == ""
    for name, format in FORMATS.items():
        exported = SealedExport(database, log.keys, Selection(), "test")
        (tmp_path / name).write_bytes(b"".join(format.write(iter(exported), exported.models)))
        assert verify_file(tmp_path / name, log.trusted).problems == []
    assert [result["identical"] for result in replay(database, Selection(id="a"), None)] == [True]
    with serving(database, self_reliant=False) as web:
        for path in "/records/1", "/queue":
            assert "not given" in web.get(path).text
    with database.read() as connection:
        labelled = read_labelled(connection, log.catalog.deployed()[0].id, bundle, Policy(), 0)
    (cohort,) = summarise(bundle, labelled)["cohorts"]
    (probability,) = bundle.predict(pd.DataFrame([FEATURES]))
    assert cohort["loss"]["value"] == pytest.approx(-math.log(1 - probability), rel=1e-4)


def test_a_pair_is_shown_by_its_positive_class(database, tmp_path):
    fit_and_register(tmp_path, "words")
    model_file = tmp_path / "model.joblib"
    bundle = skewlight.register(
        model_file, random_rows(2_000, 2), tmp_path / "of-no", positive="no"
    )
    Log(database, bundle, tmp_path, rate=1).feed_bytes(
        event_lines(random_rows(1, 3), [[0.875, 0.125]])
    )
    with serving(database, self_reliant=False) as web:
        page = web.get("/queue").text
    assert "88%" in page or "87.5%" in page


def test_labels_of_an_early_stopped_model_point_to_its_other_reading(tmp_path):
    rows = random_rows(600, 0)
    target = rows["x"] + np.random.default_rng(1).normal(0, 1.5, len(rows)) > 0
    model = xgboost.XGBClassifier(n_estimators=60, early_stopping_rounds=40, n_jobs=1)
    model.fit(rows[:400], target[:400], eval_set=[(rows[400:], target[400:])], verbose=False)
    joblib.dump(model, tmp_path / "model.joblib")
    bundle = skewlight.register(
        tmp_path / "model.joblib", random_rows(3_000, 2), tmp_path / "bundle"
    )
    live = random_rows(2_500, 3)
    labels_of_all_trees = model.get_booster().predict(xgboost.DMatrix(live)) > 0.5
    with pipeline(bundle, rate=0.1) as run:
        (page,) = run.feed_bytes(
            event_lines(live, labels_of_all_trees.astype(int).tolist())
        ).pages()
    assert "--trees all" in page["summary"]
