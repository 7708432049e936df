"""The principal reasons on a record's page, and the notice to print."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from skewlight.analysis.reasons.notice import render_notice
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, reasons, records
from skewlight.web.site import CurrentSite

router = APIRouter(include_in_schema=False)


@router.post("/records/{number}/reasons")
def draft_fragment(
    site: CurrentSite, request: Request, user: Reviewer, number: inputs.PathNumber
) -> Response:
    """The reasons that would be given. Looking at them stores nothing."""
    drafts = reasons.ask(site, user, number, "draft")
    record = records.record(site, number) | (drafts[0] if drafts else {})
    description = site.find_model(record["model"], record["version"]).description
    return site.render(request, "reason_list.html", record=record, description=description)


@router.get("/records/{number}/notice")
def notice_page(site: CurrentSite, number: inputs.PathNumber) -> Response:
    record = records.record(site, number)
    reasons.require_all_reasons(site, record["model"])
    if record["notice"] is None:
        raise HTTPException(404, "This record has no notice. A reviewer can make one on its page.")
    if record["seal"]["state"] == "broken":
        raise HTTPException(409, "This record is not as it was sealed, so it has no notice.")
    return HTMLResponse(render_notice(record))
