"""Accumulated local effects against closed forms."""

import numpy as np
import pytest

from skewlight.analysis.model.ale import ale
from tests.analysis.helpers import GRID, rows_of
from tests.support import formulas, models


def test_ale_follows_the_data_where_features_are_correlated(curved_from_zero):
    table = formulas.uniform(20_000, 1).assign(c=lambda frame: frame.a)
    # The slope in a is 1 + 4c, and c is a: so a + 2a^2, less its mean.
    curve = ale(curved_from_zero, rows_of(curved_from_zero, table), 0, GRID, 0)
    assert curve == pytest.approx(GRID + 2 * GRID**2 - 7 / 6, abs=0.02)


def test_ale_of_categories(bundle):
    table = models.payments(2_000, 1).assign(speed=0.0)
    effects = np.array([models.SHOPS[name] for name in sorted(models.SHOPS)])
    curve = ale(bundle, rows_of(bundle, table), 2, np.arange(4.0), 1)
    assert curve == pytest.approx(effects - table.shop.map(models.SHOPS).mean(), abs=1e-3)
