"""The pages on which a reviewer works: the queue, one record, and what-if explanations."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from skewlight.analysis.wording import class_name
from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.store import listings
from skewlight.web import explanation_view, media
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, monitoring, records
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

#: A drop-down list with more options than this is slow to load and too long to read.
_MAX_OPTIONS = 300
#: The queue's table has room for this many context fields.
_CONTEXT_COLUMN_COUNT = 2
#: Context fields to sort by are looked up in only this many model versions, to keep the page quick.
_RECENT_VERSION_COUNT = 8


@router.get("/queue")
def queue_page(
    site: CurrentSite, request: Request, query: Annotated[inputs.QueuePage, Query()]
) -> Response:
    page = records.queue(site, query)
    with site.database.read() as transaction:
        all_models = list(site.known_models(transaction).values())
        chosen_models = [model for model in all_models if query.model in (None, model.name)]
        recent_ids = [model.id for model in chosen_models[-_RECENT_VERSION_COUNT:]]
        sortable_fields = listings.sortable_fields(transaction, recent_ids)
    protection = site.protection(query.model)
    sortable_fields = [name for name in sortable_fields if not protection.covers(name)]
    # The field that the queue is sorted by is always among the columns.
    context_columns = [name for name in dict.fromkeys([query.sort, *sortable_fields]) if name]
    return site.render(
        request,
        "queue.html",
        rows=table_rows(site, page["records"]),
        next_cursor=page["next"],
        query=query,
        model_names=sorted({model.name for model in all_models}),
        classes=_options(chosen_models, "classes"),
        players=[
            name for name in _options(chosen_models, "players") if name not in protection.players
        ],
        sortable_fields=sortable_fields,
        context_columns=context_columns[:_CONTEXT_COLUMN_COUNT],
        filter_query=_query_string_for(request, inputs.Filters),
        queue_query=_query_string_for(request, inputs.Order),
    )


@router.get("/records/{number}")
def record_page(site: CurrentSite, request: Request, number: inputs.PathNumber) -> Response:
    record = records.record(site, number)
    variables = _explanation_variables(site, record)
    # The what-if form has a field for each feature, so a group is replaced by its members.
    groups = variables["description"]["groups"]
    ranked_features = []
    for name, _ in explanation_view.ranked_attributions(record):
        ranked_features += groups.get(name, [name])
    return site.render(
        request,
        "record.html",
        record=record,
        ranked_features=ranked_features,
        protection=site.protection(record["model"]),
        queue_query=_query_string_for(request, inputs.Order),
        **variables,
    )


@router.get("/what-if")
def what_if_form(
    site: CurrentSite,
    request: Request,
    _: Reviewer,
    model: inputs.Text | None = None,
    version: inputs.Text | None = None,
) -> Response:
    statuses = [status for status in monitoring.models(site) if status["stage"] != "retired"]
    chosen_model = site.find_model(model, version) if statuses or model else None
    return site.render(request, "what_if.html", statuses=statuses, model=chosen_model)


@router.post("/what-if")
def what_if_fragment(
    site: CurrentSite, request: Request, user: Reviewer, body: inputs.WhatIf
) -> Response:
    variables = _explanation_variables(site, records.what_if(site, user, body))
    original = None
    if body.record:
        record = export.describe(records.stored_record(site, body.record))
        original = {
            "prediction_text": explanation_view.prediction_text(record, variables["description"]),
            "decision": record["decision"],
        }
    return site.render(request, "what_if_result.html", original=original, **variables)


def table_rows(site: Site, queue_records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add to each record the values that the templates' `record_table` macro shows."""
    with site.database.read() as transaction:
        models = site.known_models(transaction).values()
    description_by_digest = {model.digest: model.description for model in models}
    rows = []
    for record in queue_records:
        description = description_by_digest[record["bundle_digest"]]
        row = {
            **record,
            "decision_name": class_name(record["decision"], description),
            "prediction_text": explanation_view.prediction_text(record, description),
            "largest_attribution": explanation_view.ranked_attributions(record)[0],
        }
        rows.append(row)
    return rows


def _options(models: list[KnownModel], key: str) -> list[str]:
    """Return the distinct names that the models' descriptions list under `key`."""
    names = dict.fromkeys(str(name) for model in models for name in model.description[key])
    return list(names)[:_MAX_OPTIONS]


def _query_string_for(request: Request, form_class: type[inputs.Form]) -> str:
    """Return those of the request's parameters that `form_class` accepts, for use in a link."""
    accepted = {
        name: value
        for name, value in request.query_params.items()
        if value and name in form_class.model_fields
    }
    return urlencode(accepted)


def _explanation_variables(site: Site, explanation: dict[str, Any]) -> dict[str, Any]:
    """Return the variables that `explanation.html` and `record_media.html` need."""
    model = site.find_model(explanation["model"], explanation["version"])
    description = model.description
    return {
        "explanation": explanation,
        "model": model,
        "description": description,
        "media": media.media_panels(site, explanation, description),
        "prediction_text": explanation_view.prediction_text(explanation, description),
        "waterfall": explanation_view.waterfall(explanation, description),
        "reasons": explanation_view.reasons(explanation, model, site.display_name),
    }
