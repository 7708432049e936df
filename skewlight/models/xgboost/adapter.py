"""An XGBoost model's trees, with missing values and native categories."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.booster import BoosterAdapter, booster_signature
from skewlight.models.forest import Tree
from skewlight.schema.base import Array


class XGBoostAdapter(BoosterAdapter):
    precision = np.float32

    def __init__(self, source: Any, all_trees: bool = False):
        import xgboost

        booster = xgboost.Booster(model_file=source) if isinstance(source, Path) else source
        if (best := booster.attr("best_iteration")) is not None and not all_trees:
            # What XGBClassifier.predict uses after early stopping.
            booster = booster[: int(best) + 1]
        self._booster, self._xgboost = booster, xgboost
        self._learner = json.loads(booster.save_raw("json"))["learner"]
        kinds, names = booster.feature_types or [], booster.feature_names
        self.native_categories = {j: None for j, kind in enumerate(kinds) if kind == "c"}
        if self.native_categories:
            stored = booster.get_categories(export_to_arrow=True)
            for column, (_, categories) in enumerate([] if stored.empty() else stored.to_arrow()):
                if categories is not None:
                    self.native_categories[column] = _xgboost_categories(categories)
        self.signature = booster_signature(
            names,
            booster.num_features(),
            self.native_categories,
            self._learner["objective"]["name"],
        )

    def margins(self, matrix: Array) -> Array:
        booster = self._booster
        data = self._xgboost.DMatrix(
            matrix, feature_types=booster.feature_types, enable_categorical=True
        )
        return np.asarray(booster.predict(data, output_margin=True, validate_features=False))

    def trees(self) -> list[Tree] | None:
        booster = self._learner["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        if "trees" not in model:
            return None
        weights = (
            booster.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
        )
        return list(map(_xgboost_tree, model["trees"], model["tree_info"], weights))


def _xgboost_categories(stored: Any) -> list[Any]:
    if stored.type != "string":
        return list(stored.to_pylist())
    return [name.decode(errors="replace") for name in stored.view("binary").to_pylist()]


def _xgboost_tree(tree: dict[str, Any], output: int, weight: float) -> Tree:
    splits = np.array(tree["split_conditions"], np.float32)
    spans = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return Tree(
        column=tree["split_indices"],
        # XGBoost tests "below", in 32 bits.
        threshold=np.nextafter(splits, np.float32(-np.inf)),
        left=tree["left_children"],
        right=tree["right_children"],
        missing_left=tree["default_left"],
        values=splits[:, None] * weight,
        first_output=output,
        listed={node: tree["categories"][start : start + size] for node, start, size in spans},
        listed_left=False,
    )
