"""Models' health, their figures over time, and alerts."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from skewlight.alerts import records
from skewlight.store.status import read_history, read_status
from skewlight.web.access import Reviewer
from skewlight.web.api import shapes
from skewlight.web.site import TheSite

router = APIRouter(prefix="/api", tags=["monitoring"])


class Window(shapes.Period):
    model: shapes.Text | None = None
    version: shapes.Text | None = None


@router.get("/models", response_model=list[shapes.Status])
def models(site: TheSite) -> list[dict[str, Any]]:
    """Each model and version, as `skewlight status` gives it."""
    return read_status(site.database)


@router.get("/history", response_model=shapes.History)
def history(site: TheSite, asked: Annotated[Window, Query()]) -> dict[str, Any]:
    """Skew and influence by feature, at up to 120 times in a period."""
    model = site.model(asked.model, asked.version)
    with site.database.read() as connection:
        players = model.description["players"]
        return read_history(connection, model.id, players, asked.since, asked.until)


@router.get("/alerts", response_model=list[shapes.Alert])
def alerts(
    site: TheSite,
    model: shapes.Text | None = None,
    resolved: bool | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
) -> list[dict[str, Any]]:
    """The newest first."""
    return list(records.read_alerts(site.database, model, resolved, limit))[::-1]


@router.get("/alerts/{id}", response_model=shapes.Alert)
def alert(site: TheSite, id: shapes.Number) -> dict[str, Any]:
    """With the training and live distributions, and what people did about it."""
    with site.database.read() as connection:
        if found := records.read_alert(connection, id):
            return found
    raise HTTPException(404, f"There is no alert {id}.")


@router.post("/alerts/{id}/actions", response_model=shapes.Alert)
def act(
    site: TheSite, user: Reviewer, id: shapes.Number, given: shapes.AlertAction
) -> dict[str, Any]:
    """Acknowledge an alert, silence its feature, or accept the change as the new normal."""
    alert(site, id)
    seconds = given.seconds if given.action == "silence" else 0
    records.act(site.database, id, given.action, user.name, given.note, seconds)
    return alert(site, id)
