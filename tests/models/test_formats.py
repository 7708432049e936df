"""Trees, pipelines, ONNX, callables and blends, each against brute force on its own library."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper
from scipy.special import logit
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import make_pipeline

import skewlight
from skewlight import SkewlightError
from tests.support import models
from tests.support.oracles import brute_force_shapley

random = np.random.default_rng(0)
MIXED = pd.DataFrame(
    {
        "a": random.normal(size=800),
        "b": np.where(random.random(800) < 0.2, np.nan, random.integers(-2, 3, 800)),
        "kind of": pd.Categorical(random.choice(list("zxywv"), 800), categories=list("zxywv")),
        "code": pd.Categorical(random.choice([30, 10, 20], 800)),
    }
)
SCORE = (
    MIXED.a * MIXED.b.fillna(2)
    + MIXED["kind of"].isin(["x", "w"]) * (1 + MIXED.a)
    + (MIXED.code == 20)
)
NUMBERS = pd.DataFrame({"a": MIXED.a, "b": MIXED.b.fillna(2), "c": SCORE + random.normal(size=800)})
BINARY, THREE = (SCORE > 1).astype(int), np.digitize(SCORE, [0, 1.5])


def check(model, table, predict, folder, exact=True, rows=None, **options):
    skewlight.register(model, table, folder / "bundle", **options)
    bundle, rows = skewlight.load(folder / "bundle"), table[:12] if rows is None else rows
    assert bool(bundle.explainer.model.forests) == exact
    found = bundle.explain(rows, target=1 if bundle.output.classes else None)
    foil = np.array(list(found[0]["baseline"].values()), object)

    def on_mixes(mixed):
        return predict(pd.DataFrame(mixed, columns=table.columns).astype(rows.dtypes))

    for row, own, output in zip(
        rows.to_numpy(object), found.attributions, found.output, strict=True
    ):
        assert own == pytest.approx(brute_force_shapley(on_mixes, row, foil), abs=2e-4)
        assert output == pytest.approx(np.ravel(on_mixes(row[None]))[0], abs=2e-4)
    return bundle


def centred(margins):
    return margins if margins.ndim == 1 else margins[:, 1] - margins.mean(axis=1)


@pytest.mark.parametrize(
    ("model", "labels", "suffix"),
    [
        (xgboost.XGBClassifier(), BINARY, ".json"),
        (xgboost.XGBClassifier(), THREE, ".ubj"),
        (xgboost.XGBRegressor(objective="count:poisson"), THREE, ".json"),
        (xgboost.XGBRegressor(booster="dart", rate_drop=0.3), SCORE, ".json"),
    ],
)
def test_xgboost(tmp_path, model, labels, suffix):
    model.set_params(
        n_estimators=15, max_depth=4, enable_categorical=True, max_cat_to_onehot=1
    ).fit(MIXED, labels)
    model.save_model(tmp_path / f"model{suffix}")
    bundle = check(
        tmp_path / f"model{suffix}",
        MIXED,
        lambda rows: centred(model.predict(rows, output_margin=True)),
        tmp_path,
    )
    served = model.predict_proba(MIXED) if bundle.output.classes else model.predict(MIXED)
    assert bundle.predict(MIXED) == pytest.approx(
        served[:, 1] if bundle.output.task == "binary" else served, abs=1e-4
    )


def test_xgboost_stops_where_early_stopping_did(tmp_path):
    model = xgboost.XGBRegressor(early_stopping_rounds=5).fit(
        NUMBERS, SCORE, eval_set=[(NUMBERS, -SCORE)], verbose=False
    )
    check(model, NUMBERS, model.predict, tmp_path)


@pytest.mark.parametrize(
    ("model", "labels", "exact"),
    [
        (lightgbm.LGBMClassifier(), BINARY, True),
        (lightgbm.LGBMClassifier(), THREE, True),
        (lightgbm.LGBMRegressor(zero_as_missing=True), SCORE, True),
        (lightgbm.LGBMRegressor(linear_tree=True), SCORE, False),
    ],
)
def test_lightgbm(tmp_path, model, labels, exact):
    model.set_params(n_estimators=15, verbose=-1, min_data_per_group=5).fit(MIXED, labels)
    model.booster_.save_model(tmp_path / "model.txt")
    rows = MIXED[:12].copy()
    rows.loc[0, "a"], rows.loc[1, "kind of"] = np.nan, np.nan
    check(
        tmp_path / "model.txt",
        MIXED,
        lambda own: centred(model.predict(own, raw_score=True)),
        tmp_path,
        exact,
        rows,
    )


@pytest.mark.parametrize(
    ("model", "table", "labels", "scores", "exact"),
    [
        (ensemble.RandomForestClassifier(10), NUMBERS, BINARY, "predict_proba", True),
        (ensemble.ExtraTreesClassifier(5), NUMBERS, THREE, "predict_proba", True),
        (tree.DecisionTreeRegressor(), MIXED[["a", "b"]], SCORE, "predict", True),
        (
            ensemble.GradientBoostingClassifier(n_estimators=10),
            NUMBERS,
            THREE,
            "decision_function",
            True,
        ),
        (
            ensemble.HistGradientBoostingClassifier(max_iter=10),
            MIXED,
            BINARY,
            "decision_function",
            True,
        ),
        (linear_model.LogisticRegression(), NUMBERS, THREE, "decision_function", False),
        (make_pipeline(PCA(2), svm.SVR()), NUMBERS[:100], SCORE[:100], "predict", False),
    ],
)
def test_scikit_learn(tmp_path, model, table, labels, scores, exact):
    answer = getattr(model.fit(table, labels), scores)
    check(
        model,
        table,
        lambda rows: answer(rows)[:, 1] if scores == "predict_proba" else centred(answer(rows)),
        tmp_path,
        exact,
    )


@pytest.mark.parametrize(
    "last",
    [
        ensemble.RandomForestRegressor(5),
        xgboost.XGBRegressor(n_estimators=10),
        linear_model.Ridge(),
    ],
)
def test_a_pipeline_credits_the_original_columns(tmp_path, last):
    table = MIXED.astype({"kind of": object, "code": int})
    encoder = make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["kind of", "code"]),
        (SimpleImputer(add_indicator=True), ["a", "b"]),
        sparse_threshold=1,
    )
    model, rows = make_pipeline(encoder, last).fit(table, SCORE), table[:12].copy()
    rows.loc[0, "kind of"] = "never seen"
    check(
        model,
        table,
        model.predict,
        tmp_path,
        not hasattr(last, "alpha"),
        rows,
        categorical=["code"],
    )


@pytest.mark.parametrize("zipmap", [True, False])
def test_onnx(tmp_path, zipmap):
    model, real = (
        linear_model.LogisticRegression(C=0.01).fit(NUMBERS.to_numpy(), BINARY),
        TensorProto.FLOAT,
    )
    line = {
        "coefficients": [*-model.coef_[0], *model.coef_[0]],
        "intercepts": [-model.intercept_[0], model.intercept_[0]],
    }
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "p"],
            classlabels_ints=[0, 1],
            post_transform="LOGISTIC",
            **line,
            **ml,
        )
    ]
    output = helper.make_tensor_value_info("p", real, [None, 2])
    if zipmap:
        nodes.append(helper.make_node("ZipMap", ["p"], ["maps"], classlabels_int64s=[0, 1], **ml))
        entry = helper.make_map_type_proto(
            TensorProto.INT64, helper.make_tensor_type_proto(real, [])
        )
        output = helper.make_value_info("maps", helper.make_sequence_type_proto(entry))
    label = helper.make_tensor_value_info("label", TensorProto.INT64, [None])
    graph = helper.make_graph(
        nodes, "model", [helper.make_tensor_value_info("x", real, [None, 3])], [label, output]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    (tmp_path / "model.onnx").write_bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    )
    check(
        tmp_path / "model.onnx",
        NUMBERS,
        lambda rows: model.decision_function(rows.to_numpy()),
        tmp_path,
        exact=False,
    )


def test_callables_get_a_matrix_or_a_frame(tmp_path):
    check(
        "tests.support.models:product",
        NUMBERS,
        lambda rows: rows.a * rows.b,
        tmp_path / "one",
        exact=False,
    )
    check(
        models.PAYMENTS,
        models.payments(500, 0),
        lambda rows: logit(models.payment_risk(rows)),
        tmp_path / "two",
        exact=False,
    )


@pytest.mark.parametrize("average", ["prediction", "score"])
def test_a_blend(tmp_path, average):
    one = xgboost.XGBClassifier(n_estimators=8).fit(NUMBERS[["c", "a"]], BINARY)
    other = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1).fit(NUMBERS, BINARY)
    one.save_model(tmp_path / "one.json")
    other.booster_.save_model(tmp_path / "other.txt")
    text = f'average = "{average}"\n'
    text += 'models = [{path = "one.json", weight = 3}, {path = "other.txt"}]'
    (tmp_path / "blend.toml").write_text(text)

    def blended(rows):
        served = np.array(
            [one.predict_proba(rows[["c", "a"]])[:, 1], other.predict_proba(rows)[:, 1]]
        )
        return [0.75, 0.25] @ logit(served) if average == "score" else logit([0.75, 0.25] @ served)

    check(
        tmp_path / "blend.toml",
        NUMBERS[["c", "a", "b"]],
        lambda rows: blended(rows[list(NUMBERS)]),
        tmp_path,
        average == "score",
    )


def test_a_calibrator_changes_the_prediction_and_not_the_attributions(tmp_path):
    model = linear_model.LogisticRegression().fit(NUMBERS, BINARY)
    raw = model.predict_proba(NUMBERS)[:, 1]
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(raw, BINARY)
    bundle = check(
        model, NUMBERS, model.decision_function, tmp_path / "one", exact=False, calibrator=isotonic
    )
    assert bundle.predict(NUMBERS) == pytest.approx(isotonic.predict(raw), abs=1e-6)
    (tmp_path / "platt.json").write_text(json.dumps({"slope": 0.5, "intercept": -1}))
    bundle = skewlight.register(
        model, NUMBERS, tmp_path / "two", calibrator=tmp_path / "platt.json"
    )
    assert logit(bundle.predict(NUMBERS)) == pytest.approx(model.decision_function(NUMBERS) / 2 - 1)


def test_a_file_of_no_known_format(tmp_path):
    (tmp_path / "model.docx").write_text("{}")
    with pytest.raises(SkewlightError, match=r"model\.docx"):
        skewlight.register(tmp_path / "model.docx", NUMBERS, tmp_path / "bundle")
