"""XGBoost and LightGBM in their own formats, with missing values and native categories."""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, Signature, require
from skewlight.models.forest import LEAF, Tree, forest_model
from skewlight.schema.base import Array
from skewlight.schema.features import Feature, category_key
from skewlight.schema.rows import Rows
from skewlight.tables.columns import Wants


def _emits(objective: str) -> Emits | None:
    if re.search("^binary|logistic|^multi(class |:)|entropy$", objective):
        return "logit"
    if re.search("poisson|gamma|tweedie|cox", objective):
        return "log"
    return "value" if re.match("reg|huber|fair|quantile|mape", objective) else None


def _signature(
    names: list[str] | None, width: int, native: dict[int, Any], objective: str
) -> Signature:
    """`native` has the categorical columns, each with its categories where the model kept them."""
    if not names:
        return Signature(width=width, wants="number", emits=_emits(objective))
    inputs: dict[str, Wants] = dict.fromkeys(names, "number")
    for column, categories in native.items():
        inputs[names[column]] = "text" if categories and isinstance(categories[0], str) else "code"
    return Signature(inputs, emits=_emits(objective))


class BoosterAdapter(Adapter):
    """What the two libraries share: a float matrix in which a category is its position."""

    native_categories: dict[int, Any]
    precision: type

    @abstractmethod
    def trees(self) -> list[Tree] | None: ...

    @abstractmethod
    def margins(self, matrix: Array) -> Array: ...

    def bind(self, examples: Rows, emits: Emits) -> Model:
        as_fitted = {
            column: feature.column_type.categories
            for column, feature in enumerate(examples.features)
            if feature.column_type and feature.column_type.closed
        }
        positions = {
            column: _positions(examples.features[column], categories)
            for column, categories in (as_fitted | self._own_categories(as_fitted)).items()
            if categories and examples.features[column].categorical
        }

        def encode(rows: Rows) -> Array:
            matrix = rows.values.copy()
            for column, feature in enumerate(rows.features):
                if column in positions:
                    codes = np.fmin(matrix[:, column], len(feature.categories)).astype(int)
                    matrix[:, column] = positions[column][codes]
                elif feature.categorical:
                    matrix[:, column] = rows.column(column).astype(float)
            return matrix.astype(self.precision, copy=False)

        owner = np.arange(len(examples.features))
        return forest_model(self.trees(), encode, owner, self.margins, examples, emits)

    def _own_categories(self, as_fitted: dict[int, Any]) -> dict[int, Any]:
        """The booster's own lists, which in a blend may differ from the bundle's."""
        return {
            column: categories
            for column, categories in self.native_categories.items()
            if column not in as_fitted or (categories and all(map(_is_ascii, categories)))
        }


def _is_ascii(category: Any) -> bool:
    """XGBoost gives other names back cut at the wrong bytes."""
    return str(category).isascii()


def _positions(feature: Feature, categories: Sequence[Any]) -> Array:
    """The model's code for each training category, and last NaN for any other, as pandas gives."""
    positions = np.full(len(feature.categories) + 1, np.nan)
    for position, category in enumerate(categories):
        code = feature.code(category if isinstance(category, str) else category_key(category))
        if code is not None:
            positions[code] = position
    return positions


class XGBoostAdapter(BoosterAdapter):
    precision = np.float32

    def __init__(self, source: Any, all_trees: bool = False):
        xgboost = require("xgboost", "xgboost")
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
        self.signature = _signature(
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


class LightGBMAdapter(BoosterAdapter):
    precision = np.float64

    def __init__(self, source: Any):
        lightgbm = require("lightgbm", "lightgbm")
        booster = lightgbm.Booster(model_file=source) if isinstance(source, Path) else source
        self._booster, self._dump = booster, booster.dump_model()
        names, objective = booster.feature_name(), self._dump.get("objective", "")
        columns = re.search(r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(1))
        native = sorted(map(int, columns[1].split(","))) if columns else []
        stored = booster.pandas_categorical or []
        self.native_categories = dict.fromkeys(native)
        if len(stored) == len(native):
            self.native_categories.update(zip(native, stored, strict=True))
        steepness = re.match(r"binary sigmoid:(\S+)", objective)
        self._factor = float(steepness[1]) if steepness else 1.0
        self._sums_to_score = not re.search("ova|sqrt", objective)
        if self._dump.get("average_output"):
            self._factor /= booster.current_iteration()
        unnamed = names == [f"Column_{j}" for j in range(len(names))]
        self.signature = _signature(
            None if unnamed else names,
            len(names),
            self.native_categories,
            objective if self._sums_to_score else "",
        )

    def margins(self, matrix: Array) -> Array:
        raw = self._booster.predict(matrix, raw_score=self._sums_to_score)
        return np.asarray(raw) * self._factor

    def trees(self) -> list[Tree] | None:
        outputs, trees = self._dump["num_tree_per_iteration"], self._dump["tree_info"]
        return [
            _lightgbm_tree(tree["tree_structure"], i % outputs, self._factor)
            for i, tree in enumerate(trees if self._sums_to_score else [])
        ]


def _lightgbm_tree(root: dict[str, Any], output: int, factor: float) -> Tree:
    nodes, rows, listed = [root], [], {}
    for index, node in enumerate(nodes):
        if "leaf_value" in node:
            rows.append((0, 0.0, LEAF, LEAF, False, False, node["leaf_value"]))
            continue
        threshold, missing = node["threshold"], node["missing_type"]
        if node["decision_type"] == "==":
            listed[index] = [int(code) for code in str(threshold).split("||")]
            threshold, missing_left = 0.0, False
        else:
            # Where training saw nothing missing, a missing value is read as zero.
            missing_left = threshold >= 0 if missing == "None" else node["default_left"]
        children = len(nodes), len(nodes) + 1
        rows.append(
            (node["split_feature"], threshold, *children, missing_left, missing == "Zero", 0)
        )
        nodes += [node["left_child"], node["right_child"]]
    column, threshold, left, right, missing_left, zero, values = zip(*rows, strict=True)
    return Tree(
        column,
        threshold,
        left,
        right,
        missing_left,
        np.array(values)[:, None] * factor,
        output,
        dict(listed),
        zero_is_missing=zero,
    )
