"""`Rows`: a batch of feature values, held as one matrix of floats whatever the features' kinds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skewlight.schema.arrays import Array, Value
from skewlight.schema.features import Feature
from skewlight.schema.kinds import kind_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Rows:
    """The values of some features for a batch of rows."""

    features: tuple[Feature, ...]
    #: Shape (rows, features), with NaN for a missing value. A categorical column holds *codes*:
    #: indexes into the training categories, followed by `unseen[column]`. A column of images or
    #: texts holds indexes into `media[column]`.
    values: Array
    #: By column, this batch's categories that training did not have.
    unseen: dict[int, tuple[str, ...]] = field(default_factory=dict)
    #: By column, this batch's pictures or documents.
    media: dict[int, tuple[Any, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return self.with_values(self.values[index])

    def with_values(self, values: Array) -> "Rows":
        """Other rows, whose codes and indexes mean the same as in this batch."""
        return replace(self, values=values)

    def category(self, column: int, code: int) -> str:
        """The name of the category that a code stands for."""
        known = self.features[column].categories
        return known[code] if code < len(known) else self.unseen[column][code - len(known)]

    def items(self, column: int) -> list[Any]:
        """Each row's picture or document."""
        items = self.media.get(column, ())
        return [items[index] for index in self.values[:, column].astype(int).tolist()]

    def column(self, column: int) -> Array:
        """One feature's real values, in place of codes and indexes.

        Numbers are floats, with NaN for missing. Categories are objects, with None for missing.
        """
        feature = self.features[column]
        values = self.values[:, column]
        if feature.is_media:
            return np.fromiter(self.items(column), object, len(values))
        if not feature.categorical:
            return values
        codes, inverse = np.unique(np.nan_to_num(values, nan=-1).astype(int), return_inverse=True)
        categories = [
            None if code < 0 else feature.typed(self.category(column, code))
            for code in codes.tolist()
        ]
        return np.array(categories, dtype=object)[inverse]

    def to_dicts(self) -> list[dict[str, Value]]:
        """Each row as JSON shows it: a mapping from feature name to value."""
        columns = [
            kind_of(feature).shown(self.column(column))
            for column, feature in enumerate(self.features)
        ]
        names = [feature.name for feature in self.features]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def to_pandas(self) -> Any:
        """A data frame with the column types that the model was trained on."""
        import pandas as pd

        columns = {
            feature.name: self._series(column) for column, feature in enumerate(self.features)
        }
        return pd.DataFrame(columns, copy=False)

    def _series(self, column: int) -> "pd.Series[Any]":
        import pandas as pd

        feature = self.features[column]
        values = self.column(column)
        if column_type := feature.column_type:
            categories = [feature.typed(name) for name in column_type.categories]
            if categories:
                return column_type.categorical(values, categories)
            return column_type.series(values)
        # Without a recorded type, the column gets the type that pandas would infer.
        if feature.categorical:
            is_missing = np.isnan(self.values[:, column])
            values[is_missing] = np.nan
            if feature.storage != "text":
                needs_floats = feature.storage == "float" or is_missing.any()
                values = np.array(values.tolist(), dtype=float if needs_floats else None)
        return pd.Series(values, dtype=values.dtype, copy=False)

    def numbers(self) -> Array:
        """The matrix for a model that takes only numbers.

        The categories of such a model are numbers too, and take the place of their codes.
        """
        categorical_columns = [
            column for column, feature in enumerate(self.features) if feature.categorical
        ]
        values = self.values.copy() if categorical_columns else self.values
        for column in categorical_columns:
            values[:, column] = self.column(column).astype(float)
        return values


def call_by_types(function: Callable[[Rows], Any], rows: Rows) -> Any:
    """Call a function of rows so that no row changes the column types of another row.

    In pandas, one missing value turns a whole column of integers into floats, and some models then
    answer differently (see `ColumnType.strict`). So the rows are grouped by which of those columns
    they fit. The function is called once for each group, and the results return to the rows' order.
    """
    fits_by_column = [
        feature.column_type.fits(rows.column(column).astype(float))
        for column, feature in enumerate(rows.features)
        if feature.column_type and feature.column_type.strict
    ]
    if np.all(fits_by_column):
        return function(rows)
    _, group_of_row = np.unique(np.transpose(fits_by_column), axis=0, return_inverse=True)
    groups = range(group_of_row.max() + 1)
    results = np.concatenate([function(rows[group_of_row == group]) for group in groups])
    row_of_result = np.argsort(group_of_row, kind="stable")
    return results[np.argsort(row_of_result)]


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Stack batches. Their unseen categories, pictures and documents get one shared numbering."""
    features = parts[0].features
    values = np.concatenate([part.values for part in parts])
    unseen_indexes: dict[int, dict[str, int]] = {}
    start = 0
    for part in parts:
        for column, names in part.unseen.items():
            index_by_name = unseen_indexes.setdefault(column, {})
            new_indexes = [index_by_name.setdefault(name, len(index_by_name)) for name in names]
            known_count = len(features[column].categories)
            new_codes = known_count + np.array(new_indexes)
            codes = values[start : start + len(part), column]
            is_unseen = codes >= known_count
            codes[is_unseen] = new_codes[codes[is_unseen].astype(int) - known_count]
        start += len(part)
    unseen = {column: tuple(index_by_name) for column, index_by_name in unseen_indexes.items()}
    media = {}
    for column in parts[0].media:
        media[column] = tuple(item for part in parts for item in part.items(column))
        values[:, column] = np.arange(len(values))
    return Rows(features, values, unseen, media)
