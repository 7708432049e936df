"""`connect`, and the `Connection` that it returns."""

from collections.abc import Sequence
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
import pyarrow as pa

from skewlight.alerts.records import read_alerts
from skewlight.analysis.notebook import frames
from skewlight.analysis.reasons.giving import ReasonsRequest
from skewlight.analysis.requested import decisions
from skewlight.analysis.validation.report import ReportRequest, make_report
from skewlight.audit import export
from skewlight.audit.accounts import system_user
from skewlight.audit.export import KnownModel
from skewlight.audit.prediction_search import PredictionQuery, search
from skewlight.audit.sealing.keys import Keys
from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness
from skewlight.quality.label_requests import request_labels
from skewlight.quality.reading import Question, read_quality
from skewlight.schema import defaults
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.times import parse_time
from skewlight.store.database import Database
from skewlight.store.ledger import location
from skewlight.store.ledger.columns import feature_column
from skewlight.store.ledger.context import context_column
from skewlight.store.ledger.reading import Ledger
from skewlight.store.listings import REQUESTED, Selection
from skewlight.store.suppression import erased_rows
from skewlight.tables.private_files import write_private

#: A date, a datetime, a text such as "2026-03-01", or seconds since 1970. No zone means UTC.
Time = date | str | float | None

_REASONS = ("rare", "sampled", REQUESTED)


def connect(url: str | PathLike[str] = defaults.DATABASE_URL) -> "Connection":
    """Open a database by the URL that `--db` takes, or by the path of a SQLite file."""
    address = fspath(url)
    return Connection(Database(address if "://" in address else f"sqlite:///{address}", False))


