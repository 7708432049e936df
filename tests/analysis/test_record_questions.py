import numpy as np
import pandas as pd
import pytest
from lime.lime_tabular import LimeTabularExplainer
from lime.submodular_pick import SubmodularPick
from scipy.stats import ks_2samp, rankdata
from sklearn.neighbors import NearestNeighbors

import skewlight
from skewlight import SkewlightError
from skewlight.analysis.examples.mmd_critic import mmd_critic, rbf_kernel
from skewlight.analysis.examples.queue_summary import summarise_queue
from skewlight.analysis.examples.similar import nearest
from skewlight.analysis.examples.submodular_pick import submodular_pick
from skewlight.analysis.space import space_of
from tests.support import formulas, models

LOW = {"a": 0.5, "b": 0.4, "c": 0.3, "d": 0.5}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    return formulas.register(tmp_path_factory.mktemp("plane"), "plane")


@pytest.fixture(scope="module")
def curved(tmp_path_factory):
    table = formulas.uniform(4_000).assign(y=lambda own: own.a)
    return formulas.register(
        tmp_path_factory.mktemp("curved"), "curved", table, label="y", keep_rows=True
    )


def changes(answer):
    return [{change.feature: change.after for change in own.changes} for own in answer.found]


def test_the_population_is_like_the_training_data_but_none_of_it(bundle):
    space, training = space_of(bundle), models.payments(20_000, 0)
    made = space.population.to_pandas().sample(
        20_000, replace=True, weights=space.weights, random_state=0
    )
    for name in "amount", "age", "speed":
        assert ks_2samp(made[name], training[name]).statistic < 0.03
    assert not (made["age"] % 1).any()
    assert made.merge(training).empty


def test_counterfactuals_stop_at_a_planes_edge(plane):
    # The score is 3.1, so 0.9 is lacking.
    first, second, *_ = changes(skewlight.counterfactuals(plane, LOW))
    assert first == {"a": pytest.approx(0.5 + 0.9 / 4, abs=0.005)}
    assert second == {"b": pytest.approx(0.4 + 0.9 / 2, abs=0.005)}


def test_counterfactuals_leave_fixed_features_alone(plane):
    answer = skewlight.counterfactuals(plane, LOW | {"a": 0.35}, fixed=["a"])
    # b alone cannot make up 1.5, and is the cheaper of the two.
    assert changes(answer) == [{"b": pytest.approx(1, abs=0.01), "c": pytest.approx(0.6, abs=0.02)}]
    assert answer.found[0].features["a"] == 0.35
    assert not skewlight.counterfactuals(plane, LOW, fixed=["a", "b"]).found
    assert not skewlight.counterfactuals(plane, LOW, fixed=list("abcd")).found


def test_counterfactuals_leave_alone_what_was_registered_as_fixed(tmp_path):
    answer = skewlight.counterfactuals(formulas.register(tmp_path, "plane", fixed=["a"]), LOW)
    assert [list(own) for own in changes(answer)] == [["b"]]


def test_counterfactuals_cross_a_flat_model(tmp_path):
    needle = formulas.register(tmp_path, "needle")
    (found,) = changes(skewlight.counterfactuals(needle, LOW))
    assert found == dict.fromkeys("abcd", pytest.approx(0.7, abs=0.01))
    assert not skewlight.counterfactuals(needle, LOW, most_changes=3).found


def test_counterfactuals_avoid_rows_that_cannot_occur(tmp_path):
    twins = formulas.register(tmp_path, "twins", formulas.uniform(4_000).assign(b=lambda t: t.a))
    row = {"a": 0.5, "b": 0.5, "c": 0.55, "d": 0.5}
    assert all("c" in own for own in changes(skewlight.counterfactuals(twins, row)))
    forced = skewlight.counterfactuals(twins, row, fixed=["c"]).found
    assert forced
    assert all(("a", "b") in own.implausible for own in forced)


def test_counterfactuals_reach_a_range(curved):
    answer = skewlight.counterfactuals(curved, LOW, to="2.5..2.6")
    assert answer.found
    for own in answer.found:
        assert 2.5 <= formulas.curved(np.array([list(own.features.values())])) <= 2.6


def test_an_anchor_finds_the_corner(tmp_path):
    corner = formulas.register(tmp_path, "corner")
    found = skewlight.anchor(corner, {"a": 0.9, "b": 0.8, "c": 0.1, "d": 0.9})
    ends = {own.feature: own.low for own in found.conditions if own.high is None}
    assert ends == dict.fromkeys("ab", pytest.approx(0.5, abs=0.03))
    assert len(found.conditions) == 2
    assert found.coverage.low < (1 - ends["a"]) * (1 - ends["b"]) < found.coverage.high
    assert found.reached
    assert not skewlight.anchor(corner, LOW, precision=0.7).conditions


@pytest.mark.parametrize("row", [LOW, dict.fromkeys("abcd", 0.8), LOW | {"a": 0.74}])
def test_an_anchors_figures_hold_on_the_true_distribution(plane, row):
    found = skewlight.anchor(plane, row)
    ranges = dict.fromkeys(row, (0, 1))
    for own in found.conditions:
        exact = own.equals is not None
        ranges[own.feature] = (own.equals,) * 2 if exact else (own.low or 0, own.high or 1)
    low, high = np.transpose(list(ranges.values()))
    assert ((low <= list(row.values())) & (list(row.values()) <= high)).all()
    inside = np.random.default_rng(0).uniform(low, high, (100_000, 4))
    same = (formulas.plane(inside) >= 0.5) == (plane.predict(row) >= 0.5)
    assert same.mean() >= 0.94
    assert found.precision.value == pytest.approx(same.mean(), abs=0.015)
    assert found.coverage.value == pytest.approx(np.prod(high - low), abs=0.02)


