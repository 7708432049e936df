"""What the adapters for XGBoost and LightGBM share."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, Signature
from skewlight.models.forest import Tree
from skewlight.models.forest_model import forest_model
from skewlight.schema.arrays import Array
from skewlight.schema.features import Feature, category_key
from skewlight.schema.rows import Rows
from skewlight.tables.columns import Wants


def _emits(objective: str) -> Emits | None:
    """What a booster's margins are, judging by the name of its objective."""
    if re.search("^binary|logistic|^multi(class |:)|entropy$", objective):
        return "logit"
    if re.search("poisson|gamma|tweedie|cox", objective):
        return "log"
    return "value" if re.match("reg|huber|fair|quantile|mape", objective) else None


def booster_signature(
    names: Sequence[str] | None, width: int, native_categories: dict[int, Any], objective: str
) -> Signature:
    """The signature of a booster. `names` is None if it was fitted without column names."""
    if not names:
        return Signature(width=width, wants="number", emits=_emits(objective))
    inputs: dict[str, Wants] = dict.fromkeys(names, "number")
    for column, categories in native_categories.items():
        is_text = categories and isinstance(categories[0], str)
        inputs[names[column]] = "text" if is_text else "code"
    return Signature(inputs, emits=_emits(objective))


class BoosterAdapter(Adapter):
    """Encodes rows as a matrix of floats, in which a category is given by the booster's code."""

    #: For each categorical column, its categories, or None if the booster did not store them.
    native_categories: dict[int, Any]
    #: The type of float that the library compares with its thresholds.
    precision: type

    @abstractmethod
    def trees(self) -> list[Tree] | None:
        """The booster's trees. There are none if its margin is not a sum over trees."""

    @abstractmethod
    def margins(self, matrix: Array) -> Array:
        """The library's raw scores for an encoded matrix."""

    def bind(self, examples: Rows, emits: Emits) -> Model:
        bundle_categories = {
            column: feature.column_type.categories
            for column, feature in enumerate(examples.features)
            if feature.column_type and feature.column_type.closed
        }
        categories_by_column = bundle_categories | self._stored_categories(bundle_categories)
        booster_codes = {
            column: _booster_codes(examples.features[column], categories)
            for column, categories in categories_by_column.items()
            if categories and examples.features[column].categorical
        }

        def encode(rows: Rows) -> Array:
            matrix = rows.values.copy()
            for column, feature in enumerate(rows.features):
                if column in booster_codes:
                    # Missing and unseen values both get the entry after the last category.
                    codes = np.fmin(matrix[:, column], len(feature.categories)).astype(int)
                    matrix[:, column] = booster_codes[column][codes]
                elif feature.categorical:
                    matrix[:, column] = rows.column(column).astype(float)
            return matrix.astype(self.precision, copy=False)

        owner = np.arange(len(examples.features))
        return forest_model(self.trees(), encode, owner, self.margins, examples, emits)

    def _stored_categories(self, bundle_categories: dict[int, Any]) -> dict[int, Any]:
        """The booster's lists of categories, where they can be trusted or the bundle has none.

        They come first because, in a blend, each booster may order its categories differently.
        """
        return {
            column: categories
            for column, categories in self.native_categories.items()
            if column not in bundle_categories or (categories and all(map(_is_ascii, categories)))
        }


def _is_ascii(category: Any) -> bool:
    """XGBoost cuts a name that is not ASCII at the wrong byte, so such a name is not trusted."""
    return str(category).isascii()


def _booster_codes(feature: Feature, categories: Sequence[Any]) -> Array:
    """The booster's code for each of the feature's categories.

    One more entry, NaN, stands for any other category. pandas also treats those as missing.
    """
    booster_codes = np.full(len(feature.categories) + 1, np.nan)
    for position, category in enumerate(categories):
        code = feature.code(category if isinstance(category, str) else category_key(category))
        if code is not None:
            booster_codes[code] = position
    return booster_codes
