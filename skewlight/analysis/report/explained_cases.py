"""Adds the model's scores and attributions to a report's cases, and samples them if needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skewlight.analysis.inputs.mixing import finite_scores, sample_size_factor
from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.report.cases import Cases
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import stretches
from skewlight.tables.columns import to_rows

#: The model evaluations that a report may spend on explaining, for a cheap model.
_EVALUATION_BUDGET = 100_000_000
#: Whatever the budget allows, the sample's size stays between these two.
_MIN_EXPLAINED_ROWS = 1_000
_MAX_EXPLAINED_ROWS = 200_000
#: An exact method for trees counts no evaluations. It costs about this many for each baseline.
_TREE_EVALUATIONS_PER_BASELINE = 40
#: The cost of an explanation is measured on every n-th row of the population.
_TRIAL_STRIDE = 199
#: Progress is reported after each batch.
_ROWS_PER_BATCH = 16_384


@dataclass(frozen=True, eq=False)
class ExplainedCases:
    """Cases with what one bundle's model makes of them."""

    bundle: Bundle
    cases: Cases
    rows: Rows
    #: Shape (rows, scores).
    scores: Array
    #: Shape (rows, players).
    attributions: Array
    #: For each row, the index of the class that its attributions explain.
    classes: Array

    @cached_property
    def levels(self) -> Array:
        """Shape (rows, variables)."""
        return space_of(self.bundle).levels(self.rows)

    @cached_property
    def predictions(self) -> Array:
        return self.bundle.output.predictions(self.scores)

    @cached_property
    def decisions(self) -> Array:
        return self.bundle.output.decisions(self.predictions)

    @cached_property
    def blocks(self) -> Array | None:
        """Each row's block of time, by which intervals allow for correlation between rows."""
        return stretches(self.cases.times, self.cases.weights)

    def outcomes(self, class_index: int, as_served: bool = True) -> dict[str, Array]:
        """Each row's prediction, decision, loss and error, as far as the task and labels allow.

        The prediction and the decision are about one class. The loss and the error are NaN in a
        row without a label. With `as_served`, the decisions are the served ones if they are known.
        """
        served = self.cases.served_decisions
        decisions = served if as_served and served is not None else self.decisions
        output = self.bundle.output
        labels = self.cases.labels
        prediction = self.predictions[:, class_index if output.width > 1 else 0]
        if output.task == "binary" and class_index == 0:
            prediction = 1 - prediction
        outcomes = {"prediction": prediction}
        if output.classes:
            outcomes["decision"] = (decisions == class_index).astype(float)
        if labels is not None:
            outcomes["loss"] = output.losses(labels, self.predictions)
            if output.classes:
                outcomes["error"] = np.where(np.isnan(labels), np.nan, decisions != labels)
        return outcomes


def affordable_row_count(bundle: Bundle) -> int:
    """How many rows a report should explain, judged by the cost of explaining a few."""
    population = space_of(bundle).population
    trial = bundle.explainer.explain(population[::_TRIAL_STRIDE], bundle.explain_config)
    row_cost = max(trial.evaluations.mean(), _TREE_EVALUATIONS_PER_BASELINE * len(trial.baselines))
    row_count = sample_size_factor(bundle) * _EVALUATION_BUDGET / row_cost
    return int(np.clip(row_count, _MIN_EXPLAINED_ROWS, _MAX_EXPLAINED_ROWS))


def sample_cases(
    cases: Cases, count: int, slice_masks: dict[str, Array]
) -> tuple[Cases, dict[str, Array]]:
    """A reweighted Poisson sample of about `count` cases, and the slices' masks for that sample.

    The whole and each slice get an equal part of the sample, so that a small slice keeps enough
    rows to be compared.
    """
    if len(cases) <= count:
        return cases, slice_masks
    parts = [cases.weights, *(cases.weights * mask for mask in slice_masks.values())]
    expected_draws = sum(weights / weights.sum() for weights in parts) * count / len(parts)
    probabilities = np.minimum(expected_draws, 1)
    chosen = np.flatnonzero(np.random.default_rng(0).random(len(cases)) < probabilities)
    sample = cases.take(chosen)
    sample = replace(sample, weights=sample.weights / probabilities[chosen])
    return sample, {name: mask[chosen] for name, mask in slice_masks.items()}


def explain_cases(
    bundle: Bundle,
    cases: Cases,
    on_progress: Callable[[float], None],
    classes: Array | int | None = None,
    baselines: Rows | None = None,
) -> ExplainedCases:
    """Score and explain the cases. `classes` is the class to explain, in all rows or in each.

    By default the classes are those that the audit log explains: the positive class of two, or
    else the predicted one. Attributions that the log has stored are then used again.
    """
    output = bundle.output
    rows = to_rows(cases.table, bundle.schema.features)
    scores = finite_scores(bundle, rows)
    attributions = None
    if classes is None:
        attributions = cases.attributions
        classes = 1 if output.task == "binary" else output.decisions(output.predictions(scores))
    class_of_row = np.broadcast_to(classes, len(rows))
    if attributions is None:
        batches = []
        for start in range(0, len(rows), _ROWS_PER_BATCH):
            on_progress(start / len(rows))
            batch = slice(start, start + _ROWS_PER_BATCH)
            settings = replace(
                bundle.explain_config, baselines=baselines, classes=class_of_row[batch]
            )
            batches.append(bundle.explainer.explain(rows[batch], settings).attributions)
        attributions = np.concatenate(batches)
    return ExplainedCases(bundle, cases, rows, scores, attributions, class_of_row)
