"""A report's influences and errors against weighted means that the test computes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import skewlight
from tests.support import models


def test_influences_and_errors_are_weighted_means(bundle):
    table = models.payments(2_000, 1)
    random = np.random.default_rng(0)
    table.loc[::4, "age"] = np.nan
    attributions = pd.DataFrame(bundle.explain(table).attributions, columns=list(table))
    predictions = bundle.predict(table)
    table = table.assign(w=random.integers(1, 9, 2_000), y=1 * (random.random(2_000) < predictions))
    report = skewlight.report(bundle, table, weight="w", label="y", group=["both=a*"])

    def mean(values, where=slice(None)):
        return pytest.approx(np.average(values[where], weights=table.w[where]))

    assert report.influence == {name: mean(attributions[name].abs()) for name in attributions}
    age = next(summary for summary in report.features if summary.feature == "age")
    assert age.present == mean(table.age.notna())
    assert age.influence_where_present.value == mean(attributions.age.abs(), table.age.notna())
    for category in report.categories["shop"]:
        assert category.mean_attribution.value == mean(
            attributions.shop, table.shop == category.category
        )
    assert report.groups[0].influence.value == mean((attributions.amount + attributions.age).abs())
    for error_range in report.error_by_attribution["amount"]:
        inside = attributions.amount.between(error_range.low, error_range.high)
        expected = log_loss(table.y[inside], predictions[inside], sample_weight=table.w[inside])
        assert error_range.loss.value == pytest.approx(expected)
        assert error_range.share == pytest.approx(0.2, abs=0.01)
        assert error_range.residual.value == mean(table.y - predictions, inside)
