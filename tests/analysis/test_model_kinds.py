"""Every question and the report, on every kind of model.

Each maker returns a model, its training table, and the options with which to register it.
"""

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

import skewlight
from harness import media
from skewlight.demo import flights
from tests.support import formulas, models

TABLE = models.payments(1_000, 0)
RISK = models.payment_risk(TABLE)
TABLE_WITH_GAPS = TABLE.assign(age=TABLE.age.mask(TABLE.index % 7 == 0))


def network(folder):
    labels = np.digitize(RISK, [0.05, 0.2])
    numbers = ["amount", "age", "speed", "noise"]
    loss = "sparse_categorical_crossentropy"
    model = flights.train_network(TABLE_WITH_GAPS, labels, ["shop"], numbers, 3, loss, epochs=4)
    return model, TABLE_WITH_GAPS.assign(y=labels), {"label": "y", "group": ["size=amount,speed"]}


def one_hot_trees(folder):
    import xgboost

    table = pd.get_dummies(TABLE_WITH_GAPS, dtype=float)
    model = xgboost.XGBClassifier(n_estimators=15, max_depth=3).fit(table, RISK > 0.2)
    return model, table.assign(w=1 + 3 * (RISK < 0.2)), {"weight": "w"}


def regression_trees(folder):
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=15, num_leaves=8, learning_rate=0.3, verbose=-1)
    model.fit(TABLE_WITH_GAPS.astype({"shop": "category"}), 100 * RISK)
    return model, TABLE_WITH_GAPS.assign(y=100 * RISK), {"label": "y"}


def pipeline(folder):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    labels = np.where(RISK > 0.2, "stop", "go")
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression(max_iter=500)).fit(TABLE, labels)
    calibrator = skewlight.Calibrator(slope=0.5, intercept=-1)
    return model, TABLE.assign(y=labels), {"label": "y", "calibrator": calibrator}


def onnx_plane(folder):
    weights = numpy_helper.from_array(np.array([[4], [-2], [-2], [0]], np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Sigmoid", ["z"], ["p"])],
        "plane",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 4])],
        [helper.make_tensor_value_info("p", TensorProto.FLOAT, [None, 1])],
        [weights],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (folder / "plane.onnx").write_bytes(model.SerializeToString())
    return folder / "plane.onnx", formulas.uniform(1_000), {}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("make", [network, one_hot_trees, regression_trees, pipeline, onnx_plane])
def test_every_answer_holds_on_the_model(make, tmp_path):
    model, table, options = make(tmp_path)
    bundle = skewlight.register(model, table, tmp_path / "bundle", keep_rows=True, **options)
    rows = table[list(bundle.schema.names)][:3].to_dict("records")
    if "shop" in rows[0]:
        rows[0]["shop"] = "unheard of"
    for row in rows:
        answer = skewlight.counterfactuals(bundle, row)
        assert answer.found
        for counterfactual in answer.found:
            assert bundle.predict(counterfactual.features)[0] == pytest.approx(
                counterfactual.prediction
            )
            assert counterfactual.decision != answer.decision or not bundle.output.classes
            shop_flags = [
                value for name, value in counterfactual.features.items() if "shop_" in name
            ]
            assert sum(shop_flags) == (1 if make is one_hot_trees else 0)
        rule = skewlight.anchor(bundle, row)
        assert rule.precision.value > 0.94
        assert all(condition.text for condition in rule.conditions)
        linear_model = skewlight.lime(bundle, row)
        assert linear_model.output == pytest.approx(bundle.explain(row).output[0], abs=1e-5)
    assert skewlight.similar(bundle, rows[1]).training[0].distance == 0
    compared = "a<0.5" if make is onnx_plane else "shop=east"
    report = skewlight.report(
        bundle, table, compare=[compared], versus=bundle, weight=options.get("weight")
    )
    assert report.scope.labelled == (len(table) if "label" in options else 0)
    sizes = np.abs(bundle.explain(table).attributions)
    expected = np.average(sizes, axis=0, weights=table.get("w"))
    assert report.influence == pytest.approx(
        dict(zip(bundle.schema.players, expected, strict=True))
    )
    assert not any(entry.significant for entry in report.versions.differences)
    assert ("shop" in report.categories) == (make is not onnx_plane)
    assert "Derivative ICE" in report.to_html()


def test_a_model_of_text_is_refused(tmp_path):
    table = pd.DataFrame({"review": media.reviews(60, 0)[0]})
    bundle = skewlight.register(media.sentiment_network(), table, tmp_path / "bundle")
    for name in "report", "counterfactuals", "anchor", "lime", "similar":
        with pytest.raises(skewlight.SkewlightError, match="takes an image or a text"):
            getattr(skewlight, name)(bundle, table[:1])
    with pytest.raises(skewlight.SkewlightError, match="takes an image or a text"):
        skewlight.summarise(bundle.explain(table[:2]))
