"""For each model format, a small classifier on one table, with its own library's answers.

A new format joins the contract suite with one function here, listed in `EXAMPLES`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from skewlight.models.backend import load_tensorflow
from tests.support.model_zoo import small_lightgbm, small_xgboost
from tests.support.models import dense_network
from tests.support.oracles import logits, random_weights

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).round(3), columns=list("abc"))
LABELS = (TABLE.a * TABLE.b + TABLE.c > 0).astype(int)
WEIGHTS = random_weights([3, 4, 1])


@dataclass(frozen=True)
class Example:
    #: What a user gives to `register`: a path or an import path.
    location: Path | str
    #: The library's own probabilities for a frame, shape (rows,).
    predict: Callable[[pd.DataFrame], np.ndarray]
    #: The same model in memory, if its library has such an object, and the format it is saved in.
    in_memory: Any = None
    saved_as: str = ""


def _keras(folder):
    model = dense_network(WEIGHTS, "sigmoid")
    model.save(folder / "model.keras")

    def predict(frame):
        return np.ravel(model(frame.to_numpy("float32")))

    return Example(folder / "model.keras", predict, model, "keras")


def _saved_model(folder):
    tf = load_tensorflow()
    module = tf.Module()
    module.weights = [tf.Variable(array) for array in WEIGHTS]

    @tf.function(input_signature=[tf.TensorSpec((None, 3))], autograph=False)
    def serve(x):
        kernel, bias, last_kernel, last_bias = module.weights
        return {"risk": tf.sigmoid(tf.nn.relu(x @ kernel + bias) @ last_kernel + last_bias)}

    tf.saved_model.save(module, folder / "model", serve)
    return Example(
        folder / "model", lambda frame: np.ravel(serve(frame.to_numpy("float32"))["risk"])
    )


def _onnx(folder):
    import onnxruntime

    names = ["kernel", "bias", "last_kernel", "last_bias"]
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "kernel", "bias"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "last_kernel", "last_bias"], ["logit"]),
            helper.make_node("Sigmoid", ["logit"], ["risk"]),
        ],
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 3])],
        [helper.make_tensor_value_info("risk", TensorProto.FLOAT, [None, 1])],
        list(map(numpy_helper.from_array, WEIGHTS, names)),
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return Example(
        folder / "model.onnx",
        lambda frame: np.ravel(session.run(None, {"x": frame.to_numpy("float32")})),
    )


def _estimator_example(path, estimator):
    return Example(path, lambda frame: estimator.predict_proba(frame)[:, 1], estimator, "pickle")


def _pickle(folder):
    estimator = LogisticRegression().fit(TABLE, LABELS)
    joblib.dump(estimator, folder / "model.joblib")
    return _estimator_example(folder / "model.joblib", estimator)


def _xgboost(folder):
    estimator = small_xgboost().fit(TABLE, LABELS)
    estimator.save_model(folder / "model.json")
    return _estimator_example(folder / "model.json", estimator)


def _lightgbm(folder):
    estimator = small_lightgbm().fit(TABLE, LABELS)
    estimator.booster_.save_model(folder / "model.txt")
    return _estimator_example(folder / "model.txt", estimator)


def _blend(folder):
    trees = _xgboost(folder)
    linear = _pickle(folder)
    (folder / "blend.toml").write_text(
        'models = [{path = "model.json", weight = 3}, {path = "model.joblib"}]'
    )
    return Example(
        folder / "blend.toml", lambda frame: (3 * trees.predict(frame) + linear.predict(frame)) / 4
    )


def risk(rows):
    return np.ravel(expit(logits(WEIGHTS, np.asarray(rows))))


def _function(folder):
    return Example(f"{__name__}:risk", risk)


#: By the format's name, a function that writes its example into a folder.
EXAMPLES = {
    "keras": _keras,
    "saved-model": _saved_model,
    "onnx": _onnx,
    "pickle": _pickle,
    "xgboost": _xgboost,
    "lightgbm": _lightgbm,
    "blend": _blend,
    "function": _function,
}
