"""The pages about monitoring: the overview of models, the list of alerts, and one alert."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from skewlight.alerts import health_alerts
from skewlight.audit.export import KnownModel
from skewlight.audit.protection import FAIRNESS
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.quality.presentation import METRIC_TITLES
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time, parse_time
from skewlight.store import listings
from skewlight.store.status import read_window
from skewlight.web.api import inputs, monitoring, records
from skewlight.web.carried_history import monitoring_history
from skewlight.web.pages.decay import decay_examples
from skewlight.web.pages.review import table_rows
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

_SECONDS_BY_SPAN = {"day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400, "all": None}
#: The overview lists models in this order of health, and opens on the first.
_MOST_URGENT_FIRST = ["page", "stale", "degraded", "notice", "healthy", "too-little-data"]
#: An alert's page shows this many records, and links to the queue for the rest.
_MAX_EXAMPLE_RECORDS = 8


class _OverviewQuery(monitoring.Window):
    span: Literal["day", "week", "month", "all"] = "all"


@router.get("/")
def overview(
    site: CurrentSite, request: Request, query: Annotated[_OverviewQuery, Query()]
) -> Response:
    statuses = sorted(monitoring.models(site), key=_urgency)
    if not statuses:
        return site.render(request, "overview.html", model_status=None)
    if query.model or query.version:
        model = site.find_model(query.model, query.version)
    else:
        model = site.find_model(statuses[0]["model"], statuses[0]["version"])
    model_status = _status_of(model, statuses)
    has_dates = query.since is not None or query.until is not None
    since, until = (query.since, query.until) if has_dates else (_start(query, model_status), None)
    if since is not None and until is not None and since > until:
        raise SkewlightError("The period ends before it begins.")
    with site.database.read() as transaction:
        awaiting_verdict = listings.awaiting(transaction, model.id)
        window = read_window(transaction, model.id, until)
    unresolved = monitoring.newest_alerts(site, resolved=False)
    shows_past = has_dates or model_status["stage"] == "retired"
    hidden = [row for row in statuses if row["stage"] == "retired" and row is not model_status]
    return site.render(
        request,
        "overview.html",
        statuses=[status for status in statuses if status not in hidden],
        retired=hidden,
        model_status=model_status,
        description=model.description,
        window=window,
        history=monitoring_history(site, model, since, until),
        alerts=_of_version(model, unresolved),
        shared_alerts=[alert for alert in unresolved if not alert["model"]],
        past_alerts=_resolved_alerts(site, model, since, until) if shows_past else [],
        silences=_of_version(model, monitoring.silences(site)),
        accepts=_of_version(model, monitoring.accepts(site)),
        awaiting_verdict=awaiting_verdict,
        count_limit=listings.MOST_COUNTED,
        query=query,
        has_dates=has_dates,
    )


@router.get("/alerts")
def alert_list(site: CurrentSite, request: Request) -> Response:
    return site.render(
        request,
        "alerts.html",
        unresolved=monitoring.newest_alerts(site, resolved=False),
        resolved=monitoring.alerts(site, resolved=True),
        silences=monitoring.silences(site),
        accepts=monitoring.accepts(site),
    )


@router.get("/alerts/{id}")
def alert_page(site: CurrentSite, request: Request, id: inputs.PathNumber) -> Response:
    alert = monitoring.alert(site, id)
    answers: dict[str, Any] = {
        "silences": [
            silence
            for silence in monitoring.silences(site)
            if id == silence["alert"] or id in silence["muted_alerts"]
        ],
        "accepts": [accept for accept in monitoring.accepts(site) if accept["alert"] == id],
    }
    action_entries = [action["entry"] for action in alert["actions"]]
    with site.database.read() as transaction:
        answers["seals"] = SealCheck(transaction, site.keys).of_entries(action_entries)
    # An alert that is not about one model's data has no chart and no example records.
    has_no_records = alert["kind"] in (*health_alerts.KINDS, FAIRNESS) or "protected" in alert
    if not alert["model"] or has_no_records:
        return site.render(
            request, "alert.html", alert=alert, history=None, is_tabular=False, **answers
        )
    model = site.find_model(alert["model"], alert["version"])
    if "basis" in alert["details"]:
        answers["examples"] = decay_examples(site, model, alert)
        answers["metric_titles"] = METRIC_TITLES
        return site.render(
            request, "alert.html", alert=alert, history=None, is_tabular=False, **answers
        )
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
    return site.render(
        request,
        "alert.html",
        alert=alert,
        **answers,
        changed_at=changed_at,
        resolved_at=resolved_at,
        is_tabular=model.is_tabular,
        history=history,
        rows=table_rows(site, examples),
        filter_query=urlencode({name: value for name, value in filters.items() if value}),
    )


def _start(query: _OverviewQuery, model_status: dict[str, Any]) -> float | None:
    """A span ends at the model's latest window, not now, so that it also suits old data."""
    span_seconds = _SECONDS_BY_SPAN[query.span]
    window = model_status["window"]
    return parse_time(window["time"]) - span_seconds if window and span_seconds else None


def _of_version(model: KnownModel, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for row in rows if (row["model"], row["version"]) == (model.name, model.version)]


def _resolved_alerts(
    site: Site, model: KnownModel, since: float | None, until: float | None
) -> list[dict[str, Any]]:
    """Return a version's resolved alerts that overlap the period, the newest first."""
    resolved = monitoring.newest_alerts(site, model.name, resolved=True)
    return [
        alert
        for alert in _of_version(model, resolved)
        if since is None or parse_time(alert["resolved"]) >= since
        if until is None or parse_time(alert["since"] or alert["raised"]) <= until
    ]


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
