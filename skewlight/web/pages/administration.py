"""The page about the audit log's state and legal holds, and the page that lists the API."""

from fastapi import APIRouter, Request, Response

from skewlight.web.access import Reviewer
from skewlight.web.api import log
from skewlight.web.site import CurrentSite

router = APIRouter(include_in_schema=False)


@router.get("/log")
def log_page(
    site: CurrentSite, request: Request, user: Reviewer, before: log.EntryCursor = None
) -> Response:
    log_state = log.log(site, user, before)
    with site.database.read() as transaction:
        model_names = sorted({model.name for model in site.known_models(transaction).values()})
    return site.render(
        request, "log.html", log=log_state, page_size=log.ENTRIES_PER_PAGE, model_names=model_names
    )


@router.get("/api")
def api_page(site: CurrentSite, request: Request) -> Response:
    return site.render(request, "api.html", openapi=request.app.openapi())
