"""The question by which a worker is asked for records' reasons, and the worker's answer to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from skewlight.audit import export, given_reasons
from skewlight.audit.export import KnownModel, StoredRecord
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.store.database import Database

if TYPE_CHECKING:
    from skewlight.bundle.bundle import Bundle

QUESTION_KIND = "reasons"
#: A question must be answered within two minutes, even for a slow model.
_RECORDS_PER_QUESTION = 8

#: Puts a question of some kind to whoever has the model, and returns the answer.
Ask = Callable[[KnownModel, str, dict[str, Any]], Any]
#: A draft is not stored. A notice comes with the reasons.
Wanted = Literal["draft", "reasons", "notice"]


@dataclass(frozen=True)
class ReasonsRequest:
    actor: str
    wanted: Wanted = "reasons"
    display_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> given_reasons.Kind:
        """The kind of entry that fulfils the request."""
        return "notice" if self.wanted == "notice" else "reasons"


def ask_for_all(
    ask: Ask, records: Iterable[StoredRecord], request: ReasonsRequest
) -> dict[int, str]:
    """Ask about records of any versions. Returns the problem of each version that failed, by id."""
    records_by_model: dict[int, list[StoredRecord]] = {}
    for stored in records:
        records_by_model.setdefault(stored.model.id, []).append(stored)
    problems = {}
    for model_id, model_records in records_by_model.items():
        try:
            ask_for(ask, model_records, request)
        except (SkewlightError, Unavailable) as error:
            problems[model_id] = str(error)
    return problems


def ask_for(ask: Ask, records: Sequence[StoredRecord], request: ReasonsRequest) -> list[Any]:
    """Ask about those of one version's records that lack what is wanted. Returns any drafts."""
    numbers = [
        stored.record.id
        for stored in records
        if not given_reasons.read(stored.entries, request.kind)
    ]
    drafts = []
    for start in range(0, len(numbers), _RECORDS_PER_QUESTION):
        body = asdict(request) | {"records": numbers[start : start + _RECORDS_PER_QUESTION]}
        drafts += ask(records[0].model, QUESTION_KIND, body)
    return drafts


def answer(database: Database, bundle: "Bundle", body: dict[str, Any]) -> list[dict[str, Any]]:
    """Give and log what is wanted. For drafts, return the keys `reasons` and `statement`."""
    # These imports are slow, and whoever only asks does not need them.
    from skewlight.analysis.reasons.notice import write_notice
    from skewlight.analysis.reasons.statement import state_reasons
    from skewlight.workers.explaining import row_of

    if problem := bundle.registration_problem():
        raise SkewlightError(problem)
    request = msgspec.convert(body, ReasonsRequest)
    drafts = []
    for number in body["records"]:
        if not (stored := read_stored(database, number)):
            continue
        row = row_of(database, bundle, stored.record)
        if not given_reasons.read(stored.entries, "reasons"):
            statement = state_reasons(bundle, stored, row, request.display_names)
            if request.wanted == "draft":
                drafts.append({"reasons": statement.pop("reasons"), "statement": statement})
                continue
            given_reasons.give(database, number, "reasons", request.actor, statement)
        if request.wanted == "notice" and (stored := read_stored(database, number)):
            notice = write_notice(bundle, export.describe(stored), row, request.display_names)
            given_reasons.give(database, number, "notice", request.actor, notice)
    return drafts


def read_stored(database: Database, number: int) -> StoredRecord | None:
    with database.read() as transaction:
        models = export.known_models(transaction)
        return export.read_by_number(transaction, [number], models).get(number)
