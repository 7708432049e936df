"""Builds the model report, for a table or for a period of the audit log.

The steps are to read the rows, keep those in scope, sample them if they are too many, explain
them, and run the measures of `analysis/model/` on the result.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from skewlight.analysis.inputs.mixing import sample_size_factor
from skewlight.analysis.inputs.space import find_variables
from skewlight.analysis.log_reading import log_cases, open_log
from skewlight.analysis.model import comparison, influence
from skewlight.analysis.model.effects import effects, interactions
from skewlight.analysis.model.permutation_importance import Importance, permutation_importance
from skewlight.analysis.model.warnings import find_warnings
from skewlight.analysis.report.cases import Cases, read_cases
from skewlight.analysis.report.explained_cases import (
    ExplainedCases,
    affordable_row_count,
    explain_cases,
    sample_cases,
)
from skewlight.analysis.report.results import ModelReport, ReportScope
from skewlight.analysis.report.slices import rows_where
from skewlight.audit.protection import Protection
from skewlight.bundle.bundle import Bundle
from skewlight.explainers.explanations import shown_baseline
from skewlight.registration.reference_builder import Progress
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time, parse_time
from skewlight.stats.intervals import Interval, estimate
from skewlight.store.database import Database

#: Unless the user names features, this many of the most influential ones are shown in detail.
_DETAILED_VARIABLES = 16
#: The rows that permutation importance may score for a cheap model, over all players.
_PERMUTATION_EVALUATIONS = 4_000_000
_MIN_EVALUATIONS_PER_PLAYER = 500
#: The first rows of a table are enough to recognise an identifier.
_IDENTIFIER_ROWS = 100_000


def report(
    bundle: Bundle,
    data: Any,
    *,
    label: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    since: float | str | None = None,
    until: float | str | None = None,
    where: Sequence[str] = (),
    compare: Sequence[str] = (),
    versus: Bundle | None = None,
    same_baseline: bool = False,
    group: Sequence[str] = (),
    feature: Sequence[str] = (),
    target: Value = None,
    max_rows: int | None = None,
    without_context: Sequence[str] = (),
    progress: Progress = lambda stage, share: None,
) -> ModelReport:
    """Report on what the model does on `data`, which is a table or the audit log's URL.

    The options are those of `skewlight report`. `without_context` names context fields of the
    audit log's records that the report must not use. `same_baseline` has no effect, since two
    versions are always explained against the first one's baseline.
    """
    # The options are checked first, so that a mistake shows before the slow steps.
    named_variables = find_variables(bundle, feature)
    groups = influence.parse_groups(bundle.schema, group)
    baselines = comparison.comparable_baselines(bundle, versus) if versus else None
    target_class = None if target is None else bundle.output.class_index(target)
    followed_class = _class_of_interest(bundle) if target_class is None else target_class

    progress("Reading the rows", 0)
    in_scope, conditions = _read_scope(
        bundle, data, label, time, weight, since, until, where, without_context
    )
    slice_masks = _slices_to_compare(bundle, in_scope, compare)
    sample_size = max_rows or _default_sample_size(bundle, versus, in_scope, target_class)
    sample, slice_masks = sample_cases(in_scope, sample_size, slice_masks)
    explained = explain_cases(bundle, sample, partial(progress, "Explaining"), target_class)

    versions = None
    if versus:
        on_progress = partial(progress, "Explaining the other version")
        other = explain_cases(versus, sample, on_progress, explained.classes, baselines)
        versions = comparison.compare_versions(explained, other, followed_class)
    slices = None
    if slice_masks:
        slices = comparison.compare_slices(explained, slice_masks, followed_class)

    progress("Measuring effects", 0)
    return _measure(
        explained,
        in_scope=in_scope,
        conditions=conditions,
        named_variables=named_variables,
        groups=groups,
        followed_class=followed_class,
        explains_predicted_class=target_class is None and bundle.output.task == "multiclass",
        slices=slices,
        versions=versions,
    )


def _measure(
    explained: ExplainedCases,
    *,
    in_scope: Cases,
    conditions: list[str],
    named_variables: list[int],
    groups: dict[str, list[str]],
    followed_class: int,
    explains_predicted_class: bool,
    slices: comparison.Comparison | None,
    versions: comparison.Comparison | None,
) -> ModelReport:
    """Run the remaining measures on the explained sample, and put the report together."""
    bundle = explained.bundle
    output = bundle.output
    features = influence.by_feature(explained)
    most_influential = [summary.feature for summary in features[:_DETAILED_VARIABLES]]
    detailed = named_variables or find_variables(bundle, most_influential)[:_DETAILED_VARIABLES]
    return ModelReport(
        model=bundle.name,
        version=bundle.version,
        bundle_digest=bundle.digest,
        task=output.task,
        scale=output.scale,
        method=bundle.manifest.method,
        baseline=shown_baseline(list(bundle.manifest.baselines)),
        followed_class=output.class_value(followed_class),
        explained_class=None if explains_predicted_class else output.class_value(followed_class),
        scope=_describe_scope(in_scope, explained, conditions),
        influence={summary.feature: summary.influence.value for summary in features},
        warnings=find_warnings(bundle, in_scope.table[:_IDENTIFIER_ROWS]),
        outcomes=_mean_outcomes(explained, followed_class),
        features=features,
        categories=influence.by_category(explained, detailed),
        groups=influence.by_group(explained, groups),
        error_by_attribution=influence.error_by_attribution(explained, detailed),
        permutation_importance=_permutation_importance(explained),
        effects=effects(explained, detailed, followed_class),
        interactions=interactions(explained, detailed, followed_class),
        slices=slices,
        versions=versions,
    )


def _read_scope(
    bundle: Bundle,
    data: Any,
    label: str | None,
    time: str | None,
    weight: str | None,
    since: float | str | None,
    until: float | str | None,
    where: Sequence[str],
    without_context: Sequence[str],
) -> tuple[Cases, list[str]]:
    """The cases in the period that meet every condition, and the conditions that were applied."""
    start = _parse_optional_time(since)
    end = _parse_optional_time(until)
    conditions = list(where)
    if isinstance(data, Database) or (isinstance(data, str) and "://" in data):
        with open_log(data) as database:
            cases = log_cases(database, bundle, start, end, Protection(frozenset(without_context)))
    else:
        cases = read_cases(bundle, data, label, time, weight)
        if start is not None or end is not None:
            # A table is read whole, so the period becomes one more condition.
            ends = ("" if moment is None else format_time(moment) for moment in (start, end))
            conditions.insert(0, "..".join(ends))
    for condition in conditions:
        cases = cases.take(np.flatnonzero(rows_where(bundle, cases, condition)))
    return cases, conditions


def _parse_optional_time(moment: float | str | None) -> float | None:
    try:
        return None if moment is None else parse_time(moment)
    except ValueError:
        raise SkewlightError(f"{moment!r} is not a time such as 2013-02-08T14:05:00Z.") from None


def _class_of_interest(bundle: Bundle) -> int:
    """The class that a report follows unless the user names one.

    For two classes, that is the positive one. For more, it is the most predicted of the rare
    classes, or the least predicted class if none is rare.
    """
    if bundle.output.task == "binary":
        return 1
    if bundle.output.task != "multiclass":
        return 0
    sample = bundle.reference.sample
    total_probability = sample.weights @ bundle.output.predictions(sample.scores.astype(float))
    if rare_classes := bundle.manifest.rarity.classes:
        return max(rare_classes, key=lambda index: total_probability[index])
    return int(total_probability.argmin())


def _slices_to_compare(bundle: Bundle, cases: Cases, compare: Sequence[str]) -> dict[str, Array]:
    """The masks of two slices by name, or of none. A single slice is compared with the rest."""
    if len(compare) > 2 or len(set(compare)) < len(compare):
        raise SkewlightError("Compare two different slices or periods, or one with the rest.")
    masks = {condition: rows_where(bundle, cases, condition) for condition in compare}
    if len(masks) != 1:
        return masks
    [(condition, mask)] = masks.items()
    if mask.all():
        raise SkewlightError(f"Every row is in {condition}, so there is no rest to compare.")
    return {"the rest": ~mask, condition: mask}


def _default_sample_size(
    bundle: Bundle, versus: Bundle | None, cases: Cases, target_class: int | None
) -> int:
    """All cases if their stored attributions serve, or else as many as are worth explaining."""
    if versus:
        return min(affordable_row_count(bundle), affordable_row_count(versus))
    if cases.attributions is None or target_class is not None:
        return affordable_row_count(bundle)
    return len(cases)


def _describe_scope(
    in_scope: Cases, explained: ExplainedCases, conditions: list[str]
) -> ReportScope:
    sample = explained.cases
    decisions = "recomputed" if explained.bundle.output.classes else None
    served_differently = None
    if sample.served_decisions is not None:
        decisions = "served"
        differs = sample.served_decisions != explained.decisions
        served_differently = float(np.average(differs, weights=sample.weights))
    times = in_scope.times
    return ReportScope(
        source=in_scope.source,
        where=conditions,
        rows=len(in_scope),
        explained=len(sample),
        stand_for=float(in_scope.weights.sum()),
        labelled=0 if sample.labels is None else int(np.isfinite(sample.labels).sum()),
        since=None if times is None else format_time(times.min()),
        until=None if times is None else format_time(times.max()),
        decisions=decisions,
        served_differently=served_differently,
    )


def _mean_outcomes(explained: ExplainedCases, class_index: int) -> dict[str, Interval]:
    weights = explained.cases.weights
    return {
        name: estimate(values[:, None], weights, blocks=explained.blocks).interval(0)
        for name, values in explained.outcomes(class_index).items()
    }


def _permutation_importance(explained: ExplainedCases) -> Importance:
    bundle = explained.bundle
    budget = _PERMUTATION_EVALUATIONS * sample_size_factor(bundle)
    per_player = max(_MIN_EVALUATIONS_PER_PLAYER, int(budget / len(bundle.schema.players)))
    labels = explained.cases.labels
    if labels is not None and np.isnan(labels).all():
        labels = None
    return permutation_importance(
        bundle, explained.rows, explained.cases.weights, labels, per_player, explained.blocks
    )
