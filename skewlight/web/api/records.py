"""The queue, its records, verdicts and what-ifs."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query

from skewlight.audit import export, reviews
from skewlight.audit.export import KnownModel, StoredRecord
from skewlight.audit.reviews import NoSuchRecord
from skewlight.audit.sealing.proofs import seal_state
from skewlight.schema.base import SkewlightError
from skewlight.store import erasures, listings, record_lookups
from skewlight.store.database import Transaction
from skewlight.web.access import Reviewer
from skewlight.web.api import shapes
from skewlight.web.site import Site, TheSite

router = APIRouter(prefix="/api", tags=["records"])


def _read(site: Site, transaction: Transaction, numbers: Sequence[int]) -> list[StoredRecord]:
    found = export.read_numbered(transaction, numbers, site.known(transaction))
    return [found[number] for number in numbers if number in found]


def read_one(site: Site, transaction: Transaction, number: int) -> StoredRecord:
    if found := _read(site, transaction, [number]):
        return found[0]
    if entry := erasures.erasure_of_record(transaction, number):
        raise NoSuchRecord(f"Record {number} was erased; see entry {entry} of the log.")
    raise NoSuchRecord(f"There is no explained record {number}.")


def _describe(stored: StoredRecord, holders: dict[int, str], whole: bool = True) -> dict[str, Any]:
    number = stored.record.id
    return {"record": number, "held_by": holders.get(number)} | export.describe(stored, whole)


@router.get("/records", response_model=shapes.Queue)
def queue(site: TheSite, asked: Annotated[shapes.QueuePage, Query()]) -> dict[str, Any]:
    """A page of the queue: rare predictions first, then the newest or the largest."""
    after = None
    if asked.after:
        try:
            after = msgspec.json.decode(f"[{asked.after}]", type=listings.Place)
        except msgspec.DecodeError:
            raise SkewlightError("`after` is not the `next` of a page.") from None
    with site.database.read() as transaction:
        known = list(site.known(transaction).values())
        rows = listings.find(transaction, known, asked.search, asked.limit + 1, after)
        shown, holders = rows[: asked.limit], reviews.holders(transaction)
        found = _read(site, transaction, [row.record_id for row in shown])
    last = shown[-1] if len(rows) > len(shown) else None
    return {
        "records": [_describe(stored, holders, whole=False) for stored in found],
        "next": last and f"{last.rare},{last.value!r},{last.record_id}",
    }


@router.post("/queue/next", response_model=shapes.Claim)
def claim(site: TheSite, user: Reviewer, asked: Annotated[shapes.Order, Query()]) -> dict[str, Any]:
    """Take the first record without a verdict. For 15 minutes nobody else is handed it."""
    with site.database.read() as transaction:
        known = list(site.known(transaction).values())
    return {"record": reviews.claim_next(site.database, known, asked.search, user.name)}


@router.get("/records/{number}", response_model=shapes.SealedRecord)
def record(site: TheSite, number: shapes.Number) -> dict[str, Any]:
    """One record, checked against its seal."""
    with site.database.read() as transaction:
        stored = read_one(site, transaction, number)
        seal = seal_state(transaction, site.keys, stored)
        return _describe(stored, reviews.holders(transaction)) | {"seal": seal}


@router.post("/records/{number}/verdicts", response_model=shapes.Entry, status_code=201)
def give_verdict(
    site: TheSite, user: Reviewer, number: shapes.Number, given: shapes.NewVerdict
) -> dict[str, Any]:
    """Append a verdict on the model's decision. The latest counts, and earlier ones stay."""
    entry = reviews.give_verdict(site.database, number, given.verdict, user.name, given.note)
    return {"entry": entry}


@router.post("/explain", response_model=shapes.Explanation)
def what_if(site: TheSite, _: Reviewer, asked: shapes.WhatIf) -> dict[str, Any]:
    """Explain any row, or a record with changed values or another baseline. Nothing is kept."""
    if not (asked.record or asked.features):
        raise SkewlightError("Give a record, or the features of a row.")
    if asked.baseline and asked.baseline_id:
        raise SkewlightError("Give baseline or baseline_id, not both.")
    body = asked.model_dump(include={"record", "features", "baseline"})
    model = model_of(site, asked)
    if asked.baseline_id:
        with site.database.read() as transaction:
            known = site.known(transaction)
            named = record_lookups.by_event_id(transaction, asked.baseline_id)
        ours = [record.id for record in named if known[record.model_id].name == model.name]
        if not ours:
            raise NoSuchRecord(f"No record of {model.name} has the id {asked.baseline_id!r}.")
        body["baseline_record"] = ours[0]
    return site.ask(model, "what-if", body)


def stored_record(site: Site, number: int) -> StoredRecord:
    with site.database.read() as transaction:
        return read_one(site, transaction, number)


def model_of(site: Site, asked: shapes.WhatIf) -> KnownModel:
    if asked.record:
        model = stored_record(site, asked.record).model
        if asked.model not in (None, model.name) or asked.version not in (None, model.version):
            raise SkewlightError(
                f"Record {asked.record} belongs to {model.name} version {model.version}. Leave out "
                "`model` and `version`, or give `features` in place of `record`."
            )
        return model
    with site.database.read() as transaction:
        if not asked.model and len({own.name for own in site.known(transaction).values()}) > 1:
            raise SkewlightError("The database has several models. Name one as `model`.")
    return site.model(asked.model, asked.version)
