"""The pages about monitoring: the overview of models, the list of alerts, and one alert."""

from typing import Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from skewlight.alerts import health_alerts
from skewlight.audit.export import KnownModel
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.schema.times import format_time, parse_time
from skewlight.store import listings
from skewlight.web.api import inputs, monitoring, records
from skewlight.web.pages.review import table_rows
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

_SECONDS_BY_SPAN = {"day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400, "all": None}
#: The overview lists models in this order of health, and opens on the first.
_MOST_URGENT_FIRST = ["page", "stale", "degraded", "notice", "healthy", "too-little-data"]
#: An alert's page shows this many records, and links to the queue for the rest.
_MAX_EXAMPLE_RECORDS = 8


@router.get("/")
def overview(
    site: CurrentSite,
    request: Request,
    model: inputs.Text | None = None,
    version: inputs.Text | None = None,
    span: Literal["day", "week", "month", "all"] = "all",
) -> Response:
    statuses = sorted(monitoring.models(site), key=_urgency)
    if not statuses:
        return site.render(request, "overview.html", model_status=None)
    if model or version:
        chosen_model = site.find_model(model, version)
    else:
        chosen_model = site.find_model(statuses[0]["model"], statuses[0]["version"])
    model_status = _status_of(chosen_model, statuses)
    # A span ends at the model's latest window, not now, so that it also suits a replay of old data.
    span_seconds = _SECONDS_BY_SPAN[span]
    window = model_status["window"]
    since = parse_time(window["time"]) - span_seconds if window and span_seconds else None
    with site.database.read() as transaction:
        awaiting_verdict = listings.awaiting(transaction, chosen_model.id)
    listed_statuses = [
        status for status in statuses if status["stage"] != "retired" or status is model_status
    ]
    return site.render(
        request,
        "overview.html",
        statuses=listed_statuses,
        model_status=model_status,
        description=chosen_model.description,
        history=_history(site, chosen_model, since, None),
        alerts=monitoring.alerts(site, resolved=False),
        awaiting_verdict=awaiting_verdict,
        count_limit=listings.MOST_COUNTED,
        span=span,
    )


@router.get("/alerts")
def alert_list(site: CurrentSite, request: Request) -> Response:
    unresolved = monitoring.alerts(site, resolved=False)
    resolved = monitoring.alerts(site, resolved=True)
    return site.render(request, "alerts.html", unresolved=unresolved, resolved=resolved)


@router.get("/alerts/{id}")
def alert_page(site: CurrentSite, request: Request, id: inputs.PathNumber) -> Response:
    alert = monitoring.alert(site, id)
    # An alert that is not about one model's data has no chart and no example records.
    if not alert["model"] or alert["kind"] in health_alerts.KINDS:
        return site.render(request, "alert.html", alert=alert, history=None)
    model = site.find_model(alert["model"], alert["version"])
    raised_at = parse_time(alert["raised"])
    changed_at = parse_time(alert["since"]) if alert["since"] else None
    resolved_at = parse_time(alert["resolved"]) if alert["resolved"] else None
    began_at = changed_at or raised_at
    history = _history_around_alert(site, model, began_at, raised_at, resolved_at)
    filters = {
        "model": model.name,
        "version": model.version,
        "since": format_time(began_at),
        "until": alert["resolved"] or "",
        "leading": alert["feature"] or "",
    }
    examples = _example_records(site, alert, filters)
    action_entries = [action["entry"] for action in alert["actions"]]
    with site.database.read() as transaction:
        seals = SealCheck(transaction, site.keys).of_entries(action_entries)
    return site.render(
        request,
        "alert.html",
        alert=alert,
        seals=seals,
        changed_at=changed_at,
        resolved_at=resolved_at,
        is_tabular=model.is_tabular,
        history=history,
        rows=table_rows(site, examples),
        filter_query=urlencode({name: value for name, value in filters.items() if value}),
    )


def _urgency(status: dict[str, Any]) -> tuple[bool, int]:
    """Return a sort key that puts the least healthy model first, and retired versions last."""
    return status["stage"] == "retired", _MOST_URGENT_FIRST.index(status["health"])


def _status_of(model: KnownModel, statuses: list[dict[str, Any]]) -> dict[str, Any]:
    return next(status for status in statuses if status["bundle_digest"] == model.digest)


def _history(
    site: Site, model: KnownModel, since: float | None, until: float | None
) -> dict[str, Any]:
    query = monitoring.Window.model_construct(
        model=model.name, version=model.version, since=since, until=until
    )
    return monitoring.history(site, query)


def _history_around_alert(
    site: Site, model: KnownModel, began_at: float, raised_at: float, resolved_at: float | None
) -> dict[str, Any]:
    """Read the history of the alert's period, and of a margin that shows what is normal.

    The margin on each side is as long as the alert lasted, and at least four times as long as the
    change took to detect.
    """
    latest_window = _status_of(model, monitoring.models(site))["window"]
    latest_time = parse_time(latest_window["time"]) if latest_window else began_at
    duration = (resolved_at or latest_time) - began_at
    margin = max(duration, 4 * (raised_at - began_at))
    until = None if resolved_at is None else resolved_at + margin
    return _history(site, model, began_at - margin, until)


def _example_records(
    site: Site, alert: dict[str, Any], filters: dict[str, str]
) -> list[dict[str, Any]]:
    """Return the records that the alert names, followed by others that match its filters."""
    searches = [
        {"model": filters["model"], "version": filters["version"], "id": event_id}
        for event_id in alert["details"].get("examples", ())
    ]
    searches.append(filters)
    records_by_number = {}
    for search in searches:
        query = inputs.QueuePage.model_validate({**search, "limit": _MAX_EXAMPLE_RECORDS})
        for record in records.queue(site, query)["records"]:
            records_by_number[record["record"]] = record
    return list(records_by_number.values())[:_MAX_EXAMPLE_RECORDS]
