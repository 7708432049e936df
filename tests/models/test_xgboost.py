"""XGBoost models are explained through their trees, and agree with XGBoost's own scores."""

import pytest
import xgboost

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
    ("model", "labels", "suffix"),
    [
        (xgboost.XGBClassifier(), TWO_CLASSES, ".json"),
        (xgboost.XGBClassifier(), THREE_CLASSES, ".ubj"),
        (xgboost.XGBRegressor(objective="count:poisson"), THREE_CLASSES, ".json"),
        (xgboost.XGBRegressor(booster="dart", rate_drop=0.3), SCORE, ".json"),
    ],
)
def test_a_model_file_gives_xgboosts_answers(tmp_path, model, labels, suffix):
    model.set_params(n_estimators=15, max_depth=4, enable_categorical=True, max_cat_to_onehot=1)
    model.fit(MIXED, labels)
    path = tmp_path / f"model{suffix}"
    model.save_model(path)

    def predict(rows):
        return score_of_class_1(model.predict(rows, output_margin=True))

    bundle = register_and_check(path, MIXED, predict, tmp_path, uses_trees=True)
    expected = model.predict_proba(MIXED) if bundle.output.classes else model.predict(MIXED)
    if bundle.output.task == "binary":
        expected = expected[:, 1]
    assert bundle.predict(MIXED) == pytest.approx(expected, abs=1e-4)


def test_trees_after_the_best_round_are_left_out(tmp_path):
    model = xgboost.XGBRegressor(early_stopping_rounds=5)
    # The evaluation set has the opposite target, so the first round is the best.
    model.fit(NUMBERS, SCORE, eval_set=[(NUMBERS, -SCORE)], verbose=False)
    register_and_check(model, NUMBERS, model.predict, tmp_path, uses_trees=True)
