"""Similar rows against scikit-learn's nearest neighbours."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

import skewlight
from skewlight.analysis.examples.nearest_rows import nearest_rows
from tests.support import formulas


def test_similar_rows_are_the_nearest_neighbours(curved):
    table = formulas.uniform(4_000)
    row = formulas.uniform(1, 5)
    both = pd.concat([table, row])
    influence = np.array(list(curved.manifest.influence.values()))
    positions = (
        (rankdata(both, axis=0) / len(both) + both.to_numpy()) / 2 * influence / influence.sum()
    )
    distances, indexes = (
        NearestNeighbors(metric="l1").fit(positions[:-1]).kneighbors(positions[-1:], 8)
    )
    neighbours = nearest_rows(curved, row, table)
    assert {neighbour.index for neighbour in neighbours} <= set(indexes[0])
    assert [neighbour.distance for neighbour in neighbours] == pytest.approx(
        distances[0, :5], abs=0.003
    )
    identical = skewlight.similar(curved, table[7:8]).training[0]
    assert identical.distance == 0
    assert identical.label == table.a[7]
    assert identical.differences == {}
