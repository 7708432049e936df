"""Tables with every type of column, and recipes for many kinds of model to fit on them."""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, linear_model, model_selection, neighbors, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

ROWS = 160

#: Three levels for each type of column. The second level is the one that moves the outcome.
LEVELS = {
    "accented": ["Bern", "Köln", "Zürich"],
    "empty string": ["own", "", "rent"],
    "padded": [" own", " rent", "own"],
    "NA as a word": ["DE", "NA", "None"],
    "digits as text": ["1", "02", "30"],
    "missing text": ["own", None, "rent"],
    "integers": [30, 10, 20],
    "64-bit ids": [2**62 + 1, 2**62 + 2, 2**62 + 3],
    "16-bit integers": np.array([3, 1, 2], "int16"),
    "booleans": [False, True, False],
    "fractions": [0.5, 1.0, 2.25],
}


def table_with(column_type, random):
    """A table of two numbers and one column of this type, and the risk of each of its rows."""
    level = random.integers(3, size=ROWS)
    table = pd.DataFrame(
        {
            "loan amount": random.normal(size=ROWS).round(3),
            "kind": pd.Series(LEVELS[column_type])[level].reset_index(drop=True),
            "age": random.integers(18, 80, ROWS),
        }
    )
    return table, table["loan amount"] + 3 * (level == 1) - 1 + random.normal(size=ROWS)


def encoded(estimator, as_text=False):
    """A pipeline that one-hot encodes the column `kind`. `as_text` first makes strings of it."""
    steps = [FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": str})] if as_text else []
    encoder = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore", sparse_output=False))
    columns = make_column_transformer((encoder, ["kind"]), remainder=SimpleImputer())
    return make_pipeline(columns, estimator)


def small_xgboost(kind=xgboost.XGBClassifier, **settings):
    return kind(n_estimators=4, max_depth=3, n_jobs=1, enable_categorical=True, **settings)


def small_lightgbm(kind=lightgbm.LGBMClassifier, **settings):
    sizes = {"num_leaves": 5, "min_child_samples": 5, "min_data_per_group": 5}
    return kind(n_estimators=4, n_jobs=1, verbose=-1, **sizes, **settings)


def squared_error(labels, scores):
    """A custom objective for a booster: the gradient and the Hessian of the squared error."""
    return scores - labels, np.ones(len(labels))


@dataclass(frozen=True)
class Recipe:
    """An estimator that is not yet fitted, and the kind of data that it needs."""

    estimator: Any
    #: The kind of label: one of those in `labels_for`.
    target: str
    #: Whether it takes the column as a pandas category, rather than through an encoder.
    native: bool = False


def _boosted(make_booster, regressor, target, **settings):
    if target not in ("binary", "three"):
        settings["kind"] = regressor
    return Recipe(make_booster(**settings), target, native=True)


def _xgboost(target, **settings):
    return _boosted(small_xgboost, xgboost.XGBRegressor, target, **settings)


def _lightgbm(target, **settings):
    return _boosted(small_lightgbm, lightgbm.LGBMRegressor, target, **settings)


_LINEAR = linear_model.LogisticRegression(max_iter=500)
_FOREST = ensemble.RandomForestClassifier(4, max_depth=6, random_state=0)

RECIPES = {
    "xgboost": _xgboost("binary"),
    "xgboost with a missing marker": _xgboost("binary", missing=40),
    "xgboost hinge": _xgboost("binary", objective="binary:hinge"),
    "xgboost softmax": _xgboost("three", objective="multi:softmax"),
    "xgboost share": _xgboost("share", objective="reg:logistic"),
    "xgboost tweedie": _xgboost("positive", objective="reg:tweedie"),
    "xgboost cox": _xgboost("positive", objective="survival:cox"),
    "xgboost quantile": _xgboost("value", objective="reg:quantileerror", quantile_alpha=0.8),
    "xgboost ranking": Recipe(
        small_xgboost(xgboost.XGBRegressor, objective="rank:pairwise"), "binary", native=True
    ),
    "lightgbm": _lightgbm("binary"),
    "lightgbm with a steeper sigmoid": _lightgbm("binary", sigmoid=2.5),
    "lightgbm one against all": _lightgbm("three", objective="multiclassova"),
    "lightgbm dart": _lightgbm("value", boosting_type="dart", zero_as_missing=True),
    "lightgbm forest": _lightgbm("binary", boosting_type="rf", subsample=0.7, subsample_freq=1),
    "lightgbm share": _lightgbm("share", objective="cross_entropy"),
    "lightgbm intensity": _lightgbm("share", objective="cross_entropy_lambda"),
    "lightgbm square root": _lightgbm("positive", reg_sqrt=True),
    "lightgbm custom": _lightgbm("value", objective=squared_error),
    "histogram boosting": Recipe(
        ensemble.HistGradientBoostingClassifier(max_iter=4), "three", native=True
    ),
    "calibrated xgboost": Recipe(
        CalibratedClassifierCV(small_xgboost(), cv=2), "binary", native=True
    ),
    "searched lightgbm": Recipe(
        model_selection.GridSearchCV(small_lightgbm(), {"max_depth": [2]}, cv=2),
        "binary",
        native=True,
    ),
    "voting boosters": Recipe(
        ensemble.VotingClassifier([("a", small_xgboost()), ("b", small_lightgbm())], voting="soft"),
        "binary",
        native=True,
    ),
    "forest": Recipe(encoded(_FOREST), "binary"),
    "forest on text": Recipe(encoded(_FOREST, as_text=True), "three"),
    "exponential boosting": Recipe(
        encoded(ensemble.GradientBoostingClassifier(n_estimators=4, loss="exponential")), "binary"
    ),
    "neighbours": Recipe(encoded(neighbors.KNeighborsClassifier(4)), "binary"),
    "ridge classifier": Recipe(encoded(linear_model.RidgeClassifier()), "three"),
    "poisson": Recipe(encoded(linear_model.PoissonRegressor(), as_text=True), "positive"),
    "hard voting": Recipe(
        encoded(ensemble.VotingClassifier([("a", _LINEAR), ("b", _FOREST)])), "binary"
    ),
    "stacking": Recipe(
        ensemble.StackingClassifier([("a", encoded(_LINEAR)), ("b", encoded(_FOREST))], cv=2),
        "binary",
    ),
    "transformed target": Recipe(
        TransformedTargetRegressor(encoded(svm.SVR()), func=np.log, inverse_func=np.exp), "positive"
    ),
    "tuned threshold": Recipe(
        model_selection.TunedThresholdClassifierCV(encoded(_FOREST), cv=2, thresholds=8), "binary"
    ),
    "threshold on the margin": Recipe(
        model_selection.FixedThresholdClassifier(
            encoded(_LINEAR), threshold=0.7, response_method="decision_function"
        ),
        "binary",
    ),
    "isolation forest": Recipe(
        encoded(ensemble.IsolationForest(n_estimators=4, contamination=0.1, random_state=0)),
        "value",
    ),
    "one-class machine": Recipe(encoded(svm.OneClassSVM(nu=0.1)), "value"),
}


def labels_for(target, risk):
    """Labels of the kind `target`, made from the risk that `table_with` returns."""
    return {
        "binary": (risk > 0).astype(int),
        "three": np.digitize(risk, [-1, 1]),
        "value": risk,
        "positive": np.exp(risk / 3),
        "share": 1 / (1 + np.exp(-risk)),
    }[target]
