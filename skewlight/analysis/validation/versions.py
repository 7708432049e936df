"""What the validation report says of one version. The figures are those of `skewlight quality`."""

from dataclasses import dataclass, replace
from typing import Any

from skewlight.analysis.validation.influence import Influence, read_influence
from skewlight.audit.export import KnownModel
from skewlight.audit.protection import Protection
from skewlight.quality import reading
from skewlight.quality.cohorts import Cohort
from skewlight.quality.details import describe_details
from skewlight.quality.fairness.figures import MIN_LABELS
from skewlight.quality.fairness.groups import MIN_GROUP_EVENTS
from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness
from skewlight.quality.figures import Figures, Judge
from skewlight.quality.history import QualityHistory
from skewlight.quality.maturity import Maturity
from skewlight.quality.presentation import LEADING_METRICS, suitable_period
from skewlight.quality.tally import Tally, merge_tallies
from skewlight.schema.errors import SkewlightError
from skewlight.stats.intervals import Interval
from skewlight.store.verdict_counts import count_verdicts


@dataclass(frozen=True)
class VersionEvidence:
    model: KnownModel
    stage: str
    #: All of its predictions in the report's period, and what their mature labels measure.
    tally: Tally
    measured: Figures
    #: The stretches of that period which have no mature labels, with their estimates if any.
    unmeasured: list[Figures]
    #: The same predictions by month, week or day.
    periods: list[Figures]
    #: The metrics that this kind of model has, and the few that lead its tables.
    names: list[str]
    leading: list[str]
    validation: dict[str, Interval]
    validation_rows: int
    maturity: Maturity
    default_label: str | None
    why_no_estimate: str | None
    #: A result of `describe_details`, if anything is measured.
    details: dict[str, Any] | None
    influence: Influence
    verdicts: dict[str, dict[str, int]]
    #: The lines of `read_fairness`, or else why there are none.
    fairness: list[dict[str, Any]]
    why_no_fairness: str | None


def read_version(
    history: QualityHistory,
    model: KnownModel,
    since: float | None,
    until: float | None,
    protection: Protection,
) -> VersionEvidence | None:
    """None if the version made no prediction in the period."""
    judge = Judge(history)
    question = reading.Question(since=since, until=until)
    stretches = list(reading.figures_for(history, judge, question))
    if not stretches:
        return None
    whole = _joined([stretch.cohort for stretch in stretches])
    measured = _unless_tiny(judge.figures(whole, "labels"))
    question = replace(question, every=suitable_period(history, since, until))
    names = judge.names(whole.tally)
    validation = history.yardstick.validation
    with history.database.read() as transaction:
        verdicts = count_verdicts(transaction, model.id, since, until)
    fairness, why_no_fairness = _fairness(history, model, since, until, protection)
    return VersionEvidence(
        model=model,
        stage=history.version.stage,
        tally=whole.tally,
        measured=measured,
        unmeasured=[_unless_tiny(stretch) for stretch in stretches if not stretch.summary],
        periods=list(map(_unless_tiny, reading.figures_for(history, judge, question))),
        names=names,
        leading=[name for name in LEADING_METRICS if name in names][:4],
        validation=judge.validation,
        validation_rows=round(validation.rows) if validation else 0,
        maturity=history.maturity,
        default_label=history.policy.default_label,
        why_no_estimate=judge.why_no_estimate(),
        details=_details(history, measured),
        influence=read_influence(history, model, since, until, protection),
        verdicts=verdicts,
        fairness=fairness,
        why_no_fairness=why_no_fairness,
    )


def _joined(cohorts: list[Cohort]) -> Cohort:
    mature = [cohort.mature for cohort in cohorts if cohort.mature]
    tally = merge_tallies([cohort.tally for cohort in cohorts])
    return Cohort(
        cohorts[0].start, cohorts[-1].end, None, tally, merge_tallies(mature) if mature else None
    )


def _unless_tiny(figures: Figures) -> Figures:
    """A figure about a few predictions could tell of one person."""
    if 0 < figures.rows < MIN_GROUP_EVENTS or figures.cohort.tally.events < MIN_GROUP_EVENTS:
        note = f"Figures about fewer than {MIN_GROUP_EVENTS} predictions are withheld."
        return Figures(figures.cohort, "labels", {}, note=note)
    return figures


def _details(history: QualityHistory, measured: Figures) -> dict[str, Any] | None:
    if measured.summary is None:
        return None
    details = describe_details(history.yardstick.output, measured.summary)
    deciles = [point for point in details["calibration_by_decile"] if point["rows"] >= MIN_LABELS]
    return details | {"calibration": deciles, "calibration_by_decile": deciles}


def _fairness(
    history: QualityHistory,
    model: KnownModel,
    since: float | None,
    until: float | None,
    protection: Protection,
) -> tuple[list[dict[str, Any]], str | None]:
    if not model.description.get("protected"):
        return [], "No protected column is registered for it, so fairness was not measured."
    if protection:
        return [], "This copy was made without protected values. An admin can make one with them."
    question = FairnessQuestion(model.name, model.version, since, until)
    try:
        lines = read_fairness(history.database, question)
    except SkewlightError as error:
        return [], str(error)
    return lines, None if lines else f"No group has {MIN_GROUP_EVENTS} predictions in the period."
