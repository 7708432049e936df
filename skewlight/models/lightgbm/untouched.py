"""LightGBM's Booster, through its own `predict`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skewlight.models.untouched.base import (
    AnswerKind,
    DistinctValues,
    FittedColumn,
    UntouchedModel,
)
from skewlight.schema.arrays import Array
from skewlight.schema.features import category_key

_PROBABILITY_OBJECTIVES = ("binary", "multiclass", "multiclassova", "cross_entropy")


class LightGBMBooster(UntouchedModel):
    respells_columns = True

    def __init__(self, booster: Any):
        self._booster = booster
        names = booster.feature_name()
        is_unnamed = names == [f"Column_{position}" for position in range(len(names))]
        self.columns = () if is_unnamed else tuple(names)
        self.kind = _answer_kind(booster.dump_model(1).get("objective", "custom").split()[0])

    def predict(self, data: Any) -> Array:
        answer = self._booster.predict(data if self.columns else data.to_numpy(float))
        return np.asarray(answer, float).reshape(len(data), -1)

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        return lightgbm_columns(self._booster, names, distinct)


def _answer_kind(objective: str) -> AnswerKind:
    if objective in ("custom", "none"):
        return "unknown"
    return "probability" if objective in _PROBABILITY_OBJECTIVES else "value"


def lightgbm_columns(
    booster: Any, names: Sequence[str], distinct: DistinctValues
) -> dict[str, FittedColumn]:
    """The categorical columns of a booster that was fitted on a pandas frame.

    LightGBM stores the lists of categories in the order of their columns, but not the columns'
    names. So each list is matched to a column. A column fits if its range in training lies within
    the list's codes, and it fits better the more of its values the list holds.
    """
    category_lists = list(booster.pandas_categorical or [])
    if not category_lists:
        return {}
    value_ranges = booster.dump_model(1)["feature_infos"]
    match_scores = np.zeros((len(category_lists), len(names)))
    for position, (name, stored_name) in enumerate(zip(names, booster.feature_name(), strict=True)):
        keys = {category_key(value).strip() for value in distinct(name)}
        value_range = value_ranges.get(stored_name, {"min_value": 0, "max_value": 0, "values": []})
        for index, categories in enumerate(category_lists):
            if value_range["min_value"] >= -1 and value_range["max_value"] < len(categories):
                shared = keys & {category_key(category).strip() for category in categories}
                match_scores[index, position] = len(shared) / max(len(keys), 1)
                # LightGBM lists the values only of a column that it treats as categorical.
                if value_range["values"]:
                    match_scores[index, position] += 1
    positions = _best_in_order(match_scores)
    return {
        names[position]: FittedColumn(tuple(categories), native=True)
        for position, categories in zip(positions, category_lists, strict=True)
    }


def _best_in_order(match_scores: Array) -> list[int]:
    """Choose a column for each row, from left to right, so that the chosen scores sum highest.

    This is dynamic programming. `totals[row, column]` is the best sum that ends in that cell.

    >>> _best_in_order(np.array([[1.0, 0.0, 3.0], [0.0, 2.0, 1.0]]))
    [0, 1]
    """
    totals = match_scores.copy()
    for row in range(1, len(match_scores)):
        totals[row] += np.r_[-np.inf, np.maximum.accumulate(totals[row - 1])[:-1]]
    positions = [match_scores.shape[1]]
    for row_totals in totals[::-1]:
        positions.append(int(row_totals[: positions[-1]].argmax()))
    # The search went from the last row to the first, and began beyond the last column.
    return list(reversed(positions[1:]))
