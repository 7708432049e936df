"""Cases with the model's answers and attributions, on a sample where there are too many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skewlight.analysis.mixing import affordable, scores_of
from skewlight.analysis.report.cases import Cases
from skewlight.analysis.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import stretches
from skewlight.tables.columns import to_rows

_MOST_ROWS, _FEWEST_ROWS, _EVALUATIONS, _ROWS_PER_STEP = 200_000, 1_000, 100_000_000, 16_384


@dataclass(frozen=True, eq=False)
class ExplainedCases:
    bundle: Bundle
    cases: Cases
    rows: Rows
    scores: Array
    #: Shape (rows, players), and the class that each row's explain.
    attributions: Array
    classes: Array

    @cached_property
    def levels(self) -> Array:
        return space_of(self.bundle).levels(self.rows)

    @cached_property
    def predictions(self) -> Array:
        return self.bundle.output.predictions(self.scores)

    @cached_property
    def decisions(self) -> Array:
        return self.bundle.output.decisions(self.predictions)

    @cached_property
    def blocks(self) -> Array | None:
        return stretches(self.cases.times, self.cases.weights)

    def outcomes(self, index: int) -> dict[str, Array]:
        """Measures of each row, NaN without a label. `index` is the class of a probability."""
        output, labels = self.bundle.output, self.cases.labels
        found = {"prediction": self.predictions[:, index if output.width > 1 else 0]}
        if output.classes:
            found["decision"] = (self.decisions == index) * 1.0
        if output.task == "binary" and index == 0:
            found["prediction"] = 1 - found["prediction"]
        if labels is not None:
            found["loss"] = output.losses(labels, self.predictions)
        if labels is not None and output.classes:
            found["error"] = np.where(np.isnan(labels), np.nan, self.decisions != labels)
        return found


def rows_to_explain(bundle: Bundle) -> int:
    """How many rows are worth their cost."""
    population = space_of(bundle).population
    trial = bundle.explainer.explain(population[::199], bundle.question)
    # An exact method for trees counts no evaluations, and costs about this many.
    cost = max(trial.evaluations.mean(), 40 * len(trial.baselines))
    return int(np.clip(affordable(bundle) * _EVALUATIONS / cost, _FEWEST_ROWS, _MOST_ROWS))


def thin(cases: Cases, count: int, slices: Sequence[Array]) -> tuple[Cases, list[Array]]:
    """About `count` of the cases, reweighted, with a fair part for each slice; and their masks."""
    if len(cases) <= count:
        return cases, list(slices)
    masses = [cases.weights, *(cases.weights * inside for inside in slices)]
    chance = np.minimum(sum(mass / mass.sum() for mass in masses) * count / len(masses), 1)
    chosen = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
    kept = cases.take(chosen)
    return replace(kept, weights=kept.weights / chance[chosen]), [own[chosen] for own in slices]


def explain_cases(
    bundle: Bundle,
    cases: Cases,
    advance: Callable[[float], None],
    classes: Array | int | None = None,
    baselines: Rows | None = None,
) -> ExplainedCases:
    """By default of the classes that the audit log explains, whose attributions then serve."""
    rows, output = to_rows(cases.table, bundle.schema.features), bundle.output
    scores, attributions = scores_of(bundle, rows), cases.attributions if classes is None else None
    if classes is None:
        classes = 1 if output.task == "binary" else output.decisions(output.predictions(scores))
    each, parts = np.broadcast_to(classes, len(rows)), []
    if attributions is None:
        for start in range(0, len(rows), _ROWS_PER_STEP):
            advance(start / len(rows))
            piece = slice(start, start + _ROWS_PER_STEP)
            question = replace(bundle.question, baselines=baselines, classes=each[piece])
            parts.append(bundle.explainer.explain(rows[piece], question).attributions)
        attributions = np.concatenate(parts)
    return ExplainedCases(bundle, cases, rows, scores, attributions, each)
