"""`read_quality`, which answers `skewlight quality`, the API and Python alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from skewlight.quality.cohorts import cohorts
from skewlight.quality.figures import Figures, Judge
from skewlight.quality.history import QualityHistory
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.periods import Every
from skewlight.schema.errors import SkewlightError
from skewlight.store import model_versions, quality
from skewlight.store.database import Database
from skewlight.store.ledger import columns, location, parts
from skewlight.store.model_versions import StoredVersion


@dataclass(frozen=True)
class Question:
    """The options of `skewlight quality`. None leaves a choice open."""

    model: str | None = None
    version: str | None = None
    every: str | int | None = None
    by: str | None = None
    since: float | None = None
    until: float | None = None
    basis: Literal["labels", "estimate"] | None = None


def read_quality(
    database: Database,
    question: Question,
    policy: LabelPolicy | None = None,
    shared_bundles: Path | None = None,
) -> Iterator[dict[str, Any]]:
    """A line for each version, period, segment and metric. Retired versions are included."""
    versions = versions_with_predictions(database, question.model, question.version)
    has_column = False
    for version in versions:
        history = open_history(database, version, policy, shared_bundles)
        if question.by and ledger_column(history, question.by) is None:
            continue
        has_column = True
        judge = Judge(history)
        for figures in figures_for(history, judge, question):
            yield from judge.lines(figures, question.by)
    if question.by and versions and not has_column:
        raise SkewlightError(no_such_column(question.by))


def figures_for(history: QualityHistory, judge: Judge, question: Question) -> Iterator[Figures]:
    """The figures of each of one version's periods and segments."""
    every = None if question.every is None else Every.parse(question.every)
    column = ledger_column(history, question.by) if question.by else None
    if question.by and column is None:
        raise SkewlightError(no_such_column(question.by))
    must_estimate = question.basis == "estimate"
    for cohort in cohorts(history, every, column, question.since, question.until, must_estimate):
        yield judge.figures(cohort, question.basis)


def open_history(
    database: Database,
    version: StoredVersion,
    policy: LabelPolicy | None = None,
    shared_bundles: Path | None = None,
    fresh_rows: float = math.inf,
) -> QualityHistory:
    """A version's history. It gives the same figures whether or not a monitor has stored any."""
    history = QualityHistory(database, version, policy, shared_bundles, fresh_rows)
    if fresh_rows == math.inf or history.state is None:
        history.calibrate_on_live_labels()
    return history


def versions_with_predictions(
    database: Database, model: str | None, version: str | None
) -> list[StoredVersion]:
    """Raises SkewlightError if the names fit no version, or if there is no ledger to read."""
    wanted = {key: value for key, value in (("name", model), ("version", version)) if value}
    with database.read() as transaction:
        versions = model_versions.read(transaction, **wanted)
        with_rows = parts.spans(transaction)
        is_on = location.is_on(transaction)
    if wanted and not versions:
        raise SkewlightError("The database has no such model or version.")
    if not (is_on or with_rows):
        raise SkewlightError(
            "Quality is measured on the ledger, which is off. Run with `--ledger on`. Until then, "
            "`skewlight status` shows figures from the sample."
        )
    return [row for row in versions if row.id in with_rows]


def ledger_column(history: QualityHistory, name: str) -> str | None:
    """The ledger's column for a feature or a context field, if the version has one."""
    with history.database.read() as transaction:
        features = quality.read_features(transaction, history.version.id)
    if name in features:
        if features[name]["kind"] in ("image", "text"):
            raise SkewlightError(f"--by: {name!r} is an image or a text, which has no segments.")
        return columns.feature_column(name)
    column = columns.context_column(name)
    tables = history.ledger.scan(history.version.id, [column])
    return column if any(table[column].null_count < len(table) for table in tables) else None


def no_such_column(name: str) -> str:
    return f"--by: {name!r} is neither a feature nor a context field of these predictions."
