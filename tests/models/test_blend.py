"""A blend is explained as the weighted mean of its members, which take different columns."""

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.special import logit

from tests.models.tabular_checks import NUMBERS, TWO_CLASSES, register_and_check


@pytest.mark.parametrize(("average", "uses_trees"), [("prediction", False), ("score", True)])
def test_a_blend_of_two_boosters(tmp_path, average, uses_trees):
    first = xgboost.XGBClassifier(n_estimators=8).fit(NUMBERS[["c", "a"]], TWO_CLASSES)
    second = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1).fit(NUMBERS, TWO_CLASSES)
    first.save_model(tmp_path / "first.json")
    second.booster_.save_model(tmp_path / "second.txt")
    path = tmp_path / "blend.toml"
    path.write_text(
        f'average = "{average}"\n'
        'models = [{path = "first.json", weight = 3}, {path = "second.txt"}]'
    )
    weights = np.array([0.75, 0.25])

    def predict(rows):
        probabilities = np.array(
            [
                first.predict_proba(rows[["c", "a"]])[:, 1],
                second.predict_proba(rows[["a", "b", "c"]])[:, 1],
            ]
        )
        if average == "score":
            return weights @ logit(probabilities)
        return logit(weights @ probabilities)

    register_and_check(path, NUMBERS[["c", "a", "b"]], predict, tmp_path, uses_trees=uses_trees)
