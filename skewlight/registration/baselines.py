"""Choosing a new bundle's baselines: the default ones, and those of the metadata."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.models.base import Model
from skewlight.registration.vertex_metadata import InputMetadata
from skewlight.schema.base import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.kinds import kind_of, media_kind, media_kinds
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows

Entries = Mapping[str, tuple[InputMetadata, int]]


def bundle_baselines(typical: Rows, entries: Entries) -> Rows:
    """The typical row, with black and white for each image, and what the metadata asks for."""
    features, given = typical.features, dict[str, list[Any]]()
    counts = {}
    for feature in features:
        entry, at = entries.get(feature.name, (InputMetadata(), 0))
        if entry.input_baselines:
            width = sum(own is entry for own, _ in entries.values())
            given[feature.name] = [
                _value(feature, entry, own, at, width) for own in entry.input_baselines
            ]
        if len(listed := entry.input_baselines or entry.encoded_baselines) > 1:
            counts[len(listed)] = entry
    if len(counts) > 1:
        raise counts[max(counts)].refusal(
            "input_baselines", f"has {max(counts)} baselines, but another input has {min(counts)}"
        )
    count = max(counts, default=1)
    default_names = {
        feature.name: names
        for feature in features
        if feature.name not in given and (names := kind_of(feature).default_baselines)
    }
    for name, names in default_names.items():
        given[name] = np.repeat(names, count).tolist()
    count *= max(map(len, default_names.values()), default=1)
    if not given:
        return typical[np.zeros(count, int)]
    base = typical.to_dicts()[0]
    rows = [base | {name: own[at % len(own)] for name, own in given.items()} for at in range(count)]
    try:
        found = to_rows(rows, features)
        for column, kind in media_kinds(features).items():
            for item in found.items(column):
                kind.check(item)
    except SkewlightError as error:
        raise SkewlightError(f"In the metadata, input_baselines cannot be used: {error}") from None
    return found


def _value(feature: Feature, entry: InputMetadata, given: Any, at: int, width: int) -> Any:
    if feature.is_media:
        return media_kind(feature).baseline_cell(given)
    flat = np.array(given, object).ravel()
    if len(flat) not in (1, width):
        raise entry.refusal("input_baselines", f"has {len(flat)} values for a tensor of {width}")
    return flat[at % len(flat)]


def with_encoded_baselines(
    features: tuple[Feature, ...], model: Model, entries: Entries
) -> tuple[Feature, ...]:
    def given(column: int, feature: Feature) -> Feature:
        entry = entries.get(feature.name, (InputMetadata(), 0))[0]
        own = model.owner == column
        width = np.count_nonzero(own if model.held is None else own & ~model.held)
        if entry.encoded_baselines and not model.network:
            raise entry.refusal("encoded_baselines", "needs a model that can be cut at that tensor")
        try:
            flat = [np.array(one, float).ravel() for one in entry.encoded_baselines]
        except (TypeError, ValueError):
            raise entry.refusal(
                "encoded_baselines", "must be numbers or even lists of them"
            ) from None
        if any(len(one) not in (1, width) for one in flat):
            raise entry.refusal("encoded_baselines", f"must be a scalar, or hold {width} numbers")
        return replace(feature, encoded_baselines=tuple(tuple(one.tolist()) for one in flat))

    return tuple(given(*both) for both in enumerate(features))
