"""The sentences of the validation report's summary. They state facts, and pass no judgement."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from skewlight.analysis.validation.incidents import Incidents
from skewlight.analysis.validation.versions import VersionEvidence
from skewlight.drawing.formats import listed, moment, number, percent
from skewlight.quality.presentation import METRIC_TITLES
from skewlight.stats.intervals import Interval

#: By the usual rule, scores with a PSI below the first are stable, and above the second are not.
PSI_LIMITS = (0.1, 0.25)
#: Of these metrics, a higher value is worse.
_ERRORS = ("mae", "rmse")
_PAGE_NAMES = {
    "break": "broken data or serving",
    "decay": "a fall in quality or fairness",
    "operation": "the monitoring itself",
}


def about_version(version: VersionEvidence) -> list[str]:
    topics = (_discrimination, _calibration, _estimates, _stability, _fairness)
    return [sentence for topic in topics for sentence in topic(version)]


def _discrimination(version: VersionEvidence) -> Iterator[str]:
    measured = version.measured
    name = next((name for name in version.leading if name in measured.metrics), None)
    if name is None:
        yield f"Its quality is not measured. {measured.note or 'Its labels define no figure.'}"
        return
    figure = measured.metrics[name]
    yield (
        f"{METRIC_TITLES[name]} is {_with_interval(figure)}, measured on {measured.covers}. "
        f"{measured.note or ''}"
    )
    expected = version.validation.get(name)
    if expected is None:
        yield "There is no validation figure to compare it with."
    elif figure.high < expected.low or figure.low > expected.high:
        side = "below" if figure.value < expected.value else "above"
        yield f"That is {side} the {number(expected.value)} of validation, beyond both intervals."
    else:
        yield f"In validation it was {number(expected.value)}, and the two intervals overlap."
    periods = [period for period in version.periods if period.summary and name in period.metrics]
    if len(periods) > 1:
        choose_worst = max if name in _ERRORS else min
        worst = choose_worst(periods, key=lambda period: period.metrics[name].value)
        yield (
            f"In its worst measured period, from {moment(worst.cohort.tally.earliest)}, it was "
            f"{_with_interval(worst.metrics[name])}."
        )


def _with_interval(figure: Interval) -> str:
    return f"{number(figure.value)} ({number(figure.low)} to {number(figure.high)})"


def _calibration(version: VersionEvidence) -> Iterator[str]:
    summary = version.measured.summary
    if summary and version.details and len(summary.digests) == 1:
        [digest] = summary.digests
        rows = digest.positives + digest.negatives
        if rows.any():
            yield (
                f"The scores expected class {version.details['class']} in "
                f"{percent(rows @ digest.scores / rows.sum())} of the measured predictions. It "
                f"occurred in {percent(digest.positives.sum() / rows.sum())}."
            )


def _estimates(version: VersionEvidence) -> Iterator[str]:
    for stretch in version.unmeasured:
        tally = stretch.cohort.tally
        name = next((name for name in version.leading if name in stretch.metrics), None)
        subject = f"The {tally.events:,} predictions from {moment(tally.earliest)}"
        if name:
            yield (
                f"{subject} have only an estimate. For {stretch.covers}, {METRIC_TITLES[name]} is "
                f"estimated at {_with_interval(stretch.metrics[name])}."
            )
        elif version.measured.rows:
            yield f"{subject} have neither a measured figure nor an estimate."


def _stability(version: VersionEvidence) -> Iterator[str]:
    if index := version.measured.metrics.get("psi"):
        yield f"Over the whole period, the scores' PSI is {_psi_in_words(index)}."
    periods = [period for period in version.periods if "psi" in period.metrics]
    if len(periods) > 1:
        worst = max(periods, key=lambda period: period.metrics["psi"].value)
        yield (
            f"It was highest in the period from {moment(worst.cohort.tally.earliest)}, at "
            f"{_psi_in_words(worst.metrics['psi'])}."
        )


def _psi_in_words(index: Interval) -> str:
    words = ("stable", "a moderate shift", "a strong shift")
    word = words[sum(index.value >= limit for limit in PSI_LIMITS)]
    return f"{number(index.value, 2)}, which counts as {word}"


def _fairness(version: VersionEvidence) -> Iterator[str]:
    for column, groups in groupby(version.fairness, itemgetter("column")):
        compared = [group for group in groups if "ratio" in group["intervals"]]
        if compared and column in version.model.description["protected"]:
            lowest = min(compared, key=itemgetter("ratio"))
            low, high = lowest["intervals"]["ratio"]
            yield (
                f"By {column}, the group “{lowest['group']}” got the decision {lowest['decision']} "
                f"least often: {lowest['ratio']:.2f} ({low:.2f} to {high:.2f}) times as often as "
                f"“{lowest['ratio_to']}”."
            )


def about_incidents(incidents: Incidents) -> list[str]:
    pages = incidents.pages
    notices = f"Notices, which need no answer: {len(incidents.notices):,}."
    if not pages:
        return ["No alert paged.", notices]
    causes = Counter(_PAGE_NAMES.get(page["cause"], page["cause"]) for page in pages)
    unresolved = sum(page["state"] != "resolved" for page in pages)
    unanswered = sum(not page["actions"] for page in pages)
    counts = [f"{count:,} for {cause}" for cause, count in causes.items()]
    return [
        f"Alerts that paged: {listed(counts)}.",
        f"Of those, still unresolved: {unresolved:,}. With no answer in the log: {unanswered:,}.",
        notices,
    ]
