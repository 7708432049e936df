"""MMD-critic's prototypes against a direct computation of the discrepancy."""

import numpy as np

from skewlight.analysis.examples.mmd_critic import mmd_critic, rbf_kernel


def test_prototypes_lower_the_discrepancy_most():
    points = np.random.default_rng(0).normal(size=(60, 3))
    kernel = rbf_kernel(points)
    chosen = []

    def discrepancy(indexes):
        return kernel[np.ix_(indexes, indexes)].mean() - 2 * kernel[indexes].mean()

    for _ in range(5):
        chosen.append(min(set(range(60)) - set(chosen), key=lambda i: discrepancy([*chosen, i])))
    assert mmd_critic(points, 5, 0)[0].tolist() == chosen
