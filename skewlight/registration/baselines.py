"""Choosing the baselines of a new bundle: the rows that predictions are contrasted with.

By default there is one typical row. Vertex AI metadata may give other values for some inputs.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.base import Model
from skewlight.registration.feature_groups import one_hot_blocks
from skewlight.registration.vertex_metadata import FeatureEntries, InputMetadata, entry_of
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.kinds import kind_of, media_kinds, placeholder_media
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows


def default_baseline(rows: Rows, weights: Array) -> Rows:
    """One row of medians and modes. A one-hot block gets its most frequent category."""
    values = np.zeros(len(rows.features))
    for column, feature in enumerate(rows.features):
        if not feature.sparse:
            values[column] = kind_of(feature).typical_value(rows.values[:, column], weights)
    for block in one_hot_blocks(rows).values():
        category_weights = weights @ rows.values[:, block]
        # Rows without any 1 belong to a category that the encoding dropped.
        dropped_weight = weights.sum() - category_weights.sum()
        most_frequent = np.append(category_weights, dropped_weight).argmax()
        values[block] = np.arange(len(block)) == most_frequent
    return replace(rows, values=values[None], media=placeholder_media(rows.features, blank=True))


def bundle_baselines(typical: Rows, entries: FeatureEntries) -> Rows:
    """Copies of the typical row, with the values that the metadata asks for.

    An image without a baseline in the metadata doubles the rows: it is black in one half and
    white in the other.
    """
    features = typical.features
    cells_by_feature = _cells_from_metadata(features, entries)
    count = _baseline_count(features, entries)
    default_cells = {
        feature.name: kind_of(feature).default_baselines
        for feature in features
        if feature.name not in cells_by_feature and kind_of(feature).default_baselines
    }
    for name, cells in default_cells.items():
        cells_by_feature[name] = np.repeat(cells, count).tolist()
    count *= max(map(len, default_cells.values()), default=1)
    if not cells_by_feature:
        return typical[np.zeros(count, int)]
    typical_row = typical.to_dicts()[0]
    records = [
        typical_row | {name: cells[row % len(cells)] for name, cells in cells_by_feature.items()}
        for row in range(count)
    ]
    try:
        baselines = to_rows(records, features)
        for column, kind in media_kinds(features).items():
            for item in baselines.items(column):
                kind.check(item)
    except SkewlightError as error:
        raise SkewlightError(f"In the metadata, input_baselines cannot be used: {error}") from None
    return baselines


def _cells_from_metadata(
    features: tuple[Feature, ...], entries: FeatureEntries
) -> dict[str, list[Any]]:
    """For each feature that has `input_baselines`, its value in each baseline."""
    cells_by_feature = {}
    for feature in features:
        entry, position = entries.get(feature.name, (InputMetadata(), 0))
        if entry.input_baselines:
            width = sum(other is entry for other, _ in entries.values())
            cells_by_feature[feature.name] = [
                _cell(feature, entry, baseline, position, width)
                for baseline in entry.input_baselines
            ]
    return cells_by_feature


def _cell(feature: Feature, entry: InputMetadata, baseline: Any, position: int, width: int) -> Any:
    """A feature's value in the baseline of its whole input. A scalar holds for all positions."""
    values = kind_of(feature).baseline_cells(baseline)
    if len(values) not in (1, width):
        raise entry.refusal("input_baselines", f"has {len(values)} values for a tensor of {width}")
    return values[position % len(values)]


def _baseline_count(features: tuple[Feature, ...], entries: FeatureEntries) -> int:
    """How many baselines the metadata gives. All inputs that give several must agree."""
    entry_by_count = {}
    for feature in features:
        entry = entry_of(entries, feature.name)
        count = len(entry.input_baselines or entry.encoded_baselines)
        if count > 1:
            entry_by_count[count] = entry
    most = max(entry_by_count, default=1)
    if len(entry_by_count) > 1:
        raise entry_by_count[most].refusal(
            "input_baselines", f"has {most} baselines, but another input has {min(entry_by_count)}"
        )
    return most


def with_encoded_baselines(
    features: tuple[Feature, ...], model: Model, entries: FeatureEntries
) -> tuple[Feature, ...]:
    """The features with the baselines that the metadata gives for their embeddings."""
    updated = []
    for column, feature in enumerate(features):
        baselines = _encoded_baselines(entry_of(entries, feature.name), model, column)
        updated.append(replace(feature, encoded_baselines=baselines))
    return tuple(updated)


def _encoded_baselines(
    entry: InputMetadata, model: Model, column: int
) -> tuple[tuple[float, ...], ...]:
    in_embedding = model.owner == column
    if model.held is not None:
        in_embedding &= ~model.held
    width = np.count_nonzero(in_embedding)
    if entry.encoded_baselines and not model.network:
        raise entry.refusal("encoded_baselines", "needs a model that can be cut at that tensor")
    try:
        vectors = [np.array(baseline, float).ravel() for baseline in entry.encoded_baselines]
    except (TypeError, ValueError):
        raise entry.refusal("encoded_baselines", "must be numbers or even lists of them") from None
    if any(len(vector) not in (1, width) for vector in vectors):
        raise entry.refusal("encoded_baselines", f"must be a scalar, or hold {width} numbers")
    return tuple(tuple(vector.tolist()) for vector in vectors)
