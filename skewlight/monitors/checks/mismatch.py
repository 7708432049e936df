"""Served answers that the bundle's model does not give for the logged features.

Predictions are compared where the server gives them, and classes where it gives only those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors import constants, wording
from skewlight.monitors.findings import CheckResult, Finding, Rank, examples
from skewlight.monitors.history import ExplainedSample
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.state import MISMATCH_TRACK
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time

UNKNOWN_CAUSE = "Another model, calibration or preprocessing is live."


@dataclass(frozen=True)
class Mismatch:
    differing: ExplainedSample
    #: A served answer may be this far from the model's through rounding alone.
    tolerance: float
    window: int
    #: Of all events since the first differing one: the share that differ, and their mean gap.
    share: float
    mean_gap: float


def check(observation: Observation, shifts: Sequence[Shift]) -> CheckResult:
    if mismatch := find_mismatch(observation, classes_only=False):
        return CheckResult([_prediction_finding(observation, mismatch)])
    if mismatch := find_mismatch(observation, classes_only=True):
        return CheckResult([_class_finding(observation, mismatch)])
    return CheckResult()


def find_mismatch(observation: Observation, classes_only: bool) -> Mismatch | None:
    """Look among the rows that were served with a prediction, or among those with only a class."""
    history = observation.history
    output = observation.model.bundle.output
    tolerance = constants.ROUNDED_PROBABILITY
    if not output.classes and not classes_only:
        spread = float(observation.model.training.prediction_spread)
        tolerance = constants.ROUNDED_VALUE_SHARE * spread
    for window in constants.MISMATCH_WINDOWS:
        if not history.is_due(window, constants.MISMATCH_LOOKS_PER_WINDOW):
            continue
        start = max(history.now - window, observation.state.cleared_at(MISMATCH_TRACK))
        if np.count_nonzero(history.gaps(start) > tolerance) < constants.MISMATCH_MIN_ROWS:
            continue
        sample = history.sample(start)
        sample = sample[sample.faithful & (np.isnan(sample.served[:, 0]) == classes_only)]
        differs = sample.gaps > tolerance
        if differs.sum() < constants.MISMATCH_MIN_ROWS:
            continue
        first, last = np.flatnonzero(differs)[[0, -1]]
        if history.now - sample.blocks[last] > window * constants.MISMATCH_RECENT_SHARE:
            continue
        weights = sample.weights[first:] / sample.weights[first:].sum()
        share = float(weights @ differs[first:])
        mean_gap = float(weights @ (sample.gaps * differs)[first:])
        return Mismatch(sample[differs], tolerance, window, share, mean_gap)
    return None


def agrees(candidate: Array, served: Array, tolerance: float) -> bool:
    """Whether these answers are what the server gave, in nearly all rows."""
    is_close = np.abs(candidate - served).max(axis=1) <= tolerance
    return bool(is_close.mean() >= constants.CAUSE_MIN_SHARE)


def _prediction_finding(observation: Observation, mismatch: Mismatch) -> Finding:
    description = (
        "predictions are not what the bundle's model gives for the logged features; they differ "
        f"by {mismatch.mean_gap / mismatch.share:.2g} on average. "
        + _prediction_cause(observation.model.bundle, mismatch)
    )
    return _finding(observation, mismatch, description)


def _prediction_cause(bundle: Bundle, mismatch: Mismatch) -> str:
    """Try the known causes that need no model. `monitors/early_stopping.py` tries one that does."""
    output = bundle.output
    latest = mismatch.differing[-constants.CAUSE_TRIAL_ROWS :]
    scores = latest.scores.astype(float)
    if output.task == "binary":
        negative, positive = output.classes
        if agrees(1 - output.predictions(scores), latest.served, mismatch.tolerance):
            return (
                f"The server sends the probability of class {negative}, but the bundle's positive "
                f"class is {positive}. Send both probabilities, or register the model with "
                f"--positive {negative}."
            )
    if bundle.manifest.rarity.anomalies and agrees(scores, latest.served, mismatch.tolerance):
        return (
            "The server sends the outlier detector's decision_function, not -1 or 1. Register the "
            "model with --task regression."
        )
    return UNKNOWN_CAUSE


def _class_finding(observation: Observation, mismatch: Mismatch) -> Finding:
    bundle = observation.model.bundle
    causes = "Another model or preprocessing is live"
    if bundle.output.task == "binary":
        causes += f", or the server's threshold is not the registered {bundle.output.threshold:.4g}"
    if stopping := bundle.manifest.early_stopping:
        causes += (
            f". The model was early-stopped: if the server uses "
            f"{stopping.describe(stopping.other_trees)}, register it with "
            f"--trees {stopping.other_trees}"
        )
    description = (
        f"classes are not what the bundle's model decides for the logged features. {causes}."
    )
    page_share = observation.model.policy.tolerance("flips") * _minority_share(bundle)
    return _finding(observation, mismatch, description, mismatch.share / max(page_share, 1e-9))


def _minority_share(bundle: Bundle) -> float:
    """The share of the training rows that did not get the most common decision."""
    training = bundle.reference.sample
    decisions = bundle.output.decisions(bundle.output.predictions(training.scores))
    by_class = np.bincount(decisions, training.weights)
    return float(1 - by_class.max() / by_class.sum())


def _finding(
    observation: Observation, mismatch: Mismatch, description: str, urgency_of_flips: float = 0
) -> Finding:
    """It pages from an urgency of 1: when the output moves enough, or enough decisions flip."""
    model = observation.model
    effect = mismatch.mean_gap / float(model.training.prediction_spread)
    urgency = max(effect / model.policy.tolerance("floor"), urgency_of_flips)
    onset = int(mismatch.differing.blocks[0]) - 1
    since = observation.history.time(onset)
    share = wording.percent(mismatch.share)
    return Finding(
        kind="mismatch",
        severity="page" if urgency >= 1 else "notice",
        rank=Rank.PARTIAL,
        summary=f"Since {wording.moment(since)}, {share} of served {description}",
        effect=effect,
        holds=urgency >= constants.HOLD_SHARE,
        onset=onset,
        slack=int(mismatch.window * constants.ONSET_SLACK_SHARE),
        since=format_time(since),
        patience=mismatch.window,
        track=MISMATCH_TRACK,
        details={"share": mismatch.share, "examples": examples(mismatch.differing.ids)},
    )
