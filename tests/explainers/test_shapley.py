import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skewlight import SkewlightError
from skewlight.explainers.explainer import ExplainConfig
from skewlight.explainers.shapley.leverage_shap import sample_pairs
from skewlight.explainers.shapley.permutation_sampling import Permutations
from tests.support.models import dense_network, function_explainer, network_explainer, numeric_rows
from tests.support.oracles import brute_force_shapley, logits, random_weights, relative_error

METHODS = ["exact-shapley", "shapley", "kernel-shap", "sampled-shapley"]
games = st.tuples(st.integers(2, 7), st.integers(0, 10**6))


def table_game(worths):
    """A game given by the worth of each coalition, indexed by its bits."""
    return lambda rows: worths[(rows @ 2 ** np.arange(rows.shape[1])).astype(int)]


def values_of(worths, method="shapley", **question):
    players = len(worths).bit_length() - 1
    explainer = function_explainer(table_game(worths), np.zeros(players))
    return explainer.explain(
        numeric_rows(np.ones(players)), ExplainConfig(method, **question)
    ).attributions[0]


def random_worths(game):
    return np.random.default_rng(game[1]).normal(size=2 ** game[0])


@pytest.mark.parametrize("method", METHODS)
def test_the_known_three_player_game(method):
    worths = np.array([0, 10, 20, 60, 30, 90, 70, 100.0])
    tolerance = 0.3 if method == "sampled-shapley" else 1e-7
    assert values_of(worths, method, max_error=0.002) == pytest.approx([30, 25, 45], abs=tolerance)


@pytest.mark.parametrize("method", METHODS[:2])
class TestAxioms:
    @given(game=games)
    def test_agrees_with_brute_force_and_is_complete(self, method, game):
        worths = random_worths(game)
        found = values_of(worths, method)
        assert found == pytest.approx(
            brute_force_shapley(table_game(worths), np.ones(game[0]), np.zeros(game[0]))
        )
        assert found.sum() == pytest.approx(worths[-1] - worths[0])

    @given(game=games)
    def test_symmetry(self, method, game):
        worths = random_worths(game)
        worths[2::4] = worths[1::4]
        found = values_of(worths, method)
        assert found[0] == pytest.approx(found[1])

    @given(game=games)
    def test_dummy(self, method, game):
        worths = random_worths(game)
        worths[1::2] = worths[::2]
        assert values_of(worths, method)[0] == pytest.approx(0, abs=1e-9)

    @given(game=games)
    def test_additivity(self, method, game):
        one, other = random_worths(game), random_worths((game[0], game[1] + 1))
        assert values_of(one + other, method) == pytest.approx(
            values_of(one, method) + values_of(other, method), abs=1e-7
        )


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    weights, rows = random_weights([12, 32, 16, 1]), np.random.default_rng(1).normal(size=(150, 12))
    explainer = network_explainer(
        dense_network(weights), np.zeros(12), tmp_path_factory.mktemp("network")
    )
    truth = np.array(
        [
            brute_force_shapley(lambda mixed: logits(weights, mixed), row, np.zeros(12))
            for row in rows
        ]
    )
    return explainer, numeric_rows(rows), truth, weights


def test_exact_values_of_a_compiled_network(network):
    explainer, rows, truth, _ = network
    found = explainer.explain(rows, ExplainConfig("exact-shapley"))
    assert relative_error(found.attributions, truth).max() < 1e-4
    assert not found.error.any()


@pytest.mark.parametrize("method", ["kernel-shap", "sampled-shapley"])
@pytest.mark.parametrize("bound", [0.1, 0.03])
def test_the_error_is_bounded_and_honest(network, method, bound):
    explainer, rows, truth, _ = network
    found = explainer.explain(rows, ExplainConfig(method, bound))
    errors = relative_error(found.attributions, truth)
    assert found.converged.all()
    assert (errors < 1.5 * bound).mean() >= 0.95
    assert (errors < np.maximum(2 * found.error, 1e-4)).mean() >= 0.95
    assert errors.mean() > bound / 4, "it spent far more than the bound needs"
    assert found.attributions.sum(axis=1) == pytest.approx(
        found.output - found.baseline_output, abs=1e-5
    )


def test_errors_average_out_over_seeds(network):
    explainer, rows, truth, _ = network
    found = explainer.explain(
        rows[np.zeros(2000, int)],
        ExplainConfig("kernel-shap", 0.2),
        np.arange(2000, dtype=np.uint64),
    )
    assert (
        relative_error(found.attributions.mean(axis=0), truth[0])
        < relative_error(found.attributions, truth[0]).mean() / 4
    )