def test_lime_agrees_with_the_lime_package(curved):
    row = np.array([0.9, 0.1, 0.85, 0.4])
    theirs = LimeTabularExplainer(
        formulas.uniform(4_000).to_numpy(), "regression", random_state=0
    ).explain_instance(row, formulas.curved, num_features=2, num_samples=50_000)
    ours = skewlight.lime(curved, row, terms=2)
    expected = {"abcd"[j]: weight for j, weight in theirs.local_exp[1]}
    assert {own.feature: own.weight for own in ours.terms} == pytest.approx(expected, abs=0.04)
    assert ours.fit == pytest.approx(theirs.score, abs=0.02)
    assert ours.local_output == pytest.approx(theirs.local_pred[0], abs=0.04)
    assert ours.terms[0].condition.startswith("a > 0.7")
    assert ours.stability == 1


def test_lime_is_unstable_where_terms_are_noise(plane, tmp_path):
    table = pd.concat([formulas.uniform(2_000, n).add_suffix(str(n)) for n in range(3)], axis=1)
    wide = formulas.register(tmp_path, "plane", table)
    found = skewlight.lime(wide, table[:1], terms=5)
    assert found.stability < 0.8
    assert [own.chosen for own in found.terms if own.feature == "a0"] == [1]


def test_lime_weighs_a_category_that_training_never_had(bundle):
    row = {"amount": 95.0, "age": 40, "shop": "new", "speed": 0.1, "noise": 0.0}
    weights = {own.feature: own.weight for own in skewlight.lime(bundle, row).terms}
    # An unseen shop adds nothing, where the others add 0.195 on average.
    assert weights["shop"] == pytest.approx(-0.195, abs=0.12)


def test_similar_rows_are_the_nearest_neighbours(curved):
    table, row = formulas.uniform(4_000), formulas.uniform(1, 5)
    both = pd.concat([table, row])
    influence = np.array(list(curved.manifest.influence.values()))
    places = (
        (rankdata(both, axis=0) / len(both) + both.to_numpy()) / 2 * influence / influence.sum()
    )
    distances, indexes = NearestNeighbors(metric="l1").fit(places[:-1]).kneighbors(places[-1:], 8)
    found = nearest(curved, row, table)
    assert {own.index for own in found} <= set(indexes[0])
    assert [own.distance for own in found] == pytest.approx(distances[0, :5], abs=0.003)
    same = skewlight.similar(curved, table[7:8]).training[0]
    assert (same.distance, same.label, same.differences) == (0, table.a[7], {})


def test_submodular_pick_agrees_with_the_lime_package():
    rows = np.random.default_rng(0).normal(size=(25, 6))
    explainer = LimeTabularExplainer(rows, "regression", random_state=0)
    theirs = SubmodularPick(
        explainer, rows, np.vectorize(np.prod, signature="(n)->()"), "full",
        num_exps_desired=4, num_features=3, num_samples=200,
    )  # fmt: skip
    matrix = pd.DataFrame([dict(own.as_list()) for own in theirs.explanations]).fillna(0)
    assert submodular_pick(matrix.to_numpy(), 4)[0] == theirs.V


def test_prototypes_lower_the_discrepancy_most():
    points = np.random.default_rng(0).normal(size=(60, 3))
    kernel, chosen = rbf_kernel(points), []

    def discrepancy(own):
        return kernel[np.ix_(own, own)].mean() - 2 * kernel[own].mean()

    for _ in range(5):
        chosen.append(min(set(range(60)) - set(chosen), key=lambda i: discrepancy([*chosen, i])))
    assert mmd_critic(points, 5, 0)[0].tolist() == chosen


def test_a_queues_small_cluster_is_a_criticism():
    cluster = np.repeat([0, 1, 2], [3_000, 2_000, 250])
    points = 3 * np.eye(3)[cluster] + np.random.default_rng(0).normal(0, 0.1, (len(cluster), 3))
    found = summarise_queue("abc", points, count=2)
    assert [cluster[own.index] for own in found.prototypes] == [0, 1]
    assert [list(own.reasons) for own in found.varied] == [["a"], ["b"]]
    criticism = next(own for own in found.criticisms if cluster[own.index] == 2)
    assert criticism.share == pytest.approx(250 / 5_250)
    for alike in np.zeros((5, 3)), np.ones((1, 3)):
        found = summarise_queue("abc", alike)
        assert (len(found.prototypes), found.criticisms) == (1, [])


@pytest.mark.parametrize(
    ("question", "options", "words"),
    [
        ("counterfactuals", {"fixed": ["e"]}, "no feature 'e'"),
        ("counterfactuals", {"to": 0}, "already gets class 0"),
        ("counterfactuals", {"to": "maybe"}, "not a class"),
        ("counterfactuals", {"count": 0}, "1 to 20"),
        ("anchor", {"precision": 95}, "from 0.5 to 0.99"),
        ("anchor", {"to": 1}, "does not get class 1"),
        ("lime", {"terms": 0}, "at least one"),
    ],
)
def test_bad_questions_name_their_fault(plane, question, options, words):
    with pytest.raises(SkewlightError, match=words):
        getattr(skewlight, question)(plane, LOW, **options)
    with pytest.raises(SkewlightError, match="one row, but 2"):
        getattr(skewlight, question)(plane, [LOW, LOW])
