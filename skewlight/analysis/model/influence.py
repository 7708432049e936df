"""Summaries of attributions: by feature, by category, by group, and against the model's errors.

Influence is the mean absolute attribution. A player is what gets one attribution: a feature, or a
group of features that was registered as one.
"""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Schema
from skewlight.stats.intervals import Interval, estimate

_MAX_LISTED_CATEGORIES = 30
#: Errors are shown for each fifth of a feature's attribution.
_ERROR_RANGES = 5


@dataclass(frozen=True)
class FeatureInfluence:
    """One player's attributions over all rows."""

    feature: str
    influence: Interval
    mean_attribution: Interval
    #: The share of rows that have a value. Zero counts as no value where the baseline is zero.
    present: float
    influence_where_present: Interval | None


@dataclass(frozen=True)
class CategoryInfluence:
    """A categorical feature's attributions in the rows that have one category."""

    category: Value
    share: float
    influence: Interval
    mean_attribution: Interval


@dataclass(frozen=True)
class GroupInfluence:
    """The influence of several features together."""

    group: str
    features: list[str]
    #: The members' attributions are summed first, so that opposite attributions cancel.
    influence: Interval


@dataclass(frozen=True)
class ErrorRange:
    """The labelled rows in which a feature's attribution is from `low` to `high`."""

    low: float
    high: float
    share: float
    loss: Interval
    #: The label minus the prediction. Below zero, the model predicts too high in these rows.
    residual: Interval


def by_feature(explained: ExplainedCases) -> list[FeatureInfluence]:
    """Each player's influence, the largest first."""
    schema = explained.bundle.schema
    weights = explained.cases.weights
    numeric = np.array([not feature.categorical for feature in schema.features])
    zero_means_absent = numeric & (explained.bundle.explainer.baselines.values == 0).all(axis=0)
    summaries = []
    for player, name in enumerate(schema.players):
        columns = schema.player_of == player
        values = explained.rows.values[:, columns]
        absent = np.isnan(values) | (zero_means_absent[columns] & (values == 0))
        present = ~absent.all(axis=1)
        attributions = explained.attributions[:, player]
        sizes = np.abs(attributions)
        measures = np.array([sizes, attributions, np.where(present, sizes, np.nan)]).T
        means = estimate(measures, weights, blocks=explained.blocks)
        present_share = float(np.average(present, weights=weights))
        summary = FeatureInfluence(
            feature=name,
            influence=means.interval(0, 0),
            mean_attribution=means.interval(0, 1),
            present=present_share,
            influence_where_present=means.interval(0, 2) if present_share else None,
        )
        summaries.append(summary)
    return sorted(summaries, key=lambda summary: -summary.influence.value)


def by_category(
    explained: ExplainedCases, variable_indexes: Sequence[int]
) -> dict[str, list[CategoryInfluence]]:
    """For each categorical one of these variables, the categories with the most influence."""
    space = space_of(explained.bundle)
    schema = explained.bundle.schema
    weights = explained.cases.weights
    summaries = {}
    for index in variable_indexes:
        variable = space.variables[index]
        player = schema.player_of[variable.columns[0]]
        # A member of a group has no separate attribution.
        if not variable.categorical or schema.players[player] != variable.name:
            continue
        attributions = explained.attributions[:, player]
        sizes = np.abs(attributions)
        levels, category_of_row = np.unique(explained.levels[:, index], return_inverse=True)
        category_weights = np.bincount(category_of_row, weights)
        total_sizes = np.bincount(category_of_row, weights * sizes)
        # The largest total comes first, and the more frequent category wins a tie.
        order = np.lexsort((-category_weights, -total_sizes))
        rank_of_row = np.minimum(np.argsort(order), _MAX_LISTED_CATEGORIES)[category_of_row]
        measures = np.column_stack([sizes, attributions])
        means = estimate(measures, weights, rank_of_row, explained.blocks)
        summaries[variable.name] = [
            CategoryInfluence(
                category=variable.value(levels[category], explained.rows.unseen),
                share=float(category_weights[category] / category_weights.sum()),
                influence=means.interval(rank, 0),
                mean_attribution=means.interval(rank, 1),
            )
            for rank, category in enumerate(order[:_MAX_LISTED_CATEGORIES])
        ]
    return summaries


