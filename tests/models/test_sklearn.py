"""scikit-learn estimators and pipelines are explained by the Shapley values of their own scores."""

import json

import pytest
import xgboost
from scipy.special import logit
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import make_pipeline

import skewlight
from tests.models.tabular_checks import (
    MIXED,
    NUMBERS,
    SCORE,
    THREE_CLASSES,
    TWO_CLASSES,
    register_and_check,
    score_of_class_1,
)


@pytest.mark.parametrize(
    ("model", "table", "labels", "method", "uses_trees"),
    [
        (
            ensemble.RandomForestClassifier(10, random_state=0),
            NUMBERS,
            TWO_CLASSES,
            "predict_proba",
            True,
        ),
        (
            ensemble.ExtraTreesClassifier(5, random_state=0),
            NUMBERS,
            THREE_CLASSES,
            "predict_proba",
            True,
        ),
        (tree.DecisionTreeRegressor(random_state=0), MIXED[["a", "b"]], SCORE, "predict", True),
        (
            ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
            NUMBERS,
            THREE_CLASSES,
            "decision_function",
            True,
        ),
        (
            ensemble.HistGradientBoostingClassifier(max_iter=10),
            MIXED,
            TWO_CLASSES,
            "decision_function",
            True,
        ),
        (linear_model.LogisticRegression(), NUMBERS, THREE_CLASSES, "decision_function", False),
        (make_pipeline(PCA(2), svm.SVR()), NUMBERS[:100], SCORE[:100], "predict", False),
    ],
)
def test_an_estimator_gives_its_own_answers(tmp_path, model, table, labels, method, uses_trees):
    model.fit(table, labels)

    def predict(rows):
        answers = getattr(model, method)(rows)
        return answers[:, 1] if method == "predict_proba" else score_of_class_1(answers)

    register_and_check(model, table, predict, tmp_path, uses_trees=uses_trees)


@pytest.mark.parametrize(
    ("estimator", "uses_trees"),
    [
        (ensemble.RandomForestRegressor(5, random_state=0), True),
        (xgboost.XGBRegressor(n_estimators=10), True),
        (linear_model.Ridge(), False),
    ],
)
def test_a_pipeline_credits_the_original_columns(tmp_path, estimator, uses_trees):
    table = MIXED.astype({"kind of": object, "code": int})
    encoder = make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["kind of", "code"]),
        (SimpleImputer(add_indicator=True), ["a", "b"]),
        sparse_threshold=1,
    )
    model = make_pipeline(encoder, estimator).fit(table, SCORE)
    rows = table[:12].copy()
    rows.loc[0, "kind of"] = "never seen"
    register_and_check(
        model,
        table,
        model.predict,
        tmp_path,
        uses_trees=uses_trees,
        rows=rows,
        categorical=["code"],
    )


def test_a_calibrator_changes_the_prediction_and_not_the_attributions(tmp_path):
    model = linear_model.LogisticRegression().fit(NUMBERS, TWO_CLASSES)
    probabilities = model.predict_proba(NUMBERS)[:, 1]
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(probabilities, TWO_CLASSES)
    bundle = register_and_check(
        model,
        NUMBERS,
        model.decision_function,
        tmp_path / "one",
        uses_trees=False,
        calibrator=isotonic,
    )
    assert bundle.predict(NUMBERS) == pytest.approx(isotonic.predict(probabilities), abs=1e-6)

    platt_file = tmp_path / "platt.json"
    platt_file.write_text(json.dumps({"slope": 0.5, "intercept": -1}))
    bundle = skewlight.register(model, NUMBERS, tmp_path / "two", calibrator=platt_file)
    assert logit(bundle.predict(NUMBERS)) == pytest.approx(model.decision_function(NUMBERS) / 2 - 1)
