"""The last step of a scikit-learn model: what it emits, and its trees if it has any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.models.base import Emits
from skewlight.models.booster import BoosterAdapter
from skewlight.models.forest import LEAF, Tree
from skewlight.models.lightgbm.adapter import LightGBMAdapter
from skewlight.models.xgboost.adapter import XGBoostAdapter
from skewlight.schema.base import Array


def _dense(data: Any, precision: type = float) -> Array:
    return np.asarray(data.toarray() if hasattr(data, "toarray") else data, dtype=precision)


@dataclass(frozen=True)
class FinalEstimator:
    emits: Emits | None
    #: Raw scores from what the pipeline hands over.
    whole: Callable[[Any], Array]
    #: The same in two parts, with a float matrix between them, which is what the trees test.
    matrix: Callable[[Any], Array]
    on_matrix: Callable[[Array], Array]
    trees: list[Tree] | None = None


def booster_adapter(estimator: Any, all_trees: bool = False) -> BoosterAdapter:
    if type(estimator).__module__.startswith("xgboost"):
        wrapped = hasattr(estimator, "get_booster")
        return XGBoostAdapter(estimator.get_booster() if wrapped else estimator, all_trees)
    return LightGBMAdapter(getattr(estimator, "booster_", estimator))


def read_estimator(estimator: Any) -> FinalEstimator:
    kind, classifies = type(estimator).__name__, hasattr(estimator, "classes_")
    if type(estimator).__module__.startswith(("xgboost", "lightgbm")):
        return _read_booster(estimator, classifies)
    if kind.startswith("HistGradientBoosting"):
        return _read_histogram_boosting(estimator, classifies)
    emits: Emits = "probability" if classifies else "value"
    predict, trees = estimator.predict, None
    if hasattr(estimator, "predict_proba"):
        predict = estimator.predict_proba
    log_loss = getattr(estimator, "loss", None) == "log_loss"
    margins = kind.startswith("LogisticRegression") or (log_loss and kind.startswith("Gradient"))
    if classifies and (margins or not hasattr(estimator, "predict_proba")):
        emits, predict = "logit", estimator.decision_function
    if kind.startswith("GradientBoosting") and emits != "probability":
        trees = [
            _plain_tree(tree, estimator.learning_rate, output)
            for stage in estimator.estimators_
            for output, tree in enumerate(stage)
        ]
    elif kind.startswith(("RandomForest", "ExtraTree", "DecisionTree")):
        members = getattr(estimator, "estimators_", [estimator])
        trees = [_plain_tree(tree, 1 / len(members)) for tree in members]
        emits = "vote" if classifies else "value"
    precision = np.float32 if trees else float
    return FinalEstimator(emits, predict, lambda data: _dense(data, precision), predict, trees)


def _plain_tree(estimator: Any, weight: float, output: int = 0) -> Tree:
    tree = estimator.tree_
    values = tree.value[:, 0, :] * weight
    return Tree(
        np.maximum(tree.feature, 0),
        tree.threshold,
        tree.children_left,
        tree.children_right,
        tree.missing_go_to_left,
        values[:, 1:] if values.shape[1] == 2 else values,
        output,
    )


def _read_booster(estimator: Any, classifies: bool) -> FinalEstimator:
    adapter = booster_adapter(estimator)
    xgboost = isinstance(adapter, XGBoostAdapter)

    def matrix(data: Any) -> Array:
        if any(adapter.native_categories.values()):
            raise TypeError("the booster numbers its own categories")
        dense = _dense(data, adapter.precision)
        if xgboost and hasattr(data, "tocoo"):
            # To XGBoost a cell that a sparse matrix leaves out is missing, not zero.
            cells = data.tocoo()
            dense[:] = np.nan
            dense[cells.row, cells.col] = cells.data
        return dense

    def whole(data: Any) -> Array:
        raw = {"output_margin" if xgboost else "raw_score": True}
        if adapter.signature.emits is not None:
            return np.asarray(estimator.predict(data, **raw))
        return np.asarray(estimator.predict_proba(data) if classifies else estimator.predict(data))

    return FinalEstimator(adapter.signature.emits, whole, matrix, adapter.margins, adapter.trees())


def _read_histogram_boosting(estimator: Any, classifies: bool) -> FinalEstimator:
    trees = [
        _histogram_tree(predictor, output)
        for stage in estimator._predictors
        for output, predictor in enumerate(stage)
    ]

    def on_matrix(matrix: Array) -> Array:
        known, columns = estimator._bin_mapper.make_known_categories_bitsets()
        raw = np.tile(estimator._baseline_prediction, (len(matrix), 1))
        for stage in estimator._predictors:
            raw += np.column_stack([tree.predict(matrix, known, columns, 1) for tree in stage])
        return raw

    def matrix(data: Any) -> Array:
        return _dense(estimator._preprocess_X(data, reset=False))

    logarithmic = estimator.loss in ("poisson", "gamma")
    emits: Emits = "logit" if classifies else "log" if logarithmic else "value"
    return FinalEstimator(emits, estimator._raw_predict, matrix, on_matrix, trees)


def _histogram_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    return Tree(
        nodes["feature_idx"],
        nodes["num_threshold"],
        np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(int)),
        nodes["right"].astype(int),
        nodes["missing_go_to_left"],
        nodes["value"][:, None],
        output,
        {
            int(node): np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist()
            for node in np.flatnonzero(nodes["is_categorical"])
        },
    )
