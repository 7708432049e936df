"""A cohort's figures: measured where its labels allow that, and otherwise estimated."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from skewlight.drawing.formats import listed, moment, percent
from skewlight.quality import constants, psi
from skewlight.quality.answers import answers_for, follow_requests
from skewlight.quality.cohorts import Cohort
from skewlight.quality.estimation import estimate
from skewlight.quality.evidence import EarlierLabels
from skewlight.quality.expectation import merge_expectations
from skewlight.quality.history import QualityHistory
from skewlight.quality.metrics import RANKING_METRICS, measure, metric_names
from skewlight.quality.summary import MAX_RANKED_CLASSES, Summary
from skewlight.quality.tally import Tally, merge_tallies
from skewlight.schema.times import format_time
from skewlight.stats.intervals import Interval

Basis = Literal["labels", "estimate", "mixed"]

#: The keys of each of `Judge.lines`.
LINE_KEYS = (
    *("model", "version", "from", "until", "column", "segment", "events", "labelled", "mature"),
    *("metric", "value", "low", "high", "basis", "validation", "covers", "note"),
)
_NEED_SCORES = (*RANKING_METRICS, "log_loss", "brier", "psi")


@dataclass(frozen=True)
class Figures:
    cohort: Cohort
    basis: Basis
    #: By name. A metric that the rows do not define is absent.
    metrics: dict[str, Interval]
    #: The rows that the metrics are about: their number, and who they are in words.
    rows: int = 0
    covers: str | None = None
    #: What a reader must know besides, such as why there are no metrics.
    note: str | None = None
    #: What was measured, if the basis is labels.
    summary: Summary | None = None


class Judge:
    """Gives the figures of one version's cohorts."""

    def __init__(self, history: QualityHistory):
        self._history = history
        self._yardstick = history.yardstick
        self._output = history.yardstick.output
        validation = history.yardstick.validation
        self.validation = measure(self._output, validation) if validation else {}
        self.requests = follow_requests(
            history.requests, (day.tally for day in history.days.values())
        )
        #: The last answer of `_labelled_before`, by its days. Neighbouring cohorts share it.
        self._earlier: dict[tuple[int, ...], Tally] = {}
        self._asked = np.concatenate([np.zeros(0, int), *(one.answered for one in self.requests)])

    def figures(self, cohort: Cohort, basis: Basis | None = None) -> Figures:
        """The best figures that the cohort allows, or those on the given basis.

        An estimate that is asked for uses no live labels beyond those of the calibration.
        """
        if basis == "estimate":
            figures = self._estimated(cohort, None)
        elif basis == "labels":
            figures = self._measured(cohort)
        else:
            figures = self._best(cohort)
        return replace(figures, metrics=figures.metrics | self._stability(cohort.tally))

    def lines(self, figures: Figures, column: str | None = None) -> list[dict[str, Any]]:
        """What `skewlight quality --json` prints: a line for each metric."""
        cohort = figures.cohort
        tally = cohort.tally
        common: dict[str, Any] = {
            "model": self._history.version.name,
            "version": self._history.version.version,
            "from": format_time(cohort.start),
            "until": format_time(cohort.end),
            "column": column,
            "segment": cohort.segment,
            "events": tally.events,
            "labelled": tally.labelled,
            "mature": cohort.mature is not None and cohort.mature.events == tally.events,
        }
        lines = []
        for name in self.names(tally):
            interval = figures.metrics.get(name)
            validation = self.validation.get(name)
            line = common | {"metric": name}
            line |= vars(interval) if interval else dict.fromkeys(["value", "low", "high"])
            line |= {"basis": figures.basis, "validation": validation and validation.value}
            if name == "psi":
                line |= {"covers": _all_of(tally.scored), "note": "PSI needs no labels."}
            else:
                line |= {"covers": figures.covers, "note": figures.note}
            lines.append(line)
        return lines

    def names(self, tally: Tally) -> list[str]:
        """The metrics that these rows can have."""
        names = metric_names(self._output) + (["psi"] if self._yardstick.score_references else [])
        return [name for name in names if tally.scored or name.split(":")[0] not in _NEED_SCORES]

    def _best(self, cohort: Cohort) -> Figures:
        tally = cohort.tally
        measured = self._measured(cohort)
        if measured.rows >= constants.FULL_COVERAGE * tally.events:
            return measured
        if corrected := self._corrected(cohort):
            return corrected
        mature_events = cohort.mature.events if cohort.mature else 0
        has_enough = measured.rows >= min(constants.MIN_MEASURED_LABELS, tally.events / 2)
        if has_enough and 2 * mature_events >= tally.events:
            return measured
        estimated = self._estimated(cohort, self._labelled_before(tally.earliest))
        if estimated.metrics:
            return estimated
        if measured.metrics:
            return measured
        return replace(measured, note=f"{measured.note} {estimated.note}")

    def _measured(self, cohort: Cohort) -> Figures:
        tally = cohort.tally
        mature = cohort.mature
        maturity = self._history.maturity
        if mature is None and tally.labelled > self._answered_among(tally):
            return Figures(cohort, "labels", {}, note="Its labels are still coming.")
        rows = round(mature.summary.rows) if mature else 0
        is_partial = mature is None or rows < constants.FULL_COVERAGE * mature.events
        if mature is None or (is_partial and rows <= 2 * self._answered_among(mature)):
            # Requested labels are drawn unevenly, so they cannot be counted as they are.
            note = "It has no labels." if not tally.labelled else "It has too few labels."
            return Figures(cohort, "labels", {}, note=note)
        if is_partial and maturity.is_one_sided:
            note = (
                "All labels so far are of one class. If only those are reported, give "
                "--label-maturity and --default-label."
            )
            return Figures(cohort, "labels", {}, note=note)
        covers = _all_of(rows)
        caveat = None
        if rows < mature.events:
            covers = f"the {rows:,} labelled predictions ({percent(rows / mature.events)})"
        if is_partial:
            caveat = "Predictions without a label may differ from those with one."
        if mature.events < tally.events:
            covers += f" up to {moment(mature.latest)}"
        if rows > mature.labelled:
            covers += f", {rows - mature.labelled:,} of them with the default label"
        metrics = measure(self._output, mature.summary)
        return Figures(cohort, "labels", metrics, rows, covers, caveat, mature.summary)

    def _estimated(self, cohort: Cohort, earlier: Tally | None) -> Figures:
        tally = cohort.tally
        calibration = self._yardstick.calibration
        if calibration is None or not calibration.labelled:
            return Figures(cohort, "labels", {}, note=self.why_no_estimate())
        broken_rows = tally.broken.rows if tally.broken else 0
        if tally.sound is None or tally.sound.rows < broken_rows:
            note = "There is no estimate."
            if broken_rows:
                note = f"The estimate is withheld for rows under a break ({self._alerts(tally)})."
            return Figures(cohort, "labels", {}, note=note)
        rows = round(tally.sound.rows)
        covers = _all_of(rows) if rows == tally.events else f"{rows:,} of the predictions"
        if broken_rows:
            covers = f"the {rows:,} predictions that were under no break ({self._alerts(tally)})"
        source = "validation rows" if self._yardstick.validation else "first live labels"
        note = (
            f"Estimated without labels, from the {calibration.labelled:,} {source}. It cannot see "
            "a change in the outcome itself."
        )
        evidence = None
        if earlier and earlier.sound:
            evidence = EarlierLabels(earlier.summary, earlier.sound)
            note = (
                f"Estimated from the {source} and from earlier predictions' labels. It cannot see "
                f"a change in the outcome itself after {moment(earlier.latest)}."
            )
        metrics = estimate(self._output, calibration, tally.sound, evidence)
        return Figures(cohort, "estimate", self._supported(metrics, tally), rows, covers, note)

    def _labelled_before(self, time: float) -> Tally | None:
        """The latest whole days before this time whose rows are sound, mature and all labelled."""
        history = self._history
        numbers: list[int] = []
        labels = 0.0
        for number, day in reversed(history.days.items()):
            tally = day.tally
            is_long = len(numbers) * history.day_seconds >= constants.EARLIER_SECONDS
            if is_long and labels >= constants.FEWEST_EARLIER_LABELS:
                break
            is_mature = tally.latest <= history.maturity.until or history.is_complete(tally)
            is_covered = tally.summary.rows >= constants.FULL_COVERAGE * tally.events
            if tally.latest < time and is_mature and is_covered and not self._breaks_in(tally):
                numbers.append(number)
                labels += tally.summary.rows
        if labels >= constants.MIN_CALIBRATION_LABELS and tuple(numbers) not in self._earlier:
            tallies = [tally for _, tally in history.tallies(numbers)]
            self._earlier = {tuple(numbers): merge_tallies(tallies)} if tallies else {}
        return self._earlier.get(tuple(numbers))

    def _corrected(self, cohort: Cohort) -> Figures | None:
        tally = cohort.tally
        calibration = self._yardstick.calibration
        expectations = [part for part in (tally.sound, tally.broken) if part]
        answers = answers_for(tally, self.requests)
        if not (calibration and expectations and answers):
            return None
        # Where nothing else is known, a handful of labels would only repeat the model's own belief.
        is_trusted = bool(calibration.labelled) and tally.broken is None
        if not is_trusted and len(answers.labels) < constants.MIN_ANSWERS:
            return None
        expectation = merge_expectations(expectations)
        metrics = estimate(self._output, calibration, expectation, answers, is_trusted)
        rows = round(expectation.rows)
        covers = _all_of(rows) if rows == tally.events else f"{rows:,} of the predictions"
        note = f"Estimated with the help of {len(answers.labels):,} labels that were drawn for it."
        return Figures(cohort, "mixed", self._supported(metrics, tally), rows, covers, note)

    def why_no_estimate(self) -> str | None:
        """None if the version has a calibration."""
        calibration = self._yardstick.calibration
        if calibration is None:
            return f"There is no estimate for a model of more than {MAX_RANKED_CLASSES} classes."
        if calibration.labelled:
            return None
        return (
            "There is no estimate yet, since training rows flatter the model. Register it with "
            f"--validation, or wait for {constants.MIN_CALIBRATION_LABELS} mature labels."
        )

    def _supported(self, metrics: dict[str, Interval], tally: Tally) -> dict[str, Interval]:
        """Where most rows have only a class, nothing can be said about their scores."""
        if 2 * tally.scored > tally.events:
            return metrics
        return {
            name: one for name, one in metrics.items() if name.split(":")[0] not in _NEED_SCORES
        }

    def _stability(self, tally: Tally) -> dict[str, Interval]:
        """With several classes, the PSI is that of the class whose scores moved most."""
        pairs = zip(self._yardstick.score_references, tally.score_counts, strict=True)
        indexes = [psi.psi(reference.counts, counts) for reference, counts in pairs if counts.any()]
        return {"psi": max(indexes, key=lambda index: index.value)} if indexes else {}

    def _answered_among(self, tally: Tally) -> int:
        if not len(tally.drawn.serials):
            return 0
        return int(np.isin(tally.drawn.serials, self._asked).sum())

    def _breaks_in(self, tally: Tally) -> list[int]:
        """The numbers of the alerts whose breaks lie in the time of these rows."""
        return [
            alert_id
            for alert_id, since, until in self._history.breaks
            if since <= tally.latest and until >= tally.earliest
        ]

    def _alerts(self, tally: Tally) -> str:
        numbers = [str(alert_id) for alert_id in self._breaks_in(tally)]
        return f"alert{'s' * (len(numbers) > 1)} {listed(numbers)}"


def _all_of(rows: int) -> str:
    return f"all {rows:,} predictions" if rows != 1 else "the one prediction"
