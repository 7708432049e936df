"""The Quality page, and the queue of requested labels."""

from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from skewlight.audit.export import KnownModel
from skewlight.quality import label_queue, reading
from skewlight.quality.details import describe_details
from skewlight.quality.figures import Judge
from skewlight.quality.history import QualityHistory
from skewlight.quality.metrics import measure
from skewlight.quality.presentation import (
    LEADING_METRICS,
    METRIC_TITLES,
    coverage_line,
    metric_lines,
    suitable_period,
)
from skewlight.schema.errors import SkewlightError
from skewlight.store import quality as stored_quality
from skewlight.store.ledger import location, parts
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, quality
from skewlight.web.carried_history import quality_periods
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

_MOST_PERIODS = 400


class PageQuery(quality.DetailsQuery):
    every: inputs.Text | None = None
    by: inputs.Text | None = None
    metric: inputs.Text | None = None


@router.get("/quality")
def quality_page(
    site: CurrentSite, request: Request, query: Annotated[PageQuery, Query()]
) -> Response:
    with site.database.read() as transaction:
        models = list(site.known_models(transaction).values())
        with_rows = parts.spans(transaction)
        is_ledger_on = location.is_on(transaction)
    if not models:
        return site.render(request, "quality.html", model=None)
    model = site.find_model(query.model, query.version)
    site.refuse_protected(model.name, query.by)
    variables: dict[str, Any] = {
        "model": model,
        "model_names": list(dict.fromkeys(known.name for known in models)),
        "versions": _versions(site, [known for known in models if known.name == model.name]),
        "query": query,
        "is_ledger_on": is_ledger_on,
        "titles": METRIC_TITLES,
        "periods": None,
    }
    if model.id in with_rows:
        history = quality.open_history(site, model)
        variables |= _figures(history, query)
        question = reading.Question(every=query.every or None, since=query.since, until=query.until)
        charted, marks = quality_periods(site, model, variables["periods"], question)
        variables["charts"] = {name: metric_lines(charted, name) for name in variables["charted"]}
        variables["version_marks"] = marks
        hidden = site.protection(model.name).columns
        variables["columns"] = [name for name in _columns(model, history) if name not in hidden]
    return site.render(request, "quality.html", **variables)


@router.get("/quality/labels")
def label_queue_page(
    site: CurrentSite,
    request: Request,
    user: Reviewer,
    query: Annotated[quality.QueueQuery, Query()],
) -> Response:
    model = site.find_model(query.model, query.version)
    queue = quality.label_requests(site, user, query.model_copy(update={"limit": 1}))
    return site.render(request, "label_queue.html", model=model, **queue)


def _versions(site: Site, versions: list[KnownModel]) -> list[dict[str, Any]]:
    """Each version, the newest first, with the leading lines of its latest figures."""
    described = []
    with site.database.read() as transaction:
        for model in sorted(versions, key=lambda model: -model.id):
            lines = stored_quality.read_latest(transaction, model.id) or []
            oldest = {line["metric"]: line for line in reversed(lines)}
            leading = [oldest[name] for name in LEADING_METRICS if name in oldest][:2]
            described.append({"model": model, "lines": leading})
    return described


def _columns(model: KnownModel, history: QualityHistory) -> list[str]:
    """The names that the form suggests. Any context field can be typed."""
    features = [name for name in model.description["features"] if name not in model.media_features]
    return list(dict.fromkeys([*history.yardstick.segments, *features]))


def _figures(history: QualityHistory, query: PageQuery) -> dict[str, Any]:
    judge = Judge(history)
    output = history.yardstick.output
    every = query.every or suitable_period(history, query.since, query.until)
    question = reading.Question(every=every, since=query.since, until=query.until)
    periods = list(islice(reading.figures_for(history, judge, question), _MOST_PERIODS + 1))
    if len(periods) > _MOST_PERIODS:
        raise SkewlightError(
            f"The page shows up to {_MOST_PERIODS} periods. Choose longer ones, or fewer days."
        )
    segments = []
    if query.by:
        question = reading.Question(by=query.by, since=query.since, until=query.until)
        segments = list(reading.figures_for(history, judge, question))
    names = judge.names(periods[-1].cohort.tally) if periods else []
    leading = [name for name in LEADING_METRICS if name in names][:4]
    charted = list(dict.fromkeys([query.metric, *leading] if query.metric in names else leading))
    summary = quality.measured_together(periods)
    return {
        "every": every,
        "periods": periods,
        "segments": segments,
        "names": names,
        "leading": leading,
        "charted": charted[:2],
        "coverage": coverage_line(periods),
        "measured": measure(output, summary) if summary else {},
        "validation": judge.validation,
        "details": summary and describe_details(output, summary, query.target, query.threshold),
        "maturity": history.maturity,
        "why_no_estimate": judge.why_no_estimate(),
        "stale_days": history.stale_days,
        "requests": list(map(label_queue.describe_progress, judge.requests[::-1])),
    }
