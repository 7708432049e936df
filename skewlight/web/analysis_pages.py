"""The report's page, and the fragments that answer questions on the record's and the queue's."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import model_validator

from skewlight.analysis import wording
from skewlight.analysis.report import page
from skewlight.web import waterfall
from skewlight.web.access import Reviewer
from skewlight.web.api import analysis, monitoring, shapes
from skewlight.web.site import Site, TheSite

router = APIRouter(include_in_schema=False)


class _Listing(shapes.Form):
    """A form has one value to a name, so it sends a list as name.0, name.1 and so on."""

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        found = {key: value for key, value in given.items() if "." not in key}
        lists: dict[str, list[Any]] = {}
        for key, value in given.items():
            if "." in key and value != "":
                lists.setdefault(key.partition(".")[0], []).append(value)
        return found | lists


class _CounterfactualsForm(_Listing, analysis.AskCounterfactuals):
    pass


class _ReportForm(_Listing, analysis.AskReport):
    pass


def _fragment(site: Site, request: Request, number: int, kind: str, asked: Any = None) -> Response:
    answer = analysis.ask_about(site, number, kind, asked)
    return site.page(request, "record_answer.html", kind=kind, answer=answer, words=wording)


@router.post("/records/{number}/counterfactuals")
def counterfactuals(
    site: TheSite, request: Request, _: Reviewer, number: shapes.Number, asked: _CounterfactualsForm
) -> Response:
    return _fragment(site, request, number, "counterfactuals", asked)


@router.post("/records/{number}/anchor")
def anchor(site: TheSite, request: Request, _: Reviewer, number: shapes.Number) -> Response:
    return _fragment(site, request, number, "anchor")


@router.post("/records/{number}/lime")
def lime(site: TheSite, request: Request, _: Reviewer, number: shapes.Number) -> Response:
    return _fragment(site, request, number, "lime")


@router.post("/records/{number}/similar")
def similar(site: TheSite, request: Request, _: Reviewer, number: shapes.Number) -> Response:
    return _fragment(site, request, number, "similar")


@router.get("/queue/summary")
def summary(
    site: TheSite, request: Request, asked: Annotated[analysis.AskSummary, Query()]
) -> Response:
    found = analysis.summary(site, asked)
    about = site.model(found["model"], found["version"]).description if found["records"] else {}
    order = urlencode({k: v for k, v in request.query_params.items() if v and k != "count"})
    return site.page(
        request,
        "summary.html",
        summary=found,
        order=order,
        words=wording,
        served=lambda record: waterfall.served(record, about),
    )


@router.get("/report")
def report_form(
    site: TheSite,
    request: Request,
    _: Reviewer,
    model: shapes.Text | None = None,
    version: shapes.Text | None = None,
    compare: shapes.Text = "",
) -> Response:
    statuses = monitoring.models(site)
    chosen = site.model(model, version) if statuses or model else None
    return site.page(request, "report.html", statuses=statuses, model=chosen, compare=compare)


def _renamed(part: Any, site: Site, key: str = "") -> Any:
    """A report with its features under their display names."""
    if isinstance(part, list):
        return [_renamed(own, site, key) for own in part]
    if not isinstance(part, dict):
        return site.display(part) if part and key in ("feature", "features", "by") else part
    if key in ("baseline", "categories", "error_by_attribution", "rises", "overall"):
        return {site.display(name): own for name, own in part.items()}
    return {name: _renamed(own, site, name) for name, own in part.items()}


@router.post("/report")
def report(site: TheSite, request: Request, user: Reviewer, asked: _ReportForm) -> Response:
    body = page.report_body(_renamed(analysis.report(site, user, asked), site))
    query = urlencode(asked.model_dump(exclude_defaults=True), doseq=True)
    return site.page(request, "report_result.html", body=body, query=query)


@router.post("/report/file")
def report_file(
    site: TheSite, user: Reviewer, asked: Annotated[analysis.AskReport, Query()]
) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="report.html"'}
    return HTMLResponse(page.report_file(analysis.report(site, user, asked)), 200, headers)


@router.get("/report.css")
def report_stylesheet() -> Response:
    return Response(page.STYLESHEET, media_type="text/css")
