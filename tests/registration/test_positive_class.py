"""The positive class, the order of classes, and a model's own threshold."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import skewlight
from skewlight import Calibrator, SkewlightError
from skewlight.cli.views import show_bundle
from skewlight.consumer.envelopes import open_envelope
from skewlight.consumer.events import EventDecoder
from tests.support.models import dense_network

random = np.random.default_rng(0)
TABLE = pd.DataFrame(random.normal(size=(200, 2)), columns=["a", "b"])
LABELS = np.where(2 * TABLE.a + random.logistic(size=200) > 1, "default", "repaid")


def registered(model, folder, table=TABLE, **options):
    """The bundle as loaded from its files, so that nothing depends on the model in memory."""
    skewlight.register(model, table, folder, **options)
    return skewlight.load(folder)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        GradientBoostingClassifier(n_estimators=5),
        RandomForestClassifier(4, random_state=0),
    ],
)
def test_the_first_class_can_be_the_positive_one(tmp_path, model):
    model.fit(TABLE, LABELS)
    bundle = registered(model, tmp_path / "default", positive="default")
    second_positive = registered(model, tmp_path / "repaid")
    probabilities = bundle.predict(TABLE)
    assert probabilities == pytest.approx(model.predict_proba(TABLE)[:, 0])
    decisions = bundle.output.decisions(probabilities[:, None])
    assert [bundle.output.class_value(index) for index in decisions] == list(model.predict(TABLE))
    explained = bundle.explain(TABLE[:5])
    assert explained[0]["class"] == "default"
    assert explained.attributions == pytest.approx(-second_positive.explain(TABLE[:5]).attributions)


def test_a_network_with_its_first_class_positive(tmp_path):
    network = dense_network([np.array([[2.0], [-1.0]]), np.zeros(1)], "sigmoid")
    bundle = registered(network, tmp_path / "bundle", positive=0, method="integrated-gradients")
    explained = bundle.explain({"a": 1, "b": 3}, baseline={"a": 0, "b": 0})
    assert explained.attributions[0] == pytest.approx([-2, 3], abs=1e-5)


def test_events_keep_the_order_of_the_model(tmp_path, capsys):
    model = LogisticRegression().fit(TABLE, LABELS)
    bundle = registered(model, tmp_path / "bundle", positive="default", threshold=0.2)
    events = [
        json.dumps({"id": 1, "features": {"a": 0, "b": 0}, "prediction": answer}).encode()
        for answer in ([0.3, 0.7], 0.3, [0.1, 0.9])
    ]
    decoder = EventDecoder(bundle.schema.features, bundle.output)
    decoded, _ = decoder.decode(list(map(open_envelope, events)), np.zeros(3))
    assert decoded.served[:, 0].tolist() == [0.3, 0.3, 0.1]
    assert list(map(bundle.output.class_value, decoded.decisions)) == ["default"] * 2 + ["repaid"]
    show_bundle(bundle)
    assert "The positive class is default" in capsys.readouterr().out


@pytest.mark.parametrize(
    "calibrator", [Calibrator(0.5, -1), Calibrator(x=(0, 0.3, 1), y=(0.1, 0.2, 0.7))]
)
def test_a_calibrator_stays_about_the_answer_of_the_model(tmp_path, calibrator):
    model = LogisticRegression().fit(TABLE, LABELS)
    bundle = registered(model, tmp_path / "one", positive="default", calibrator=calibrator)
    second_positive = registered(model, tmp_path / "two", calibrator=calibrator)
    assert bundle.predict(TABLE) == pytest.approx(1 - second_positive.predict(TABLE))


def test_a_threshold_of_the_model_on_its_first_class(tmp_path):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2, pos_label="default")
    output = registered(model.fit(TABLE, LABELS), tmp_path / "bundle").output
    assert output.classes[1] == "default"
    assert output.threshold == 0.2
    assert output.threshold_inclusive is True


def test_two_classes_in_the_other_order_are_not_swapped(tmp_path):
    model = LogisticRegression().fit(TABLE, LABELS)
    bundle = registered(model, tmp_path / "bundle", classes=["repaid", "default"])
    assert bundle.output.classes[1] == "default"
    assert bundle.predict(TABLE) == pytest.approx(model.predict_proba(TABLE)[:, 0])


@pytest.mark.parametrize(
    ("fitted_on", "options", "message"),
    [
        (LABELS, {"positive": "fraud"}, "--positive: 'fraud' is not a class"),
        (np.digitize(TABLE.a, [-1, 1]), {"positive": 1}, "two classes"),
        (np.digitize(TABLE.a, [-1, 1]), {"classes": ["2", "0", "1"]}, "own order is '0', '1'"),
        (
            (LABELS == "default").astype(int),
            {"classes": ["default", "repaid"], "label": "y"},
            "labels show",
        ),
    ],
)
def test_refusals(tmp_path, fitted_on, options, message):
    model = LogisticRegression().fit(TABLE, fitted_on)
    with pytest.raises(SkewlightError, match=message):
        skewlight.register(model, TABLE.assign(y=LABELS), tmp_path / "bundle", **options)
