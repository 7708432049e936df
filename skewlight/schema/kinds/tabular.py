"""Numbers and categories: the kinds whose value is one entry in a row."""

from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.kinds.base import FeatureKind


class NumericKind(FeatureKind):
    """A number, which a row holds as it is."""

    def typical_value(self, values: Array, weights: Array) -> float:
        """The weighted median."""
        is_present = ~np.isnan(values)
        if not is_present.any():
            return 0
        values = values[is_present]
        weights = weights[is_present]
        column_type = self.feature.column_type
        # The usual median may lie between two whole numbers, which a strict column cannot hold.
        if np.ptp(weights) == 0 and not (column_type and column_type.strict):
            return float(np.median(values))
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

    def distinct_values(self, values: Array) -> list[Any]:
        return list(np.unique(values).tolist())


class CategoricalKind(FeatureKind):
    """A category, which a row holds as its code."""

    def typical_value(self, values: Array, weights: Array) -> float:
        """The code of the most frequent category."""
        is_present = ~np.isnan(values)
        if not is_present.any():
            return np.nan
        return float(np.bincount(values[is_present].astype(int), weights[is_present]).argmax())

    def distinct_values(self, values: Array) -> list[Any]:
        return list(self.feature.categories)