def parse_groups(schema: Schema, definitions: Sequence[str]) -> dict[str, list[str]]:
    """The players of each group: the bundle's groups, and then those defined as NAME=A,B*."""
    groups = {name: [name] for name, _ in schema.groups}
    for definition in definitions:
        name, _, patterns = map(str.strip, definition.partition("="))
        members = []
        for pattern in map(str.strip, patterns.split(",")):
            # An exact name comes first, because a name may contain wildcard characters.
            is_exact = pattern in schema.players
            matches = [pattern] if is_exact else fnmatch.filter(schema.players, pattern)
            if not matches:
                raise SkewlightError(
                    f"--group {definition}: no attributed feature matches {pattern!r}. "
                    "Write NAME=A,B*."
                )
            members += matches
        groups[name] = list(dict.fromkeys(members))
    return groups


def by_group(explained: ExplainedCases, groups: dict[str, list[str]]) -> list[GroupInfluence]:
    """The influence of each group from `parse_groups`, the largest first."""
    schema = explained.bundle.schema
    registered_groups = dict(schema.groups)
    summaries = []
    for name, players in groups.items():
        totals = explained.attributions[:, np.isin(schema.players, players)].sum(axis=1)
        mean = estimate(np.abs(totals)[:, None], explained.cases.weights, blocks=explained.blocks)
        features = [
            feature for player in players for feature in registered_groups.get(player, [player])
        ]
        summaries.append(GroupInfluence(name, features, mean.interval(0)))
    return sorted(summaries, key=lambda summary: -summary.influence.value)


def error_by_attribution(
    explained: ExplainedCases, variable_indexes: Sequence[int]
) -> dict[str, list[ErrorRange]]:
    """For the player of each of these variables, the errors in each fifth of its attribution."""
    labels = explained.cases.labels
    if labels is None or np.isnan(labels).all():
        return {}
    labelled = ~np.isnan(labels)
    losses = explained.bundle.output.losses(labels, explained.predictions)
    errors = np.column_stack([losses, _explained_residuals(explained, labels)])[labelled]
    weights = explained.cases.weights[labelled]
    blocks = None if explained.blocks is None else explained.blocks[labelled]
    schema = explained.bundle.schema
    variables = space_of(explained.bundle).variables
    players = [schema.player_of[variables[index].columns[0]] for index in variable_indexes]
    return {
        schema.players[player]: _error_ranges(
            explained.attributions[labelled, player], errors, weights, blocks
        )
        for player in dict.fromkeys(players)
    }


def _explained_residuals(explained: ExplainedCases, labels: Array) -> Array:
    """Each row's residual for the class that its attributions explain."""
    output = explained.bundle.output
    columns = explained.classes if output.width > 1 else 0
    residuals = output.residuals(labels, explained.predictions)[np.arange(len(labels)), columns]
    if output.task == "binary":
        return np.where(explained.classes == 1, residuals, -residuals)
    return residuals


def _error_ranges(
    attributions: Array, errors: Array, weights: Array, blocks: Array | None
) -> list[ErrorRange]:
    """`errors` has shape (rows, 2), and holds each row's loss and residual."""
    distinct, value_of_row = np.unique(attributions, return_inverse=True)
    shares = np.bincount(value_of_row, weights) / weights.sum()
    # All rows with one value go to the fifth of their middle rank, so that none is split.
    fifths = ((np.cumsum(shares) - shares / 2) * _ERROR_RANGES).astype(int)
    filled_fifths, range_of_value = np.unique(fifths, return_inverse=True)
    means = estimate(errors, weights, range_of_value[value_of_row], blocks)
    return [
        ErrorRange(
            low=float(distinct[range_of_value == n][0]),
            high=float(distinct[range_of_value == n][-1]),
            share=float(shares[range_of_value == n].sum()),
            loss=means.interval(n, 0),
            residual=means.interval(n, 1),
        )
        for n in range(len(filled_fifths))
    ]
