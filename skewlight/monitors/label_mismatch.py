"""Served classes that the bundle's model does not choose, where the server gives no probability."""

import numpy as np

from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.history import ExplainedSample
from skewlight.schema.base import Array
from skewlight.schema.outputs import Output
from skewlight.schema.times import format_time

#: A row this near to another decision may fall either way, by rounding alone.
_CLOSE_CALL = 0.0051
_FEWEST_ROWS = 5
_WINDOWS = (8, 64)
#: The track under which every mismatch is reported, so that both checks share one alert.
_TRACK = -1


def check_label_mismatch(context: Context) -> list[Finding]:
    history = context.history
    for window in _WINDOWS:
        if history.now % (window // 4):
            continue
        sample = history.sample(max(history.now - window, context.memory.cleared.get(_TRACK, 0)))
        sample = sample[sample.faithful & np.isnan(sample.served[:, 0])]
        gaps = _gaps(context.bundle.output, sample)
        differing = np.flatnonzero(gaps > _CLOSE_CALL)
        if len(differing) < _FEWEST_ROWS:
            continue
        if history.now - sample.blocks[differing[-1]] <= window // 2:
            return [_finding(context, sample[differing[0] :], gaps[differing[0] :], window)]
    return []


def _gaps(output: Output, sample: ExplainedSample) -> Array:
    """For each row, the least that a probability must move to give the served class."""
    predictions = output.predictions(sample.scores.astype(float))
    if output.task == "binary":
        distances = np.abs(predictions[:, 0] - output.threshold)
    else:
        of_served_class = predictions[np.arange(len(sample)), sample.decisions]
        distances = (predictions.max(axis=1) - of_served_class) / 2
    return np.where(output.decisions(predictions) == sample.decisions, 0, distances)


def _minority_share(context: Context) -> float:
    """The share of the training rows that did not get the most common decision."""
    output = context.bundle.output
    training = context.reference.sample
    by_class = np.bincount(output.decisions(output.predictions(training.scores)), training.weights)
    return float(1 - by_class.max() / by_class.sum())


def _finding(context: Context, sample: ExplainedSample, gaps: Array, window: int) -> Finding:
    """The sample starts at the first row that differs."""
    output = context.bundle.output
    differs = gaps > _CLOSE_CALL
    share = float(np.average(differs, weights=sample.weights))
    mean_gap = float(np.average(gaps * differs, weights=sample.weights))
    effect = mean_gap / float(context.distributions.prediction_spread)
    # It pages from 1: when the output moves enough, or enough of the unusual decisions flip.
    urgency = max(
        effect / context.policy.tolerance("floor"),
        share / max(context.policy.tolerance("flips") * _minority_share(context), 1e-9),
    )
    onset = int(sample.blocks[0]) - 1
    since = context.history.time(onset)
    causes = "Another model or preprocessing is live"
    if output.task == "binary":
        causes += f", or the server's threshold is not the registered {output.threshold:.4g}"
    if stopping := context.bundle.manifest.early_stopping:
        causes += (
            f". The model was early-stopped: if the server uses "
            f"{stopping.describe(stopping.other_trees)}, register it with "
            f"--trees {stopping.other_trees}"
        )
    return Finding(
        kind="mismatch",
        severity="page" if urgency >= 1 else "notice",
        rank=Rank.PARTIAL,
        summary=(
            f"Since {wording.moment(since)}, {wording.percent(share)} of served classes are not "
            f"what the bundle's model decides for the logged features. {causes}."
        ),
        effect=effect,
        holds=urgency >= 0.5,
        onset=onset,
        slack=window // 4,
        since=format_time(since),
        patience=window,
        track=_TRACK,
        details={"share": share, "examples": sample.ids[differs][-3:].tolist()},
    )
