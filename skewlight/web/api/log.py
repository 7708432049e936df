"""The API for the audit log as a whole: its state, exports, reconciliations, erasures and holds."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse, StreamingResponse

from skewlight.audit import entries, erasure, holds
from skewlight.audit.export_files import FORMATS
from skewlight.audit.reconciliation import signed_reconciliation
from skewlight.audit.sealing import checkpoints
from skewlight.audit.sealing.proofs import seal_if_able
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.store.health import read_sealing
from skewlight.store.listings import Selection
from skewlight.web.access import Admin, Reviewer
from skewlight.web.api import inputs, outputs
from skewlight.web.site import CurrentSite

router = APIRouter(prefix="/api", tags=["log"])

ENTRIES_PER_PAGE = 50
#: Only entries whose numbers are below this one are listed.
EntryCursor = Annotated[int | None, Query(ge=1, lt=inputs.NUMBER_LIMIT)]


def download_headers(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


@router.get("/log")
def log(site: CurrentSite, _: Reviewer, before: EntryCursor = None) -> dict[str, Any]:
    """Get the latest checkpoint, the holds in force, and who exported, erased or changed what."""
    with site.database.read() as transaction:
        seal_check = SealCheck(transaction, site.keys)
        checkpoint = checkpoints.stored(transaction)
        return read_sealing(transaction) | {
            "checkpoint": msgspec.to_builtins(checkpoint),
            "end_is_wrong": seal_check.end_is_wrong,
            "signature_checked": seal_check.signature_checked,
            "holds": holds.in_force(transaction, seal_check),
            "entries": seal_check.with_seals(
                entries.read(transaction, entries.ADMINISTRATIVE, ENTRIES_PER_PAGE, before)
            ),
        }


@router.post("/exports", response_class=StreamingResponse)
def export(site: CurrentSite, user: Reviewer, query: Annotated[inputs.Export, Query()]) -> Response:
    """Download records with their verdicts and proofs. The export is itself logged.

    A proof holds the whole record. So if a model has protected columns, only an admin gets proofs.
    """
    site.refuse_protected(query.model, query.leading)
    selection = query.to_selection(Selection)
    has_proofs = query.proofs and not site.protection(query.model)
    records = SealedExport(site.database, site.keys, selection, user.name, has_proofs)
    models = [site.protection(model.name).hide_in_model(model) for model in records.models]
    file_stem = "skewlight-audit" if records.has_proofs else "skewlight-audit-unproved"
    headers = download_headers(f"{file_stem}.{query.format}")
    file_format = FORMATS[query.format]
    chunks = file_format.write(map(site.hide, records), models)
    return StreamingResponse(chunks, 200, headers, file_format.media_type)


@router.post("/reconciliations")
def reconcile(
    site: CurrentSite, user: Reviewer, query: Annotated[inputs.Period, Query()]
) -> Response:
    """Download a signed report that accounts for a period's flagged events.

    The report compares the flagged events with the records, the rejects and the gaps.
    """
    report = signed_reconciliation(site.database, site.keys, user.name, query.since, query.until)
    return JSONResponse(report, headers=download_headers("skewlight-reconciliation.json"))


@router.post("/erasures")
def erase(site: CurrentSite, user: Admin, body: inputs.Erasure) -> dict[str, int]:
    """Permanently erase all that is stored under an id.

    Under a legal hold, the status is 409. It is 503 if the ledger's files could not be reached.
    A monitor then finishes the erasure later.
    """
    counts = erasure.erase(site.database, body.id, user.name, body.note, site.keys)
    # The erasure is sealed at once, because only a sealed erasure survives restoring a backup.
    seal_if_able(site.database, site.keys)
    return counts


@router.post("/holds", response_model=outputs.Entry, status_code=201)
def hold(site: CurrentSite, user: Admin, body: inputs.Hold) -> dict[str, Any]:
    """Place a legal hold, which blocks erasure and deletion by age.

    A hold covers an id, a model, a period, or everything.
    """
    scope = holds.HoldScope(**body.model_dump(exclude={"note", "in_advance"}))
    return {"entry": holds.place(site.database, scope, user.name, body.note, body.in_advance)}


@router.post("/holds/{entry}/release", status_code=204)
def release(site: CurrentSite, user: Admin, entry: inputs.PathNumber, body: inputs.Noted) -> None:
    """End a legal hold."""
    holds.release(site.database, entry, user.name, body.note, site.keys)
