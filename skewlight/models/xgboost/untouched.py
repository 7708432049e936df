"""XGBoost's Booster, through its own `predict`."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from skewlight.models.untouched.base import (
    DistinctValues,
    EarlyStopping,
    FittedColumn,
    TreeChoice,
    UntouchedModel,
)
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError

_PROBABILITY_OBJECTIVES = ("binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob")


class XGBoostBooster(UntouchedModel):
    def __init__(self, booster: Any, trees: TreeChoice | None):
        self._booster = booster
        self._objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
        self.columns = tuple(booster.feature_names or ())
        classifies = self._objective in (*_PROBABILITY_OBJECTIVES, "multi:softmax")
        self.kind = "probability" if classifies else "value"
        # A file that XGBClassifier or XGBRegressor saved says so, and those stop at the best round.
        default_trees: TreeChoice = "best" if booster.attr("scikit_learn") else "all"
        self.early_stopping = early_stopping_of(booster, trees or default_trees)

    def predict(self, data: Any) -> Array:
        import xgboost
        from scipy.special import softmax

        booster = self._booster
        if self.columns and not any(dtype.name == "category" for dtype in data.dtypes):
            matrix = xgboost.DMatrix(
                data, feature_types=booster.feature_types, enable_categorical=True
            )
        elif self.columns:
            matrix = xgboost.DMatrix(data, enable_categorical=True)
        else:
            matrix = xgboost.DMatrix(
                data.to_numpy(float), feature_types=booster.feature_types, enable_categorical=True
            )
        stopping = self.early_stopping
        # To XGBoost, zero rounds means all of them.
        rounds = stopping.best_rounds if stopping and stopping.trees == "best" else 0
        # This objective predicts only a class; its probabilities come from the margins.
        only_classes = self._objective == "multi:softmax"
        answer = booster.predict(matrix, output_margin=only_classes, iteration_range=(0, rounds))
        answer = np.asarray(answer, float).reshape(len(data), -1)
        return np.asarray(softmax(answer, axis=1)) if only_classes else answer

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        return xgboost_columns(self._booster, names, distinct)


def early_stopping_of(booster: Any, trees: TreeChoice) -> EarlyStopping | None:
    """How a Booster stopped early, or None if it holds no trees past its best round."""
    best = booster.attr("best_iteration")
    if best is None or int(best) + 1 >= booster.num_boosted_rounds():
        return None
    return EarlyStopping(int(best) + 1, booster.num_boosted_rounds(), trees)


def xgboost_columns(
    booster: Any, names: Sequence[str], distinct: DistinctValues
) -> dict[str, FittedColumn]:
    """The categorical columns of a booster, with the categories that it stored for each."""
    if "c" not in (booster.feature_types or ()):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    encodings = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if encodings else []
    columns = {}
    for position, (name, encoding) in enumerate(zip(names, encodings, strict=False)):
        # Only categories that are strings have offsets.
        if encoding.get("offsets"):
            columns[name] = FittedColumn(_category_names(name, encoding, distinct), native=True)
        elif encoding["values"]:
            numbers = stored[position][1]
            categories = tuple(numbers.to_pylist())
            columns[name] = FittedColumn(categories, native=True, dtype=str(numbers.type))
    return columns


def _category_names(
    column: str, encoding: dict[str, Any], distinct: DistinctValues
) -> tuple[str, ...]:
    """The names of a column's categories.

    XGBoost 3.2 counts the names' length in characters, but then stores only that many bytes. If a
    name is not ASCII, the end of the list is therefore lost. The lost names are found in the
    user's table, by their length and by any first letters that were stored.
    """
    stored = bytes(byte % 256 for byte in encoding["values"])
    spans = list(pairwise(encoding["offsets"]))
    if stored.isascii():
        return tuple(stored[start:end].decode() for start, end in spans)
    stored_text = stored.decode(errors="ignore")
    names = [stored_text[start:end] for start, end in spans if end <= len(stored_text)]
    unmatched_names = [str(value) for value in distinct(column) if str(value) not in names]
    for start, end in spans[len(names) :]:
        candidates = [
            name
            for name in unmatched_names
            if len(name) == end - start and name.startswith(stored_text[start:])
        ]
        if not candidates:
            raise SkewlightError(
                f"Column {column!r} has categories that are not ASCII, whose names XGBoost stores "
                "cut short, and the table lacks some of them. Give the table that it was fitted on."
            )
        names.append(candidates[0])
        unmatched_names.remove(candidates[0])
    return tuple(names)