class Connection:
    """A database's contents as pandas frames. A period runs from `since` to before `until`.

    Each frame is held in memory, so choose a period if the ledger is large.
    """

    def __init__(self, database: Database):
        self.database = database

    def predictions(
        self,
        model: str | None = None,
        version: str | None = None,
        *,
        since: Time = None,
        until: Time = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Every prediction of one model, with its features, context and label, in order of time.

        `columns` names the features and context fields to read. By default all are read.
        """
        versions = self._versions(model, version)
        ledger = Ledger(self.database)
        tables = []
        for known in versions:
            wanted = None if columns is None else _ledger_columns(known, columns)
            for rows in ledger.scan(
                known.id, wanted, _seconds(since), _seconds(until), with_labels=True
            ):
                tables.append(frames.prediction_table(self._without_erased(rows), known))
        with self.database.read() as transaction:
            if not tables and not location.is_on(transaction):
                raise SkewlightError("The ledger is off, so only records() has predictions.")
        return frames.predictions_frame(tables, versions)

    def records(
        self,
        model: str | None = None,
        version: str | None = None,
        *,
        since: Time = None,
        until: Time = None,
        reason: str | None = None,
    ) -> pd.DataFrame:
        """One model's explained records, with a column `attribution_NAME` for each feature.

        Rare predictions are overrepresented, so weigh each row by 1 / `inclusion_probability`.
        """
        if reason not in (None, *_REASONS):
            raise SkewlightError(f"`reason` must be one of {quoted(_REASONS)}, not {reason!r}.")
        versions = self._versions(model, version)
        digests = {known.digest for known in versions}
        selection = Selection(model, _text(version), None, reason, _seconds(since), _seconds(until))
        records = export.read_records(self.database, selection)
        # A version may be added while the records are read.
        chosen = (record for record in records if record["bundle_digest"] in digests)
        return frames.records_frame(chosen, versions)

    def alerts(self, model: str | None = None) -> pd.DataFrame:
        """All alerts, past and present, the oldest first."""
        if model is not None:
            self._versions(model, None)
        return frames.alerts_frame(list(read_alerts(self.database, model)))

    def quality(
        self,
        model: str | None = None,
        version: str | None = None,
        *,
        every: str | int | None = None,
        by: str | None = None,
        since: Time = None,
        until: Time = None,
        basis: Literal["labels", "estimate"] | None = None,
    ) -> pd.DataFrame:
        """A row for each version, period, segment and metric, as `skewlight quality` gives them."""
        question = Question(
            model, _text(version), every, by, _seconds(since), _seconds(until), basis
        )
        return frames.quality_frame(list(read_quality(self.database, question)))

    def request_labels(
        self,
        count: int,
        model: str | None = None,
        version: str | None = None,
        *,
        since: Time = None,
        until: Time = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The predictions most worth labelling, as `skewlight labels request` draws them."""
        period = (_seconds(since), _seconds(until))
        frame = pd.DataFrame(
            request_labels(self.database, count, model, _text(version), *period, seed)
        )
        return frames.with_times(frame, ["time"])

    def fairness(
        self,
        model: str | None = None,
        version: str | None = None,
        *,
        since: Time = None,
        until: Time = None,
        decision: str | int | None = None,
    ) -> pd.DataFrame:
        """What `skewlight fairness --json` prints, with a row for each group."""
        period = _seconds(since), _seconds(until)
        question = FairnessQuestion(model, _text(version), *period, _text(decision))
        return pd.DataFrame(read_fairness(self.database, question))

    def validation_report(
        self,
        out: str | PathLike[str],
        model: str | None = None,
        *,
        since: Time = None,
        until: Time = None,
        fairness: bool = True,
        keys: str | PathLike[str] | None = None,
    ) -> Path:
        """Write the signed file of `skewlight validation-report`. Making it is logged."""
        request = ReportRequest(model, _seconds(since), _seconds(until), fairness)
        log_keys = Keys(self.database, Path(keys) if keys else None)
        report = make_report(self.database, log_keys, system_user(), request)
        write_private(Path(out), report.html)
        if report.log_problems:
            raise SkewlightError(f"The log is not as it was sealed, so {out} will not verify.")
        return Path(out)

    def decision(
        self, id: str | int, *, bundles: str | PathLike[str] | None = None
    ) -> list[dict[str, Any]]:
        """What `skewlight decision ID --json` prints. Like that command, this makes a record."""
        database = self.database
        matches = search(database, PredictionQuery(str(id)))
        explain = decisions.explain_anywhere(database, matches, Path(bundles) if bundles else None)
        explained, unexplained = decisions.explained(
            database, Keys(database, None), matches, explain, ReasonsRequest(system_user())
        )
        for prediction in unexplained + explained:
            if "problem" in prediction:
                raise SkewlightError(f"{id!r} cannot be explained. {prediction['problem']}")
        return explained

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        # SQLAlchemy hides the password when it writes a URL.
        return f"<Connection to {self.database.url}>"

    def _versions(self, model: str | None, version: str | None) -> list[KnownModel]:
        """The chosen versions of one model. Its name may be left out if there is no other."""
        with self.database.read() as transaction:
            known_models = list(export.known_models(transaction).values())
        names = list(dict.fromkeys(known.name for known in known_models))
        if model is None and len(names) > 1:
            raise SkewlightError(f"The database has the models {quoted(names)}. Name one.")
        versions = [
            known
            for known in known_models
            if model in (None, known.name) and _text(version) in (None, known.version)
        ]
        if not versions and (model, version) != (None, None):
            titles = quoted(f"{known.name} {known.version}" for known in known_models)
            raise SkewlightError(f"The database has no such model or version, but {titles}.")
        return versions

    def _without_erased(self, rows: pa.Table) -> pa.Table:
        """An erasure may not have rewritten the ledger's files yet."""
        with self.database.read() as transaction:
            return rows.filter(~erased_rows(transaction, rows["id"]))


def _text(version: object) -> str | None:
    return None if version is None else str(version)


def _seconds(time: Time) -> float | None:
    try:
        return (
            None
            if time is None
            else parse_time(time.isoformat() if isinstance(time, date) else time)
        )
    except ValueError as error:
        raise SkewlightError(str(error)) from error


def _ledger_columns(model: KnownModel, names: Sequence[str]) -> list[str]:
    description = model.description
    classes = description["classes"]
    is_multiclass = description["task"] == "multiclass"
    answers = (
        [f"prediction_{index}" for index in range(len(classes))]
        if is_multiclass
        else ["prediction"]
    )
    chosen = [
        feature_column(name) if name in description["features"] else context_column(name)
        for name in ([names] if isinstance(names, str) else names)
    ]
    return ["id", "index", *answers, *(["decision"] if classes else []), *chosen]
