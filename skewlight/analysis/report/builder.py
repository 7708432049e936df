"""The model report: what a model does on a table, or on a period of the audit log."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from skewlight.analysis import log
from skewlight.analysis.mixing import affordable
from skewlight.analysis.model import comparison
from skewlight.analysis.model import influence as summed
from skewlight.analysis.model.effects import Effect, Interactions, effects, interactions
from skewlight.analysis.model.permutation_importance import Importance, permutation_importance
from skewlight.analysis.model.warnings import ModelWarning, find_warnings
from skewlight.analysis.report.cases import Cases, read_cases
from skewlight.analysis.report.explained_cases import (
    ExplainedCases,
    explain_cases,
    rows_to_explain,
    thin,
)
from skewlight.analysis.report.page import report_file
from skewlight.analysis.report.slices import rows_where
from skewlight.analysis.space import find_variables
from skewlight.bundle.bundle import Bundle
from skewlight.explainers.explanations import shown_baseline
from skewlight.registration.reference_builder import Progress
from skewlight.schema.base import Array, SkewlightError, Value
from skewlight.schema.times import format_time, parse_time
from skewlight.stats.intervals import Interval, estimate
from skewlight.store.database import Database

_DRAWN_VARIABLES, _PERMUTED_ROWS, _IDENTIFIER_ROWS = 16, 4_000_000, 100_000


@dataclass(frozen=True)
class ReportScope:
    source: str
    where: list[str]
    #: Those in scope, those of them that the figures rest on, and how many they stand for.
    rows: int
    explained: int
    stand_for: float
    labelled: int
    since: str | None
    until: str | None


@dataclass(frozen=True)
class ModelReport:
    """Every mean is weighted, and every interval is one of 95%."""

    model: str
    version: str
    bundle_digest: str
    task: str
    scale: str
    method: str
    baseline: Any
    #: The class that curves, interactions and outcomes follow.
    followed_class: Value
    #: The class that attributions explain; null for each row's predicted one, or a regression.
    explained_class: Value
    scope: ReportScope
    influence: dict[str, float]
    warnings: list[ModelWarning]
    outcomes: dict[str, Interval]
    features: list[summed.FeatureInfluence]
    categories: dict[str, list[summed.CategoryInfluence]]
    groups: list[summed.GroupInfluence]
    error_by_attribution: dict[str, list[summed.ErrorRange]]
    permutation_importance: Importance
    effects: list[Effect]
    interactions: Interactions
    slices: comparison.Comparison | None
    versions: comparison.Comparison | None

    def to_dict(self) -> dict[str, Any]:
        """As `report --json` prints it, with null for what cannot be estimated."""
        return msgspec.json.decode(msgspec.json.encode(self))

    def to_html(self) -> str:
        """One page that needs no other file, no script and no network."""
        return report_file(self.to_dict())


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
    progress: Progress = lambda stage, share: None,
) -> ModelReport:
    """The options are those of `skewlight report`. `data` is a table or the audit log's URL."""
    output, asked = bundle.output, find_variables(bundle, feature)
    groups = summed.read_groups(bundle.schema, group)
    foils = comparison.baselines_for(bundle, versus, same_baseline) if versus else None
    chosen = None if target is None else output.class_index(target)
    followed = _class_of_interest(bundle) if chosen is None else chosen
    progress("Reading the rows", 0)
    start, end = _moment(since), _moment(until)
    if isinstance(data, Database) or (isinstance(data, str) and "://" in data):
        with log.opened(data) as database:
            everything = log.log_cases(database, bundle, start, end)
    else:
        everything = read_cases(bundle, data, label, time, weight)
        if (start, end) != (None, None):
            ends = ("" if own is None else format_time(own) for own in (start, end))
            where = ["..".join(ends), *where]
    for text in where:
        everything = everything.take(np.flatnonzero(rows_where(bundle, everything, text)))
    sides = _sides(bundle, everything, compare)
    if not max_rows and (everything.attributions is None or versus or chosen is not None):
        max_rows = min(rows_to_explain(own) for own in (bundle, versus) if own)
    cases, masks = thin(everything, max_rows or len(everything), list(sides.values()))
    explained = explain_cases(bundle, cases, partial(progress, "Explaining"), chosen)

    versions = slices = None
    if versus:
        advance = partial(progress, "Explaining the other version")
        other = explain_cases(versus, cases, advance, explained.classes, foils)
        versions = comparison.compare_versions(explained, other, followed)
    if sides:
        named = dict(zip(sides, masks, strict=True))
        slices = comparison.compare_slices(explained, named, followed)
    progress("Measuring effects", 0)
    features = summed.by_feature(explained)
    strongest = [own.feature for own in features[:_DRAWN_VARIABLES]]
    drawn = asked or find_variables(bundle, strongest)[:_DRAWN_VARIABLES]
    by_row = chosen is None and output.task == "multiclass"
    return ModelReport(
        model=bundle.name,
        version=bundle.version,
        bundle_digest=bundle.digest,
        task=output.task,
        scale=output.scale,
        method=bundle.manifest.method,
        baseline=shown_baseline(list(bundle.manifest.baselines)),
        followed_class=output.class_value(followed),
        explained_class=None if by_row else output.class_value(followed),
        scope=_scope(everything, cases, where),
        influence={own.feature: own.influence.value for own in features},
        warnings=find_warnings(bundle, everything.table[:_IDENTIFIER_ROWS]),
        outcomes=_outcomes(explained, followed),
        features=features,
        categories=summed.by_category(explained, drawn),
        groups=summed.by_group(explained, groups),
        error_by_attribution=summed.error_by_attribution(explained, drawn),
        permutation_importance=_importance(explained),
        effects=effects(explained, drawn, followed),
        interactions=interactions(explained, drawn, followed),
        slices=slices,
        versions=versions,
    )


