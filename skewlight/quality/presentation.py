"""How the Quality page and the validation report show figures: titles, periods and lines."""

from itertools import groupby

from skewlight.drawing.charts import Line
from skewlight.quality.figures import Figures
from skewlight.quality.history import QualityHistory
from skewlight.store.ledger.parts import DAY_SECONDS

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
#: Charts show the first two of these that the model has, and tables show the first four.
LEADING_METRICS = ("auc", "f1", "precision", "recall", "accuracy", "mae", "rmse", "bias")
#: The lengths of period to choose from, with about their seconds.
_SECONDS_BY_PERIOD = {
    "1h": 3_600,
    "6h": 21_600,
    "1d": DAY_SECONDS,
    "1w": 7 * DAY_SECONDS,
    "1mo": 30 * DAY_SECONDS,
    "3mo": 91 * DAY_SECONDS,
    "1y": 365 * DAY_SECONDS,
}
#: The shortest period is chosen that gives at most so many, with so many events in each.
_MOST_CHOSEN_PERIODS = 31
_FEWEST_PERIOD_EVENTS = 500
#: Periods under a day are read from the ledger each time, so they are chosen only for few rows.
_MOST_SCANNED_EVENTS = 300_000
_LINE_STYLES = {
    "labels": ("Measured", "s0"),
    "estimate": ("Estimate", "s1"),
    "mixed": ("Estimate with requested labels", "s2"),
}


def suitable_period(history: QualityHistory, since: float | None, until: float | None) -> str:
    """The value of `--every` that gives a readable chart."""
    days = [
        day.tally
        for day in history.days.values()
        if (since is None or day.tally.latest >= since)
        and (until is None or day.tally.earliest < until)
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


def metric_lines(periods: list[Figures], name: str) -> list[Line]:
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


def coverage_line(periods: list[Figures]) -> Line:
    tallies = [figures.cohort.tally for figures in periods for _ in range(2)]
    return Line("", _steps(periods), [100 * tally.labelled / tally.events for tally in tallies])
