"""The pages. Each shows what the API gives, and its forms post to the API."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from skewlight.alerts import health_alerts
from skewlight.audit import export
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.schema.times import format_time, parse_time
from skewlight.store import listings
from skewlight.web import media, waterfall
from skewlight.web.access import Reviewer
from skewlight.web.api import log, monitoring, records, shapes
from skewlight.web.site import Site, TheSite

router = APIRouter(include_in_schema=False)

_SPANS = {"day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400, "all": None}
_URGENCY = ["page", "stale", "degraded", "notice", "healthy", "too-little-data"]
_MOST_CHOICES, _EXAMPLES, _CONTEXT_COLUMNS = 300, 8, 2


@router.get("/")
def overview(
    site: TheSite,
    request: Request,
    model: shapes.Text | None = None,
    version: shapes.Text | None = None,
    span: Literal["day", "week", "month", "all"] = "all",
) -> Response:
    statuses = monitoring.models(site)
    statuses.sort(key=lambda own: (own["stage"] == "retired", _URGENCY.index(own["health"])))
    if not statuses:
        return site.page(request, "overview.html", status_of=None)
    if model or version:
        chosen = site.model(model, version)
    else:
        chosen = site.model(statuses[0]["model"], statuses[0]["version"])
    own = next(own for own in statuses if own["bundle_digest"] == chosen.digest)
    seconds, window = _SPANS[span], own["window"]
    since = parse_time(window["time"]) - seconds if window and seconds else None
    with site.database.read() as connection:
        waiting = listings.awaiting(connection, chosen.id)
    return site.page(
        request,
        "overview.html",
        statuses=[s for s in statuses if s["stage"] != "retired" or s is own],
        status_of=own,
        about=chosen.description,
        history=_history(site, own, since, None),
        alerts=monitoring.alerts(site, resolved=False),
        waiting=waiting,
        most_counted=listings.MOST_COUNTED,
        span=span,
    )


def _history(site: Site, of: dict[str, Any], since: float | None, until: float | None) -> Any:
    window = monitoring.Window.model_construct(
        model=of["model"], version=of["version"], since=since, until=until
    )
    return monitoring.history(site, window)


@router.get("/alerts")
def alerts(site: TheSite, request: Request) -> Response:
    current, past = (monitoring.alerts(site, resolved=flag) for flag in (False, True))
    return site.page(request, "alerts.html", current=current, past=past)


@router.get("/alerts/{id}")
def alert(site: TheSite, request: Request, id: shapes.Number) -> Response:
    found = monitoring.alert(site, id)
    if not found["model"] or found["kind"] in health_alerts.KINDS:
        return site.page(request, "alert.html", alert=found, history=None)
    model = site.model(found["model"], found["version"])
    moments = {
        name: found[name] and parse_time(found[name]) for name in ("since", "raised", "resolved")
    }
    began, ended = moments["since"] or moments["raised"], moments["resolved"]
    latest = next(s for s in monitoring.models(site) if s["bundle_digest"] == model.digest)[
        "window"
    ]
    now = parse_time(latest["time"]) if latest else began
    # As much again on either side, to show what normal looked like.
    margin = max((ended or now) - began, 4 * (moments["raised"] - began))
    history = _history(site, found, began - margin, ended and ended + margin)
    scope = {"model": model.name, "version": model.version}
    filters = scope | {"since": format_time(began), "until": found["resolved"] or ""}
    filters |= {"leading": found["feature"] or ""}
    behind = [
        record
        for query in [*(scope | {"id": id} for id in found["details"].get("examples", ())), filters]
        for record in records.queue(site, shapes.QueuePage(**query, limit=_EXAMPLES))["records"]  # type: ignore[arg-type]
    ]
    with site.database.read() as connection:
        seals = SealCheck(connection, site.keys).of_entries([a["entry"] for a in found["actions"]])
    return site.page(
        request,
        "alert.html",
        alert=found,
        seals=seals,
        moments=moments,
        is_tabular=model.is_tabular,
        history=history,
        rows=_rows(site, list({own["record"]: own for own in behind}.values())[:_EXAMPLES]),
        filters=urlencode({name: value for name, value in filters.items() if value}),
    )


def _rows(site: Site, found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    with site.database.read() as connection:
        about = {own.digest: own.description for own in site.known(connection).values()}
    return [
        own
        | {"served": waterfall.served(own, about[own["bundle_digest"]])}
        | {"top": waterfall.ranked(own)[0]}
        for own in found
    ]


def _query(request: Request, kind: type[shapes.Form]) -> str:
    """The part of this request's query that another route takes."""
    given = request.query_params.items()
    return urlencode({name: value for name, value in given if value and name in kind.model_fields})


