import numpy as np
import xgboost

from skewlight.models.forest_candidates import sums_with_candidates
from skewlight.models.xgboost.adapter import XGBoostAdapter
from tests.support.models import numeric_rows


def test_candidates_that_walk_together_get_the_scores_that_xgboost_gives_each():
    random = np.random.default_rng(0)
    matrix = np.where(random.random((300, 4)) < 0.1, np.nan, random.normal(size=(300, 4)))
    matrix = matrix.astype(np.float32).astype(float)
    classes = np.nan_to_num(matrix[:, :3] * matrix[:, 1:]).argmax(axis=1)
    trees = xgboost.XGBClassifier(n_estimators=5, max_depth=6).fit(matrix, classes)
    [forest] = XGBoostAdapter(trees.get_booster()).bind(numeric_rows(matrix), "logit").forests
    is_replaced = random.random(matrix.shape) < 0.5
    sums = sums_with_candidates(forest, matrix, is_replaced, matrix[:32])
    copies = np.where(is_replaced[:, None], matrix[:32], matrix[:, None]).reshape(-1, 4)
    margins = trees.predict(copies, output_margin=True).reshape(sums.shape)
    assert np.allclose(sums - sums[0, 0], margins - margins[0, 0], atol=1e-5)
