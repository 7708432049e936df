"""Reading an XGBoost model's trees, with their rules for missing values and categories."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.booster import BoosterAdapter, booster_signature
from skewlight.models.forest import Tree
from skewlight.schema.arrays import Array


class XGBoostAdapter(BoosterAdapter):
    precision = np.float32

    def __init__(self, source: Any, all_trees: bool = False):
        """`source` is the path of a model file, or a Booster."""
        import xgboost

        booster = xgboost.Booster(model_file=source) if isinstance(source, Path) else source
        best_round = booster.attr("best_iteration")
        if best_round is not None and not all_trees:
            # After early stopping, XGBClassifier.predict uses only the trees up to the best round.
            booster = booster[: int(best_round) + 1]
        self._xgboost = xgboost
        self._booster = booster
        self._learner = json.loads(booster.save_raw("json"))["learner"]
        self.native_categories = _native_categories(booster)
        self.signature = booster_signature(
            booster.feature_names,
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
        # Only a DART booster gives its trees weights.
        weights = (
            booster.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
        )
        return list(map(_read_tree, model["trees"], model["tree_info"], weights))


def _native_categories(booster: Any) -> dict[int, Any]:
    """The categories of each categorical column, or None where the booster stored none."""
    categories_by_column: dict[int, Any] = {
        column: None for column, kind in enumerate(booster.feature_types or []) if kind == "c"
    }
    if not categories_by_column:
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    if not stored.empty():
        for column, (_, categories) in enumerate(stored.to_arrow()):
            if categories is not None:
                categories_by_column[column] = _read_categories(categories)
    return categories_by_column


def _read_categories(stored: Any) -> list[Any]:
    """Read an Arrow array. XGBoost may cut a name inside a character, so bad bytes are replaced."""
    if stored.type != "string":
        return list(stored.to_pylist())
    return [name.decode(errors="replace") for name in stored.view("binary").to_pylist()]


def _read_tree(tree: dict[str, Any], output: int, weight: float) -> Tree:
    # This holds the threshold of an inner node, and the value of a leaf.
    split_values = np.array(tree["split_conditions"], np.float32)
    category_spans = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return Tree(
        column=tree["split_indices"],
        # XGBoost tests "below" and a Tree tests "at or below", so take the next lower float.
        threshold=np.nextafter(split_values, np.float32(-np.inf)),
        left=tree["left_children"],
        right=tree["right_children"],
        missing_left=tree["default_left"],
        values=split_values[:, None] * weight,
        first_output=output,
        listed={
            node: tree["categories"][start : start + size] for node, start, size in category_spans
        },
        listed_left=False,
    )
