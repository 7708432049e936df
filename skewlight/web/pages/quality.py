"""The Quality page, and the queue of requested labels."""

from itertools import groupby, islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from skewlight.audit.export import KnownModel
from skewlight.drawing.charts import Line
from skewlight.quality import label_queue, reading
from skewlight.quality.details import describe_details
from skewlight.quality.figures import Figures, Judge
from skewlight.quality.history import QualityHistory
from skewlight.quality.metrics import measure
from skewlight.schema.errors import SkewlightError
from skewlight.store import quality as stored_quality
from skewlight.store.ledger import location, parts
from skewlight.store.ledger.parts import DAY_SECONDS
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, quality
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

METRIC_TITLES = {
    "auc": "AUC",
    "gini": "Gini",
    "ks": "KS",
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "mae": "MAE",
    "rmse": "RMSE",
    "bias": "Bias",
    "psi": "PSI of the score",
}
#: The page charts the first two of these that the model has, and its tables show the first four.
_LEADING_METRICS = ("auc", "f1", "precision", "recall", "accuracy", "mae", "rmse", "bias")
#: The lengths of period that the page chooses from, with about their seconds.
_SECONDS_BY_PERIOD = {
    "1h": 3_600,
    "6h": 21_600,
    "1d": DAY_SECONDS,
    "1w": 7 * DAY_SECONDS,
    "1mo": 30 * DAY_SECONDS,
    "3mo": 91 * DAY_SECONDS,
    "1y": 365 * DAY_SECONDS,
}
#: The page takes the shortest period that gives at most so many, with so many events in each.
_MOST_CHOSEN_PERIODS = 31
_FEWEST_PERIOD_EVENTS = 500
#: Periods under a day are read from the ledger each time, so they are chosen only for few rows.
_MOST_SCANNED_EVENTS = 300_000
_MOST_PERIODS = 400
_LINE_STYLES = {
    "labels": ("Measured", "s0"),
    "estimate": ("Estimate", "s1"),
    "mixed": ("Estimate with requested labels", "s2"),
}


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
            leading = [oldest[name] for name in _LEADING_METRICS if name in oldest][:2]
            described.append({"model": model, "lines": leading})
    return described


def _columns(model: KnownModel, history: QualityHistory) -> list[str]:
    """The names that the form suggests. Any context field can be typed."""
    features = [name for name in model.description["features"] if name not in model.media_features]
    return list(dict.fromkeys([*history.yardstick.segments, *features]))


def _figures(history: QualityHistory, query: PageQuery) -> dict[str, Any]:
    judge = Judge(history)
    output = history.yardstick.output
    every = query.every or _suitable_period(history, query)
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
    leading = [name for name in _LEADING_METRICS if name in names][:4]
    charted = list(dict.fromkeys([query.metric, *leading] if query.metric in names else leading))
    summary = quality.measured_together(periods)
    return {
        "every": every,
        "periods": periods,
        "segments": segments,
        "names": names,
        "leading": leading,
        "charts": {name: _metric_lines(periods, name) for name in charted[:2]},
        "coverage": _coverage_line(periods),
        "measured": measure(output, summary) if summary else {},
        "validation": judge.validation,
        "details": summary and describe_details(output, summary, query.target, query.threshold),
        "maturity": history.maturity,
        "why_no_estimate": judge.why_no_estimate(),
        "stale_days": history.stale_days,
        "requests": list(map(label_queue.describe_progress, judge.requests[::-1])),
    }


def _suitable_period(history: QualityHistory, query: PageQuery) -> str:
    days = [
        day.tally
        for day in history.days.values()
        if (query.since is None or day.tally.latest >= query.since)
        and (query.until is None or day.tally.earliest < query.until)
    ]
    if not days:
        return "1d"
    events = sum(tally.events for tally in days)
    seconds = days[-1].latest - days[0].earliest
    most = min(_MOST_CHOSEN_PERIODS, max(events // _FEWEST_PERIOD_EVENTS, 1))
    is_small = events <= _MOST_SCANNED_EVENTS
    if is_small and seconds < 4 * _SECONDS_BY_PERIOD["1h"]:
        return str(max(int(float(f"{events / 12:.1g}")), _FEWEST_PERIOD_EVENTS))
    fitting = (
        name
        for name, length in _SECONDS_BY_PERIOD.items()
        if seconds <= most * length and (is_small or length >= DAY_SECONDS)
    )
    return next(fitting, "1y")


def _steps(periods: list[Figures]) -> list[float]:
    """The times of each period's first and last prediction, so that a period is drawn as a step."""
    tallies = (figures.cohort.tally for figures in periods)
    return [time for tally in tallies for time in (tally.earliest, tally.latest)]


def _metric_lines(periods: list[Figures], name: str) -> list[Line]:
    """A line for each run of periods with the same basis. A period without the metric is a gap."""
    lines: list[Line] = []
    for basis, run in groupby(periods, lambda one: one.basis if name in one.metrics else None):
        if basis:
            figures = list(run)
            intervals = [one.metrics[name] for one in figures for _ in range(2)]
            title, tone = _LINE_STYLES["labels" if name == "psi" else basis]
            lines.append(
                Line(
                    "" if any(line.tone == tone for line in lines) else title,
                    _steps(figures),
                    [interval.value for interval in intervals],
                    tone,
                    ([one.low for one in intervals], [one.high for one in intervals]),
                )
            )
    return lines


def _coverage_line(periods: list[Figures]) -> Line:
    tallies = [figures.cohort.tally for figures in periods for _ in range(2)]
    return Line("", _steps(periods), [100 * tally.labelled / tally.events for tally in tallies])
