"""Shapley values of small games that are given as tables: the axioms, and the sampling designs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skewlight import SkewlightError
from skewlight.explainers.explainer import ExplainConfig
from skewlight.explainers.shapley.leverage_shap import sample_pairs
from skewlight.explainers.shapley.permutation_sampling import Permutations
from tests.support.models import function_explainer, numeric_rows
from tests.support.oracles import brute_force_shapley

PLAYERS = st.integers(2, 7)
SEEDS = st.integers(0, 10**6)


def table_game(worths):
    """A model of rows of zeros and ones. A row's bits are the index of its worth in `worths`."""
    return lambda rows: worths[(rows @ 2 ** np.arange(rows.shape[1])).astype(int)]


def random_worths(players, seed):
    return np.random.default_rng(seed).normal(size=2**players)


def shapley_values(worths, method, **settings):
    players = len(worths).bit_length() - 1
    explainer = function_explainer(table_game(worths), np.zeros(players))
    config = ExplainConfig(method, **settings)
    return explainer.explain(numeric_rows(np.ones(players)), config).attributions[0]


@pytest.mark.parametrize("method", ["exact-shapley", "shapley", "kernel-shap", "sampled-shapley"])
def test_the_known_three_player_game(method):
    worths = np.array([0, 10, 20, 60, 30, 90, 70, 100.0])
    tolerance = 0.3 if method == "sampled-shapley" else 1e-7
    values = shapley_values(worths, method, max_error=0.002)
    assert values == pytest.approx([30, 25, 45], abs=tolerance)


@pytest.mark.parametrize("method", ["exact-shapley", "shapley"])
class TestAxioms:
    @given(players=PLAYERS, seed=SEEDS)
    def test_agrees_with_brute_force_and_is_complete(self, method, players, seed):
        worths = random_worths(players, seed)
        values = shapley_values(worths, method)
        expected = brute_force_shapley(table_game(worths), np.ones(players), np.zeros(players))
        assert values == pytest.approx(expected)
        assert values.sum() == pytest.approx(worths[-1] - worths[0])

    @given(players=PLAYERS, seed=SEEDS)
    def test_symmetry(self, method, players, seed):
        worths = random_worths(players, seed)
        # A coalition is worth the same with only player 0 as with only player 1.
        worths[2::4] = worths[1::4]
        values = shapley_values(worths, method)
        assert values[0] == pytest.approx(values[1])

    @given(players=PLAYERS, seed=SEEDS)
    def test_dummy(self, method, players, seed):
        worths = random_worths(players, seed)
        # A coalition is worth the same with player 0 as without.
        worths[1::2] = worths[::2]
        assert shapley_values(worths, method)[0] == pytest.approx(0, abs=1e-9)

    @given(players=PLAYERS, seed=SEEDS)
    def test_additivity(self, method, players, seed):
        first = random_worths(players, seed)
        second = random_worths(players, seed + 1)
        expected = shapley_values(first, method) + shapley_values(second, method)
        assert shapley_values(first + second, method) == pytest.approx(expected, abs=1e-7)


def test_exact_values_refuse_too_many_players():
    explainer = function_explainer(lambda rows: rows.sum(axis=1), np.zeros(30))
    config = ExplainConfig("exact-shapley")
    with pytest.raises(SkewlightError, match="30 features"):
        explainer.explain(numeric_rows(np.ones(30)), config)
    five_features_differ = numeric_rows(np.arange(30) < 5)
    assert explainer.explain(five_features_differ, config).attributions.sum() == pytest.approx(5)


@pytest.mark.parametrize("players", [8, 13, 40])
def test_a_design_covers_every_size_without_repeats_and_extends_itself(players):
    short = sample_pairs(players, 96)
    long = sample_pairs(players, 127)
    assert (long[:96] == short).all()
    assert (
        len({side.tobytes() for coalition in long for side in (coalition, ~coalition)}) == 2 * 127
    )
    assert set(short.sum(axis=1)) == set(range(1, players // 2 + 1))


def test_the_conventional_error_is_the_mean_change_when_one_sample_is_left_out():
    stage = Permutations(players=5, tiles=1)
    worths = random_worths(players=5, seed=0)
    game = table_game(worths)
    coalitions = (stage.words[0][None] >> np.arange(32)[:, None]) & 1
    differences = game(coalitions) - game(1 - coalitions)
    fit = stage.fit(differences[None, None], np.array([[worths[-1] - worths[0]]]))

    def contributions(order):
        worths_along_order = game(np.cumsum(np.eye(5)[order], axis=0))
        return np.diff(worths_along_order, prepend=worths[0])[np.argsort(order)]

    # The tile has 8 orders of 4 coalitions. The sooner a player joins, the more of them it is in.
    orders = np.argsort(-coalitions.reshape(8, 4, 5).sum(axis=1), axis=1)
    samples = np.array(
        [(contributions(order) + contributions(order[::-1])) / 2 for order in orders]
    )
    mean = samples.mean(axis=0)
    changes = [np.abs(np.delete(samples, k, axis=0).mean(axis=0) - mean).sum() for k in range(8)]
    assert fit.attributions[0, 0] == pytest.approx(mean)
    assert fit.instability[0] == pytest.approx(np.mean(changes))
