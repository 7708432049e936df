"""One sentence on what a shift of the population does to quality."""

from skewlight.drawing.formats import listed, number
from skewlight.quality.cohorts import cohorts
from skewlight.quality.figures import Figures, Judge
from skewlight.quality.history import QualityHistory

_TITLES = {"auc": "the AUC", "f1": "F1", "mae": "the mean absolute error"}
#: A version without validation rows is compared with so many seconds before the shift.
_EARLIER_SECONDS = 30 * 86_400


def describe_effect(history: QualityHistory, since: float, until: float) -> str:
    """The quality from one time to just before another, beside validation or the time before."""
    judge = Judge(history)
    figures = _figures(history, judge, since, until)
    names = [name for name in _TITLES if figures and name in figures.metrics]
    if not (figures and names):
        reason = judge.why_no_estimate() or (figures and figures.note) or ""
        return f"What it does to quality is not known. {reason}".strip()
    usual = judge.validation
    source = "in validation"
    if not usual:
        earlier = _figures(history, judge, since - _EARLIER_SECONDS, since)
        usual = earlier.metrics if earlier else {}
        source = "before"
    clauses = []
    for name in names:
        show = number if name == "mae" else "{:.2f}".format
        comparison = f" ({show(usual[name].value)} {source})" if name in usual else ""
        verb = "is" if figures.basis == "labels" else "is estimated at"
        clauses.append(f"{_TITLES[name]} {verb} {show(figures.metrics[name].value)}{comparison}")
    return f"Since the shift, {listed(clauses)}."


def _figures(history: QualityHistory, judge: Judge, since: float, until: float) -> Figures | None:
    """Where the labels run out, the period is cut. This gives its larger part."""
    parts = cohorts(history, since=since, until=until)
    largest = max(parts, key=lambda cohort: cohort.tally.events, default=None)
    return judge.figures(largest) if largest else None
