"""The API for model quality, and for requests for labels."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from skewlight.audit.export import KnownModel
from skewlight.quality import constants, label_queue, reading
from skewlight.quality.details import describe_details
from skewlight.quality.figures import Figures, Judge
from skewlight.quality.history import QualityHistory
from skewlight.quality.label_requests import request_labels
from skewlight.quality.summary import Summary, merge_summaries
from skewlight.schema.errors import SkewlightError
from skewlight.store import model_versions
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, outputs
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["quality"])

#: An answer is held in memory, so it has at most this many lines.
_MOST_LINES = 100_000
#: A page reads at most this many rows to bring the stored days up to date.
_FRESH_ROWS = 400_000


class Version(inputs.Form):
    model: inputs.Text | None = None
    version: inputs.Text | None = None


class QualityQuery(Version, inputs.Period):
    """The options of `skewlight quality`."""

    every: inputs.Text | None = Field(None, description="A number of events, or 1d, 1w, 1mo.")
    by: inputs.Text | None = Field(None, description="A feature or a context field.")
    basis: Literal["labels", "estimate"] | None = None


class DetailsQuery(Version, inputs.Period):
    target: inputs.Text | None = Field(None, description="The class that the curves are about.")
    threshold: float | None = Field(None, ge=0, le=1, description="One more threshold to try.")


class NewRequest(Version, inputs.Period):
    count: int = Field(ge=1, le=constants.MAX_REQUESTED)


class QueueQuery(Version):
    after: int | None = Field(
        None, ge=1, lt=inputs.NUMBER_LIMIT, description="The `serial` to go on after."
    )
    limit: int = Field(20, ge=1, le=500)


class NewLabel(Version):
    serial: int = Field(ge=1, lt=inputs.NUMBER_LIMIT, description="As the queue gives it.")
    label: inputs.Text | float | bool


class Figure(outputs.Answer):
    """One metric of one period. The interval is meant to hold the true value 90% of the time."""

    model: str
    version: str
    start: str = Field(alias="from")
    until: str
    events: int
    labelled: int
    metric: str
    value: float | None
    low: float | None
    high: float | None
    basis: Literal["labels", "estimate", "mixed"]


class Requested(outputs.Answer):
    """A prediction to label, and the chance that it had to be drawn."""

    id: str
    probability: float


@router.get("/quality", response_model=list[Figure])
def quality(site: CurrentSite, query: Annotated[QualityQuery, Query()]) -> list[dict[str, Any]]:
    """List a line for each version, period, segment and metric, as `skewlight quality` does."""
    site.refuse_protected(query.model, query.by)
    question = reading.Question(**query.model_dump())
    lines = list(islice(reading.read_quality(site.database, question), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        raise SkewlightError(f"That makes more than {_MOST_LINES:,} lines. Ask for fewer periods.")
    return lines


@router.get("/quality/details")
def quality_details(site: CurrentSite, query: Annotated[DetailsQuery, Query()]) -> dict[str, Any]:
    """Get the confusion matrix, the calibration curve, and what other thresholds would have done.

    They are about one version's mature, labelled predictions.
    """
    history = open_history(site, site.find_model(query.model, query.version), is_quick=False)
    question = reading.Question(since=query.since, until=query.until, basis="labels")
    summary = measured_together(reading.figures_for(history, Judge(history), question))
    if summary is None:
        raise HTTPException(404, "No prediction of this period has a mature label.")
    return describe_details(history.yardstick.output, summary, query.target, query.threshold)


@router.post("/label-requests", response_model=list[Requested], status_code=201)
def request_some_labels(
    site: CurrentSite, user: Reviewer, body: NewRequest
) -> list[dict[str, Any]]:
    """Draw the predictions most worth labelling, as `skewlight labels request` does."""
    return request_labels(site.database, **body.model_dump())


@router.get("/label-requests")
def label_requests(
    site: CurrentSite, user: Reviewer, query: Annotated[QueueQuery, Query()]
) -> dict[str, Any]:
    """List one version's requests, the newest first, and the next predictions to label."""
    model = site.find_model(query.model, query.version)
    history = open_history(site, model)
    progresses = label_queue.progress_of(history)
    waiting = []
    for progress in [one for one in progresses if len(one.waiting)][:1]:
        predictions = label_queue.waiting_predictions(history, progress, query.after, query.limit)
        waiting = site.protection(model.name).hide(predictions)
    return {"requests": list(map(label_queue.describe_progress, progresses)), "waiting": waiting}


@router.post("/labels", status_code=201)
def give_label(site: CurrentSite, user: Reviewer, body: NewLabel) -> dict[str, Any]:
    """Give the label of a requested prediction."""
    history = open_history(site, site.find_model(body.model, body.version))
    label_queue.answer(history, body.serial, body.label)
    return {"serial": body.serial}


def open_history(site: Site, model: KnownModel, is_quick: bool = True) -> QualityHistory:
    """A quick history may show some days as the monitor last stored them."""
    with site.database.read() as transaction:
        [version] = model_versions.read(transaction, id=model.id)
    limit = {"fresh_rows": _FRESH_ROWS} if is_quick else {}
    return reading.open_history(site.database, version, None, None, **limit)


def measured_together(figures: Iterable[Figures]) -> Summary | None:
    summaries = [one.summary for one in figures if one.summary]
    return merge_summaries(summaries) if summaries else None
