"""XGBoost's and LightGBM's Booster, through its own `predict`."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from skewlight.models.untouched.base import (
    AnswerKind,
    DistinctValues,
    EarlyStopping,
    FittedColumn,
    Trees,
    UntouchedModel,
)
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import category_key

_XGBOOST_PROBABILITIES = ("binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob")
_LIGHTGBM_PROBABILITIES = ("binary", "multiclass", "multiclassova", "cross_entropy")


class XGBoostBooster(UntouchedModel):
    def __init__(self, booster: Any, trees: Trees | None):
        self._booster = booster
        self._objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
        self.columns = tuple(booster.feature_names or ())
        classifies = self._objective in (*_XGBOOST_PROBABILITIES, "multi:softmax")
        self.kind = "probability" if classifies else "value"
        # A file that XGBClassifier or XGBRegressor saved says so, and those stop at the best round.
        usual: Trees = "best" if booster.attr("scikit_learn") else "all"
        self.early_stopping = early_stopping_of(booster, trees or usual)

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


def early_stopping_of(booster: Any, trees: Trees) -> EarlyStopping | None:
    """None unless an XGBoost Booster holds trees past its best round."""
    best = booster.attr("best_iteration")
    if best is None or int(best) + 1 >= booster.num_boosted_rounds():
        return None
    return EarlyStopping(int(best) + 1, booster.num_boosted_rounds(), trees)


def xgboost_columns(
    booster: Any, names: Sequence[str], distinct: DistinctValues
) -> dict[str, FittedColumn]:
    if "c" not in (booster.feature_types or ()):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    encodings = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if encodings else []
    columns = {}
    for position, (name, encoding) in enumerate(zip(names, encodings, strict=False)):
        if encoding.get("offsets"):
            columns[name] = FittedColumn(_xgboost_names(name, encoding, distinct), native=True)
        elif encoding["values"]:
            numbers = stored[position][1]
            categories = tuple(numbers.to_pylist())
            columns[name] = FittedColumn(categories, native=True, dtype=str(numbers.type))
    return columns


def _xgboost_names(
    column: str, encoding: dict[str, Any], distinct: DistinctValues
) -> tuple[str, ...]:
    """The names of a column's categories.

    XGBoost 3.2 counts the offsets in characters and then keeps that many bytes. So names that are
    not ASCII lose the end of their list, which only the table can give back.
    """
    stored = bytes(byte % 256 for byte in encoding["values"])
    spans = list(pairwise(encoding["offsets"]))
    if stored.isascii():
        return tuple(stored[start:end].decode() for start, end in spans)
    kept = stored.decode(errors="ignore")
    names = [kept[start:end] for start, end in spans if end <= len(kept)]
    unplaced = [str(value) for value in distinct(column) if str(value) not in names]
    for start, end in spans[len(names) :]:
        candidates = [
            name for name in unplaced if len(name) == end - start and name.startswith(kept[start:])
        ]
        if not candidates:
            raise SkewlightError(
                f"Column {column!r} has categories that are not ASCII, whose names XGBoost stores "
                "cut short, and the table lacks some of them. Give the table that it was fitted on."
            )
        names.append(candidates[0])
        unplaced.remove(candidates[0])
    return tuple(names)


class LightGBMBooster(UntouchedModel):
    respells_columns = True

    def __init__(self, booster: Any):
        self._booster = booster
        names = booster.feature_name()
        unnamed = names == [f"Column_{position}" for position in range(len(names))]
        self.columns = () if unnamed else tuple(names)
        self.kind = _lightgbm_kind(booster.dump_model(1).get("objective", "custom").split()[0])

    def predict(self, data: Any) -> Array:
        answer = self._booster.predict(data if self.columns else data.to_numpy(float))
        return np.asarray(answer, float).reshape(len(data), -1)

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        return lightgbm_columns(self._booster, names, distinct)


def _lightgbm_kind(objective: str) -> AnswerKind:
    if objective in ("custom", "none"):
        return "unknown"
    return "probability" if objective in _LIGHTGBM_PROBABILITIES else "value"


def lightgbm_columns(
    booster: Any, names: Sequence[str], distinct: DistinctValues
) -> dict[str, FittedColumn]:
    """LightGBM keeps the categories of each pandas category, in order, but not whose they are.

    Each list goes to the next column that holds its values, and whose trees saw only its codes.
    """
    lists = list(booster.pandas_categorical or [])
    if not lists:
        return {}
    ranges = booster.dump_model(1)["feature_infos"]
    fits = np.zeros((len(lists), len(names)))
    for position, (name, stored_name) in enumerate(zip(names, booster.feature_name(), strict=True)):
        keys = {category_key(value).strip() for value in distinct(name)}
        seen = ranges.get(stored_name, {"min_value": 0, "max_value": 0, "values": []})
        for index, categories in enumerate(lists):
            if seen["min_value"] >= -1 and seen["max_value"] < len(categories):
                shared = keys & {category_key(category).strip() for category in categories}
                fits[index, position] = len(shared) / max(len(keys), 1) + bool(seen["values"])
    positions = _best_in_order(fits)
    return {
        names[position]: FittedColumn(tuple(categories), native=True)
        for position, categories in zip(positions, lists, strict=True)
    }


def _best_in_order(fits: Array) -> list[int]:
    """For each row a column, each further right than the last, with the largest sum."""
    totals = fits.copy()
    for row in range(1, len(fits)):
        totals[row] += np.r_[-np.inf, np.maximum.accumulate(totals[row - 1])[:-1]]
    positions = [fits.shape[1]]
    for row_totals in totals[::-1]:
        positions.append(int(row_totals[: positions[-1]].argmax()))
    return positions[:0:-1]
