"""Finds earlier cases that resemble a row: records in the audit log, and training rows.

A reviewer uses them to see how such cases were judged, and how they turned out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.examples.nearest_rows import nearest_rows
from skewlight.analysis.inputs.space import read_one_row
from skewlight.analysis.log_reading import describe_records, latest_features, open_log
from skewlight.analysis.report.cases import feature_table
from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.arrays import Array, Value
from skewlight.schema.rows import Rows
from skewlight.store.database import Database
from skewlight.store.listings import Search

#: How many of the newest records are searched, with any verdict and with none. Each limit
#: applies once to the rare records and once to the sampled ones.
_SEARCH_LIMIT_BY_VERDICT = {"any": 20_000, "none": 2_500}


@dataclass(frozen=True)
class Precedent:
    """A record or a training row that resembles the row in question."""

    #: 0 for the same values, and about 0.35 between unrelated rows.
    distance: float
    features: dict[str, Value]
    #: Its values in the features that add most to the distance.
    differences: dict[str, Value]
    label: Any
    #: The record as `audit export` shows it, with its verdicts. None for a training row.
    record: dict[str, Any] | None = None


@dataclass(frozen=True)
class SimilarResult:
    """Three lists of precedents, each with the nearest first."""

    reviewed: list[Precedent]
    unreviewed: list[Precedent]
    #: None unless the bundle was registered with --keep-rows.
    training: list[Precedent] | None


def similar(
    bundle: Bundle,
    row: Any,
    *,
    db: Database | str | None = None,
    count: int = defaults.SIMILAR_COUNT,
    itself: str | None = None,
) -> SimilarResult:
    """Find the `count` nearest reviewed records, unreviewed records and training rows.

    `db` is the audit log's URL. Without it, only training rows are searched. `itself` is the id
    of the row's event, whose records are left out.
    """
    instance = read_one_row(bundle, row)
    training = _training_precedents(bundle, instance, count)
    if db is None:
        return SimilarResult([], [], training)
    with open_log(db) as database:
        reviewed = _logged_precedents(database, bundle, instance, "any", count, itself)
        unreviewed = _logged_precedents(database, bundle, instance, "none", count, itself)
    return SimilarResult(reviewed, unreviewed, training)


def _training_precedents(bundle: Bundle, row: Rows, count: int) -> list[Precedent] | None:
    if bundle.kept_rows is None:
        return None
    training_rows, labels = bundle.kept_rows
    return [
        Precedent(
            neighbour.distance,
            neighbour.features,
            neighbour.differences,
            _training_label(bundle, labels, neighbour.index),
        )
        for neighbour in nearest_rows(bundle, row, training_rows, count=count)
    ]


def _training_label(bundle: Bundle, labels: Array | None, index: int) -> Value:
    if labels is None or np.isnan(labels[index]):
        return None
    label = labels[index]
    return bundle.output.class_value(int(label)) if bundle.output.classes else float(label)


def _logged_precedents(
    database: Database, bundle: Bundle, row: Rows, verdict: str, count: int, excluded_id: str | None
) -> list[Precedent]:
    """The nearest records that match a verdict filter, from all comparable versions."""
    limit = _SEARCH_LIMIT_BY_VERDICT[verdict]
    with database.read() as transaction:
        known_models = export.known_models(transaction).values()
        models = [model for model in known_models if _is_comparable(model, bundle)]
        features_by_number: dict[int, dict[str, Any]] = {}
        for reason in "rare", "sampled":
            search = Search(reason=reason, verdict=verdict)
            features_by_number |= latest_features(transaction, models, search, limit)
        if excluded_id is not None:
            for number in latest_features(transaction, models, Search(id=excluded_id), limit):
                features_by_number.pop(number, None)
        if not features_by_number:
            return []
        numbers = list(features_by_number)
        candidates = feature_table(bundle, list(features_by_number.values()))
        neighbours = {
            numbers[neighbour.index]: neighbour
            for neighbour in nearest_rows(bundle, row, candidates, count=count)
        }
        records = describe_records(transaction, list(neighbours))
    return [
        Precedent(
            neighbour.distance,
            neighbour.features,
            neighbour.differences,
            records[number]["label"],
            records[number],
        )
        for number, neighbour in neighbours.items()
        if number in records
    ]


def _is_comparable(model: KnownModel, bundle: Bundle) -> bool:
    """Whether this is a version of the bundle's model that has all of the bundle's features."""
    if model.name != bundle.name:
        return False
    kinds = {name: feature["kind"] for name, feature in model.description["features"].items()}
    return all(kinds.get(feature.name) == feature.kind for feature in bundle.schema.features)
