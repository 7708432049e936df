"""The log as a whole: its state, exports, reconciliations, erasures and holds."""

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
from skewlight.web.api import shapes
from skewlight.web.site import TheSite

router = APIRouter(prefix="/api", tags=["log"])
PAGE = 50


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


@router.get("/log")
def log(
    site: TheSite, _: Reviewer, before: Annotated[int | None, Query(ge=1, lt=2**62)] = None
) -> dict[str, Any]:
    """The latest checkpoint, the holds in force, and who exported, erased or changed what."""
    with site.database.read() as connection:
        check = SealCheck(connection, site.keys)
        latest = checkpoints.stored(connection)
        return read_sealing(connection) | {
            "checkpoint": latest and msgspec.to_builtins(latest),
            "end_is_wrong": check.end_is_wrong,
            "signature_checked": check.signature_checked,
            "holds": holds.in_force(connection, check),
            "entries": check.with_seals(
                entries.read(connection, entries.ADMINISTRATIVE, PAGE, before)
            ),
        }


@router.post("/exports", response_class=StreamingResponse)
def export(site: TheSite, user: Reviewer, asked: Annotated[shapes.Export, Query()]) -> Response:
    """Download records with their verdicts and proofs. The export is itself logged."""
    found = SealedExport(site.database, site.keys, asked.to(Selection), user.name, asked.proofs)
    headers = _download(f"skewlight-audit{'' if found.has_proofs else '-unproved'}.{asked.format}")
    chosen = FORMATS[asked.format]
    return StreamingResponse(chosen.write(iter(found)), 200, headers, chosen.media_type)


@router.post("/reconciliations")
def reconcile(site: TheSite, user: Reviewer, asked: Annotated[shapes.Period, Query()]) -> Response:
    """A signed account of a period's flagged events, records, rejects and gaps."""
    report = signed_reconciliation(site.database, site.keys, user.name, asked.since, asked.until)
    return JSONResponse(report, headers=_download("skewlight-reconciliation.json"))


@router.post("/erasures")
def erase(site: TheSite, user: Admin, given: shapes.Erasure) -> dict[str, int]:
    """Erase all that is stored under an id, for good. A legal hold answers 409."""
    counts = erasure.erase(site.database, given.id, user.name, given.note, site.keys)
    # Sealing an erasure is what makes it outlast a restore.
    seal_if_able(site.database, site.keys)
    return counts


@router.post("/holds", response_model=shapes.Entry, status_code=201)
def hold(site: TheSite, user: Admin, given: shapes.Hold) -> dict[str, Any]:
    """Block erasure and retention, for everything or for an id, a model or a period."""
    scope = holds.HoldScope(**given.model_dump(exclude={"note", "in_advance"}))
    return {"entry": holds.place(site.database, scope, user.name, given.note, given.in_advance)}


@router.post("/holds/{entry}/release", status_code=204)
def release(site: TheSite, user: Admin, entry: shapes.Number, given: shapes.Noted) -> None:
    """End a legal hold."""
    holds.release(site.database, entry, user.name, given.note, site.keys)
