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
from skewlight.schema.base import Array
from skewlight.schema.features import category_key

_LIGHTGBM_PROBABILITIES = ("binary", "multiclass", "multiclassova", "cross_entropy")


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
