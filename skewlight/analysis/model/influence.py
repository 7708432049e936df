"""Attributions summed up: by feature, category and group, and against the model's errors."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.analysis.space import space_of
from skewlight.schema.base import SkewlightError, Value
from skewlight.schema.features import Schema
from skewlight.stats.intervals import Interval, estimate

_MOST_CATEGORIES, _RANGES = 30, 5


@dataclass(frozen=True)
class FeatureInfluence:
    feature: str
    influence: Interval
    mean_attribution: Interval
    #: The share of rows that have a value; for a number whose baseline is zero, one other than 0.
    present: float
    influence_where_present: Interval | None


@dataclass(frozen=True)
class CategoryInfluence:
    category: Value
    share: float
    influence: Interval
    mean_attribution: Interval


@dataclass(frozen=True)
class GroupInfluence:
    group: str
    features: list[str]
    #: Of the members' summed attribution, so that those that cancel do not count twice.
    influence: Interval


@dataclass(frozen=True)
class ErrorRange:
    """The labelled rows in which a feature's attribution is from `low` to `high`."""

    low: float
    high: float
    share: float
    loss: Interval
    #: The label less the prediction: below zero, the model overshoots there.
    residual: Interval


def by_feature(explained: ExplainedCases) -> list[FeatureInfluence]:
    """The most influential first."""
    schema, weights, found = explained.bundle.schema, explained.cases.weights, []
    numeric = np.array([not feature.categorical for feature in schema.features])
    sparse = numeric & (explained.bundle.explainer.baselines.values == 0).all(axis=0)
    for player, name in enumerate(schema.players):
        columns, own = schema.player_of == player, explained.attributions[:, player]
        values = explained.rows.values[:, columns]
        present = (~np.isnan(values) & ~(sparse[columns] & (values == 0))).any(axis=1)
        measures = np.array([np.abs(own), own, np.where(present, np.abs(own), np.nan)]).T
        means = estimate(measures, weights, blocks=explained.blocks)
        share = float(np.average(present, weights=weights))
        where_present = means.interval(0, 2) if share else None
        found.append(
            FeatureInfluence(name, means.interval(0), means.interval(0, 1), share, where_present)
        )
    return sorted(found, key=lambda own: -own.influence.value)


def by_category(
    explained: ExplainedCases, among: Sequence[int]
) -> dict[str, list[CategoryInfluence]]:
    """For each categorical variable, the categories that add most to its influence."""
    space, schema = space_of(explained.bundle), explained.bundle.schema
    weights, found = explained.cases.weights, {}
    for index in among:
        variable = space.variables[index]
        player = schema.player_of[variable.columns[0]]
        # A member of a group has no attribution of its own.
        if not variable.categorical or schema.players[player] != variable.name:
            continue
        levels, groups = np.unique(explained.levels[:, index], return_inverse=True)
        own, mass = explained.attributions[:, player], np.bincount(groups, weights)
        order = np.lexsort((-mass, -np.bincount(groups, weights * np.abs(own))))
        rank = np.minimum(np.argsort(order), _MOST_CATEGORIES)[groups]
        means = estimate(np.c_[np.abs(own), own], weights, rank, explained.blocks)
        found[variable.name] = [
            CategoryInfluence(
                variable.value(levels[group], explained.rows.unseen),
                float(mass[group] / mass.sum()),
                means.interval(place),
                means.interval(place, 1),
            )
            for place, group in enumerate(order[:_MOST_CATEGORIES])
        ]
    return found


def read_groups(schema: Schema, asked: Sequence[str]) -> dict[str, list[str]]:
    """The bundle's own groups, then those asked for as NAME=A,B*. Each lists players."""
    groups = {name: [name] for name, _ in schema.groups}
    for text in asked:
        name, _, listed = map(str.strip, text.partition("="))
        members = []
        for pattern in map(str.strip, listed.split(",")):
            exact = pattern in schema.players
            if not (own := [pattern] if exact else fnmatch.filter(schema.players, pattern)):
                raise SkewlightError(
                    f"--group {text}: no attributed feature matches {pattern!r}. Write NAME=A,B*."
                )
            members += own
        groups[name] = list(dict.fromkeys(members))
    return groups


def by_group(explained: ExplainedCases, groups: dict[str, list[str]]) -> list[GroupInfluence]:
    schema, found = explained.bundle.schema, []
    for name, players in groups.items():
        total = explained.attributions[:, np.isin(schema.players, players)].sum(axis=1)
        mean = estimate(np.abs(total)[:, None], explained.cases.weights, blocks=explained.blocks)
        features = [own for player in players for own in dict(schema.groups).get(player, [player])]
        found.append(GroupInfluence(name, features, mean.interval(0)))
    return sorted(found, key=lambda own: -own.influence.value)


def error_by_attribution(
    explained: ExplainedCases, among: Sequence[int]
) -> dict[str, list[ErrorRange]]:
    """By fifths of the attribution of each of these variables' players."""
    labels, output, schema = (
        explained.cases.labels,
        explained.bundle.output,
        explained.bundle.schema,
    )
    if labels is None or not (known := ~np.isnan(labels)).any():
        return {}
    residuals = output.residuals(labels, explained.predictions)
    residual = residuals[np.arange(len(labels)), explained.classes if output.width > 1 else 0]
    if output.task == "binary":
        residual = np.where(explained.classes, residual, -residual)
    measures = np.c_[output.losses(labels, explained.predictions), residual][known]
    blocks = None if explained.blocks is None else explained.blocks[known]
    weights, variables = explained.cases.weights[known], space_of(explained.bundle).variables
    found = {}
    for player in dict.fromkeys(schema.player_of[variables[own].columns[0]] for own in among):
        distinct, inverse = np.unique(explained.attributions[known, player], return_inverse=True)
        mass = np.bincount(inverse, weights) / weights.sum()
        # By the middle of each value's rows, so that a frequent value keeps to one range.
        fifths = ((np.cumsum(mass) - mass / 2) * _RANGES).astype(int)
        groups = np.unique(fifths, return_inverse=True)[1]
        means = estimate(measures, weights, groups[inverse], blocks)
        found[schema.players[player]] = [
            ErrorRange(
                float(distinct[groups == group][0]),
                float(distinct[groups == group][-1]),
                float(mass[groups == group].sum()),
                means.interval(group),
                means.interval(group, 1),
            )
            for group in range(groups[-1] + 1)
        ]
    return found
