"""Whether it has happened before: similar records with their verdicts, and training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis import log
from skewlight.analysis.examples.similar import nearest
from skewlight.analysis.report.cases import feature_table
from skewlight.analysis.space import one_row
from skewlight.audit import export
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.base import Value
from skewlight.schema.rows import Rows
from skewlight.store.database import Database
from skewlight.store.listings import Search

#: Of the rare records and of the others, the newest so many with a verdict, and without one.
_MOST_REVIEWED, _MOST_OTHERS = 20_000, 2_500


@dataclass(frozen=True)
class Precedent:
    #: 0 for the same values, and about 0.35 between unrelated rows.
    distance: float
    features: dict[str, Value]
    #: Its values in the features that add most to the distance.
    differences: dict[str, Value]
    label: Any
    #: As `audit export` has it, with its verdicts; None for a training row.
    record: dict[str, Any] | None = None


@dataclass(frozen=True)
class SimilarResult:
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
    """The nearest of each kind. `db` is the audit log's URL; `itself` is an id to leave out."""
    given, training = one_row(bundle, row), None
    if bundle.kept_rows is not None:
        rows, labels = bundle.kept_rows
        training = [
            Precedent(
                own.distance, own.features, own.differences, _label(bundle, labels, own.index)
            )
            for own in nearest(bundle, given, rows, count=count)
        ]
    if db is None:
        return SimilarResult([], [], training)
    with log.opened(db) as database:
        reviewed, others = (
            _records(database, bundle, given, verdict, most, count, itself)
            for verdict, most in (("any", _MOST_REVIEWED), ("none", _MOST_OTHERS))
        )
    return SimilarResult(reviewed, others, training)


def _label(bundle: Bundle, labels: Any, index: int) -> Value:
    if labels is None or np.isnan(label := labels[index]):
        return None
    return bundle.output.class_value(int(label)) if bundle.output.classes else float(label)


def _records(
    database: Database,
    bundle: Bundle,
    row: Rows,
    verdict: str,
    most: int,
    count: int,
    itself: str | None,
) -> list[Precedent]:
    """Of every version of the model whose records have this one's features."""
    kinds = {feature.name: feature.kind for feature in bundle.schema.features}.items()
    with database.read() as connection:
        known = [
            own
            for own in export.known_models(connection).values()
            if own.name == bundle.name
            and kinds <= {n: f["kind"] for n, f in own.description["features"].items()}.items()
        ]
        features: dict[int, dict[str, Any]] = {}
        for reason in "rare", "sampled":
            search = Search(reason=reason, verdict=verdict)
            features |= log.latest_features(connection, known, search, most)
        if itself is not None:
            for number in log.latest_features(connection, known, Search(id=itself), most):
                features.pop(number, None)
        if not (numbers := list(features)):
            return []
        near = nearest(bundle, row, feature_table(bundle, list(features.values())), count=count)
        found = log.described(connection, [numbers[own.index] for own in near])
    return [
        Precedent(own.distance, own.features, own.differences, record["label"], record)
        for own in near
        if (record := found.get(numbers[own.index]))
    ]
