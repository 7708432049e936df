"""LightGBM models are explained through their trees, and agree with LightGBM's own scores."""

import lightgbm
import numpy as np
import pytest

from tests.models.tabular_checks import (
    MIXED,
    SCORE,
    THREE_CLASSES,
    TWO_CLASSES,
    register_and_check,
    score_of_class_1,
)


@pytest.mark.parametrize(
    ("model", "labels", "uses_trees"),
    [
        (lightgbm.LGBMClassifier(), TWO_CLASSES, True),
        (lightgbm.LGBMClassifier(), THREE_CLASSES, True),
        (lightgbm.LGBMRegressor(zero_as_missing=True), SCORE, True),
        (lightgbm.LGBMRegressor(linear_tree=True), SCORE, False),
    ],
)
def test_a_model_file_gives_lightgbms_answers(tmp_path, model, labels, uses_trees):
    model.set_params(n_estimators=15, verbose=-1, min_data_per_group=5).fit(MIXED, labels)
    path = tmp_path / "model.txt"
    model.booster_.save_model(path)
    # Neither of these two columns had a missing value in training.
    rows = MIXED[:12].copy()
    rows.loc[0, "a"] = np.nan
    rows.loc[1, "kind of"] = np.nan

    def predict(frame):
        return score_of_class_1(model.predict(frame, raw_score=True))

    register_and_check(path, MIXED, predict, tmp_path, uses_trees=uses_trees, rows=rows)
