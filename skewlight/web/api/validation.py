"""The API for the validation report."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from skewlight.analysis.validation.report import ReportRequest, make_report
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs
from skewlight.web.api.log import download_headers
from skewlight.web.site import CurrentSite

router = APIRouter(prefix="/api", tags=["quality"])


class ValidationQuery(inputs.Period):
    model: inputs.Text | None = Field(None, description="Needed if the database has several.")


@router.post("/validation-reports", response_class=HTMLResponse)
def validation_report(
    site: CurrentSite, user: Reviewer, query: Annotated[ValidationQuery, Query()]
) -> Response:
    """Download a signed report on a model's versions in a period. Making it is logged.

    Only an admin's copy has fairness, and anything else that involves a protected column.
    """
    request = ReportRequest(query.model, query.since, query.until, fairness=user.may("admin"))
    report = make_report(site.database, site.keys, user.name, request)
    return HTMLResponse(report.html, headers=download_headers("skewlight-validation.html"))
