"""The report on concept drift: a feature whose values now go with other outcomes."""

from dataclasses import dataclass, replace

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.drawing.formats import number, percent
from skewlight.monitors import wording
from skewlight.monitors.checks.concept_drift import KIND
from skewlight.monitors.decay import carriers, constants, reports, signals
from skewlight.monitors.decay.detectors import Detectors
from skewlight.monitors.decay.period import Period, group_in_words
from skewlight.monitors.decay.reports import Report
from skewlight.schema.arrays import Array


@dataclass(frozen=True)
class _Changes:
    """How far the outcomes of one output are from what is usual for each row's groups."""

    #: Shape (rows, features).
    groups: Array
    residuals: Array
    variances: Array
    #: Shape (groups,): the change, and that change in standard errors.
    sizes: Array
    scores: Array

    @classmethod
    def of(cls, detectors: Detectors, period: Period, index: int) -> "_Changes":
        features = detectors.features
        is_regression = not features.bundle.output.classes
        residuals, variances = signals.own_residuals(period.outcomes, index, is_regression)
        groups = features.groups(period.rows)
        weights = np.maximum(features.sum_by_group(groups, variances), 1e-12)
        tests = detectors.tests.meaning
        usual = tests.usual_values.reshape(2, -1, len(weights))[0, index]
        usual_variances = tests.usual_variances().reshape(2, -1, len(weights))[0, index]
        sizes = features.sum_by_group(groups, residuals) / weights - usual
        # The last term keeps a group of a few rows from seeming sure.
        errors = np.sqrt(usual_variances + 1 / weights + 1 / weights**2)
        return cls(groups, residuals, variances, sizes, sizes / errors)


def meaning_report(detectors: Detectors, period: Period, alarmed: Array) -> Report:
    """Name only the feature that fits best, since correlated features show the same residuals."""
    features = detectors.features
    group_count = len(features.feature_of_group)
    index = int(alarmed.reshape(2, -1, group_count).sum(axis=(0, 2)).argmax())
    changes = _Changes.of(detectors, period, index)
    fits = np.bincount(features.feature_of_group, np.maximum(changes.scores**2 - 4, 0))
    position = int(fits.argmax())

    named = _named_groups(changes, features.feature_of_group == position)
    sizes = np.where(np.isin(np.arange(group_count), named), changes.sizes, 0)
    of_row = sizes[changes.groups[:, position]]
    period = period.from_change(of_row * changes.residuals, of_row**2 * changes.variances)
    changes = _Changes.of(detectors, period, index)
    groups = changes.groups[:, position]
    named = [group for group in named if (groups == group).any()] or [int(groups[0])]

    name = features.features[position].name
    since = float(period.rows.times[0])
    # Where all outcomes have risen, a group that fell behind the others may still be no lower.
    misses = period.outcomes.actual[index] - period.outcomes.expected[index]
    told = [
        group
        for group in named
        if np.sign(sizes[group]) * misses[groups == group].sum()
        > constants.TOLD_SCORE * np.sqrt(period.outcomes.variances[index, groups == group].sum())
    ]
    clauses = [
        _outcomes_in_words(detectors, period, index, one, groups) for one in told or named[:1]
    ]
    sentences = [
        f"Since {wording.moment(since)}, {name} no longer means what it did: outcomes are "
        f"{', and '.join(clauses)}."
    ]
    is_reversed = _is_reversed(detectors, changes.sizes * _unit(detectors, period), named, index)
    is_reversed &= not _others_lose_too(detectors, period[~np.isin(groups, named)], index)
    if is_reversed and features.features[position].categorical:
        sentences.append("Their codes may have been swapped.")
    by_size = np.argsort(-np.bincount(groups, minlength=group_count), stable=True).tolist()
    shown = [group for group in dict.fromkeys(named + by_size) if (groups == group).any()]
    rows_by_name = {
        group_in_words(features, group): np.flatnonzero(groups == group)
        for group in sorted(shown[: constants.SHOWN_OUTCOMES])
    }
    details = {
        "basis": "labels",
        "labelled": len(groups),
        "outcomes": reports.outcome_table(detectors, period, index, name, rows_by_name),
        "examples": period.examples(np.sign(sizes[groups]) * changes.residuals),
    }
    spread = features.bundle.reference.distributions.output_spread[index]
    effect = float(np.abs(sizes[groups]).mean() * _unit(detectors, period) / spread)
    pages = is_reversed and effect >= constants.MEANING_FLOOR * detectors.tolerance
    finding = reports.decay_finding(KIND, pages, sentences, name, since, details)
    return Report(replace(finding, effect=effect), since)


def _named_groups(changes: _Changes, is_of_feature: Array) -> list[int]:
    """The group that moved most, and the one that moved most the other way if that is clear."""
    scores = np.where(is_of_feature, changes.scores, 0)
    worst = int(np.where(is_of_feature, np.abs(scores), -1).argmax())
    opposed = -np.sign(scores[worst]) * scores
    return [worst, int(opposed.argmax())] if opposed.max() >= constants.SWAP_SCORE else [worst]


def _is_reversed(detectors: Detectors, sizes: Array, named: list[int], index: int) -> bool:
    """Whether the model now ranks two groups the wrong way round.

    The outcomes of real groups creep apart without that. It is what swapped codes do.
    """
    if len(named) < 2:
        return False
    features = detectors.features
    position = features.feature_of_group[named[0]]
    track = features.tracks[position]
    reference = features.bundle.reference
    curve = reference.tracks.curves[track, :, index]
    counts = reference.distributions.counts[ALL, track] + 1e-9
    first, second = (
        np.average(curve, weights=counts * (features.group_of_bin[position] == group))
        for group in named
    )
    undone = (sizes[named[1]] - sizes[named[0]]) / (first - second or 1)
    least, most = constants.REVERSED_RANGE
    return bool(least <= undone <= most)


def _others_lose_too(detectors: Detectors, others: Period, index: int) -> bool:
    """If so, the model has failed more widely, and the named groups are only part of that."""
    is_classifier = bool(detectors.features.bundle.output.classes)
    losses = carriers.excess_losses(others.outcomes, index, is_classifier)
    return bool(losses.sum() > constants.WIDER_LOSS_SCORE * np.sqrt(losses @ losses))


def _unit(detectors: Detectors, period: Period) -> float:
    """What one unit of a group's change is in the model's output."""
    output = detectors.features.bundle.output
    if output.classes:
        return 1.0 if output.link == "logit" else float(period.outcomes.variances.mean())
    deviation = float(np.sqrt(period.outcomes.variances).mean())
    return (
        deviation / float(np.abs(period.rows.predictions).mean())
        if output.link == "log"
        else deviation
    )


def _outcomes_in_words(
    detectors: Detectors, period: Period, index: int, group: int, groups: Array
) -> str:
    actual = float(period.outcomes.actual[index, groups == group].mean())
    expected = float(period.outcomes.expected[index, groups == group].mean())
    figures = f"{number(actual)} on average, not {number(expected)}"
    if detectors.features.bundle.output.classes:
        name = reports.class_name(detectors, index)
        figures = f"{name} in {percent(actual)}, not {percent(expected)}"
    direction = "higher" if actual > expected else "lower"
    values = group_in_words(detectors.features, group)
    return f"{direction} than predicted where it is {values} ({figures})"
