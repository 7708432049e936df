"""A table of four numbers, and a check of a network's attributions against brute force."""

import numpy as np
import pandas as pd
import pytest

from tests.support.oracles import brute_force_shapley

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 4)), columns=list("abcd"))
#: The row that is explained.
ROW = TABLE.to_numpy()[3]
#: The baseline that registration chooses for this table.
MEDIANS = TABLE.median().to_numpy()


def explain_and_check(bundle, predict, **options):
    """Explain ROW, assert that the result is the Shapley values of `predict`, and return it."""
    explanations = bundle.explain(ROW, method="shapley", **options)
    expected = brute_force_shapley(predict, ROW, MEDIANS)
    assert explanations.attributions[0] == pytest.approx(expected, abs=2e-4)
    assert explanations.output[0] == pytest.approx(np.ravel(predict(ROW[None]))[0], abs=2e-4)
    return explanations[0]
