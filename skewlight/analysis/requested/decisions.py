"""What `skewlight decision`, the API and the pages show of the predictions that a search finds."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import pyarrow as pa

from skewlight.analysis.reasons import giving
from skewlight.analysis.reasons.giving import Ask, ReasonsRequest
from skewlight.analysis.reasons.overrides import override_of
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
from skewlight.store.listings import Selection

if TYPE_CHECKING:
    from skewlight.bundle.bundle import Bundle

#: A worker looks for questions several times in this many seconds.
_WORKER_SECONDS = 0.15


class Decisions(NamedTuple):
    #: As `audit export` shows them, with `record`, `override`, and the state of the `seal`.
    #: One whose reasons or notice could not be given has a `problem`.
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
    database: Database, keys: Keys, matches: Matches, ask: Ask, request: ReasonsRequest
) -> Decisions:
    """Give each prediction its record and its reasons. One version's failure stops no other."""
    problems = {}
    for model_id in matches.unexplained_by_model():
        try:
            ask(matches.models[model_id], QUESTION_KIND, asdict(matches.query))
        except (SkewlightError, Unavailable) as error:
            problems[model_id] = str(error)
    with database.read() as transaction:
        matches.read_records(transaction)
        stored_by_number = export.read_by_number(transaction, [*matches.explained], matches.models)
    problems |= giving.ask_for_all(ask, stored_by_number.values(), request)
    seal_if_able(database, keys)
    decisions = Decisions([], [])
    with database.read() as transaction:
        stored_by_number = export.read_by_number(transaction, [*matches.explained], matches.models)
        check = SealCheck(transaction, keys)
        for key in matches.keys:
            problem = {"problem": problems[key.model_id]} if key.model_id in problems else {}
            if stored := stored_by_number.get(matches.record_number(key) or 0):
                record = export.describe(stored)
                decisions.explained.append(
                    record
                    | {
                        "record": stored.record.id,
                        "reasons": record["reasons"] or [],
                        "override": override_of(stored),
                        "seal": check.of_record(stored),
                    }
                    | (problem if record[request.kind] is None else {})
                )
            elif problem:
                decisions.unexplained.append(_summary(matches, key) | problem)
    return decisions


def give_reasons_to_all(
    database: Database, selection: Selection, actor: str, shared_bundles: Path | None
) -> None:
    """Give their reasons to those of the selected records that have none."""
    ask = explain_anywhere(database, None, shared_bundles)
    for transaction, page in export.pages(database, selection):
        transaction.rollback()
        for problem in giving.ask_for_all(ask, page, ReasonsRequest(actor)).values():
            raise SkewlightError(f"Some reasons cannot be given. {problem}")


def explain_anywhere(
    database: Database, matches: Matches | None, shared_bundles: Path | None
) -> Ask:
    """An `Ask` that needs no worker, but prefers one, since that has the model loaded.

    Without `matches`, it can be asked only for the reasons of records that exist.
    """
    bundles: dict[int, Bundle] = {}

    def ask(model: KnownModel, kind: str, body: dict[str, Any]) -> Any:
        if model.id not in bundles:
            with suppress(Unavailable):
                return questions.ask(database, model.id, kind, body, _WORKER_SECONDS)
            bundles[model.id] = _open(database, model, shared_bundles)
        # This import is slow, and often not needed.
        from skewlight.workers.requests import explain_requested

        try:
            if matches is None or kind == giving.QUESTION_KIND:
                return giving.answer(database, bundles[model.id], body)
            keys = matches.unexplained_by_model()[model.id]
            return explain_requested(database, bundles[model.id], matches, keys)
        except (SkewlightError, DatabaseError):
            raise
        except Exception as error:
            # A model may raise anything, and the message may quote personal data.
            raise SkewlightError(f"The model failed with {type(error).__name__}.") from error

    return ask


def _open(database: Database, model: KnownModel, shared_bundles: Path | None) -> "Bundle":
    from skewlight.store.catalog import open_bundle

    with database.read() as transaction:
        [version] = model_versions.read(transaction, id=model.id)
    try:
        return open_bundle(version, shared_bundles)
    except (SkewlightError, OSError) as error:
        raise SkewlightError(
            f"Its bundle cannot be opened. {error} Put it back, or name its folder with --bundles."
        ) from error
