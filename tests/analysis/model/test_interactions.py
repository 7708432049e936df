"""Friedman's H and the interaction by partial dependence, against closed forms."""

import numpy as np
import pandas as pd
import pytest

from skewlight.analysis.model.friedman_h import friedman_h
from skewlight.analysis.model.pd_interaction import joint_dependence, pd_interaction
from tests.analysis.helpers import GRID, rows_of
from tests.support import formulas


def test_interactions_in_closed_form(curved_from_zero):
    levels = (np.arange(6) + 0.5) / 6
    table = pd.MultiIndex.from_product([levels] * 3 + [[0.5]], names=list("abcd")).to_frame(False)
    overall, pairs = friedman_h(curved_from_zero, rows_of(curved_from_zero, table), [0, 1, 2], 0)
    interaction_variance = 16 * levels.var() ** 2
    assert pairs[0, 2].h ** 2 == pytest.approx(
        interaction_variance / (9 * levels.var() + interaction_variance)
    )
    assert overall[2].h ** 2 == pytest.approx(
        interaction_variance / formulas.curved(table.to_numpy()).var()
    )
    assert pairs[0, 1].h == 0
    assert pairs[1, 2].h == 0
    assert overall[1].h == 0

    def by_dependence(other):
        surface = joint_dependence(
            curved_from_zero, rows_of(curved_from_zero, table), {0: GRID, other: GRID}, 0
        )
        return pd_interaction(surface, (False, False))

    # The spread over one feature is the other's slope times the grid's.
    slopes = np.std(1 + 4 * GRID, ddof=1), np.std(np.abs(4 * GRID - 2), ddof=1)
    assert by_dependence(2) == pytest.approx(np.mean(slopes) * GRID.std(ddof=1))
    assert by_dependence(1) == pytest.approx(0, abs=1e-12)
