"""What `skewlight decision`, the API and the pages show of the predictions that a search finds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from skewlight.analysis.requested.reasons import reasons_for
from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.audit.prediction_search import QUESTION_KIND, Matches, PredictionKey, context_of
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import seal_if_able
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.schema.times import format_time
from skewlight.store import model_versions, questions
from skewlight.store.database import Database, DatabaseError
from skewlight.store.ledger.context import to_contexts

#: A worker looks for questions several times in this many seconds.
_WORKER_SECONDS = 0.15

#: Gives some predictions of one version their records, or raises an error that says why not.
Explain = Callable[[KnownModel, Sequence[PredictionKey]], None]


class Decisions(NamedTuple):
    #: As `audit export` shows them, with `record`, `reasons`, and the state of the `seal`.
    explained: list[dict[str, Any]]
    #: As `listed` shows them, each with its `problem`.
    unexplained: list[dict[str, Any]]


def listed(matches: Matches) -> list[dict[str, Any]]:
    """What is known of each prediction without explaining it. `record` may be None."""
    return [_summary(matches, key) for key in matches.keys]


def _summary(matches: Matches, key: PredictionKey) -> dict[str, Any]:
    model = matches.models[key.model_id]
    classes = model.description["classes"]
    record = matches.records.get(key)
    if record:
        decision = classes[record.decision] if classes else None
        prediction = msgspec.json.decode(record.event).get("prediction")
        context = context_of(record)
    else:
        row = matches.rows[key]
        names = list(map(str, classes))
        decision = classes[names.index(row["decision"][0].as_py())] if classes else None
        prediction = _served(row)
        (context,) = to_contexts(row)
    return {
        "model": model.name,
        "version": model.version,
        "id": key.event_id,
        "index": key.item,
        "time": format_time(key.time),
        "prediction": prediction,
        "decision": decision,
        "context": context,
        "record": matches.record_number(key),
        "reason": record.reason if record else None,
    }


def _served(row: pa.Table) -> Any:
    values = [row[name][0].as_py() for name in row.column_names if name.startswith("prediction")]
    return values[0] if len(values) == 1 or values[0] is None else values


def explained(
    database: Database,
    keys: Keys,
    matches: Matches,
    explain: Explain,
    display_name: Callable[[str], str] = str,
) -> Decisions:
    """Explain and seal the predictions that lack a record. One version's failure stops no other."""
    problems = {}
    missing = matches.unexplained_by_model()
    for model_id, prediction_keys in missing.items():
        try:
            explain(matches.models[model_id], prediction_keys)
        except (SkewlightError, Unavailable) as error:
            problems[model_id] = str(error)
    if missing:
        seal_if_able(database, keys)
    decisions = Decisions([], [])
    with database.read() as transaction:
        matches.read_records(transaction)
        stored_by_number = export.read_by_number(transaction, [*matches.explained], matches.models)
        check = SealCheck(transaction, keys)
        for key in matches.keys:
            if stored := stored_by_number.get(matches.record_number(key) or 0):
                record = export.describe(stored)
                decisions.explained.append(
                    record
                    | {
                        "record": stored.record.id,
                        "reasons": reasons_for(record, stored.model.description, display_name),
                        "seal": check.of_record(stored),
                    }
                )
            elif key.model_id in problems:
                problem = {"problem": problems[key.model_id]}
                decisions.unexplained.append(_summary(matches, key) | problem)
    return decisions


def explain_anywhere(database: Database, matches: Matches, shared_bundles: Path | None) -> Explain:
    """An `Explain` that needs no worker, but prefers one, since that has the model loaded."""

    def explain(model: KnownModel, keys: Sequence[PredictionKey]) -> None:
        with suppress(Unavailable):
            questions.ask(database, model.id, QUESTION_KIND, asdict(matches.query), _WORKER_SECONDS)
            return
        # These imports are slow, and often not needed.
        from skewlight.store.catalog import open_bundle
        from skewlight.workers.requests import explain_requested

        with database.read() as transaction:
            [version] = model_versions.read(transaction, id=model.id)
        try:
            bundle = open_bundle(version, shared_bundles)
        except (SkewlightError, OSError) as error:
            raise SkewlightError(
                f"Its bundle cannot be opened. {error} Put it back, or name its folder with "
                "--bundles."
            ) from error
        try:
            explain_requested(database, bundle, matches, keys)
        except (SkewlightError, DatabaseError):
            raise
        except Exception as error:
            # A model may raise anything, and the message may quote personal data.
            raise SkewlightError(f"The model failed with {type(error).__name__}.") from error

    return explain
