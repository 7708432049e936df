import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit
from sklearn import inspection
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import skewlight
from harness.running import event_lines
from skewlight import SkewlightError
from skewlight.analysis.model.ale import ale
from skewlight.analysis.model.friedman_h import friedman_h
from skewlight.analysis.model.partial_dependence import ice
from skewlight.analysis.model.pd_interaction import joint_dependence, pd_interaction
from skewlight.analysis.model.warnings import find_warnings
from skewlight.demo import flights
from skewlight.stats.intervals import estimate, holm, stretches
from skewlight.tables.columns import to_rows
from tests.support import formulas, models

ZERO = dict.fromkeys("abcd", 0.0)
GRID = np.linspace(0, 1, 11)


@pytest.fixture(scope="module")
def curved(tmp_path_factory):
    return formulas.register(tmp_path_factory.mktemp("curved"), "curved", baseline=ZERO)


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    table = formulas.uniform(1_500)
    labels = formulas.curved(table.to_numpy())
    model = HistGradientBoostingRegressor(max_iter=20, max_depth=3).fit(table, labels)
    return skewlight.register(model, table, tmp_path_factory.mktemp("trees") / "b"), model


def rows_of(bundle, table):
    return to_rows(table, bundle.schema.features)


def difference(comparison, measure, feature=None):
    return next(d for d in comparison.differences if (d.measure, d.feature) == (measure, feature))


def test_partial_dependence_and_ice_agree_with_scikit_learn(trees):
    (bundle, model), table = trees, formulas.uniform(200, 1)
    settings = {"custom_values": {0: GRID, 2: GRID}, "method": "brute"}
    theirs = inspection.partial_dependence(model, table, [0], kind="both", **settings)
    ours = ice(bundle, rows_of(bundle, table), 0, GRID, 0)
    assert ours.plain == pytest.approx(theirs.individual[0])
    assert ours.partial_dependence == pytest.approx(theirs.average[0])
    surface = joint_dependence(bundle, rows_of(bundle, table), {0: GRID, 2: GRID}, 0)
    assert surface == pytest.approx(
        inspection.partial_dependence(model, table, [0, 2], **settings).average[0]
    )


def test_centred_and_derivative_ice(curved):
    table = formulas.uniform(50, 1)
    curves, slopes = (
        ice(curved, rows_of(curved, table), 0, GRID, 0),
        1 + 4 * table[["c"]].to_numpy(),
    )
    assert curves.centred == pytest.approx(slopes * GRID)
    assert curves.derivative == pytest.approx(np.tile(slopes, len(GRID)))


def test_ale_follows_the_data_where_features_are_correlated(curved):
    table = formulas.uniform(20_000, 1).assign(c=lambda own: own.a)
    # The slope in a is 1 + 4c, and c is a: so a + 2a^2, less its mean.
    found = ale(curved, rows_of(curved, table), 0, GRID, 0)
    assert found == pytest.approx(GRID + 2 * GRID**2 - 7 / 6, abs=0.02)


def test_ale_of_categories(bundle):
    table = models.payments(2_000, 1).assign(speed=0.0)
    effects = np.array([models.SHOPS[name] for name in sorted(models.SHOPS)])
    found = ale(bundle, rows_of(bundle, table), 2, np.arange(4.0), 1)
    assert found == pytest.approx(effects - table.shop.map(models.SHOPS).mean(), abs=1e-3)


def test_interactions_in_closed_form(curved):
    levels = (np.arange(6) + 0.5) / 6
    table = pd.MultiIndex.from_product([levels] * 3 + [[0.5]], names=list("abcd")).to_frame(False)
    overall, pairs = friedman_h(curved, rows_of(curved, table), [0, 1, 2], 0)
    product = 16 * levels.var() ** 2
    assert pairs[0, 2].h ** 2 == pytest.approx(product / (9 * levels.var() + product))
    assert overall[2].h ** 2 == pytest.approx(product / formulas.curved(table.to_numpy()).var())
    assert (pairs[0, 1].h, pairs[1, 2].h, overall[1].h) == (0, 0, 0)

    def by_dependence(other):
        surface = joint_dependence(curved, rows_of(curved, table), {0: GRID, other: GRID}, 0)
        return pd_interaction(surface, (False, False))

    # The spread over one feature is the other's slope times the grid's.
    slopes = np.std(1 + 4 * GRID, ddof=1), np.std(np.abs(4 * GRID - 2), ddof=1)
    assert by_dependence(2) == pytest.approx(np.mean(slopes) * GRID.std(ddof=1))
    assert by_dependence(1) == pytest.approx(0, abs=1e-12)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_permutation_importance_agrees_with_scikit_learn(trees):
    (bundle, model), table = trees, formulas.uniform(1_000, 1)
    labels = formulas.curved(table.to_numpy())
    theirs = inspection.permutation_importance(
        model, table, labels, scoring="neg_mean_squared_error", n_repeats=20, random_state=0
    )
    ours = skewlight.report(bundle, table.assign(y=labels), label="y", feature=["d"])
    found = [ours.permutation_importance.rises[name].value for name in "abcd"]
    assert found == pytest.approx(theirs.importances_mean, rel=0.03, abs=1e-3)


