"""A feature whose meaning changed while its distribution did not. Only labels can show that.

Labels come at their own pace, so this check runs when new ones are in, and is not in `CHECKS`.
It has only the sample's labels, and runs only with the ledger off. Otherwise `monitors/decay` does.
"""

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors import constants, wording
from skewlight.monitors.findings import Finding, Rank, examples
from skewlight.monitors.labelled import Labelled
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.residuals import ResidualTest, calibrated_residuals, score_groups
from skewlight.schema.times import format_time
from skewlight.stats.bins import BINS, shares

KIND = "meaning"


def check(model: MonitoredModel, labelled: Labelled, is_open: bool) -> list[Finding]:
    """Name only the feature that fits best, since correlated features show the same residuals."""
    bundle = model.bundle
    count = len(labelled.labels)
    if count < constants.MIN_LABELLED_ROWS:
        return []
    limit = constants.RESIDUAL_HOLD_LIMIT if is_open else constants.RESIDUAL_LIMIT
    tracks = [track for track in range(model.feature_count) if track not in model.media]
    unusual: list[ResidualTest] = []
    for size in sorted({min(size, count) for size in constants.LABEL_WINDOWS}):
        for output in range(len(bundle.manifest.watched)):
            residuals = calibrated_residuals(bundle, labelled, slice(count - size, count), output)
            tests = (score_groups(bundle, labelled, residuals, track) for track in tracks)
            unusual += [test for test in tests if test.statistic > limit]
        if unusual and not is_open:
            # A longer window would only add rows from before the change.
            break
    return [_finding(model, labelled, max(unusual, key=lambda test: test.fit))] if unusual else []


def _is_overfitted(bundle: Bundle, labelled: Labelled, test: ResidualTest) -> bool:
    """A model learns single bursts too well. That shows from the first labels, and is no fault."""
    burstiness = bundle.reference.outcomes.burstiness
    if not burstiness.size or burstiness[test.track].max() < constants.BURSTY_VARIANCE_RATIO:
        return False
    early_count = int(len(labelled.labels) * constants.EARLY_LABEL_SHARE)
    early_rows = slice(max(test.residuals.rows.start, early_count))
    residuals = calibrated_residuals(bundle, labelled, early_rows, test.residuals.output_index)
    early = score_groups(bundle, labelled, residuals, test.track)
    worst = test.worst_group
    early_score = early.sums[worst] / early.errors[worst] * np.sign(test.scores[worst])
    return bool(early_score > constants.EARLY_RESIDUAL_SCORE)


def _effect(model: MonitoredModel, labelled: Labelled, test: ResidualTest) -> float:
    """How far the output would have to move to be right again, by one Newton step per group."""
    spread = model.training.output_spread[test.residuals.output_index]
    sure_sums = np.maximum(np.abs(test.scores) - constants.RESIDUAL_CAUTION, 0) * test.errors
    slopes = np.bincount(test.group_of_row, test.residuals.slopes, BINS)
    moves = np.clip(sure_sums / np.maximum(slopes, 1e-12), 0, constants.MAX_NEWTON_EFFECT * spread)
    weights = np.bincount(test.group_of_row, labelled.sample.weights[test.residuals.rows], BINS)
    return float(shares(weights) @ moves / spread)


def _outcomes_in_words(bundle: Bundle, test: ResidualTest) -> str:
    sizes = np.abs(test.scores)
    clauses = []
    for group in np.argsort(-sizes)[: constants.NAMED_GROUPS]:
        if sizes[group] >= min(constants.NAMED_GROUP_SCORE, sizes.max()):
            in_group = test.group_of_bin == group
            _, values = wording.gained_values(
                bundle, test.track, in_group, in_group.astype(float), np.zeros(BINS)
            )
            direction = "higher" if test.sums[group] > 0 else "lower"
            clauses.append(f"{direction} than predicted where it is {values}")
    return ", and ".join(clauses)


def _finding(model: MonitoredModel, labelled: Labelled, test: ResidualTest) -> Finding:
    name = model.player_name(test.track)
    event_ids = labelled.sample.ids[test.residuals.rows]
    since = labelled.times[test.residuals.rows][0]
    effect = _effect(model, labelled, test)
    floor = model.policy.tolerance("floor", name)
    pages = effect >= floor and not _is_overfitted(model.bundle, labelled, test)
    return Finding(
        kind=KIND,
        severity="page" if pages else "notice",
        rank=Rank.CLUE,
        summary=(
            f"In the labelled predictions since {wording.moment(since)}, {name} no longer means "
            f"what it did in training: outcomes are {_outcomes_in_words(model.bundle, test)}."
        ),
        feature=name,
        effect=effect,
        holds=effect >= floor * constants.HOLD_SHARE,
        since=format_time(since),
        details={
            "labelled": len(event_ids),
            "examples": examples(event_ids[test.group_of_row == test.worst_group]),
        },
    )
