"""Compares outcomes and attributions between two slices of rows, or two versions of a model.

Slices and periods are compared by Welch's test (1947). Versions are compared on the same rows, by
paired t-tests. Holm's method (1979) corrects for the number of tests.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.inputs.space import require_tabular
from skewlight.analysis.model.reversals import (
    SIGNIFICANCE_LEVEL,
    Measure,
    Reversal,
    find_reversals,
)
from skewlight.analysis.report.explained_cases import ExplainedCases
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import Interval, estimate, holm, stretches, weighted_share
from skewlight.tables.columns import to_rows

#: Only the most influential features are compared, since each test makes the others stricter.
_MAX_COMPARED_FEATURES = 40
#: At most this many of the significant differences are searched for reversals.
_MAX_REVERSAL_MEASURES = 12


@dataclass(frozen=True)
class Difference:
    """One measure on both sides of a comparison."""

    #: prediction, decision (the share of the class), loss, error, influence or attribution.
    measure: str
    #: Set only for influence and attribution.
    feature: str | None
    first: Interval
    second: Interval
    #: The second minus the first.
    difference: Interval
    p: float
    #: By Holm's method over all the differences of a comparison, at 5%.
    significant: bool


@dataclass(frozen=True)
class Comparison:
    """How the side named `second` differs from the side named `first`."""

    first: str
    second: str
    #: The number of rows on each side.
    rows: tuple[int, int]
    differences: list[Difference]
    reversals: list[Reversal]
    #: For two versions of a classifier, the share of rows that they decide differently.
    changed_decisions: Interval | None = None


def compare_slices(
    explained: ExplainedCases, masks: dict[str, Array], class_index: int
) -> Comparison:
    """Compare two slices. `masks` maps the name of each to its rows, and they may overlap."""
    first, second = masks
    row_counts = (int(masks[first].sum()), int(masks[second].sum()))
    if min(row_counts) < 2:
        smaller = first if row_counts[0] <= row_counts[1] else second
        raise SkewlightError(f"{smaller} has too few rows to compare.")
    first_weights = explained.cases.weights * masks[first]
    second_weights = explained.cases.weights * masks[second]
    measures = _row_measures(explained, _most_influential_players(explained), class_index)
    # Both slices count equally when time is cut into blocks.
    balanced_weights = first_weights / first_weights.sum() + second_weights / second_weights.sum()
    differences, reversals = _test_differences(
        explained,
        (measures, measures),
        (first_weights, second_weights),
        stretches(explained.cases.times, balanced_weights),
        paired=False,
    )
    return Comparison(first, second, row_counts, differences, reversals)


def compare_versions(first: ExplainedCases, second: ExplainedCases, class_index: int) -> Comparison:
    """Compare two versions of a model that have explained the same cases."""
    players = _most_influential_players(first, second)
    weights = first.cases.weights
    differences, reversals = _test_differences(
        first,
        # Only one version served these rows, so the decisions of both are computed.
        (
            _row_measures(first, players, class_index, as_served=False),
            _row_measures(second, players, class_index, as_served=False),
        ),
        (weights, weights),
        first.blocks,
        paired=True,
    )
    first_name = f"{first.bundle.name} {first.bundle.version}"
    second_name = f"{second.bundle.name} {second.bundle.version}"
    if first_name == second_name:
        first_name += f" ({first.bundle.digest[:8]})"
        second_name += f" ({second.bundle.digest[:8]})"
    changed_decisions = None
    if first.bundle.output.classes:
        changed_decisions = weighted_share(first.decisions != second.decisions, weights)
    row_counts = (len(weights), len(weights))
    return Comparison(
        first_name, second_name, row_counts, differences, reversals, changed_decisions
    )


def comparable_baselines(first: Bundle, second: Bundle) -> Rows | None:
    """The baselines with which to explain the second version, or None if they already agree.

    Attributions can be compared only if they explain the same output against the same baselines.
    So the first version's baselines serve both. Raises `SkewlightError` if the outputs differ.
    """
    require_tabular(second)
    first_output = _describe_output(first.output)
    second_output = _describe_output(second.output)
    if first_output != second_output or first.output.classes != second.output.classes:
        raise SkewlightError(
            f"The versions cannot be compared: one explains {first_output}, "
            f"the other {second_output}."
        )
    shared_features = [name for name in first.schema.names if name in second.schema.names]
    first_values, second_values = (
        [[baseline[name] for name in shared_features] for baseline in bundle.manifest.baselines]
        for bundle in (first, second)
    )
    if first_values == second_values:
        return None
    # A feature that only the second version has keeps its value from that version's baseline.
    baselines = [
        second.manifest.baselines[0] | {name: baseline[name] for name in shared_features}
        for baseline in first.manifest.baselines
    ]
    return to_rows(baselines, second.schema.features)


def _describe_output(output: Output) -> str:
    if output.classes:
        return f"the {output.scale} of the classes {quoted(output.classes)}"
    return f"the {output.scale}"


def _most_influential_players(*versions: ExplainedCases) -> list[str]:
    influence: dict[str, float] = {}
    for version in versions:
        totals = version.cases.weights @ np.abs(version.attributions)
        for name, total in zip(version.bundle.schema.players, totals, strict=True):
            influence[name] = influence.get(name, 0) + total
    return sorted(influence, key=lambda name: -influence[name])[:_MAX_COMPARED_FEATURES]


def _row_measures(
    explained: ExplainedCases, players: list[str], class_index: int, as_served: bool = True
) -> dict[Measure, Array]:
    """For each measure to compare, its value in each row."""
    measures: dict[Measure, Array] = {
        (name, None): values for name, values in explained.outcomes(class_index, as_served).items()
    }
    by_player = dict(zip(explained.bundle.schema.players, explained.attributions.T, strict=True))
    # A version that lacks a feature attributes nothing to it.
    attributions = {name: by_player.get(name, np.zeros(len(explained.rows))) for name in players}
    measures |= {("influence", name): np.abs(values) for name, values in attributions.items()}
    measures |= {("attribution", name): values for name, values in attributions.items()}
    return measures


def _test_differences(
    explained: ExplainedCases,
    measures: tuple[dict[Measure, Array], dict[Measure, Array]],
    weights: tuple[Array, Array],
    blocks: Array | None,
    *,
    paired: bool,
) -> tuple[list[Difference], list[Reversal]]:
    """Test every measure. `measures` and `weights` hold the first side's, then the second's."""
    keys = list(measures[0])
    first_values, second_values = (np.column_stack(list(side.values())) for side in measures)
    first_weights, second_weights = weights
    first_means = estimate(first_values, first_weights, blocks=blocks)
    second_means = estimate(second_values, second_weights, blocks=blocks)
    # A paired test takes the mean of each row's difference. An unpaired test takes the
    # difference between two weighted means of the same values.
    tested_values = second_values - first_values if paired else second_values
    subtracted_weights = None if paired else first_weights
    gaps = estimate(tested_values, second_weights, blocks=blocks, less=subtracted_weights)
    p_values = gaps.p[0]
    significant = holm(p_values) < SIGNIFICANCE_LEVEL
    differences = [
        Difference(
            measure=measure,
            feature=feature,
            first=first_means.interval(0, n),
            second=second_means.interval(0, n),
            difference=gaps.interval(0, n),
            p=float(p_values[n]),
            significant=bool(significant[n]),
        )
        for n, (measure, feature) in enumerate(keys)
    ]
    searched = [n for n in np.flatnonzero(significant) if differences[n].measure != "attribution"]
    searched = searched[:_MAX_REVERSAL_MEASURES]
    reversals = find_reversals(
        explained,
        measures=[keys[n] for n in searched],
        values=tested_values[:, searched],
        overall=gaps.value[0, searched],
        weights=second_weights,
        subtracted_weights=subtracted_weights,
        blocks=blocks,
    )
    return differences, reversals
