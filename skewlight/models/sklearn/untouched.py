"""A pickled estimator or pipeline, through `predict_proba`, `decision_function` and `predict`."""

import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.lightgbm.untouched import LightGBMBooster
from skewlight.models.sklearn.untouched_encoders import encoded_columns, steps_on_raw_values
from skewlight.models.untouched.base import (
    DistinctValues,
    FittedColumn,
    TreeChoice,
    UntouchedModel,
    several_outputs,
)
from skewlight.models.xgboost.untouched import XGBoostBooster, early_stopping_of
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import class_name
from skewlight.schema.outputs import sigmoid


def load_estimator(path: Path, trees: TreeChoice | None) -> UntouchedModel:
    """Unpickle a model, which may be an estimator, a pipeline or a bare Booster."""
    import joblib

    model = joblib.load(path)
    library = type(model).__module__.partition(".")[0]
    if type(model).__name__ == "Booster" and library == "xgboost":
        return XGBoostBooster(model, trees)
    if type(model).__name__ == "Booster" and library == "lightgbm":
        return LightGBMBooster(model)
    if not hasattr(model, "predict"):
        raise SkewlightError(f"{path} holds a {type(model).__name__}, which cannot predict.")
    return UntouchedEstimator(model, trees)


class UntouchedEstimator(UntouchedModel):
    def __init__(self, estimator: Any, trees: TreeChoice | None):
        warnings.filterwarnings("ignore", "X does not have valid feature names|Found unknown categ")
        self._estimator = estimator
        self.columns = tuple(map(str, getattr(estimator, "feature_names_in_", ())))
        if self.columns == tuple(f"Column_{index}" for index in range(len(self.columns))):
            # LightGBM makes these names up when it is fitted on a matrix.
            self.columns = ()
        classes = getattr(estimator, "classes_", [])
        if len(classes) and np.ndim(classes[0]):
            raise several_outputs(len(classes))
        self.classes = tuple(map(class_name, np.asarray(classes).tolist()))
        steps = [step for step, _ in steps_on_raw_values(estimator, self.columns)]
        self.respells_columns = any(type(step).__module__.startswith("lightgbm") for step in steps)
        last = _last_step(estimator)
        self._method = self._choose_method(last)
        if hasattr(last, "get_booster"):
            self.has_missing_marker = last.missing is not None and not np.isnan(last.missing)
            self.early_stopping = early_stopping_of(last.get_booster(), trees or "best")
            if trees == "all":
                # Without its best round, the estimator predicts as its Booster does.
                last.get_booster().set_attr(best_iteration=None)
        threshold = getattr(last, "best_threshold_", getattr(last, "threshold", None))
        if isinstance(threshold, Real):
            # It may be a threshold on the probability or on the margin.
            self.thresholds = (float(threshold), float(sigmoid(np.array(threshold, float))))
            if getattr(last, "pos_label", None) is not None:
                self.positive = class_name(last.pos_label)

    def _choose_method(self, last: Any) -> str:
        """Choose how `predict` calls the estimator, and record what kind of answer that gives."""
        estimator = self._estimator
        tags = last.__sklearn_tags__() if hasattr(last, "__sklearn_tags__") else None
        if tags and tags.estimator_type == "outlier_detector":
            self.kind = "value"
            self.detects_outliers = True
            return "decision_function"
        objective = getattr(last, "objective", None)
        if self.classes and objective == "binary:logitraw":
            self.kind = "margin"
            # XGBClassifier cuts this margin at 0.5, as it would a probability.
            self.thresholds = (float(sigmoid(np.array(0.5))),)
            return "output_margin"
        if hasattr(estimator, "predict_proba"):
            # With an objective of its own, LightGBM cannot make probabilities of its scores.
            gives_margins = callable(objective) and type(last).__module__.startswith("lightgbm")
            self.kind = "margin" if gives_margins else "probability"
            return "predict_proba"
        if self.classes and hasattr(estimator, "decision_function"):
            self.kind = "margin"
            return "decision_function"
        # A classifier that gives only classes gets the probability 1 for the class that it chooses.
        self.kind = "probability" if self.classes else "value"
        return "votes" if self.classes else "predict"

    def predict(self, data: Any) -> Array:
        estimator = self._estimator
        model_input = self._as_fitted(data)
        if self._method == "votes":
            answer = estimator.predict(model_input)[:, None] == estimator.classes_
        elif self._method == "output_margin":
            answer = estimator.predict(model_input, output_margin=True)
        else:
            answer = getattr(estimator, self._method)(model_input)
        return np.asarray(answer, float).reshape(len(data), -1)

    def decide(self, data: Any) -> Array | None:
        if not self.classes:
            return None
        decisions = np.asarray(self._estimator.predict(self._as_fitted(data)))
        if decisions.size > len(data) and self.kind == "probability":
            raise several_outputs(decisions.shape[1])
        return decisions.ravel() if decisions.size == len(data) else None

    def _as_fitted(self, data: Any) -> Any:
        """A copy of a frame, because a step may change its input.

        A model that was fitted without column names gets a matrix.
        """
        if not hasattr(data, "iloc"):
            return data
        return data.copy() if self.columns else data.to_numpy(copy=True)

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        return encoded_columns(self._estimator, names, distinct)


def _last_step(estimator: Any) -> Any:
    """The estimator inside any pipelines and parameter searches."""
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        is_pipeline = hasattr(estimator, "steps")
        estimator = estimator.steps[-1][1] if is_pipeline else estimator.best_estimator_
    return estimator