def test_influences_and_errors_are_weighted_means(bundle):
    table, random = models.payments(2_000, 1), np.random.default_rng(0)
    table.loc[::4, "age"] = np.nan
    sizes = pd.DataFrame(bundle.explain(table).attributions, columns=list(table))
    served = bundle.predict(table)
    table = table.assign(w=random.integers(1, 9, 2_000), y=1 * (random.random(2_000) < served))
    found = skewlight.report(bundle, table, weight="w", label="y", group=["both=a*"])

    def mean(values, where=slice(None)):
        return pytest.approx(np.average(values[where], weights=table.w[where]))

    assert found.influence == {name: mean(sizes[name].abs()) for name in sizes}
    age = next(own for own in found.features if own.feature == "age")
    assert age.present == mean(table.age.notna())
    assert age.influence_where_present.value == mean(sizes.age.abs(), table.age.notna())
    for own in found.categories["shop"]:
        assert own.mean_attribution.value == mean(sizes.shop, table.shop == own.category)
    assert found.groups[0].influence.value == mean((sizes.amount + sizes.age).abs())
    for own in found.error_by_attribution["amount"]:
        inside = sizes.amount.between(own.low, own.high)
        expected = log_loss(table.y[inside], served[inside], sample_weight=table.w[inside])
        assert (own.loss.value, own.share) == (
            pytest.approx(expected),
            pytest.approx(0.2, abs=0.01),
        )
        assert own.residual.value == mean(table.y - served, inside)


def test_a_sample_of_a_long_table_stands_for_it(curved):
    table = formulas.uniform(20_000, 1).assign(w=lambda own: own.b)
    found = skewlight.report(curved, table, weight="w", max_rows=2_000, feature=["b"])
    own = next(own.influence for own in found.features if own.feature == "b")
    assert own.value == pytest.approx(np.average(table.b**2, weights=table.w), abs=0.02)
    assert 0.02 < own.high - own.low < 0.03
    assert found.scope.explained == pytest.approx(2_000, rel=0.1)


@pytest.mark.parametrize("layout", [("", "\n", ""), ("", "\r", "\r"), ("[", ",", "]")])
def test_labels_among_events_are_not_rows(bundle, tmp_path, layout):
    start, between, end = layout
    lines = [
        *map(bytes.decode, event_lines(bundle, models.payments(9, 1))),
        '{"id":"e1","label":1}',
    ]
    (tmp_path / "events.json").write_text(start + between.join(lines) + end, newline="")
    scope = skewlight.report(bundle, tmp_path / "events.json", feature=["age"]).scope
    assert (scope.rows, scope.labelled, scope.since) == (9, 1, "2026-01-01T00:00:00Z")


def test_slices_are_compared_by_welchs_test(curved):
    table = formulas.uniform(400, 1)
    found = skewlight.report(curved, table, compare=["d<0.3", "d=0.5.."], feature=["a"]).slices
    theirs = stats.ttest_ind(
        table.b[table.d >= 0.5] ** 2, table.b[table.d < 0.3] ** 2, equal_var=False
    )
    own = difference(found, "influence", "b")
    assert own.p == pytest.approx(theirs.pvalue)
    assert (own.difference.low, own.difference.high) == pytest.approx(theirs.confidence_interval())
    assert not any(own.significant for own in found.differences)


def test_simpsons_paradox_is_named(curved):
    table = formulas.uniform(4_000, 1)
    # Treated rows mostly have a high a, and within any range of a they have a lower b.
    treated = np.random.default_rng(0).random(4_000) < 0.1 + 0.8 * table.a
    table = table.assign(treated=treated, b=np.where(treated, table.b / 2, table.b))
    found = skewlight.report(curved, table, compare=["treated=true"], feature=["a"])
    (reversal,) = [own for own in found.slices.reversals if own.measure == "prediction"]
    assert (reversal.by, len(reversal.slices)) == ("a", 4)
    assert reversal.like_for_like.high < 0 < reversal.overall
    assert "lower at an equal mix of a" in found.to_html()