def test_a_result_does_not_depend_on_its_batch(network):
    explainer, rows, _, _ = network
    together = explainer.explain(rows, ExplainConfig()).attributions
    for part in np.array([7]), np.arange(149, 20, -3):
        assert explainer.explain(rows[part], ExplainConfig()).attributions == pytest.approx(
            together[part], abs=2e-5
        )


def test_batch_sizes_do_not_recompile(network):
    explainer, rows, _, _ = network
    for size in (1, 2, 3, 17, 64, 150, 600, 2_000, 9_000):
        explainer.explain(rows[np.arange(size) % 150], ExplainConfig())
    most = 2 if explainer.device.startswith("CPU") else 5
    assert 1 <= explainer.tile_scorer.kernel.compilations <= most


def test_a_row_out_of_budget_says_so(network):
    explainer, rows, _, _ = network
    found = explainer.explain(rows[:5], ExplainConfig("kernel-shap", 0.001, budget=128))
    assert found.evaluations.max() <= 128
    assert [row["converged"] for row in found] == [False] * 5


def test_several_baselines_give_the_mean(network):
    explainer, rows, _, weights = network
    found = explainer.explain(rows[:2], ExplainConfig("exact-shapley", baselines=rows[5:8]))
    each = [
        brute_force_shapley(lambda mixed: logits(weights, mixed), rows.values[1], foil)
        for foil in rows.values[5:8]
    ]
    assert found.attributions[1] == pytest.approx(np.mean(each, axis=0), abs=1e-5)
    assert found.baseline_output[1] == pytest.approx(
        logits(weights, rows.values[5:8]).mean(), abs=1e-5
    )
    assert len(found[1]["baseline"]) == 3


def test_a_fixed_feature_keeps_its_value_in_the_baseline(network):
    explainer, rows, _, weights = network
    row, foil = rows.values[0], np.zeros(12)
    foil[3] = row[3]
    found = explainer.explain(rows[:1], ExplainConfig("exact-shapley", fixed=("x3",)))[0]
    expected = brute_force_shapley(lambda mixed: logits(weights, mixed), row, foil)
    assert list(found["attributions"].values()) == pytest.approx(expected, abs=1e-5)
    assert found["baseline"]["x3"] == row[3]


@pytest.mark.parametrize("method", [*METHODS, "integrated-gradients"])
def test_a_row_equal_to_its_baseline(network, method):
    found = network[0].explain(numeric_rows(np.zeros(12)), ExplainConfig(method))[0]
    assert set(found["attributions"].values()) == {0}
    assert found["error"] == found["approximation_error"] == 0


def test_exact_values_refuse_too_many_players():
    explainer = function_explainer(lambda rows: rows.sum(axis=1), np.zeros(30))
    with pytest.raises(SkewlightError, match="30 features"):
        explainer.explain(numeric_rows(np.ones(30)), ExplainConfig("exact-shapley"))
    assert explainer.explain(
        numeric_rows(np.arange(30) < 5), ExplainConfig("exact-shapley")
    ).attributions.sum() == pytest.approx(5)


@pytest.mark.parametrize("players", [8, 13, 40])
def test_a_design_covers_every_size_without_repeats_and_extends_itself(players):
    short, long = sample_pairs(players, 96), sample_pairs(players, 127)
    assert (long[:96] == short).all()
    assert len({side.tobytes() for pair in long for side in (pair, ~pair)}) == 2 * 127
    assert set(short.sum(axis=1)) == set(range(1, players // 2 + 1))


def test_the_conventional_error_is_the_mean_change_when_one_sample_is_left_out():
    stage, worths = Permutations(players=5, tiles=1), random_worths((5, 0))
    inside = (stage.words[0][None] >> np.arange(32)[:, None]) & 1
    game = table_game(worths)
    fit = stage.fit(
        (game(inside) - game(1 - inside))[None, None], np.array([[worths[-1] - worths[0]]])
    )

    def gains(order):
        walk = game(np.cumsum(np.eye(5)[order], axis=0))
        return np.diff(walk, prepend=worths[0])[np.argsort(order)]

    orders = np.argsort(-inside.reshape(8, 4, 5).sum(axis=1), axis=1)
    samples = np.array([(gains(order) + gains(order[::-1])) / 2 for order in orders])
    changes = [
        np.abs(np.delete(samples, k, 0).mean(axis=0) - samples.mean(axis=0)).sum() for k in range(8)
    ]
    assert fit.attributions[0, 0] == pytest.approx(samples.mean(axis=0))
    assert fit.instability[0] == pytest.approx(np.mean(changes))