def _moment(given: float | str | None) -> float | None:
    try:
        return None if given is None else parse_time(given)
    except ValueError:
        raise SkewlightError(f"{given!r} is not a time such as 2013-02-08T14:05:00Z.") from None


def _class_of_interest(bundle: Bundle) -> int:
    """The positive class; among more, the most predicted rare one, or else the least predicted."""
    if bundle.output.task != "multiclass":
        return int(bundle.output.task == "binary")
    sample, rare = bundle.reference.sample, bundle.manifest.rarity.classes
    mass = sample.weights @ bundle.output.predictions(sample.scores.astype(float))
    return max(rare, key=mass.__getitem__) if rare else int(mass.argmin())


def _sides(bundle: Bundle, cases: Cases, compare: Sequence[str]) -> dict[str, Array]:
    """One slice is compared with all other rows, which then come first."""
    if len(compare) > 2 or len(set(compare)) < len(compare):
        raise SkewlightError("Compare two different slices or periods, or one with the rest.")
    masks = {text: rows_where(bundle, cases, text) for text in compare}
    if len(masks) != 1:
        return masks
    if masks[compare[0]].all():
        raise SkewlightError(f"Every row is in {compare[0]}, so there is no rest to compare.")
    return {"the rest": ~masks[compare[0]]} | masks


def _scope(everything: Cases, sample: Cases, where: Sequence[str]) -> ReportScope:
    times, labels = everything.times, sample.labels
    return ReportScope(
        everything.source,
        list(where),
        len(everything),
        len(sample),
        float(everything.weights.sum()),
        0 if labels is None else int(np.isfinite(labels).sum()),
        None if times is None else format_time(times.min()),
        None if times is None else format_time(times.max()),
    )


def _outcomes(explained: ExplainedCases, index: int) -> dict[str, Interval]:
    return {
        name: estimate(own[:, None], explained.cases.weights, blocks=explained.blocks).interval(0)
        for name, own in explained.outcomes(index).items()
    }


def _importance(explained: ExplainedCases) -> Importance:
    bundle, cases = explained.bundle, explained.cases
    each = max(500, int(_PERMUTED_ROWS * affordable(bundle) / len(bundle.schema.players)))
    labels = None if cases.labels is None or np.isnan(cases.labels).all() else cases.labels
    return permutation_importance(
        bundle, explained.rows, cases.weights, labels, each, explained.blocks
    )