def test_versions_are_compared_by_paired_tests(curved, tmp_path):
    other, table = formulas.register(tmp_path, "steeper"), formulas.uniform(1_000, 1)
    with pytest.raises(SkewlightError, match=r"different baselines \(a is 0 in one"):
        skewlight.report(curved, table, versus=other)
    found = skewlight.report(
        curved, table, versus=other, same_baseline=True, feature=["a"]
    ).versions
    theirs = stats.ttest_rel(other.predict(table), curved.predict(table))
    own = difference(found, "prediction").difference
    assert (own.low, own.high) == pytest.approx(theirs.confidence_interval())
    assert difference(found, "influence", "a").difference.value == pytest.approx(0, abs=1e-6)
    assert not difference(found, "influence", "a").significant
    assert difference(found, "influence", "d").significant
    ((by, slices),) = [(own.by, list(own.slices)) for own in found.reversals]
    assert (by, [text[:7] for text in slices]) == ("b", ["b \u2264 0.2"])


def test_intervals_hold_where_neighbours_in_time_move_together():
    random, times, weights = np.random.default_rng(0), np.arange(6_400.0), np.ones(6_400)
    values = np.repeat(random.normal(size=(128, 400)), 50, axis=0)
    assert (estimate(values, weights).p < 0.05).mean() > 0.5
    assert (estimate(values, weights, blocks=stretches(times, weights)).p < 0.05).mean() < 0.08
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """A model with a leak of a rare label, two identifiers, and things that it never uses."""
    table, random = models.payments(4_000, 0), np.random.default_rng(1)
    label = random.random(4_000) < models.payment_risk(table) / 4
    table = table.assign(
        refunded=1.0 * (label & (random.random(4_000) < 0.9)),
        serial=np.arange(4_000) + 70_000,
        customer=random.permutation(4_000),
        constant=1.0,
        till=pd.Categorical(random.choice(list("pqrstu"), 4_000, p=[0.497] * 2 + [0.0015] * 4)),
    ).astype({"shop": "category"})
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(table, label)
    return skewlight.register(model, table, tmp_path_factory.mktemp("flawed") / "b"), table


def test_a_planted_leak_is_flagged(flawed):
    found = skewlight.report(*flawed, feature=["refunded"]).to_dict()["warnings"]
    kinds = {(own["kind"], own["feature"]) for own in found}
    assert kinds >= {
        ("dominant", "refunded"),
        ("identifier", "serial"),
        ("identifier", "customer"),
        ("droppable-feature", "constant"),
    }
    bundle, table = flawed
    for name in table:
        shuffled = table.assign(**{name: table[name].to_numpy()[::-1]})
        moved = np.std(logit(bundle.predict(shuffled)) - logit(bundle.predict(table)))
        assert (("droppable-feature", name) in kinds) == (moved < 0.002), name


def test_the_demo_model_gets_no_warning(tmp_path):
    training = flights.split_flights()[0]
    model = flights.train_network(training, training[flights.LABEL])
    bundle = skewlight.register(model, training, tmp_path / "b", threshold=0.22, method="shapley")
    assert find_warnings(bundle, training) == []


def test_text_identifiers_and_idle_categories_are_flagged(tmp_path):
    table = models.payments(2_000, 0).assign(noise=[f"order-{n}" for n in range(2_000)])
    table.loc[:29, "shop"] = ["x", "y", "z"] * 10
    bundle = skewlight.register(models.PAYMENTS, table, tmp_path / "b")
    found = {(own.kind, own.feature): own.categories for own in find_warnings(bundle, table)}
    # north adds nothing, as an unseen shop does.
    assert found["droppable-categories", "shop"] == ("north", "x", "y", "z")
    assert ("identifier", "noise") in found


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"compare": ["a>2"]}, "No row is in the slice a>2"),
        ({"compare": ["a<2"]}, "no rest"),
        ({"compare": ["a=high"]}, "Cannot read the slice"),
        ({"where": ["e=1"]}, "no column 'e'"),
        ({"where": ["a"]}, "neither a slice nor a period"),
        ({"since": "2020-01-01"}, "give --time"),
        ({"group": ["g=x*"]}, "no attributed feature matches"),
        ({"target": "1"}, "it has none"),
    ],
)
def test_bad_options_name_their_fault(curved, options, words):
    with pytest.raises(SkewlightError, match=words):
        skewlight.report(curved, formulas.uniform(50), **options)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_few_rows_make_a_report(bundle, count):
    table = models.payments(count, 1).assign(y=1, amount=np.nan, shop="<i>new</i>")
    found = skewlight.report(bundle, table, label="y")
    assert (found.to_dict()["features"][0]["influence"]["low"] is None) == (count == 1)
    assert "&lt;i&gt;new" in found.to_html()
