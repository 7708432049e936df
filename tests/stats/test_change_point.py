"""The change point, against a search that uses scipy's G-test and binomial likelihoods."""

import numpy as np
import pytest
from scipy import stats

from skewlight.stats import change_point
from skewlight.stats.constants import ENDED_LOG_LIKELIHOOD


def draw_blocks(shares, seed):
    random = np.random.default_rng(seed)
    among = random.integers(200, 300, len(shares))
    return random.binomial(among, shares), among


@pytest.mark.parametrize("seed", range(10))
def test_the_onset_is_the_start_with_the_largest_g_statistic(seed):
    # The change is so weak that the best start differs from seed to seed.
    inside, among = draw_blocks([0.1] * 8 + [0.11] * 8, seed)

    def g_statistic(start):
        table = [[inside[start:].sum(), (among - inside)[start:].sum()], [500, 4_500]]
        return stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic

    assert change_point.onset(inside, among, 500, 5_000) == max(range(16), key=g_statistic)


@pytest.mark.parametrize("new_share", [0.0, 0.3])
@pytest.mark.parametrize("start", [0, 7, 19])
def test_a_clear_change_is_placed_at_its_first_block(start, new_share):
    inside, among = draw_blocks([0.1] * start + [new_share] * (20 - start), seed=start)
    assert change_point.onset(inside, among, 10_000, 100_000) == start


@pytest.mark.parametrize("min_blocks", [1, 4])
def test_a_change_has_ended_when_some_last_blocks_fit_the_base_far_better(min_blocks):
    verdicts = set()
    for seed in range(30):
        inside, among = draw_blocks([0.2] * 8 + [0.1] * (seed % 5), seed)
        changed_share = (inside.sum() + 0.5) / (among.sum() + 1)
        under_base = stats.binom.logpmf(inside, among, 0.1)
        under_change = stats.binom.logpmf(inside, among, changed_share)
        expected = any(
            (under_base - under_change)[-count:].sum() > ENDED_LOG_LIKELIHOOD
            for count in range(min_blocks, len(inside) + 1)
        )
        assert change_point.has_ended(inside, among, 0.1, min_blocks) == expected
        verdicts.add(expected)
    assert verdicts == {True, False}
