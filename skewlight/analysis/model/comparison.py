"""Two slices or periods compared by Welch's test, and two versions by paired tests."""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.model.reversals import LEVEL, Reversal, find_reversals
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.analysis.space import require_tabular
from skewlight.bundle.bundle import Bundle
from skewlight.drawing.formats import shown
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import Interval, estimate, holm, stretches, weighted_share
from skewlight.tables.columns import to_rows

_MOST_FEATURES, _MOST_CHECKED = 40, 12

#: A measure, and the feature that it is of, if any.
Measure = tuple[str, str | None]


@dataclass(frozen=True)
class Difference:
    #: prediction, decision (the share of the class), loss, error, influence or attribution.
    measure: str
    feature: str | None
    first: Interval
    second: Interval
    #: The second less the first.
    difference: Interval
    p: float
    #: By Holm's method over all the differences of a comparison, at 5%.
    significant: bool


@dataclass(frozen=True)
class Comparison:
    first: str
    second: str
    rows: tuple[int, int]
    differences: list[Difference]
    reversals: list[Reversal]
    #: Of two versions of a classifier: the share of rows that they decide differently.
    changed_decisions: Interval | None = None


def _measures(explained: ExplainedCases, players: list[str], index: int) -> dict[Measure, Array]:
    found: dict[Measure, Array] = {(n, None): own for n, own in explained.outcomes(index).items()}
    own = dict(zip(explained.bundle.schema.players, explained.attributions.T, strict=True))
    # A version that lacks a feature owes nothing to it.
    columns = {name: own.get(name, np.zeros(len(explained.rows))) for name in players}
    found |= {("influence", name): np.abs(column) for name, column in columns.items()}
    return found | {("attribution", name): column for name, column in columns.items()}


def _strongest(*versions: ExplainedCases) -> list[str]:
    influence: dict[str, float] = {}
    for own in versions:
        sums = own.cases.weights @ np.abs(own.attributions)
        for name, total in zip(own.bundle.schema.players, sums, strict=True):
            influence[name] = influence.get(name, 0) + total
    return sorted(influence, key=lambda name: -influence[name])[:_MOST_FEATURES]


def compare_slices(explained: ExplainedCases, masks: dict[str, Array], index: int) -> Comparison:
    """Two named masks of rows, which may overlap."""
    (first, second), rows = masks, [int(inside.sum()) for inside in masks.values()]
    if min(rows) < 2:
        raise SkewlightError(f"{[first, second][np.argmin(rows)]} has too few rows to compare.")
    sides = explained.cases.weights * masks[first], explained.cases.weights * masks[second]
    measures = _measures(explained, _strongest(explained), index)
    blocks = stretches(explained.cases.times, sides[0] / sides[0].sum() + sides[1] / sides[1].sum())
    found = _compare(explained, (measures, measures), sides, blocks)
    return Comparison(first, second, (rows[0], rows[1]), *found)


def compare_versions(first: ExplainedCases, second: ExplainedCases, index: int) -> Comparison:
    """Both on the same cases."""
    players, weights = _strongest(first, second), first.cases.weights
    measures = _measures(first, players, index), _measures(second, players, index)
    changed = weighted_share(first.decisions != second.decisions, weights)
    names = [f"{own.bundle.name} {own.bundle.version}" for own in (first, second)]
    if names[0] == names[1]:
        names = [f"{names[0]} ({own.bundle.digest[:8]})" for own in (first, second)]
    return Comparison(
        names[0],
        names[1],
        (len(weights), len(weights)),
        *_compare(first, measures, (weights, weights), first.blocks),
        changed if first.bundle.output.classes else None,
    )


def _compare(
    explained: ExplainedCases,
    measures: tuple[dict[Measure, Array], dict[Measure, Array]],
    weights: tuple[Array, Array],
    blocks: Array | None,
) -> tuple[list[Difference], list[Reversal]]:
    keys, paired = list(measures[0]), measures[0] is not measures[1]
    before, after = (np.column_stack(list(own.values())) for own in measures)
    first = estimate(before, weights[0], blocks=blocks)
    second = estimate(after, weights[1], blocks=blocks)
    values, less = (after - before, None) if paired else (after, weights[0])
    gaps = estimate(values, weights[1], blocks=blocks, less=less)
    p = gaps.p[0]
    significant = holm(p) < LEVEL
    differences = [
        Difference(*key, first.interval(0, n), second.interval(0, n), gaps.interval(0, n), *test)
        for n, (key, *test) in enumerate(zip(keys, p.tolist(), significant.tolist(), strict=True))
    ]
    checked = [n for n in np.flatnonzero(significant) if keys[n][0] != "attribution"]
    checked = checked[:_MOST_CHECKED]
    reversals = find_reversals(
        explained,
        [keys[n] for n in checked],
        values[:, checked],
        gaps.value[0, checked],
        (weights[1], less),
        blocks,
    )
    return differences, reversals


def baselines_for(first: Bundle, second: Bundle, share: bool) -> Rows | None:
    """Baselines that make the second version's attributions comparable, if its own do not."""
    require_tabular(second)
    kinds = [
        f"the {own.scale}" + (f" of the classes {quoted(own.classes)}" if own.classes else "")
        for own in (first.output, second.output)
    ]
    if kinds[0] != kinds[1] or first.output.classes != second.output.classes:
        raise SkewlightError(
            f"The versions cannot be compared: one explains {kinds[0]}, the other {kinds[1]}."
        )
    wanted, own = first.manifest.baselines, second.manifest.baselines
    common = [name for name in first.schema.names if name in second.schema.names]
    differing = [
        f"{name} is {shown(a[name])} in one and {shown(b[name])} in the other"
        for a, b in zip(wanted, own, strict=False)
        for name in common
        if a[name] != b[name]
    ]
    if len(wanted) != len(own):
        differing = [f"one has {len(wanted)} and the other {len(own)}"]
    if differing and not share:
        raise SkewlightError(
            f"The versions have different baselines ({'; '.join(differing[:3])}), so their "
            "attributions answer different questions and cannot be compared. Add --same-baseline "
            "to explain both against the first one's."
        )
    shared = [own[0] | {name: baseline[name] for name in common} for baseline in wanted]
    return to_rows(shared, second.schema.features) if differing else None
