"""A batch of feature values, as one matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skewlight.schema.base import Array, Value
from skewlight.schema.features import Feature
from skewlight.schema.kinds import kind_of


@dataclass(frozen=True)
class Rows:
    """Feature values, shape (rows, features), with NaN for missing.

    A categorical column holds indexes into the training categories followed by `unseen[column]`.
    A column of images or texts holds indexes into `media[column]`.
    """

    features: tuple[Feature, ...]
    values: Array
    unseen: dict[int, tuple[str, ...]] = field(default_factory=dict)
    media: dict[int, tuple[Any, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return self.with_values(self.values[index])

    def with_values(self, values: Array) -> "Rows":
        return replace(self, values=values)

    def category(self, column: int, code: int) -> str:
        known = self.features[column].categories
        return known[code] if code < len(known) else self.unseen[column][code - len(known)]

    def items(self, column: int) -> list[Any]:
        """Each row's picture or document."""
        pool = self.media.get(column, ())
        return [pool[index] for index in self.values[:, column].astype(int).tolist()]

    def column(self, column: int) -> Array:
        """Real values: floats with NaN, or for categories objects with None."""
        feature, values = self.features[column], self.values[:, column]
        if feature.is_media:
            return np.fromiter(self.items(column), object, len(values))
        if not feature.categorical:
            return values
        codes, inverse = np.unique(np.nan_to_num(values, nan=-1).astype(int), return_inverse=True)
        names = [None if c < 0 else feature.typed(self.category(column, c)) for c in codes.tolist()]
        return np.array(names, dtype=object)[inverse]

    def to_dicts(self) -> list[dict[str, Value]]:
        columns = [
            kind_of(feature).shown(self.column(j)) for j, feature in enumerate(self.features)
        ]
        names = [feature.name for feature in self.features]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def to_pandas(self) -> Any:
        """A frame with the column types that the model was trained on."""
        import pandas as pd

        columns = {}
        for j, feature in enumerate(self.features):
            values = self.column(j)
            if column_type := feature.column_type:
                categories = [feature.typed(name) for name in column_type.categories]
                columns[feature.name] = (
                    column_type.categorical(values, categories)
                    if categories
                    else column_type.series(values)
                )
                continue
            if feature.categorical:
                missing = np.isnan(self.values[:, j])
                values[missing] = np.nan
                if feature.storage != "text":
                    whole = feature.storage != "float" and not missing.any()
                    values = np.array(values.tolist(), dtype=None if whole else float)
            columns[feature.name] = pd.Series(values, dtype=values.dtype, copy=False)
        return pd.DataFrame(columns, copy=False)

    def numbers(self) -> Array:
        """The values for a model that takes only numbers: coded categories get their own value."""
        coded = [j for j, feature in enumerate(self.features) if feature.categorical]
        values = self.values.copy() if coded else self.values
        for j in coded:
            values[:, j] = self.column(j).astype(float)
        return values


def call_by_types(function: Callable[[Rows], Any], rows: Rows) -> Any:
    """Call a function of rows so that no row changes the column types of another.

    One missing value makes a whole pandas column of integers into floats. Where the model minds
    that, rows go in groups by the columns that they do not fit, and the results are put in order.
    """
    fits = [
        feature.column_type.fits(rows.column(column).astype(float))
        for column, feature in enumerate(rows.features)
        if feature.column_type and feature.column_type.strict
    ]
    if np.all(fits):
        return function(rows)
    _, group_of_row = np.unique(np.transpose(fits), axis=0, return_inverse=True)
    groups = range(group_of_row.max() + 1)
    results = np.concatenate([function(rows[group_of_row == group]) for group in groups])
    return results[np.argsort(np.argsort(group_of_row, kind="stable"))]


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Stack batches, giving their unseen categories one numbering."""
    features = parts[0].features
    values = np.concatenate([part.values for part in parts])
    merged: dict[int, dict[str, int]] = {}
    start = 0
    for part in parts:
        for j, names in part.unseen.items():
            index, known = merged.setdefault(j, {}), len(features[j].categories)
            codes = np.array([known + index.setdefault(name, len(index)) for name in names])
            column = values[start : start + len(part), j]
            new = column >= known
            column[new] = codes[column[new].astype(int) - known]
        start += len(part)
    media = {j: tuple(item for part in parts for item in part.items(j)) for j in parts[0].media}
    for j in media:
        values[:, j] = np.arange(len(values))
    return Rows(features, values, {j: tuple(index) for j, index in merged.items()}, media)