@router.get("/queue")
def queue(site: TheSite, request: Request, asked: Annotated[shapes.QueuePage, Query()]) -> Response:
    found = records.queue(site, asked)
    with site.database.read() as connection:
        known = list(site.known(connection).values())
        ours = [own for own in known if asked.model in (None, own.name)]
        fields = listings.sortable_fields(connection, [own.id for own in ours[-8:]])

    def choices(key: str) -> list[str]:
        names = dict.fromkeys(str(name) for own in ours for name in own.description[key])
        return list(names)[:_MOST_CHOICES]

    return site.page(
        request,
        "queue.html",
        rows=_rows(site, found["records"]),
        following=found["next"],
        asked=asked,
        models=sorted({own.name for own in known}),
        classes=choices("classes"),
        players=choices("players"),
        fields=fields,
        columns=list(dict.fromkeys(filter(None, [asked.sort, *fields])))[:_CONTEXT_COLUMNS],
        filters=_query(request, shapes.Filters),
        order=_query(request, shapes.Order),
    )


def _explained(site: Site, explanation: dict[str, Any]) -> dict[str, Any]:
    model = site.model(explanation["model"], explanation["version"])
    about = model.description
    return {
        "explanation": explanation,
        "model": model,
        "about": about,
        "media": media.panels(site, explanation, about),
        "served": waterfall.served(explanation, about),
        "waterfall": waterfall.waterfall(explanation, about),
        "reasons": waterfall.reasons(explanation, model, site.display),
    }


@router.get("/records/{number}")
def record(site: TheSite, request: Request, number: shapes.Number) -> Response:
    found = records.record(site, number)
    shown = _explained(site, found)
    groups = shown["about"]["groups"]
    names = [own for name, _ in waterfall.ranked(found) for own in groups.get(name, [name])]
    order = _query(request, shapes.Order)
    return site.page(request, "record.html", record=found, names=names, order=order, **shown)


@router.get("/what-if")
def what_if_form(
    site: TheSite,
    request: Request,
    _: Reviewer,
    model: shapes.Text | None = None,
    version: shapes.Text | None = None,
) -> Response:
    statuses = [own for own in monitoring.models(site) if own["stage"] != "retired"]
    chosen = site.model(model, version) if statuses or model else None
    return site.page(request, "what_if.html", statuses=statuses, model=chosen)


@router.post("/what-if")
def what_if(site: TheSite, request: Request, user: Reviewer, asked: shapes.WhatIf) -> Response:
    """A fragment for the page that asked."""
    shown = _explained(site, records.what_if(site, user, asked))
    before = export.describe(records.stored_record(site, asked.record)) if asked.record else None
    was = before and {"served": waterfall.served(before, shown["about"]), **before}
    return site.page(request, "what_if_result.html", was=was, **shown)


@router.get("/log")
def show_log(
    site: TheSite,
    request: Request,
    user: Reviewer,
    before: Annotated[int | None, Query(ge=1, lt=2**62)] = None,
) -> Response:
    return site.page(request, "log.html", log=log.log(site, user, before), page_size=log.PAGE)


@router.get("/api")
def api(site: TheSite, request: Request) -> Response:
    return site.page(request, "api.html", schema=request.app.openapi())
