"""A model's input space: its variables, and a synthetic population like its training data.

Every analysis starts from `space_of(bundle)`. See `variables.py` for variables and their levels.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import cachetools
import numpy as np

from skewlight.analysis.inputs.population import marginal_weights, synthetic_rows
from skewlight.analysis.inputs.variables import Variable, levels_and_shares
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows

Cached = TypeVar("Cached")


def cached_per_bundle(build: Callable[[Bundle], Cached]) -> Callable[[Bundle], Cached]:
    """A decorator that keeps a function's result for as long as its bundle lives."""
    cache: Any = WeakKeyDictionary()
    return cachetools.cached(cache, key=lambda bundle: bundle, lock=threading.Lock())(build)


@dataclass(frozen=True, eq=False)
class InputSpace:
    """Converts between rows of features and arrays of levels, and holds the population."""

    variables: tuple[Variable, ...]
    population: Rows
    #: The share of the training data that each row of the population stands for.
    weights: Array
    #: Each variable's share of the model's influence in training.
    influence: Array

    @cached_property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @cached_property
    def population_levels(self) -> Array:
        """Shape (population, variables)."""
        return self.levels(self.population)

    @cached_property
    def variable_of(self) -> Array:
        """For each feature, the index of its variable."""
        indexes = np.empty(len(self.population.features), int)
        for index, variable in enumerate(self.variables):
            indexes[list(variable.columns)] = index
        return indexes

    @cached_property
    def _one_hot_blocks(self) -> list[tuple[int, list[int]]]:
        """The index and the columns of each variable that is a one-hot block."""
        return [
            (index, list(variable.columns))
            for index, variable in enumerate(self.variables)
            if len(variable.columns) > 1
        ]

    def levels(self, rows: Rows) -> Array:
        """The rows as levels, shape (rows, variables)."""
        levels = rows.values[:, [variable.columns[0] for variable in self.variables]]
        for index, columns in self._one_hot_blocks:
            levels[:, index] = _one_hot_levels(rows.values[:, columns])
        return levels

    def rows(self, levels: Array, like: Rows | None = None) -> Rows:
        """The inverse of `levels`. The names of unseen categories are taken from `like`."""
        values = levels[:, self.variable_of]
        for index, columns in self._one_hot_blocks:
            block_levels = levels[:, index, None]
            one_hot = block_levels == np.arange(len(columns))
            values[:, columns] = np.where(np.isnan(block_levels), np.nan, one_hot)
        template = self.population if like is None else like
        return template.with_values(values)

    def most_influential(self, count: int) -> list[int]:
        """The indexes of up to `count` variables, the most influential first."""
        return np.argsort(-self.influence, kind="stable")[:count].tolist()


@cached_per_bundle
def space_of(bundle: Bundle) -> InputSpace:
    """The bundle's input space. It is built from the reference, without loading the model."""
    require_tabular(bundle)
    population = synthetic_rows(bundle)
    weights = bundle.reference.sample.weights / bundle.reference.sample.weights.sum()
    variables = []
    influence = []
    for player, name in enumerate(bundle.schema.players):
        members = _variables_of_player(bundle, player, population, weights)
        variables += members
        influence += [bundle.manifest.influence[name] / len(members)] * len(members)
    # The small addition keeps the shares defined for a model whose output is constant.
    positive_influence = np.add(influence, 1e-12)
    shares = positive_influence / positive_influence.sum()
    return InputSpace(tuple(variables), population, weights, shares)


def require_tabular(bundle: Bundle) -> None:
    """Raise `SkewlightError` if the model takes an image or a text."""
    refuse_media(bundle.schema.names[column] for column in bundle.schema.media)


def refuse_media(media_features: Iterable[str]) -> None:
    """Raise `SkewlightError` if there are any such features, and name them."""
    if names := list(media_features):
        raise SkewlightError(
            f"This analysis is for models of tables, and this one takes an image or a text "
            f"({quoted(names)}). `skewlight explain` explains its predictions."
        )


def read_one_row(bundle: Bundle, source: Any) -> Rows:
    """The row that a question is about, from anything that `to_rows` takes."""
    require_tabular(bundle)
    row = to_rows(source, bundle.schema.features)
    if len(row) != 1:
        raise SkewlightError(f"This question is about one row, but {len(row):,} were given.")
    return row


def find_variables(bundle: Bundle, names: Iterable[str]) -> list[int]:
    """The indexes of the variables that hold these features or groups, without repeats."""
    schema = bundle.schema
    space = space_of(bundle)
    groups = dict(schema.groups)
    features = [member for name in names for member in groups.get(name, (name,))]
    if unknown := [name for name in features if name not in schema.names]:
        raise SkewlightError(
            f"The model has no feature {quoted(unknown)}. It has {quoted(schema.names, 20)}."
        )
    indexes = (int(space.variable_of[schema.names.index(name)]) for name in features)
    return list(dict.fromkeys(indexes))


def _variables_of_player(
    bundle: Bundle, player: int, population: Rows, weights: Array
) -> list[Variable]:
    """One variable if the player is a one-hot block, and otherwise one for each of its features.

    A player is what gets one attribution: a feature, or a group of features.
    """
    schema = bundle.schema
    name = schema.players[player]
    columns = np.flatnonzero(schema.player_of == player).tolist()
    features = [schema.features[column] for column in columns]
    values = population.values[:, columns]
    if _is_one_hot(values, features):
        categories = [feature.name.removeprefix(name).lstrip("_=") for feature in features]
        block = Feature(name, "categorical", "text", (*categories, "(other)"))
        return [_make_variable(block, columns, _one_hot_levels(values), weights)]
    return [
        _make_variable(feature, [column], column_values, marginal_weights(bundle, column))
        for feature, column, column_values in zip(features, columns, values.T, strict=True)
    ]


def _make_variable(feature: Feature, columns: list[int], values: Array, weights: Array) -> Variable:
    levels, shares = levels_and_shares(values, weights)
    return Variable(feature.name, tuple(columns), feature, levels, shares)


def _is_one_hot(values: Array, features: list[Feature]) -> bool:
    if len(features) < 2 or any(feature.categorical for feature in features):
        return False
    return bool(np.isin(values, (0, 1)).all() and values.sum(axis=1).max() == 1)


def _one_hot_levels(values: Array) -> Array:
    """The position of the 1 in each row. A row of zeros gets the position after the last."""
    is_set = values == 1
    levels = np.where(is_set.any(axis=1), is_set.argmax(axis=1), values.shape[1])
    return np.where(np.isnan(values).all(axis=1), np.nan, levels)
