"""A model's variables and its training population: what every method starts from."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import cachetools
import numpy as np

from skewlight.analysis.population import exact_weights, stand_ins
from skewlight.analysis.variables import Variable, tally
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows

Kept = TypeVar("Kept")


def per_bundle(build: Callable[[Bundle], Kept]) -> Callable[[Bundle], Kept]:
    """Keep a function's result for as long as its bundle lives."""
    cache: Any = WeakKeyDictionary()
    return cachetools.cached(cache, key=lambda bundle: bundle, lock=threading.Lock())(build)


@dataclass(frozen=True, eq=False)
class Space:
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
        return self.levels(self.population)

    @cached_property
    def variable_of(self) -> Array:
        """For each feature, the index of its variable."""
        owner = np.empty(len(self.population.features), int)
        for index, variable in enumerate(self.variables):
            owner[list(variable.columns)] = index
        return owner

    @cached_property
    def _blocks(self) -> list[tuple[int, list[int]]]:
        return [(i, list(v.columns)) for i, v in enumerate(self.variables) if len(v.columns) > 1]

    def levels(self, rows: Rows) -> Array:
        """Shape (rows, variables)."""
        levels = rows.values[:, [variable.columns[0] for variable in self.variables]]
        for index, columns in self._blocks:
            levels[:, index] = _block_levels(rows.values[:, columns])
        return levels

    def rows(self, levels: Array, like: Rows | None = None) -> Rows:
        """The inverse of `levels`. Unseen categories are those of `like`."""
        values = levels[:, self.variable_of]
        for index, columns in self._blocks:
            own = levels[:, index, None]
            values[:, columns] = np.where(np.isnan(own), np.nan, own == np.arange(len(columns)))
        return (self.population if like is None else like).with_values(values)

    def strongest(self, most: int) -> list[int]:
        return np.argsort(-self.influence, kind="stable")[:most].tolist()


@per_bundle
def space_of(bundle: Bundle) -> Space:
    """Needs no model."""
    require_tabular(bundle)
    schema, population = bundle.schema, stand_ins(bundle)
    weights = bundle.reference.sample.weights / bundle.reference.sample.weights.sum()
    variables, influence = [], []
    for player, name in enumerate(schema.players):
        columns = np.flatnonzero(schema.player_of == player).tolist()
        values, features = population.values[:, columns], [schema.features[j] for j in columns]
        if _is_one_hot(values, features):
            names = [own.name.removeprefix(name).lstrip("_=") for own in features]
            block = Feature(name, "categorical", "text", (*names, "(other)"))
            own = [_variable(block, columns, _block_levels(values), weights)]
        else:
            own = [
                _variable(feature, [j], column, exact_weights(bundle, j))
                for feature, j, column in zip(features, columns, values.T, strict=True)
            ]
        variables += own
        influence += [bundle.manifest.influence[name] / len(own)] * len(own)
    shares = np.add(influence, 1e-12)
    return Space(tuple(variables), population, weights, shares / shares.sum())


def require_tabular(bundle: Bundle) -> None:
    refuse_media(bundle.schema.names[column] for column in bundle.schema.media)


def refuse_media(names: Iterable[str]) -> None:
    if names := list(names):
        raise SkewlightError(
            f"This analysis is for models of tables, and this one takes an image or a text "
            f"({quoted(names)}). `skewlight explain` explains its predictions."
        )


def _is_one_hot(values: Array, features: list[Feature]) -> bool:
    flags = not any(f.categorical for f in features) and np.isin(values, (0, 1)).all()
    return bool(len(features) > 1 and flags and values.sum(axis=1).max() == 1)


def _block_levels(values: Array) -> Array:
    levels = np.where((values == 1).any(axis=1), (values == 1).argmax(axis=1), values.shape[1])
    return np.where(np.isnan(values).all(axis=1), np.nan, levels)


def _variable(feature: Feature, columns: list[int], values: Array, weights: Array) -> Variable:
    return Variable(feature.name, tuple(columns), feature, *tally(values, weights))


def one_row(bundle: Bundle, source: Any) -> Rows:
    require_tabular(bundle)
    row = to_rows(source, bundle.schema.features)
    if len(row) != 1:
        raise SkewlightError(f"This question is about one row, but {len(row):,} were given.")
    return row


def find_variables(bundle: Bundle, names: Iterable[str]) -> list[int]:
    """The variables that these features or groups are part of."""
    schema, space = bundle.schema, space_of(bundle)
    groups = dict(schema.groups)
    members = [member for name in names for member in groups.get(name, (name,))]
    if unknown := [name for name in members if name not in schema.names]:
        raise SkewlightError(
            f"The model has no feature {quoted(unknown)}. It has {quoted(schema.names, 20)}."
        )
    return list(dict.fromkeys(int(space.variable_of[schema.names.index(n)]) for n in members))


def spread_evenly(weights: Array, count: int) -> Array:
    """`count` indexes, each as often as its weight asks, without the noise of a draw."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)


def draw(weights: Array, count: int, random: np.random.Generator) -> Array:
    """`spread_evenly`, blind to any pattern in the order of the rows."""
    order = random.permutation(len(weights))
    return random.permutation(order[spread_evenly(weights[order], count)])
