"""Registration gives the model's own answers, or refuses, where a model is easy to misread."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPClassifier

import skewlight
from skewlight import SkewlightError
from skewlight.models.backend import load_keras
from tests.support.model_zoo import encoded, small_xgboost, table_with

RELEASED_BUNDLES = Path(__file__).parents[1] / "release" / "fixtures" / "bundles"
random = np.random.default_rng(0)
TABLE = pd.DataFrame(random.normal(size=(200, 2)).astype("float32"), columns=["a", "b"])
LABELS = (TABLE.a + TABLE.b + random.logistic(size=200) > 0).astype(int)


def registered(model, table, folder, **options):
    """The bundle as loaded from its files, so that nothing depends on the model in memory."""
    skewlight.register(model, table, folder / "bundle", method="shapley", **options)
    return skewlight.load(folder / "bundle")


def network(outputs, activation, dtype=None):
    keras = load_keras()
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "relu", dtype=dtype)]
    layers.append(keras.layers.Dense(outputs, activation, dtype=dtype))
    return keras.Sequential([keras.Input((2,)), *layers])


def test_a_quantized_network_is_explained_as_it_is_served(tmp_path):
    model = network(1, "sigmoid")
    model.quantize("int8")
    bundle = registered(model, TABLE, tmp_path)
    assert bundle.manifest.model.black_box
    assert bundle.predict(TABLE) == pytest.approx(np.ravel(model(TABLE.to_numpy())), abs=1e-5)


@pytest.mark.parametrize(
    ("outputs", "activation", "dtype", "error"),
    [(3, "sigmoid", None, 1e-5), (3, "softmax", "mixed_float16", 5e-3)],
)
def test_a_network_keeps_its_gradients_where_it_can(tmp_path, outputs, activation, dtype, error):
    model = network(outputs, activation, dtype)
    bundle = registered(model, TABLE, tmp_path)
    assert bundle.explainer.model.network
    assert bundle.predict(TABLE) == pytest.approx(np.array(model(TABLE.to_numpy())), abs=error)


def test_a_saved_model_with_a_sigmoid_for_each_class(tmp_path):
    model = network(3, "sigmoid")
    model.export(tmp_path / "exported", verbose=False)
    bundle = registered(tmp_path / "exported", TABLE, tmp_path)
    assert bundle.predict(TABLE) == pytest.approx(np.array(model(TABLE.to_numpy())), abs=1e-5)


@pytest.mark.parametrize("objective", ["survival:aft", "binary:logitraw", "rank:ndcg"])
def test_a_booster_that_predicts_a_value_stays_exact(tmp_path, objective):
    days = np.exp(TABLE.a)
    data = xgboost.DMatrix(TABLE, LABELS, label_lower_bound=days, label_upper_bound=days)
    booster = xgboost.train({"objective": objective, "nthread": 1}, data, 4)
    bundle = registered(booster, TABLE.assign(y=LABELS), tmp_path, label="y")
    assert bundle.explainer.model.forests
    assert bundle.predict(TABLE) == pytest.approx(booster.predict(data), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("saved_by", ["estimator", "booster"])
@pytest.mark.parametrize("trees", [None, "best", "all"])
def test_early_stopping_is_read_as_the_file_was_saved_or_as_asked(tmp_path, saved_by, trees):
    model = xgboost.XGBRegressor(early_stopping_rounds=3, n_jobs=1)
    model.fit(TABLE, LABELS, eval_set=[(TABLE, 1 - LABELS)], verbose=False)
    saver = model if saved_by == "estimator" else model.get_booster()
    saver.save_model(tmp_path / "model.json")
    bundle = registered(tmp_path / "model.json", TABLE, tmp_path, trees=trees)
    stops = trees == "best" or (trees is None and saved_by == "estimator")
    expected = model.predict(TABLE) if stops else model.get_booster().inplace_predict(TABLE)
    assert bundle.predict(TABLE) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_the_order_of_categories_comes_from_the_model_and_trees_stay_exact(tmp_path, library):
    cities = ["Zürich", "Genève", "Bern", "Köln", "Évian"]
    table = TABLE.assign(city=pd.Categorical(random.choice(cities, 200), cities, ordered=True))
    if library == "xgboost":
        model = small_xgboost(xgboost.XGBRegressor)
    else:
        model = lightgbm.LGBMRegressor(n_estimators=4, verbose=-1, n_jobs=1)
    model.fit(table, table.a + table.city.cat.codes)
    table.to_csv(tmp_path / "training.csv", index=False)
    bundle = registered(model, tmp_path / "training.csv", tmp_path)
    assert bundle.explainer.model.forests
    assert bundle.predict(table) == pytest.approx(model.predict(table), abs=1e-5)


def test_anomalies_are_the_rare_rows(tmp_path):
    model = IsolationForest(n_estimators=5, contamination=0.05, random_state=0).fit(TABLE)
    bundle = registered(model, TABLE, tmp_path)
    served = model.predict(TABLE)[:, None]
    assert bundle.manifest.rarity.flags(served, served).tolist() == (served[:, 0] < 0).tolist()
    assert bundle.explain(TABLE[:5]).output == pytest.approx(model.decision_function(TABLE[:5]))


def by_spelling(rows):
    """Tells 2 from 2.0 and True from 1, and gives missing text a value of its own."""
    home = rows["home"].map({" own": 1, " rent": 2}).mask(rows["home"].isna(), 4).fillna(0)
    plan = rows["plan"].astype(str)
    member = rows["member"].astype(str)
    return (home + 10 * (plan == "2") + 100 * (member == "True")).to_numpy(float)


@pytest.mark.parametrize("source_kind", ["csv", "nullable"])
def test_a_function_gets_the_types_and_spellings_of_its_table(tmp_path, source_kind):
    homes = [" own", " rent", "NA", " own", " rent"]
    lines = [f"{row % 4 + 1},{row % 3 == 0},{homes[row % 5]}" for row in range(60)]
    (tmp_path / "training.csv").write_text("\n".join(["plan,member,home", *lines]))
    table = pd.read_csv(tmp_path / "training.csv")
    source = tmp_path / "training.csv" if source_kind == "csv" else table.convert_dtypes()
    bundle = registered(f"{__name__}:by_spelling", source, tmp_path)
    assert bundle.predict(source).tolist() == by_spelling(table).tolist()
    # A row without a plan must not turn its neighbour's 2 into 2.0.
    rows = [{"plan": plan, "member": False, "home": " own"} for plan in (None, 2, 2.5, 2)]
    assert bundle.predict(rows).tolist() == [1, 11, 1, 11]


def unsteady(rows):
    return rows[:, 0] + np.random.default_rng().normal(size=len(rows))


def test_a_model_that_answers_differently_each_time_is_refused(tmp_path):
    with pytest.raises(SkewlightError, match="answers differently each time"):
        registered(f"{__name__}:unsteady", TABLE, tmp_path)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    "model",
    [RandomForestClassifier(2), MLPClassifier(4, max_iter=5), LinearRegression(), small_xgboost()],
)
def test_a_model_of_several_outputs_is_refused(tmp_path, model):
    model.fit(TABLE, (TABLE > 0).to_numpy(int))
    with pytest.raises(SkewlightError, match=r"has 2 (separate )?outputs"):
        registered(model, TABLE, tmp_path)


def test_a_table_with_other_categories_than_the_model_is_refused(tmp_path):
    table, risk = table_with("accented", random)
    model = encoded(LinearRegression()).fit(table, risk)
    with pytest.raises(SkewlightError, match=r"'kind' holds 'BERN'.*fitted on.*'Bern'"):
        registered(model, table.assign(kind=table.kind.str.upper()), tmp_path)
    bundle = registered(model, table.replace({"Köln": "Koeln"}), tmp_path)
    assert "not fitted on: 'Koeln'" in bundle.manifest.notes[0]


def test_a_column_of_mixed_types_is_refused_unless_the_model_knows_its_categories(tmp_path):
    table = pd.DataFrame({"plan": 1, "member": True, "home": [" own", 7] * 5})
    with pytest.raises(SkewlightError, match="'home' mixes text and numbers"):
        registered(f"{__name__}:by_spelling", table, tmp_path)


@pytest.mark.parametrize("name", sorted(path.name for path in RELEASED_BUNDLES.iterdir()))
def test_only_a_wrong_bundle_of_the_release_must_be_registered_again(name, monkeypatch, caplog):
    monkeypatch.syspath_prepend(RELEASED_BUNDLES.parent)
    problem = skewlight.load(RELEASED_BUNDLES / name).registration_problem()
    assert "Cannot compare" not in caplog.text
    if name == "missing_marker":
        assert "must be registered again" in problem
    else:
        assert problem is None


def test_numbers_that_the_model_encodes_are_categories_and_can_be_sliced(tmp_path):
    table, risk = table_with("integers", random)
    model = encoded(LinearRegression()).fit(table, risk)
    bundle = registered(model, table, tmp_path, slice=["kind=15..30"])
    (kind_slice,) = bundle.manifest.slices
    assert bundle.schema.features[1].categories[int(kind_slice.low) : int(kind_slice.high)] == (
        "20",
    )


def test_a_utf8_table_with_symbols_keeps_its_categories(tmp_path):
    table, risk = table_with("accented", random)
    model = encoded(LinearRegression()).fit(table, risk)
    path = tmp_path / "training.csv"
    path.write_text(table.to_csv(index=False).replace("-", "\u2212"), "utf-8")
    assert registered(model, path, tmp_path).predict(path) == pytest.approx(model.predict(table))
