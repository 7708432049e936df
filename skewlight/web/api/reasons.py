"""The API for a record's principal reasons, and for its notice."""

from typing import Any

from fastapi import APIRouter, HTTPException

from skewlight.analysis.reasons.giving import ReasonsRequest, Wanted, ask_for
from skewlight.audit.accounts import User
from skewlight.audit.sealing.proofs import seal_if_able
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, outputs, records
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["decisions"])


@router.post("/records/{number}/reasons", response_model=outputs.SealedRecord)
def give_reasons(site: CurrentSite, user: Reviewer, number: inputs.PathNumber) -> dict[str, Any]:
    """Seal the principal reasons for a record's decision. Asking again gives the same ones."""
    return _give(site, user, number, "reasons")


@router.post("/records/{number}/notice", response_model=outputs.SealedRecord)
def give_notice(site: CurrentSite, user: Reviewer, number: inputs.PathNumber) -> dict[str, Any]:
    """Seal the reasons, and a change that would have led to another decision.

    `/records/{number}/notice` then shows both as a page to print.
    """
    require_all_reasons(site, records.stored_record(site, number).model.name)
    return _give(site, user, number, "notice")


def require_all_reasons(site: Site, model_name: str) -> None:
    """A notice must not leave out a reason, so it is refused to someone who may not see all."""
    if site.protection(model_name).players:
        raise HTTPException(403, "A protected feature may be a reason, so a notice is for admins.")


def ask(site: Site, user: User, number: int, wanted: Wanted) -> list[Any]:
    request = ReasonsRequest(user.name, wanted, site.display_names)
    return ask_for(site.ask_worker, [records.stored_record(site, number)], request)


def _give(site: Site, user: User, number: int, wanted: Wanted) -> dict[str, Any]:
    ask(site, user, number, wanted)
    seal_if_able(site.database, site.keys)
    return records.record(site, number)
