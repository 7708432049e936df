"""Reading a LightGBM model's trees, with their rules for missing values and categories."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.booster import BoosterAdapter, booster_signature
from skewlight.models.forest import LEAF, Tree
from skewlight.schema.arrays import Array


class LightGBMAdapter(BoosterAdapter):
    precision = np.float64

    def __init__(self, source: Any):
        """`source` is the path of a model file, or a Booster."""
        import lightgbm

        booster = lightgbm.Booster(model_file=source) if isinstance(source, Path) else source
        self._booster = booster
        self._dump = booster.dump_model()
        self.native_categories = _native_categories(booster)
        objective = self._dump.get("objective", "")
        # One-versus-all and square root objectives change the trees' sum in ways that have no link.
        self._sums_to_score = not re.search("ova|sqrt", objective)
        # The score is the trees' sum times this factor.
        sigmoid_slope = re.match(r"binary sigmoid:(\S+)", objective)
        self._factor = float(sigmoid_slope[1]) if sigmoid_slope else 1.0
        if self._dump.get("average_output"):
            self._factor /= booster.current_iteration()
        names = booster.feature_name()
        is_unnamed = names == [f"Column_{column}" for column in range(len(names))]
        self.signature = booster_signature(
            None if is_unnamed else names,
            len(names),
            self.native_categories,
            objective if self._sums_to_score else "",
        )

    def margins(self, matrix: Array) -> Array:
        raw = self._booster.predict(matrix, raw_score=self._sums_to_score)
        return np.asarray(raw) * self._factor

    def trees(self) -> list[Tree] | None:
        if not self._sums_to_score:
            return None
        output_count = self._dump["num_tree_per_iteration"]
        return [
            _read_tree(tree["tree_structure"], index % output_count, self._factor)
            for index, tree in enumerate(self._dump["tree_info"])
        ]


def _native_categories(booster: Any) -> dict[int, Any]:
    """The categories of each categorical column, or None where the booster stored none."""
    setting = re.search(r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(1))
    columns = sorted(map(int, setting[1].split(","))) if setting else []
    category_lists = booster.pandas_categorical or []
    if len(category_lists) != len(columns):
        return dict.fromkeys(columns)
    return dict(zip(columns, category_lists, strict=True))


def _read_tree(root: dict[str, Any], output: int, factor: float) -> Tree:
    """Flatten LightGBM's nested nodes, breadth first."""
    nodes = [root]
    # The list grows while it is read.
    for node in nodes:
        if "leaf_value" not in node:
            nodes += [node["left_child"], node["right_child"]]
    columns = np.zeros(len(nodes), int)
    thresholds = np.zeros(len(nodes))
    left = np.full(len(nodes), LEAF)
    right = np.full(len(nodes), LEAF)
    missing_left = np.zeros(len(nodes), bool)
    zero_is_missing = np.zeros(len(nodes), bool)
    values = np.zeros((len(nodes), 1))
    listed: dict[int, Sequence[int]] = {}
    next_child = 1
    for index, node in enumerate(nodes):
        if "leaf_value" in node:
            values[index] = node["leaf_value"] * factor
            continue
        columns[index] = node["split_feature"]
        left[index] = next_child
        right[index] = next_child + 1
        next_child += 2
        zero_is_missing[index] = node["missing_type"] == "Zero"
        if node["decision_type"] == "==":
            listed[index] = [int(code) for code in str(node["threshold"]).split("||")]
            continue
        thresholds[index] = node["threshold"]
        if node["missing_type"] == "None":
            # Training saw no missing value here, so LightGBM reads a missing value as zero.
            missing_left[index] = node["threshold"] >= 0
        else:
            missing_left[index] = node["default_left"]
    return Tree(
        column=columns,
        threshold=thresholds,
        left=left,
        right=right,
        missing_left=missing_left,
        values=values,
        first_output=output,
        listed=listed,
        zero_is_missing=zero_is_missing,
    )
