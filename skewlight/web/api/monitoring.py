"""The API for monitoring: the health of models, their measurements over time, and alerts."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from skewlight.alerts import records
from skewlight.alerts.acceptances import read_accepts
from skewlight.alerts.silences import read_silences
from skewlight.store.status import read_history, read_status
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, outputs
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["monitoring"])


class Window(inputs.Period):
    """A period in the life of one model version."""

    model: inputs.Text | None = None
    version: inputs.Text | None = None


@router.get("/models", response_model=list[outputs.Status])
def models(site: CurrentSite) -> list[dict[str, Any]]:
    """List the status of each model and version, as `skewlight status` prints it."""
    return read_status(site.database)


@router.get("/history", response_model=outputs.History)
def history(site: CurrentSite, query: Annotated[Window, Query()]) -> dict[str, Any]:
    """Get each feature's skew and influence, at up to 120 times in a period."""
    model = site.find_model(query.model, query.version)
    with site.database.read() as transaction:
        players = model.description["players"]
        return read_history(transaction, model.id, players, query.since, query.until)


@router.get("/alerts", response_model=list[outputs.Alert])
def alerts(
    site: CurrentSite,
    model: inputs.Text | None = None,
    resolved: bool | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
) -> list[dict[str, Any]]:
    """List alerts, the newest first."""
    return newest_alerts(site, model, resolved, limit)


def newest_alerts(
    site: Site, model: str | None = None, resolved: bool | None = None, limit: int | None = None
) -> list[dict[str, Any]]:
    """Return alerts as the user may see them, the newest first."""
    oldest_first = records.read_alerts(site.database, model, resolved, limit)
    return list(map(site.hide_in_alert, oldest_first))[::-1]


@router.get("/alerts/{id}", response_model=outputs.Alert)
def alert(site: CurrentSite, id: inputs.PathNumber) -> dict[str, Any]:
    """Get an alert, with its training and live distributions and the actions that people took."""
    with site.database.read() as transaction:
        stored_alert = records.read_alert(transaction, id)
    if not stored_alert:
        raise HTTPException(404, f"There is no alert {id}.")
    return site.hide_in_alert(stored_alert)


@router.post("/alerts/{id}/actions", response_model=outputs.Alert)
def act(
    site: CurrentSite, user: Reviewer, id: inputs.PathNumber, body: inputs.AlertAction
) -> dict[str, Any]:
    """Acknowledge an alert, silence it, accept its change as normal, or undo either of those."""
    alert(site, id)  # This raises if the alert does not exist.
    records.act(site.database, id, body.action, user.name, body.note, body.seconds, body.repeats)
    return alert(site, id)


@router.get("/silences", response_model=list[outputs.Silence])
def silences(site: CurrentSite, model: inputs.Text | None = None) -> list[dict[str, Any]]:
    """List the silences that are in force: who placed each, until when, and what it covers."""
    with site.database.read() as transaction:
        return read_silences(transaction, model)


@router.get("/accepts", response_model=list[outputs.Accept])
def accepts(site: CurrentSite, model: inputs.Text | None = None) -> list[dict[str, Any]]:
    """List the changes that were accepted as normal."""
    with site.database.read() as transaction:
        accepted = read_accepts(transaction, model)
    return list(map(site.hide_in_alert, accepted))
