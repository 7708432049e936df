"""Which segments and features carry a loss. Protected columns are left out."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors.decay import constants
from skewlight.monitors.decay.detectors import Detectors
from skewlight.monitors.decay.period import Period, group_in_words
from skewlight.monitors.decay.rows import WatchedFeatures
from skewlight.monitors.decay.signals import Outcomes
from skewlight.schema.arrays import Array


def losing_segments(
    features: WatchedFeatures, period: Period, losses: Array
) -> tuple[list[dict[str, Any]], Array]:
    """The segments with far more than their share of `losses`, at most one of each column.

    `losses` has each row's loss beyond what was expected. Each further segment must also stand out
    among the rows outside those before it, so a column that only goes along is not named.
    Also returns which rows are in those segments. Without any segment, all rows are.
    """
    candidates = list(_columns(features, period))
    is_left = np.ones(len(losses), bool)
    named: list[dict[str, Any]] = []
    while len(named) < constants.MOST_NAMED and candidates and losses.sum() > 0:
        scores = [_scores(of_row[is_left], losses[is_left], losses) for _, _, of_row in candidates]
        best = int(np.argmax([by_segment.max(initial=0) for by_segment in scores]))
        if scores[best].max(initial=0) < constants.NAMING_SCORE:
            break
        column, names, of_row = candidates.pop(best)
        segment = int(scores[best].argmax())
        is_in = of_row == segment
        named.append(
            {
                "column": column,
                "value": names[segment] if names else group_in_words(features, segment),
                "share_of_rows": float(is_in.mean()),
                "share_of_loss": float(min(losses[is_in].sum() / losses.sum(), 1)),
            }
        )
        is_left &= ~is_in
    return named, ~is_left if named else is_left


def misleading_features(
    features: WatchedFeatures, period: Period, output_index: int, ignores_level: bool
) -> list[str]:
    """The features whose effects the outcomes contradict, the worst first.

    The residuals are regressed on each feature's mean attribution at the row's value. A slope of
    -1 says that the effect is gone. With `ignores_level`, a change in all rows is no feature's.
    """
    bundle = features.bundle
    outcomes = period.outcomes
    if not len(outcomes.scores):
        return []
    residuals = outcomes.actual[output_index] - outcomes.expected[output_index]
    variances = (
        outcomes.variances[output_index] if bundle.output.classes else np.ones(len(residuals))
    )
    effects = _effects(features, output_index)[np.arange(len(features.tracks)), period.rows.bins]
    if ignores_level:
        effects -= variances @ effects / variances.sum()
    information = np.maximum(variances @ effects**2, 1e-300)
    groups = features.groups(period.rows)
    losses = np.zeros(len(features.tracks))
    for _ in range(constants.MOST_NAMED):
        sums = -(residuals @ effects)
        scores = sums / np.sqrt(np.maximum(residuals**2 @ effects**2, 1e-300))
        is_contradicted = (scores >= constants.NAMING_SCORE) & (sums >= information / 2)
        is_contradicted &= sums >= constants.NAMED_LOSS_SHARE * (residuals @ residuals)
        if not (is_contradicted := is_contradicted & (losses == 0)).any():
            break
        worst = int(np.where(is_contradicted, sums, 0).argmax())
        losses[worst] = sums[worst]
        # A feature that only goes along with this one has nothing left to explain.
        of_row = groups[:, worst]
        means = np.bincount(of_row, residuals) / np.maximum(np.bincount(of_row), 1)
        residuals = residuals - means[of_row]
    return _leaders(features, losses)


def moved_features(detectors: Detectors, period: Period, output_index: int) -> list[str]:
    """The features whose new mix of values changes their attributions most, the worst first."""
    features = detectors.features
    rows = period.rows
    shares = features.sum_by_group(features.groups(rows), np.full(len(rows), 1 / len(rows)))
    changes = np.abs(shares - detectors.norm.group_shares)
    moves = np.bincount(features.feature_of_group, changes, len(features.tracks)) / 2
    influences = np.abs(_effects(features, output_index)).mean(axis=1)
    return _leaders(features, np.where(moves >= constants.NAMED_MOVE, moves * influences, 0))


def excess_losses(outcomes: Outcomes, output_index: int, is_classifier: bool) -> Array:
    """Each row's log loss or absolute error, less what was expected of it."""
    if not is_classifier:
        return outcomes.errors - outcomes.expected_errors
    expected = outcomes.expected[output_index].clip(1e-4, 1 - 1e-4)
    return (outcomes.actual[output_index] - expected) * np.log((1 - expected) / expected)


def _columns(features: WatchedFeatures, period: Period) -> Iterator[tuple[str, list[str], Array]]:
    for field, (names, of_row) in period.segments.items():
        yield field, names, of_row
    for feature, groups in zip(features.features, features.groups(period.rows).T, strict=True):
        if feature.name not in features.bundle.manifest.protected:
            yield feature.name, [], groups


def _scores(segments: Array, losses: Array, all_losses: Array) -> Array:
    """Welch's statistic of each segment against the others, or 0 if it carries too little."""
    counts = np.bincount(segments)
    sums = np.bincount(segments, losses)
    squares = np.bincount(segments, losses**2)
    inside = np.maximum(counts, 1)
    outside = np.maximum(len(losses) - counts, 1)
    gaps = sums / inside - (losses.sum() - sums) / outside
    variances = squares / inside**2 + np.maximum(losses @ losses - squares, 0) / outside**2
    least_shares = constants.CARRIED_FACTOR * counts / len(all_losses)
    carries = sums >= all_losses.sum() * np.maximum(least_shares, constants.CARRIED_SHARE)
    return np.where(carries & (counts < len(losses)), gaps / np.sqrt(variances + 1e-300), 0)


def _effects(features: WatchedFeatures, output_index: int) -> Array:
    """Each bin's mean attribution, less the feature's mean in training. Shape (features, BINS)."""
    reference = features.bundle.reference
    curves = reference.tracks.curves[features.tracks, :, output_index].astype(float)
    counts = reference.distributions.counts[ALL, features.tracks]
    return curves - (curves * counts).sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)


def _leaders(features: WatchedFeatures, sizes: Array) -> list[str]:
    least = constants.CARRIED_SHARE * sizes.max(initial=0)
    names = [features.features[at].name for at in np.argsort(-sizes) if sizes[at] > least]
    allowed = [name for name in names if name not in features.bundle.manifest.protected]
    return allowed[: constants.MOST_NAMED]
