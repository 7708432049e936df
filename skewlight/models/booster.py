"""What the adapters for XGBoost and LightGBM share."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, Signature
from skewlight.models.forest import Tree, forest_model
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


def booster_signature(
    names: Sequence[str] | None, width: int, native: dict[int, Any], objective: str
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
