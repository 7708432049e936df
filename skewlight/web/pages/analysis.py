"""The pages that show analyses: the model report, a queue's summary, and answers about a record."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import model_validator

from skewlight.analysis import wording
from skewlight.analysis.report import page
from skewlight.web import explanation_view
from skewlight.web.access import Reviewer
from skewlight.web.api import analysis, inputs, monitoring, records
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)


#: In a report, these keys hold a feature's name or a list of such names.
_KEYS_WITH_FEATURE_NAMES = ("feature", "features", "by")
#: In a report, these keys hold a dictionary whose own keys are features' names.
_KEYS_BY_FEATURE = ("baseline", "categories", "error_by_attribution", "rises", "overall")


class _FormWithLists(inputs.Form):
    """Accepts a list as the fields `name.0`, `name.1` and so on.

    The pages' script sends a form as a JSON object, which can hold each field's name only once.
    """

    @model_validator(mode="before")
    @classmethod
    def _gather_lists(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        single_values = {key: value for key, value in fields.items() if "." not in key}
        lists: dict[str, list[Any]] = {}
        for key, value in fields.items():
            if "." in key and value != "":
                lists.setdefault(key.partition(".")[0], []).append(value)
        return single_values | lists


class _CounterfactualsForm(_FormWithLists, analysis.AskCounterfactuals):
    pass


class _ReportForm(_FormWithLists, analysis.AskReport):
    pass


def _answer_fragment(
    site: Site, request: Request, number: int, kind: str, options: inputs.Form | None = None
) -> Response:
    answer = analysis.ask_about_record(site, number, kind, options)
    description = records.stored_record(site, number).model.description
    variables = {"kind": kind, "answer": answer, "description": description, "wording": wording}
    return site.render(request, "record_answer.html", **variables)


@router.post("/records/{number}/counterfactuals")
def counterfactuals(
    site: CurrentSite,
    request: Request,
    _: Reviewer,
    number: inputs.PathNumber,
    options: _CounterfactualsForm,
) -> Response:
    return _answer_fragment(site, request, number, "counterfactuals", options)


@router.post("/records/{number}/anchor")
def anchor(site: CurrentSite, request: Request, _: Reviewer, number: inputs.PathNumber) -> Response:
    return _answer_fragment(site, request, number, "anchor")


@router.post("/records/{number}/lime")
def lime(site: CurrentSite, request: Request, _: Reviewer, number: inputs.PathNumber) -> Response:
    return _answer_fragment(site, request, number, "lime")


@router.post("/records/{number}/similar")
def similar(
    site: CurrentSite, request: Request, _: Reviewer, number: inputs.PathNumber
) -> Response:
    return _answer_fragment(site, request, number, "similar")


@router.get("/queue/summary")
def summary_page(
    site: CurrentSite, request: Request, query: Annotated[analysis.AskSummary, Query()]
) -> Response:
    summary = analysis.summary(site, query)
    description = {}
    if summary["records"]:
        description = site.find_model(summary["model"], summary["version"]).description
    queue_parameters = {
        name: value for name, value in request.query_params.items() if value and name != "count"
    }
    return site.render(
        request,
        "summary.html",
        summary=summary,
        queue_query=urlencode(queue_parameters),
        wording=wording,
        prediction_text=lambda record: explanation_view.prediction_text(record, description),
    )


@router.get("/report")
def report_form(
    site: CurrentSite,
    request: Request,
    _: Reviewer,
    model: inputs.Text | None = None,
    version: inputs.Text | None = None,
    compare: inputs.Text = "",
) -> Response:
    statuses = monitoring.models(site)
    chosen_model = site.find_model(model, version) if statuses or model else None
    return site.render(
        request, "report.html", statuses=statuses, model=chosen_model, compare=compare
    )


def _with_display_names(part: Any, site: Site, key: str = "") -> Any:
    """Copy a report, or its `part` under `key`, with display names in place of features' names."""
    if isinstance(part, list):
        return [_with_display_names(element, site, key) for element in part]
    if not isinstance(part, dict):
        return site.display_name(part) if part and key in _KEYS_WITH_FEATURE_NAMES else part
    if key in _KEYS_BY_FEATURE:
        return {site.display_name(feature): value for feature, value in part.items()}
    return {name: _with_display_names(value, site, name) for name, value in part.items()}


@router.post("/report")
def report_fragment(
    site: CurrentSite, request: Request, user: Reviewer, options: _ReportForm
) -> Response:
    # A comparison is its second part minus its first, and the form asks for "Compare" minus "With".
    options.compare.reverse()
    report = _with_display_names(analysis.report(site, user, options), site)
    body = page.report_body(report)
    download_query = urlencode(options.model_dump(exclude_defaults=True), doseq=True)
    return site.render(request, "report_result.html", body=body, download_query=download_query)


@router.post("/report/file")
def report_file(
    site: CurrentSite, user: Reviewer, options: Annotated[analysis.AskReport, Query()]
) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="report.html"'}
    return HTMLResponse(page.report_file(analysis.report(site, user, options)), 200, headers)


@router.get("/report.css")
def report_stylesheet() -> Response:
    return Response(page.STYLESHEET, media_type="text/css")
