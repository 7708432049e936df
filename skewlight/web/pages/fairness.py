"""The Fairness page."""

from itertools import accumulate, groupby
from operator import itemgetter
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from skewlight.audit.export import KnownModel
from skewlight.quality.fairness.groups import MIN_GROUP_EVENTS
from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness
from skewlight.schema.errors import SkewlightError
from skewlight.store.ledger import parts
from skewlight.store.ledger.parts import DAY_SECONDS
from skewlight.web.access import Admin
from skewlight.web.api.fairness import FairnessQuery
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

#: Unless a period is chosen, the page reads about this many of the latest predictions.
_LATEST_ROWS = 2_000_000


@router.get("/fairness")
def fairness_page(
    site: CurrentSite, request: Request, _: Admin, query: Annotated[FairnessQuery, Query()]
) -> Response:
    with site.database.read() as transaction:
        known_models = site.known_models(transaction).values()
    models = [model for model in known_models if model.description.get("protected")]
    if not models:
        return site.render(request, "fairness.html", model=None)
    model = site.find_model(query.model or models[0].name, query.version)
    since = query.since
    if since is None and query.until is None:
        since = _start_of_latest_rows(site, model)
    question = FairnessQuestion(model.name, model.version, since, query.until, query.decision)
    lines: list[dict[str, Any]] = []
    problem = None
    try:
        lines = read_fairness(site.database, question)
    except SkewlightError as error:
        problem = str(error)
    return site.render(
        request,
        "fairness.html",
        model=model,
        models=models,
        question=question,
        columns=[(name, list(groups)) for name, groups in groupby(lines, itemgetter("column"))],
        problem=problem,
        fewest_events=MIN_GROUP_EVENTS,
    )


def _start_of_latest_rows(site: Site, model: KnownModel) -> float | None:
    """The start of a day, or None if the whole ledger is quick to read."""
    with site.database.read() as transaction:
        newest_first = parts.overlapping(transaction, [model.id], "predictions")[::-1]
    totals = accumulate(part.rows for part in newest_first)
    for part, total in zip(newest_first[:-1], totals, strict=False):
        if total >= _LATEST_ROWS:
            return part.earliest // DAY_SECONDS * DAY_SECONDS
    return None
