"""The quartile shares that are computed from histograms, compared with counting the values."""

import numpy as np
import pytest

from skewlight.monitors.quartiles import quartile_shares
from skewlight.stats import bins


def test_quartiles_agree_with_counting_the_values():
    random = np.random.default_rng(0)
    training = random.normal(size=50_000)
    live = random.normal(0.7, 2, size=50_000)
    edges, _ = bins.numeric_bins(training, np.ones(len(training)))
    counts = [bins.count(bins.bin_numbers(values, edges)[:, None]) for values in (live, training)]
    quarters = np.searchsorted(np.quantile(training, [0.25, 0.5, 0.75]), live)
    assert quartile_shares(*counts)[0] == pytest.approx(
        np.bincount(quarters) / len(live), abs=0.005
    )
    # Unchanged values give a quarter each, even if most of them are in one bin.
    lumpy = bins.count(np.array([[20]] * 9 + [[30]]))
    assert quartile_shares(lumpy, lumpy)[0] == pytest.approx([0.25] * 4)
