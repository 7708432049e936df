"""Partial dependence and ICE against scikit-learn and closed forms."""

import numpy as np
import pytest
from sklearn import inspection

from skewlight.analysis.model.partial_dependence import ice
from skewlight.analysis.model.pd_interaction import joint_dependence
from tests.analysis.helpers import GRID, rows_of
from tests.support import formulas


def test_partial_dependence_and_ice_agree_with_scikit_learn(trees):
    bundle, model = trees
    table = formulas.uniform(200, 1)
    settings = {"custom_values": {0: GRID, 2: GRID}, "method": "brute"}
    oracle = inspection.partial_dependence(model, table, [0], kind="both", **settings)
    curves = ice(bundle, rows_of(bundle, table), 0, GRID, 0)
    assert curves.outputs == pytest.approx(oracle.individual[0])
    assert curves.partial_dependence == pytest.approx(oracle.average[0])
    surface = joint_dependence(bundle, rows_of(bundle, table), {0: GRID, 2: GRID}, 0)
    assert surface == pytest.approx(
        inspection.partial_dependence(model, table, [0, 2], **settings).average[0]
    )


def test_centred_and_derivative_ice(curved_from_zero):
    table = formulas.uniform(50, 1)
    curves = ice(curved_from_zero, rows_of(curved_from_zero, table), 0, GRID, 0)
    slopes = 1 + 4 * table[["c"]].to_numpy()
    assert curves.centred == pytest.approx(slopes * GRID)
    assert curves.derivative == pytest.approx(np.tile(slopes, len(GRID)))
