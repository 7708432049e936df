"""A LightGBM model's trees, with missing values and native categories."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.booster import BoosterAdapter, booster_signature
from skewlight.models.forest import LEAF, Tree
from skewlight.schema.base import Array


class LightGBMAdapter(BoosterAdapter):
    precision = np.float64

    def __init__(self, source: Any):
        import lightgbm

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
        self.signature = booster_signature(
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
