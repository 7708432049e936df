"""Reading the last step of a scikit-learn model: what it emits, and its trees if it has any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.models.base import Emits
from skewlight.models.booster import BoosterAdapter
from skewlight.models.forest import LEAF, Tree
from skewlight.models.lightgbm.adapter import LightGBMAdapter
from skewlight.models.xgboost.adapter import XGBoostAdapter
from skewlight.schema.arrays import Array


def _dense(data: Any, precision: type = float) -> Array:
    return np.asarray(data.toarray() if hasattr(data, "toarray") else data, dtype=precision)


@dataclass(frozen=True)
class FinalEstimator:
    """The last step of a pipeline, in the same form for every kind of estimator."""

    emits: Emits | None
    #: Computes raw scores from the output of the pipeline's transformers.
    predict: Callable[[Any], Array]
    #: The first half of `predict`. It makes the matrix of floats that the trees test.
    to_matrix: Callable[[Any], Array]
    #: The second half of `predict`. It computes raw scores from that matrix.
    predict_matrix: Callable[[Array], Array]
    trees: list[Tree] | None = None


def booster_adapter(estimator: Any, all_trees: bool = False) -> BoosterAdapter:
    """The adapter for an XGBoost or LightGBM Booster, or for its scikit-learn wrapper."""
    if type(estimator).__module__.startswith("xgboost"):
        wrapped = hasattr(estimator, "get_booster")
        return XGBoostAdapter(estimator.get_booster() if wrapped else estimator, all_trees)
    return LightGBMAdapter(getattr(estimator, "booster_", estimator))


def read_estimator(estimator: Any) -> FinalEstimator:
    """Describe a fitted estimator that is not a pipeline."""
    kind = type(estimator).__name__
    classifies = hasattr(estimator, "classes_")
    if type(estimator).__module__.startswith(("xgboost", "lightgbm")):
        return _read_booster(estimator, classifies)
    if kind.startswith("HistGradientBoosting"):
        return _read_histogram_boosting(estimator, classifies)
    emits, predict = _choose_method(estimator, classifies)
    trees = None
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
    # scikit-learn's trees round their input to 32 bits before they test it.
    precision = np.float32 if trees else float
    return FinalEstimator(emits, predict, lambda data: _dense(data, precision), predict, trees)


def _choose_method(estimator: Any, classifies: bool) -> tuple[Emits, Callable[[Any], Array]]:
    """What the estimator emits, and its method for that. Logits are preferred, as more exact."""
    kind = type(estimator).__name__
    has_probabilities = hasattr(estimator, "predict_proba")
    has_log_loss = getattr(estimator, "loss", None) == "log_loss"
    has_logits = kind.startswith("LogisticRegression") or (
        has_log_loss and kind.startswith("Gradient")
    )
    if classifies and (has_logits or not has_probabilities):
        return "logit", estimator.decision_function
    emits: Emits = "probability" if classifies else "value"
    return emits, estimator.predict_proba if has_probabilities else estimator.predict


def _plain_tree(estimator: Any, weight: float, output: int = 0) -> Tree:
    tree = estimator.tree_
    values = tree.value[:, 0, :] * weight
    return Tree(
        # A leaf has a negative feature, which must not be used as an index.
        column=np.maximum(tree.feature, 0),
        threshold=tree.threshold,
        left=tree.children_left,
        right=tree.children_right,
        missing_left=tree.missing_go_to_left,
        # A binary classifier has one score, that of its second class.
        values=values[:, 1:] if values.shape[1] == 2 else values,
        first_output=output,
    )


def _read_booster(estimator: Any, classifies: bool) -> FinalEstimator:
    adapter = booster_adapter(estimator)
    is_xgboost = isinstance(adapter, XGBoostAdapter)

    def to_matrix(data: Any) -> Array:
        if any(adapter.native_categories.values()):
            raise TypeError("the booster numbers its own categories")
        dense = _dense(data, adapter.precision)
        if is_xgboost and hasattr(data, "tocoo"):
            # To XGBoost a cell that a sparse matrix leaves out is missing, not zero.
            cells = data.tocoo()
            dense[:] = np.nan
            dense[cells.row, cells.col] = cells.data
        return dense

    def predict(data: Any) -> Array:
        if adapter.signature.emits is None:
            method = estimator.predict_proba if classifies else estimator.predict
            return np.asarray(method(data))
        if is_xgboost:
            return np.asarray(estimator.predict(data, output_margin=True))
        return np.asarray(estimator.predict(data, raw_score=True))

    return FinalEstimator(
        adapter.signature.emits, predict, to_matrix, adapter.margins, adapter.trees()
    )


def _read_histogram_boosting(estimator: Any, classifies: bool) -> FinalEstimator:
    trees = [
        _histogram_tree(predictor, output)
        for stage in estimator._predictors
        for output, predictor in enumerate(stage)
    ]

    def predict_matrix(matrix: Array) -> Array:
        known_categories, columns = estimator._bin_mapper.make_known_categories_bitsets()
        raw = np.tile(estimator._baseline_prediction, (len(matrix), 1))
        for stage in estimator._predictors:
            raw += np.column_stack(
                [tree.predict(matrix, known_categories, columns, 1) for tree in stage]
            )
        return raw

    def to_matrix(data: Any) -> Array:
        return _dense(estimator._preprocess_X(data, reset=False))

    emits: Emits = "value"
    if classifies:
        emits = "logit"
    elif estimator.loss in ("poisson", "gamma"):
        emits = "log"
    return FinalEstimator(emits, estimator._raw_predict, to_matrix, predict_matrix, trees)


def _histogram_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    # Each categorical node has a set of bits, with a bit for each code that goes left.
    bitsets = np.unpackbits(
        predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little"
    )
    return Tree(
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        left=np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(int)),
        right=nodes["right"].astype(int),
        missing_left=nodes["missing_go_to_left"],
        values=nodes["value"][:, None],
        first_output=output,
        listed={
            int(node): np.flatnonzero(bitsets[nodes["bitset_idx"][node]]).tolist()
            for node in np.flatnonzero(nodes["is_categorical"])
        },
    )
