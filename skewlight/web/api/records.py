"""The API for reviewers: the queue, single records, verdicts and what-if explanations."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query

from skewlight.analysis.reasons.overrides import override_of
from skewlight.audit import export, reviews
from skewlight.audit.export import KnownModel, StoredRecord
from skewlight.audit.reviews import NoSuchRecord
from skewlight.audit.sealing.proofs import seal_state
from skewlight.schema.errors import SkewlightError
from skewlight.store import erasures, listings, record_lookups
from skewlight.store.database import Transaction
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, outputs
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["records"])


@router.get("/records", response_model=outputs.Queue)
def queue(site: CurrentSite, query: Annotated[inputs.QueuePage, Query()]) -> dict[str, Any]:
    """List a page of the queue. Rare predictions come first, and then the sort order applies."""
    site.refuse_protected(query.model, query.sort, query.leading)
    after = _parse_cursor(query.after) if query.after else None
    with site.database.read() as transaction:
        models = list(site.known_models(transaction).values())
        # One extra row shows whether there is another page.
        rows = listings.find(transaction, models, query.search, query.limit + 1, after)
        page_rows = rows[: query.limit]
        reviewer_by_record = reviews.holders(transaction)
        records = _read_records(site, transaction, [row.record_id for row in page_rows])
    next_cursor = None
    if len(rows) > len(page_rows):
        last = page_rows[-1]
        next_cursor = f"{last.rare},{last.value!r},{last.record_id}"
    return {
        "records": [
            site.hide(_describe(stored, reviewer_by_record, whole=False)) for stored in records
        ],
        "next": next_cursor,
    }


@router.post("/queue/next", response_model=outputs.Claim)
def claim(
    site: CurrentSite, user: Reviewer, query: Annotated[inputs.Order, Query()]
) -> dict[str, Any]:
    """Reserve the first record that has no verdict. No other reviewer gets it for 15 minutes."""
    site.refuse_protected(query.model, query.sort, query.leading)
    with site.database.read() as transaction:
        models = list(site.known_models(transaction).values())
    return {"record": reviews.claim_next(site.database, models, query.search, user.name)}


@router.get("/records/{number}", response_model=outputs.SealedRecord)
def record(site: CurrentSite, number: inputs.PathNumber) -> dict[str, Any]:
    """Get one record, and check it against its seal."""
    with site.database.read() as transaction:
        stored = read_record(site, transaction, number)
        seal = seal_state(transaction, site.keys, stored)
        described = _describe(stored, reviews.holders(transaction))
    return site.hide(described) | {"seal": seal}


@router.post("/records/{number}/verdicts", response_model=outputs.Entry, status_code=201)
def give_verdict(
    site: CurrentSite, user: Reviewer, number: inputs.PathNumber, body: inputs.NewVerdict
) -> dict[str, Any]:
    """Add a verdict on the model's decision. The latest counts, and earlier ones are kept."""
    entry = reviews.give_verdict(site.database, number, body.verdict, user.name, body.note)
    return {"entry": entry}


@router.post("/explain", response_model=outputs.Explanation)
def what_if(site: CurrentSite, _: Reviewer, body: inputs.WhatIf) -> dict[str, Any]:
    """Explain any row, or a record with changed values or another baseline. Nothing is stored."""
    if not (body.record or body.features):
        raise SkewlightError("Give a record, or the features of a row.")
    if body.baseline and body.baseline_id:
        raise SkewlightError("Give baseline or baseline_id, not both.")
    if body.record:
        model = _model_of_record(site, body.record, body.model, body.version)
    else:
        model = requested_model(site, body.model, body.version)
    question = body.model_dump(include={"record", "features", "baseline"})
    if body.baseline_id:
        question["baseline_record"] = _record_number(site, model.name, body.baseline_id)
    return site.ask_worker(model, "what-if", question)


def read_record(site: Site, transaction: Transaction, number: int) -> StoredRecord:
    """Return a record. If there is none, raise `NoSuchRecord` and say whether it was erased."""
    if records := _read_records(site, transaction, [number]):
        return records[0]
    if entry := erasures.erasure_of_record(transaction, number):
        raise NoSuchRecord(f"Record {number} was erased; see entry {entry} of the log.")
    raise NoSuchRecord(f"There is no explained record {number}.")


def stored_record(site: Site, number: int) -> StoredRecord:
    """Call `read_record` in a transaction of its own."""
    with site.database.read() as transaction:
        return read_record(site, transaction, number)


def requested_model(site: Site, name: str | None, version: str | None) -> KnownModel:
    """Return the model that a request names. The name may be left out if there is only one."""
    if not name:
        with site.database.read() as transaction:
            names = {model.name for model in site.known_models(transaction).values()}
        if len(names) > 1:
            raise SkewlightError("The database has several models. Name one as `model`.")
    return site.find_model(name, version)


def _model_of_record(site: Site, number: int, name: str | None, version: str | None) -> KnownModel:
    """Return a record's model, and refuse a request that names a different model or version."""
    model = stored_record(site, number).model
    if name not in (None, model.name) or version not in (None, model.version):
        raise SkewlightError(
            f"Record {number} belongs to {model.name} version {model.version}. Leave out "
            "`model` and `version`, or give `features` in place of `record`."
        )
    return model


def _record_number(site: Site, model_name: str, event_id: str) -> int:
    """Return the number of a record with this event id, from any version of the model."""
    with site.database.read() as transaction:
        models = site.known_models(transaction)
        records = record_lookups.by_event_id(transaction, event_id)
    for record in records:
        if models[record.model_id].name == model_name:
            return record.id
    raise NoSuchRecord(f"No record of {model_name} has the id {event_id!r}.")


def _read_records(
    site: Site, transaction: Transaction, numbers: Sequence[int]
) -> list[StoredRecord]:
    """Return the records in the order of `numbers`, without those that do not exist."""
    records_by_number = export.read_by_number(transaction, numbers, site.known_models(transaction))
    return [records_by_number[number] for number in numbers if number in records_by_number]


def _describe(
    stored: StoredRecord, reviewer_by_record: dict[int, str], whole: bool = True
) -> dict[str, Any]:
    """Return a record as an export has it, with its number and the reviewer who reserved it."""
    number = stored.record.id
    review_fields = {"record": number, "held_by": reviewer_by_record.get(number)}
    return review_fields | export.describe(stored, whole) | {"override": override_of(stored)}


def _parse_cursor(cursor: str) -> listings.Place:
    """Parse a page's `next`, which gives the position of that page's last record in the queue."""
    try:
        return msgspec.json.decode(f"[{cursor}]", type=listings.Place)
    except msgspec.DecodeError:
        raise SkewlightError("`after` is not the `next` of a page.") from None
